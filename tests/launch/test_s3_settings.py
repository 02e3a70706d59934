"""Where an s3:// URL leads. Arrow's own choice is switched off, and no file system is made for another host."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock

import pytest
from pyarrow import fs

from distgnn.system.errors import UserError
from distgnn.system.urls import location

CONFIG = """
[default]
region = eu-west-1
endpoint_url = http://127.0.0.1:1

[profile plain]
region = eu-west-2

[profile "by service"]
endpoint_url = http://127.0.0.1:2
services = own

[services own]
sts =
  endpoint_url = http://127.0.0.1:3
s3 =
  endpoint_url = https://127.0.0.1:4/
"""
CREDENTIALS = "[keys]\nregion = eu-west-3\nendpoint_url = http://127.0.0.1:5\n"


def at(port, region="eu-west-1", scheme="http"):
    return {"region": region, "endpoint_override": f"127.0.0.1:{port}", "scheme": scheme}


SETTINGS = [
    ({}, at(1)),
    ({"PROFILE": "plain"}, {"region": "eu-west-2"}),
    ({"PROFILE": "by service"}, at(4, "us-east-1", "https")),
    ({"PROFILE": "keys"}, at(5, "eu-west-3")),
    ({"DEFAULT_REGION": "ap-south-1", "ENDPOINT_URL": "http://127.0.0.1:6"}, at(6, "ap-south-1")),
    ({"ENDPOINT_URL": "http://127.0.0.1:6", "ENDPOINT_URL_S3": "http://127.0.0.1:7"}, at(7)),
    ({"IGNORE_CONFIGURED_ENDPOINT_URLS": "true"}, {"region": "eu-west-1"}),
    ({"CONFIG_FILE": "absent"}, {"region": "us-east-1"}),
]


@pytest.fixture(autouse=True)
def account(monkeypatch, tmp_path):
    """Sets AWS_ variables, on top of the two files above and dummy keys."""

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"AWS_{name}", value)

    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    Path("config").write_text(CONFIG)
    Path("credentials").write_text(CREDENTIALS)
    set_variables(CONFIG_FILE="config", SHARED_CREDENTIALS_FILE="credentials", EC2_METADATA_DISABLED="true")
    set_variables(ACCESS_KEY_ID="dummy", SECRET_ACCESS_KEY="dummy")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(fs, "FileSystem", Mock(**{"from_uri.side_effect": AssertionError("Arrow would ask AWS")}))
    return set_variables


@pytest.fixture
def arguments_of(monkeypatch):
    def opened(url):
        assert location(url, "data.path").open()[1] == "shop/100% log.csv"
        return made.call_args.kwargs

    monkeypatch.setattr(fs, "S3FileSystem", made := Mock())
    return lambda query="": opened(f"s3://shop/100% log.csv{query}")


@pytest.mark.parametrize(("variables", "expected"), SETTINGS)
def test_a_plain_url_gets_the_endpoint_and_region_that_boto3_would_use(variables, expected, account, arguments_of):
    account(**variables)
    assert arguments_of() == expected
    session = pytest.importorskip("botocore.session").Session()
    configured = session.get_component("config_store")
    assert (configured.get_config_variable("region") or "us-east-1") == expected["region"]
    endpoint = pytest.importorskip("botocore.configprovider").ConfiguredEndpointProvider(
        session.full_config, session.get_scoped_config(), "s3"
    )
    if "endpoint_override" in expected:
        assert endpoint.provide().rstrip("/") == "{scheme}://{endpoint_override}".format(**expected)
    else:
        assert endpoint.provide() is None or configured.get_config_variable("ignore_configured_endpoint_urls")


def test_the_urls_options_come_before_the_settings(account, arguments_of):
    account(REGION="sa-east-1", DEFAULT_REGION="ap-south-1")
    assert arguments_of() == at(1, "sa-east-1")
    assert arguments_of("?region=eu-north-1") == at(1, "eu-north-1")
    assert arguments_of("?endpoint_override=127.0.0.1%3A8") == at(8, "sa-east-1", "https")
    assert arguments_of("?endpoint_override=http://127.0.0.1:8") == at(8, "sa-east-1")
    assert arguments_of("?endpoint_override=127.0.0.1:8&scheme=http") == at(8, "sa-east-1")


def test_settings_that_cannot_be_followed_stop_before_any_request_and_show_no_secret(account, arguments_of):
    account(PROFILE="mistyped")
    with pytest.raises(UserError, match='no profile "mistyped"'):
        arguments_of()
    Path("credentials").write_text("aws_secret_access_key = hidden\n")
    with pytest.raises(UserError, match="credentials is not a valid file") as raised:
        arguments_of()
    assert "hidden" not in str(raised.value) and raised.value.__suppress_context__
    fs.S3FileSystem.assert_not_called()


class Store(BaseHTTPRequestHandler):
    """Has an object of 7 bytes under each key, in eu-central-1. Like AWS, it redirects requests for another region."""

    def do_HEAD(self):
        self.send_response(200 if "/eu-central-1/s3/" in self.headers["Authorization"] else 301)
        self.send_header("x-amz-bucket-region", "eu-central-1")
        self.send_header("Content-Length", "7")
        self.end_headers()

    def log_message(self, *_):
        pass


def test_a_bucket_in_another_region_than_the_users_is_found_at_the_users_endpoint(monkeypatch):
    def local_only(**arguments):
        assert arguments["endpoint_override"] == address
        return real(**arguments)

    real = fs.S3FileSystem
    monkeypatch.setattr(fs, "S3FileSystem", local_only)
    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        address = f"127.0.0.1:{server.server_port}"
        Path("config").write_text(f"[default]\nregion = eu-west-1\nendpoint_url = http://{address}\n")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            store, path = location("s3://shop/log.csv", "data.path").open()
            assert (store.region, store.get_file_info(path).size) == ("eu-central-1", 7)
        finally:
            server.shutdown()
