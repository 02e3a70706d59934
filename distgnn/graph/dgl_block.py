"""Importing DGL, which is optional."""

import os
from types import ModuleType

from distgnn.system.errors import UserError


def import_dgl() -> ModuleType:
    was_set = "DGLBACKEND" in os.environ
    # Without this, DGL saves its choice in the home folder, and fails to import where that is read-only.
    os.environ.setdefault("DGLBACKEND", "pytorch")
    try:
        import dgl
    except (ImportError, OSError) as error:
        raise UserError(
            f"This needs DGL, which did not import ({error}). On Python 3.11: pip install dgl==1.1.3. "
            "Elsewhere install a build for your torch from https://www.dgl.ai or conda-forge."
        ) from error
    finally:
        if not was_set:
            os.environ.pop("DGLBACKEND", None)
    return dgl
