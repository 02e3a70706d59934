"""Paths that look like URLs, and URLs. The object store is a mock on this host, and nothing else is ever named."""

import io
import socket
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import distgnn
from distgnn.cli import main
from distgnn.data import Interactions, cache, prepare
from distgnn.serving.output import copy_embeddings
from distgnn.system.errors import UserError
from distgnn.system.urls import location
from tests.data.graphs import PAIRS, pairs
from tests.launch.damaged import SMALL, truncate, write_inputs
from tests.launch.runs import free_port, until

SECRET = "se/cr+et"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()


def dummy_account(patch, port):
    """The URL options and the environment under which every request goes to this port."""
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"):
        patch.delenv(name, raising=False)
    variables = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": SECRET, "EC2_METADATA_DISABLED": "true"}
    variables |= {"DEFAULT_REGION": "us-east-1", "REGION": "us-east-1", "ENDPOINT_URL": f"http://127.0.0.1:{port}"}
    variables |= {"ENDPOINT_URL_S3": variables["ENDPOINT_URL"]}
    for name, value in (variables | {"CONFIG_FILE": "/dev/null", "SHARED_CREDENTIALS_FILE": "/dev/null"}).items():
        patch.setenv(f"AWS_{name}", value)
    patch.setenv("no_proxy", "127.0.0.1")
    return f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{port}"


def test_a_colon_is_part_of_a_name_in_every_path(monkeypatch, capsys):
    monkeypatch.setenv("DISTGNN_CACHE", "cache-10:30")
    Path("log.csv").rename("log-10:30.csv")
    pd.read_csv("newer-log.csv").to_parquet(Path("newer-10:30.parquet").absolute())
    Path("pairs.csv").rename("pairs:1.csv")
    training = ["train", "data=interactions", "data.path=log-10:30.csv", *SMALL]
    assert main([*training, "run.dir=exp-10:30"]) == 0
    assert main([*training, "run.dir=exp-11:30", "train.init_from=exp-10:30"]) == 0
    for words in (
        "recommend out=top-10:30.parquet",
        "score pairs=pairs:1.csv out=at-10:30/scores.csv",
        "embed data.path=newer-10:30.parquet out=newer-10:30",
    ):
        assert main([*words.split(), "run.dir=exp-11:30"]) == 0, capsys.readouterr().err
    assert pq.read_table(Path("top-10:30.parquet").absolute()) == distgnn.load("exp-11:30").recommend()
    assert len(pd.read_csv(Path("at-10:30/scores.csv").absolute())) == 2
    assert sorted(path.name for path in Path("newer-10:30").iterdir()) == ["item.parquet", "user.parquet"]


@pytest.mark.parametrize(
    "words, message",
    [
        ("train run.dir='s3://bucket/run?{options}'", "run.dir is a URL that starts with s3://"),
        ("train train.init_from='s3://bucket/run?{options}'", "train.init_from is a URL"),
        ("recommend run.dir=s3://bucket/run?{options}", "run.dir is a URL"),
        ("train data=interactions data.path='http://me:{secret}@127.0.0.1:{port}/log.csv'", "starts with http://"),
        ("train --cfg job data=interactions data.path='s3://me:{secret}@bucket/log.csv?{options}'", "has a password"),
        ("train -m seed=1,2 data=interactions data.path=s3://me:{secret}@bucket/log.csv?{options}", "has a password"),
        ("prepare data=interactions data.path='s3://bucket/log.csv?{options}&X-Amz-Signature={secret}'", "takes only"),
        ("prepare data=interactions data.path=${{oc.env:LOG}}", "has a password"),
        ("recommend run.dir=run out=s3://me:{secret}@bucket/top.csv?{options}", "has a password"),
    ],
)
def test_a_remote_run_and_credentials_in_a_url_are_refused_unseen_and_unsent(words, message, monkeypatch, capsys):
    before = sorted(Path().iterdir())
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        options = dummy_account(monkeypatch, port)
        monkeypatch.setenv("LOG", f"s3://me:{SECRET}@bucket/log.csv?{options}")
        assert main(words.format(options=options, secret=SECRET, port=port).split()) == UserError.status
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    printed = "".join(capsys.readouterr())
    assert message in printed and SECRET not in printed
    assert sorted(Path().iterdir()) == before


@pytest.fixture(scope="module")
def mock():
    """boto3's client, and the options of a URL."""
    port = free_port()

    def is_up():
        assert server.poll() is None
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True

    with pytest.MonkeyPatch.context() as patch:
        options = dummy_account(patch, port)
        import boto3

        command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                until(is_up)
                yield boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", region_name="us-east-1"), options
            finally:
                server.kill()


class Bucket:
    def __init__(self, client, options):
        self.client, self.name, self._options = client, uuid.uuid4().hex, options
        client.create_bucket(Bucket=self.name)

    def url(self, key):
        return f"s3://{self.name}/{key}?{self._options}"

    def put(self, key, text):
        self.client.put_object(Bucket=self.name, Key=key, Body=text)
        return self.url(key)

    def get(self, key):
        return io.BytesIO(self.client.get_object(Bucket=self.name, Key=key)["Body"].read())

    def keys(self):
        return [each["Key"] for each in self.client.list_objects_v2(Bucket=self.name).get("Contents", [])]


@pytest.fixture
def bucket(mock, monkeypatch, tmp_path):
    monkeypatch.setenv("DISTGNN_CACHE", str(tmp_path / "cache"))
    return Bucket(*mock)


def read(path):
    return prepare(Interactions(path=path, val_fraction=0, test_fraction=0), PAIRS)


@pytest.mark.slow
def test_an_objects_graph_has_the_key_of_its_content_and_follows_each_change(bucket, caplog):
    caplog.set_level("INFO", "distgnn")
    Path("same.csv").write_text("1,2\n")
    url = bucket.put("a b/log 10:30 100%.csv", "1,2\n")
    assert read(url).key == read("same.csv").key == read(url).key
    assert caplog.text.count("Downloading") == 1
    for item in "345":  # of one size, and mostly within one second
        assert pairs(read(bucket.put("a b/log 10:30 100%.csv", f"1,{item}\n"))) == {("1", item)}
    truncate(Path(*read(url).inputs))
    assert pairs(read(url)) == {("1", "5")}
    assert [entry.kind for entry in cache.prune(None, 0)].count("download") == 1


@pytest.mark.slow
def test_a_prefix_or_a_glob_is_read_like_a_folder_and_only_changes_are_fetched(bucket, caplog):
    caplog.set_level("INFO", "distgnn")
    for key, text in {"day=1/a.csv": "1,2\n", "day=2/a.csv": "3,4\n", "day=2/b.txt": "5,6\n", "_SUCCESS": "x"}.items():
        bucket.put(f"log/{key}", f"user,item\n{text}")
    bucket.put("log-old/a.csv", "user,item\n7,8\n")
    assert pairs(read(bucket.url("log/"))) == {("1", "2"), ("3", "4"), ("5", "6")}
    assert pairs(read(bucket.url("log/**/*.csv"))) == {("1", "2"), ("3", "4")}
    assert pairs(read(bucket.url("log*/a.csv"))) == {("7", "8")}
    bucket.client.delete_object(Bucket=bucket.name, Key="log/day=1/a.csv")
    bucket.put("log/day=3/a.csv", "user,item\n9,9\n")
    caplog.clear()
    assert pairs(read(bucket.url("log/"))) == {("3", "4"), ("5", "6"), ("9", "9")}
    assert "Downloading 1 file(s)" in caplog.text
    with pytest.raises(UserError, match=r"data\.path is .*/lg\?.*names no object"):
        read(bucket.url("lg"))
    bucket.put("log/_delta_log/0.json", "{}")
    for key in ("log", "log/day=2", ""):
        with pytest.raises(UserError, match="Delta Lake"):
            read(bucket.url(key))


@pytest.mark.slow
def test_a_run_reads_and_answers_through_urls_as_through_files(bucket, capsys):
    log, newer, asked = (bucket.put(name, Path(name).read_text()) for name in ("log.csv", "newer-log.csv", "pairs.csv"))
    assert main(["train", "data=interactions", f"data.path='{log}'", "run.dir=remote", *SMALL]) == 0
    assert main(["train", "data=interactions", "data.path=log.csv", "run.dir=local", *SMALL]) == 0
    local = distgnn.load("local")
    for words in (
        ["recommend", f"exclude_pairs={asked}", f"out={bucket.url('out/top.parquet')}"],
        ["score", f"pairs={asked}", f"out={bucket.url('out/scores.csv')}"],
        ["embed", f"data.append='{newer}'", f"out={bucket.url('out/newer')}"],
    ):
        assert main([*words, "run.dir=remote"]) == 0, capsys.readouterr().err
    assert pq.read_table(bucket.get("out/top.parquet")) == local.recommend(exclude_pairs="pairs.csv")
    np.testing.assert_allclose(
        pd.read_csv(bucket.get("out/scores.csv"))["score"], local.score("pairs.csv")["score"], 1e-5
    )
    appended = distgnn.load("local", {"data.append": "newer-log.csv"}).embeddings("item")
    assert (
        pq.read_table(bucket.get("out/newer/item.parquet"))["embedding"].to_pylist()
        == appended["embedding"].to_pylist()
    )
    stored = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert SECRET.encode() not in stored and SECRET not in "".join(capsys.readouterr())

    remote, before = distgnn.load("remote"), bucket.keys()
    for out in (log, asked):
        with pytest.raises(UserError, match="which is an input"):
            remote.score(asked, out=out)
    with pytest.raises(UserError, match=r"Could not write s3://.*-absent/top\.csv"):
        remote.recommend(out=bucket.url("top.csv").replace(bucket.name, f"{bucket.name}-absent"))
    assert bucket.keys() == before


@pytest.mark.slow
def test_an_export_in_parts_replaces_either_form_but_never_a_folder_of_the_users(bucket):
    (parts := Path("parts")).mkdir()
    for name in ("part-00000.parquet", "part-00001.parquet"):
        (parts / name).write_text(name)
    url, copy = location(bucket.url("item.parquet"), "out"), Path("item.parquet")
    for source in (parts, Path("log.csv"), parts):
        copy_embeddings({source: url})
        copy_embeddings({source: copy})
        local = [path.as_posix() for path in sorted(copy.iterdir())] if source.is_dir() else [copy.name]
        assert bucket.keys() == local and copy.is_dir() == source.is_dir()
    bucket.put("item.parquet/mine.parquet", "")
    (copy / "mine.parquet").touch()
    for place in (url, copy):
        with pytest.raises(UserError, match="has files of yours"):
            copy_embeddings({parts: place})
