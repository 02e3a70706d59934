"""Types for options that have a range, and the check of a value against its type."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, TypeVar

from annotated_types import Ge, Gt, Le, Lt

from distgnn.system.errors import UserError

Count = Annotated[int, Ge(1)]
Whole = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0), Lt(float("inf"))]
NonNegative = Annotated[float, Ge(0), Lt(float("inf"))]
Fraction = Annotated[float, Gt(0), Le(1)]
DropRate = Annotated[float, Ge(0), Lt(1)]
# Beyond these limits a mere check of the configuration, or a single step, would take hours.
Width = Annotated[int, Ge(1), Le(2**24)]
Depth = Annotated[int, Ge(1), Le(10_000)]
WalkLength = Annotated[int, Ge(1), Le(1_000_000)]
Draws = Annotated[int, Ge(1), Le(100_000_000)]
Multiple = Annotated[int, Ge(1), Le(2**16)]  # of subgraphs or batches, which are made one by one
Threads = Annotated[int, Ge(1), Le(4096)]
Factor = Annotated[float, Ge(0), Le(2**64)]  # on float32 values
Int64 = Annotated[int, Ge(1), Le(2**63 - 1)]
T = TypeVar("T")
# A key whose value is computed unless it is given. Users write `auto`, and the field then holds None.
Computed = Annotated[T | None, "computed"]


def converted(key: str, value: Any, hint: Any) -> Any:
    """The value in the type `hint`, or an error that names `key`."""
    if type(value) is hint:
        return value
    if isinstance(value, str) and value == "auto" and "computed" in getattr(hint, "__metadata__", ()):
        return None
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    lenient = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True, extra="forbid")
    try:
        return TypeAdapter(tuple[hint], config=lenient).validate_python((value,))[0]
    except ValidationError as error:
        reasons = dict.fromkeys(_reason(detail) for detail in error.errors())
        raise UserError(f"{key} cannot be {value!r}: {'; or '.join(reasons)}.") from None


def _reason(detail: Mapping[str, Any]) -> str:
    if detail["type"] in ("unexpected_keyword_argument", "missing"):
        return f"the key {detail['loc'][-1]} is {'missing' if detail['type'] == 'missing' else 'unknown'}"
    return detail["msg"].replace("Input should", "it should")


def check_fields(options: Any) -> None:
    """Convert the fields of a frozen dataclass that users build themselves."""
    for field in fields(options):
        if (value := getattr(options, field.name)) is not field.default:
            object.__setattr__(options, field.name, converted(field.name, value, field.type))
