"""DuckDB's errors in reading a file, as errors that name the line and the way out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from distgnn.data.io.dialect import MAX_LINE, encoding_hint
from distgnn.system.errors import UserError

SKIP_HINT = "Mend it, or set data.skip_bad_rows=true."
# What DuckDB's messages mean for the user.
_CAUSES = {
    "Invalid unicode": f"is not UTF-8. {encoding_hint()}",
    "Maximum line size": f"is longer than the limit of {MAX_LINE:,} bytes, or opens a quote that is not closed.",
    "maximum_object_size": f"has a JSON object that is longer than the limit of {2**24:,} bytes.",
    "Expected Number of Columns": f"has more fields than the others. {SKIP_HINT}",
    "unterminated quote": "has a quote that is not closed, or the file mixes Windows and Unix line ends. "
    "Mend it, or set data.quotes=false if quotation marks are plain text in this file.",
}


@contextmanager
def explaining(table: object) -> Iterator[None]:
    """Raise DuckDB's errors as UserErrors about the file that they name, or else about `table`."""
    try:
        yield
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except duckdb.Error as error:
        message = str(error)
        file, line = re.search(r"^  file = (.*)", message, re.M), re.search(r"on Line: (\d+)", message)
        place = f"{file[1] if file else table}{f', line {line[1]},' if line else ''}"
        cause = next((cause for sign, cause in _CAUSES.items() if sign in message), None)
        raise UserError(f"{place} {cause or 'cannot be read. ' + message.splitlines()[0]}") from error
