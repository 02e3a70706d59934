"""URLs of object storage, which Arrow's file systems open. They are stored and printed, so they hold no credentials."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from distgnn.system.errors import UserError
from distgnn.system.s3 import open_s3

_SCHEME = "(?:s3|gs|gcs|abfss?)"
_URL = re.compile(rf"({_SCHEME}):/+([^/?]*)/?([^?]*)\??(.*)", re.DOTALL)  # a Path keeps only one of the slashes
_ANY_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_PASSWORD = re.compile(rf"\b{_SCHEME}:/+[^/?\s]*:[^?\s]*@")
_DATABASE_PASSWORD = re.compile(
    r"\b(postgres|mysql|mariadb|mssql|oracle)[\w+]*:/+([^/?@]*:[^@]*@|[^/?]*:[^/?]*@|.*[?&](\w*password|[^&=]*%[^&=]*)=)"
    r"|\b(host|dbname|user) *=.*[ ;]password *=|\bpassword *=.*[ ;](host|dbname|user) *=",
    re.DOTALL | re.IGNORECASE,
)
_QUERY = re.compile(rf"\b{_SCHEME}:/[^?]*\?([^\s'\",\]]*)")
_OPTIONS = ("region", "endpoint_override", "scheme")
_CREDENTIALS = "Give credentials as the store's own tools take them, such as AWS_ACCESS_KEY_ID or ~/.aws/credentials."
CHUNK = 2**25  # bytes a request


@dataclass(frozen=True)
class Url:
    """scheme://bucket/key?options. The key is taken as it is typed: a % in it is a %."""

    scheme: str
    bucket: str
    key: str
    options: str

    def __str__(self) -> str:
        return self.address + (f"?{self.options}" if self.options else "")

    def __truediv__(self, name: str) -> "Url":
        return replace(self, key=f"{self.key}/{name}" if self.key else name)

    @property
    def address(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    def open(self) -> tuple[Any, str]:
        """Arrow's file system, and the path in it."""
        from pyarrow.fs import FileSystem

        with self.trying("open"):
            if self.scheme == "s3":
                path = f"{self.bucket}/{self.key}".rstrip("/")
                return open_s3(path, self.options), path
            return FileSystem.from_uri(str(replace(self, key=quote(self.key))))

    @contextmanager
    def trying(self, verb: str) -> Iterator[None]:
        import pyarrow as pa

        try:
            yield
        except (OSError, pa.ArrowException) as error:
            reason = " ".join(str(error).split()).rstrip(".")
            raise UserError(f"Could not {verb} {self}: {reason}. Check the URL and your credentials.") from error

    def names(self) -> list[str]:
        """The names of the files and folders directly below this URL."""
        from pyarrow.fs import FileSelector, FileType

        store, path = self.open()
        with self.trying("read"):
            is_folder = store.get_file_info(path).type == FileType.Directory
            return [info.base_name for info in store.get_file_info(FileSelector(path))] if is_folder else []

    def upload(self, source: Path) -> None:
        """Replace whatever is at this URL by a file, which appears atomically, or by a folder of files."""
        from pyarrow import fs

        store, path = self.open()
        with self.trying("write"):
            kind = store.get_file_info(path).type
            if source.is_dir() and kind == fs.FileType.File:
                store.delete_file(path)
            elif kind == fs.FileType.Directory:
                store.delete_dir(path)
            for file in sorted(source.iterdir()) if source.is_dir() else [source]:
                target = path if file == source else f"{path}/{file.name}"
                fs.copy_files(str(file.absolute()), target, fs.LocalFileSystem(), store, chunk_size=CHUNK)


def is_url(given: object) -> bool:
    return bool(_URL.match(str(given)) or _ANY_URL.match(str(given)))


def location(given: "str | os.PathLike[str] | Url", key: str) -> Path | Url:
    """Parse the value of `key` as a path or a URL."""
    if isinstance(given, Url):
        return given
    refuse_credentials([text := os.fspath(given)])
    if match := _URL.fullmatch(text):
        scheme, bucket, path, options = match.groups()
        if not bucket or {".", ".."} & {bucket, *path.split("/")}:
            raise UserError(f"{key} is {text}. Write it as {scheme}://bucket/key, without . or .. for a folder.")
        return Url(scheme, bucket, path.strip("/"), options)
    if match := _ANY_URL.match(text):
        raise UserError(f"{key} is a URL that starts with {match[0]}. Give a path, or an s3://, gs:// or abfs:// URL.")
    return Path(text).expanduser()


def require_local(given: object, key: str) -> None:
    """Refuse a URL for a folder that needs locks, renames and mapped files, which object storage lacks."""
    if is_url(text := str(given)):
        raise UserError(
            f"{key} is a URL that starts with {text.partition(':')[0]}://, and must be a folder on a local or shared "
            "file system. Only inputs and out= may be in object storage."
        )


def refuse_credentials(texts: Iterable[object]) -> None:
    """Refuse a URL with credentials, before it is printed or stored. The message repeats no part of it."""
    for text in map(str, texts):
        if _DATABASE_PASSWORD.search(text):
            raise UserError(
                "A database's address has a password in it, which would be stored with the run. Leave it out, and "
                "give it in PGPASSWORD or ~/.pgpass."
            )
        if _PASSWORD.search(text):
            raise UserError(f"A URL has a password in it, which would be stored with the run. {_CREDENTIALS}")
        for option in (option for query in _QUERY.findall(text) for option in query.split("&")):
            if option.partition("=")[0] not in _OPTIONS or "@" in option or "%40" in option:
                raise UserError(f"After a ?, a URL takes only {', '.join(_OPTIONS)}; in a glob, use *. {_CREDENTIALS}")
