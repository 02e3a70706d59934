"""Telling a file's format from its first bytes. Importing this module loads no heavy library."""

import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from distgnn.system.errors import UserError

GRAPH_FORMATS = ("GraphML", "GEXF", "GML", "Pajek")
_XML = rb"\s*(<[?!].*?)?<"
_SIGNATURES = {
    "Parquet": rb"PAR1",
    "NumPy": rb"\x93NUMPY",
    "zip": rb"PK\x03\x04",
    "workbook": rb"\xd0\xcf\x11\xe0",  # .xls; the newer kinds are zip archives
    "Matrix Market": rb"(?i)%%matrixmarket",
    "GraphML": _XML + rb"graphml[\s>]",
    "GEXF": _XML + rb"gexf[\s>]",
    "GML": rb"\s*((#|Creator|Version)[^\n]*\n\s*)*graph\s*\[",
    "Pajek": rb"(?i)\s*(%[^\n]*\n\s*)*\*(network|vertices)\s",
}
_SAVE_AS_TABLE = "Save its rows as CSV or Parquet, and give that file."
_AS_DATABASE = "Give it as data.path with data=database, or export the table that you need as CSV or Parquet."
_DATABASES = {"SQLite": rb"SQLite format 3\x00", "DuckDB": rb".{8}DUCK..\x00\x00"}
# What a file is and what to do about it, by signature.
_UNREADABLE = {
    _DATABASES["SQLite"]: f"an SQLite database. {_AS_DATABASE}",
    _DATABASES["DuckDB"]: f"a DuckDB database. {_AS_DATABASE}",
    rb".{257}ustar[\x00 ]{2}|.{257}ustar\x0000": "a tar archive. Unpack it, and give the table inside.",
    rb"7z\xbc\xaf|Rar!\x1a": "an archive. Unpack it, and give the table inside.",
    rb"BZh\d1AY&SY|\xfd7zXZ\x00": "compressed with bzip2 or xz. Unpack it, or use gzip or zstd.",
    rb"ARROW1\x00": f"an Arrow or Feather file. {_SAVE_AS_TABLE}",
    rb"\x89HDF": f"an HDF5 file. {_SAVE_AS_TABLE}",
    rb"\x80[\x02-\x05]": f"a pickle, which is not opened because it can run code. {_SAVE_AS_TABLE}",
    rb"(?i)\s*<(\?xml|!doctype|html)[\s>]": f"XML or HTML, and neither GraphML nor GEXF. {_SAVE_AS_TABLE}",
}


def compression(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(4)
    return "gzip" if start[:2] == b"\x1f\x8b" else "zstd" if start == b"\x28\xb5\x2f\xfd" else None


def open_bytes(path: Path) -> BinaryIO:
    """The file's content, unpacked if it is compressed."""
    if (codec := compression(path)) is None:
        return path.open("rb")
    import pyarrow as pa

    return pa.input_stream(str(path), compression=codec)


def open_array(path: Path) -> np.ndarray:
    """The array of an .npy file, mapped."""
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, OSError) as error:
        raise UserError(f"{path} is not an .npy file of numbers: {error}.") from error


def format_of(path: Path) -> str:
    """A key of `_SIGNATURES`, or else "text". A format that is known and cannot be read is refused."""
    try:
        with open_bytes(path) as file:
            start = file.read(4096).removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise UserError(f"Could not read {path}: {error}.") from error
    for name, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            if name in ("Parquet", "NumPy", "zip", "workbook") and compression(path):
                raise UserError(f"{path} is a compressed {name} file. Unpack it.")
            return name
    for signature, advice in _UNREADABLE.items():
        if re.match(signature, start, re.DOTALL):
            raise UserError(f"{path} is {advice}")
    return "text"


def refuse_database(path: Path) -> None:
    """For a source that opens its file itself."""
    with suppress(OSError), path.open("rb") as file:
        if name := _database_in(file.read(16)):
            raise UserError(f"{path} is {_UNREADABLE[_DATABASES[name]]}")


def _database_in(start: bytes) -> str | None:
    return next((name for name, signature in _DATABASES.items() if re.match(signature, start, re.DOTALL)), None)


def database_format(path: Path) -> str:
    """ "SQLite" or "DuckDB". Any other file is refused."""
    try:
        with path.open("rb") as file:
            start = file.read(16)
    except OSError as error:
        raise UserError(f"Could not read {path}: {error.strerror}.") from error
    if name := _database_in(start):
        return name
    raise UserError(
        f"{path} is neither an SQLite nor a DuckDB database. For tables in CSV or Parquet files, give their folder."
    )


def is_graph_file(given: object) -> bool:
    """Whether a path key names one file of both nodes and edges. For a file that is not on this disk, its name says."""
    if not isinstance(given, str):
        return False
    with suppress(OSError, RuntimeError, UserError):
        if (path := Path(given).expanduser()).is_file():
            return format_of(path) in GRAPH_FORMATS
    return re.search(r"\.(graphml|gexf|gml|net)(\.gz|\.zst)?(\?.*)?$", given, re.IGNORECASE) is not None
