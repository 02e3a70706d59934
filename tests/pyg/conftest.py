from importlib.util import find_spec

import pytest

from tests.docs import ROOT

collect_ignore_glob = [] if find_spec("torch_geometric") else ["*.py"]


@pytest.fixture(autouse=True)
def rows_are_copied_as_in_large_batches(monkeypatch):
    monkeypatch.setattr("distgnn.pyg.loaders._MANY_ROWS", 0)


@pytest.fixture(scope="session")
def pygs_python():
    """The interpreter that has PyG with pyg-lib and torch-sparse."""
    if not (ROOT / ".peers/pyg/.complete").exists():
        pytest.skip("run `make peers` for PyG with pyg-lib")
    return ROOT / ".peers/pyg/bin/python"
