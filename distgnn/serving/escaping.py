"""Keeping text in a CSV file from running as a spreadsheet's formula, in a way that can be undone."""

import pyarrow as pa
import pyarrow.compute as pc

# Text that looks escaped already is escaped again, so that two different texts never become the same.
_FORMULA = r"^'*[=+\-@\t\r]"
_NUMBER = r"^'*-\d+(\.\d+)?$"


def needs_escape(texts: pa.Array) -> pa.Array:
    return pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))


def escaped(texts: pa.Array) -> pa.Array:
    """The texts, with an apostrophe before each that needs it."""
    return pc.if_else(needs_escape(texts), pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def looks_escaped(texts: pa.Array) -> pa.Array:
    return pc.and_(needs_escape(texts), pc.starts_with(texts, "'"))


def unescaped(texts: pa.Array) -> pa.Array:
    """The inverse of `escaped`."""
    return pc.if_else(looks_escaped(texts), pc.utf8_slice_codeunits(texts, 1), texts)
