"""Finding and parsing a module's source without importing it."""

import ast
import importlib.util
import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from distgnn.graph.store import digest


@dataclass(frozen=True)
class Module:
    name: str
    files: tuple[Path, ...]  # those that importing it runs: its packages' __init__.py, and then its own
    is_package: bool

    @property
    def is_installed(self) -> bool:
        return not {"site-packages", "dist-packages"}.isdisjoint(self.files[-1].parts)

    @cached_property
    def tree(self) -> ast.Module:
        """The parsed source, which is empty if it cannot be read."""
        with suppress(OSError, SyntaxError, ValueError):
            return ast.parse(self.files[-1].read_bytes())
        return ast.Module([], [])

    def imports(self) -> Iterator[tuple[str, str | None, str]]:
        """Each import statement's (module, name taken from it, name that it gets here)."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                yield from ((alias.name, None, alias.asname or alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = self.name if self.is_package else self.name.rpartition(".")[0]
                with suppress(ImportError):
                    source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    yield from ((source, alias.name, alias.asname or alias.name) for alias in node.names)


def find_module(name: str, folders: Sequence[str] = ()) -> Module | None:
    """The module that `import name` would run, with the `folders` after sys.path. None for the standard library's."""
    top, *rest = name.split(".")
    try:
        specs = [importlib.util.find_spec(top) or PathFinder.find_spec(top, list(folders))]
    except (ImportError, ValueError):
        return None
    for part in rest:
        specs.append(specs[-1] and PathFinder.find_spec(part, list(specs[-1].submodule_search_locations or ())))
    files = tuple(Path(spec.origin).resolve() for spec in specs if spec and spec.has_location and spec.origin)
    if top in sys.stdlib_module_names or not specs[-1] or not specs[-1].has_location:
        return None
    return Module(name, files, specs[-1].submodule_search_locations is not None)


def defining(module: Module, name: str, folders: Sequence[str], depth: int = 8) -> list[Module]:
    """Follow imports from `module` to the one that defines the class. Returns that chain, or an empty list."""
    if any(isinstance(node, ast.ClassDef) and node.name == name for node in ast.walk(module.tree)):
        return [module]
    for source, taken, bound in module.imports() if depth else ():
        other = find_module(source, folders) if taken and bound in (name, "*") else None
        if other and (chain := defining(other, name if bound == "*" else str(taken), folders, depth - 1)):
            return [module, *chain]
    return []


def import_root(target: str) -> str | None:
    """The folder that must be on sys.path for a loaded class to be imported again."""
    package = sys.modules[target.partition(".")[0]]
    place = next(iter(getattr(package, "__path__", ())), None) or getattr(package, "__file__", None)
    return str(Path(place).absolute().parent) if place else None


def source_digest(cls: Any) -> str:
    """A hash of the code in the class's file and in the user's other files that it imports, without comments."""
    if cls.__module__ == "__main__":  # the rest of a script or notebook is its options
        classes = [x for x in vars(sys.modules["__main__"]).values() if inspect.isclass(x)]
        return digest(sorted(text for x in classes if x.__module__ == "__main__" for text in _methods(x)))
    code: dict[str, str] = {}
    package, waiting, seen = cls.__module__.partition(".")[0], [cls.__module__], {"distgnn"}
    root = Path(import_root(cls.__module__) or "").resolve()
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if name in seen or top == "distgnn" or not (module := find_module(name)):
            continue
        seen.add(name)
        if top == package or (not module.is_installed and module.files[-1].is_relative_to(root)):
            code[name] = ast.unparse(module.tree)
            waiting += [each for source, taken, _ in module.imports() for each in (source, f"{source}.{taken}")]
    return digest(code)


def _methods(cls: type) -> Iterator[str]:
    """The source of each method. A notebook keeps the source of functions, but not of classes."""
    for member in filter(inspect.isfunction, vars(cls).values()):
        with suppress(OSError):
            yield inspect.getsource(member)
