"""What Spark, Hive, Delta Lake and Hudi leave beside the parts of a table."""

from pathlib import PurePath

from distgnn.system.errors import UserError

LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def is_hidden(path: PurePath) -> bool:
    """Whether the path holds no data, like _SUCCESS, _temporary/ and .crc files."""
    return any(part.startswith((".", "_")) and "=" not in part for part in path.parts)


def has_log(folder: object, log: str, key: str) -> UserError:
    """The error for a Delta Lake or Hudi table. These keep the files of deleted rows, which only their log names."""
    return UserError(
        f"{folder} has a {log}, so it is a {LOGS[log]} table, whose files include deleted and replaced rows. "
        f"Export its current rows as plain Parquet to another folder, and give that as {key}."
    )
