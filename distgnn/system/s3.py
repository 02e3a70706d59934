"""Arrow's S3 file system, at the endpoint and in the region that the user's AWS settings name.

Left to itself, Arrow reads no endpoint from ~/.aws/config, and asks AWS for the region of any bucket.
"""

import configparser
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from distgnn.system.errors import UserError

_ELSEWHERE = re.compile(r"the bucket is located in '([\w-]+)'")  # Arrow's words for the store's redirect


def open_s3(path: str, query: str) -> Any:
    """The file system for `path`, which is bucket/key. The options in the URL's `query` come before the settings."""
    from pyarrow.fs import S3FileSystem

    arguments = arguments_for(query)
    store = S3FileSystem(**arguments)
    try:
        store.get_file_info(path)
    except OSError as error:
        if not (moved := _ELSEWHERE.search(str(error))):
            raise
        return S3FileSystem(**arguments | {"region": moved[1]})
    return store


def arguments_for(query: str) -> dict[str, str]:
    """S3FileSystem's region and, for a store other than AWS, its endpoint and scheme. The order is that of `aws s3`."""
    given = {name: unquote(value) for name, _, value in (part.partition("=") for part in query.split("&")) if value}
    profile, service = _settings()
    region = os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION") or profile.get("region") or "us-east-1"
    endpoint = os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
    endpoint = endpoint or service.get("endpoint_url") or profile.get("endpoint_url")
    ignored = os.getenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") or profile.get("ignore_configured_endpoint_urls", "")
    arguments = {"region": region}
    if endpoint := given.pop("endpoint_override", None if ignored.lower() == "true" else endpoint):
        scheme, _, address = endpoint.rpartition("://")
        arguments |= {"endpoint_override": address.rstrip("/"), "scheme": scheme or "https"}
    return arguments | given


def _settings() -> tuple[dict[str, str], dict[str, str]]:
    """The current profile's settings, and those for S3 in the section of services that it names."""
    name = os.getenv("AWS_PROFILE") or os.getenv("AWS_DEFAULT_PROFILE") or "default"
    config = _sections(os.getenv("AWS_CONFIG_FILE") or "~/.aws/config")
    credentials = _sections(os.getenv("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials")
    own = config.get(f"profile {name}", config.get(name) if name == "default" else None)
    if own is None and name not in credentials and name != "default":
        raise UserError(f'Your AWS settings have no profile "{name}". Add it to ~/.aws/config, or change AWS_PROFILE.')
    profile = (own or {}) | credentials.get(name, {})
    indented = config.get(f"services {profile.get('services')}", {}).get("s3", "")
    return profile, dict(re.findall(r"(\w+) *= *(\S+)", indented))


def _sections(file: str) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser()
    try:
        parser.read(Path(file).expanduser(), encoding="utf-8")
    except (configparser.Error, UnicodeError):  # their messages quote the line, which may hold a secret
        raise UserError(f"{file} is not a valid file of AWS settings. `aws configure list` shows where.") from None
    return {" ".join(re.sub("[\"']", "", title).split()): dict(parser[title]) for title in parser.sections()}
