"""Importing the class that a `_target_` names. If a run folder names it, its source is inspected before it can run."""

import importlib
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distgnn.config.modules import defining, find_module
from distgnn.system.errors import UserError

_TRUST = "If you trust the run, add run.trust_code=true."
_SIGNS = ("distgnn", "in_width")  # either word in its source shows that an installed class is meant for distgnn
# PyG's classes that a run folder may name. They take numbers and names of other layers. `Sequential` compiles its text.
_STOCK = ("torch_geometric.nn.models.basic_gnn.", "torch_geometric.nn.conv.")


@dataclass(frozen=True)
class RunOrigin:
    """Where a run was started, which decides how its paths and the user's classes are found."""

    folder: str  # the working directory, from which its relative paths start
    imports: list[str] = field(default_factory=list)  # the folders that its own classes were imported from
    sources: dict[str, str] = field(default_factory=dict)  # for each such `_target_`, a digest of its source
    untrusted: str | None = None  # the run folder that the configuration was read from, if it was; never stored
    graph: str | None = None  # the key of its graph, by which a lost catalog is rebuilt
    encoders: dict[str, Any] | None = None  # its feature encoders, if its catalog has none

    def is_inside(self, path: str | Path) -> bool:
        return self.untrusted is not None and Path(path).resolve().is_relative_to(self.untrusted)


def is_built_in(target: object) -> bool:
    return str(target).startswith("distgnn.")


def is_stock(module: str) -> bool:
    return f"{module}.".startswith(_STOCK)


def locate(section: str, target: object, origin: RunOrigin | None = None) -> Any:
    """Import `target`. A user's module is sought on sys.path, where the run found it, and in the current folder."""
    if target in (None, "???"):
        raise UserError(f"{section}._target_ is missing. Name a class, such as {section}._target_=my_file.MyClass.")
    module, _, name = str(target).rpartition(".")
    if not all(part.isidentifier() for part in str(target).split(".")) or module.endswith(".__main__"):
        raise UserError(f"{section}._target_ is {target}. Name a class at the top of a file, as <module>.<class>.")
    if not is_built_in(target):
        if origin and origin.untrusted and module != "__main__":
            _inspect(section, module or name, name, origin)
        extend_path(origin)
    try:
        return getattr(importlib.import_module(module or name), name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise _not_found(section, target, error) from error


def extend_path(origin: RunOrigin | None) -> None:
    """Add the folders of the user's classes to sys.path, where loader workers and later imports look too."""
    for folder in _folders(origin):
        if folder not in sys.path and not (origin and origin.is_inside(folder)):
            sys.path.append(folder)
    importlib.invalidate_caches()


def refuse_loading_from_inside(plain: dict[str, Any], origin: RunOrigin) -> None:
    """Refuse a DGL data set or a text model inside the run folder, since loading either can run code."""
    arguments = plain["data"].get("dataset_args")
    named = [("dataset_args", value) for value in (arguments.values() if isinstance(arguments, dict) else ())]
    for key, value in [*named, ("text_model", plain["data"].get("text_model"))]:
        places = [Path(start, value) for start in (origin.folder, ".")] if isinstance(value, str) else []
        if any(place.exists() and origin.is_inside(place) for place in places):
            raise UserError(f"data.{key} names {value}, in the run folder, and loading it may run code. {_TRUST}")


def _folders(origin: RunOrigin | None) -> list[str]:
    return [*(origin.imports if origin else ()), str(Path.cwd())]


def _not_found(section: str, target: object, reason: object) -> UserError:
    return UserError(
        f"{section}._target_ is {target}, which does not import: {reason}. "
        "Name it as <module>.<class>, with the module in the current folder or on PYTHONPATH."
    )


def _inspect(section: str, module_name: str, name: str, origin: RunOrigin) -> None:
    """Importing runs a module, so first check that it is outside the run folder and that its source has the class."""
    importlib.invalidate_caches()
    target, module = f"{module_name}.{name}", find_module(module_name, _folders(origin))
    stored = f"{origin.untrusted} has {section}._target_: {target}"
    if module_name.partition(".")[0] in sys.stdlib_module_names:
        raise UserError(f"{stored}, which is of Python's own library and no {section}. Nothing of it was run.")
    if module is None:
        raise _not_found(section, target, f"No module named {module_name!r}")
    chain = defining(module, name, _folders(origin))
    for file in (file for each in chain or [module] if each.name not in sys.modules for file in each.files):
        if origin.is_inside(file):
            raise UserError(f"{stored}, whose code is in the run folder: {file}. {_TRUST}")
    if not chain:
        raise UserError(f"{stored}, but {module.files[-1]} defines no class {name}. {_TRUST}")
    source = chain[-1].files[-1].read_text(encoding="utf-8", errors="replace")
    is_known = (section == "model" and is_stock(chain[-1].name)) or any(sign in source for sign in _SIGNS)
    if chain[-1].is_installed and not is_known:
        raise UserError(f"{stored}, a class of an installed package that was not written for distgnn. {_TRUST}")
