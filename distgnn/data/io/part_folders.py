"""What Spark, Hive, Delta Lake and Hudi leave beside the parts of a table."""

from pathlib import PurePath

from distgnn.system.errors import UserError

LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def is_hidden(path: PurePath) -> bool:
    """Such as _SUCCESS, _temporary/ and .crc files."""
    return any(part.startswith((".", "_")) and "=" not in part for part in path.parts)


def has_log(folder: object, log: str, key: str) -> UserError:
    """Delta Lake and Hudi keep the files of deleted rows, and only their log says which those are."""
    return UserError(
        f"{folder} has a {log}, so it is a {LOGS[log]} table, whose files include deleted and replaced rows. "
        f"Export its current rows as plain Parquet to another folder, and give that as {key}."
    )
