"""Validation of a configuration section against the signature of the class that it configures."""

import difflib
import inspect
from collections.abc import Iterator, Mapping
from math import inf
from typing import Any, TypeVar, get_type_hints

from distgnn.config.importing import RunOrigin, locate
from distgnn.system.bounds import converted
from distgnn.system.errors import UserError

T = TypeVar("T")


def flattened(plain: Mapping[str, Any], prefix: str = "", depth: float = inf) -> Iterator[tuple[str, Any]]:
    """Yield a nested mapping's values under dotted keys, such as train.lr, of at most `depth` parts."""
    for key, value in plain.items():
        if isinstance(value, dict) and value and depth > 1:
            yield from flattened(value, f"{prefix}{key}.", depth - 1)
        else:
            yield f"{prefix}{key}", value


def unknown_key(key: str, plain: Mapping[str, Any]) -> UserError:
    known = [name for name, _ in flattened(plain) if not name.endswith("_target_")]
    section, _, last = key.rpartition(".")
    close = [name for name in known if name.endswith(f".{last}")] or difflib.get_close_matches(key, known, 1, 0.8)
    beside = [name.removeprefix(f"{section}.") for name in known if name.startswith(f"{section}.")]
    hint = f" Did you mean {' or '.join(close)}?" if close else ""
    listed = f" Here {section} has {', '.join(beside)}." if beside else " `distgnn train --help` lists the keys."
    return UserError(f"There is no key {key}.{hint}{listed}")


def checked(section: str, cls: type, values: Mapping[str, Any], supplied: tuple[str, ...] = ()) -> dict[str, Any]:
    """Check `values` against the constructor, and convert them to its types. The caller adds the `supplied` ones."""
    signature = inspect.signature(cls).parameters.values()
    named = {p.name: p for p in signature if p.name not in supplied and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(p.kind == p.VAR_KEYWORD for p in signature)
    values = {key: value for key, value in values.items() if key != "_target_"}
    for key in values:
        if key not in named and not takes_any:
            raise unknown_key(f"{section}.{key}", {section: dict.fromkeys(named)})
    for key, parameter in named.items():
        if values.get(key, "???") == "???" and (key in values or parameter.default is parameter.empty):
            raise UserError(f"{section}.{key} is missing. Add {section}.{key}=<value>.")
    hints = get_type_hints(cls.__init__, include_extras=True)  # type: ignore[misc]
    return {key: converted(f"{section}.{key}", value, hints.get(key, Any)) for key, value in values.items()}


def class_of(section: str, target: object, kind: type, origin: RunOrigin | None = None) -> Any:
    """Import the subclass of `kind` that `target` names. A function is allowed too, unless a run folder names it."""
    cls = locate(section, target, origin)
    if inspect.isclass(cls) and issubclass(cls, kind):
        return cls
    if inspect.isfunction(cls) and not (origin and origin.untrusted):
        return cls
    raise UserError(f"{section}._target_ is {target}, which is no subclass of {kind.__name__}. It was not called.")


def instantiate(section: str, values: Mapping[str, Any], kind: type[T], origin: RunOrigin | None = None) -> T:
    """Build the section's `_target_`, or else `kind` itself, with the section's keys as its arguments."""
    if not isinstance(values, Mapping):
        raise UserError(f"{section} is a section with keys of its own, and cannot be {values!r}.")
    cls = class_of(section, values["_target_"], kind, origin) if "_target_" in values else kind
    if missing := sorted(getattr(cls, "__abstractmethods__", ())):
        raise UserError(f"{section}._target_ is {values.get('_target_')}, which must define {', '.join(missing)}.")
    built = cls(**checked(section, cls, values))
    if not isinstance(built, kind):
        raise UserError(f"{section}._target_ is {values['_target_']}, which is no {kind.__name__}.")
    return built
