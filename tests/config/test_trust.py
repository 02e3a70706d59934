"""A run folder is data. Each piece of code here would only leave a marker file."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import distgnn
from distgnn import UserError
from distgnn.cli import main
from distgnn.training import checkpoint
from tests.launch.release_1 import FIXTURE, MODEL

MARK = "open({!r}, 'w').close()\n"


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    shutil.copytree(FIXTURE / "runs/own", tmp_path / "run")
    monkeypatch.setenv("DISTGNN_CACHE", str(shutil.copytree(FIXTURE / "cache", tmp_path / "cache")))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    sys.modules.pop("stored_model", None)
    yield tmp_path / "run"
    for name in ("stored_model", "run", "run.stored_model", "relay", "relay.inner"):
        sys.modules.pop(name, None)


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


def edit(path, **sections):
    path.write_text(json.dumps(yaml.safe_load(path.read_text()) | sections))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    "section", ["data", "model", "inputs", "sampler", "task", "train", "eval", "export", "loader", "run"]
)
def test_no_section_can_call_a_class_of_another_kind(run, marker, section, capsys):
    write(Path("stored_model.py"), MODEL)
    edit(run / "config.yaml", **{section: {"_target_": "logging.FileHandler", "filename": str(marker)}})
    assert main(["evaluate", f"run.dir={run}"]) == 2
    assert f"{section}._target_" in capsys.readouterr().err and not marker.exists()


@pytest.mark.parametrize("trust", [True, False])
@pytest.mark.parametrize("section", ["model", "task"])
def test_the_class_is_checked_before_it_is_called_even_in_a_trusted_run(run, marker, section, trust):
    write(Path("stored_model.py"), MODEL)
    edit(run / "config.yaml", **{section: {"_target_": "subprocess.Popen", "args": ["touch", str(marker)]}})
    with pytest.raises(UserError, match=r"subprocess\.Popen"):
        distgnn.load(run, {"run.trust_code": trust}).evaluate()
    assert not marker.exists()


@pytest.mark.parametrize("way", ["imports", "current folder", "sys.path", "package", "link"])
def test_code_in_the_run_folder_needs_the_flag(run, marker, way, monkeypatch):
    write(run / "stored_model.py", MARK.format(str(marker)) + MODEL)
    if way == "current folder":
        monkeypatch.chdir(run)
    elif way == "sys.path":
        sys.path.insert(0, str(run))
    elif way == "package":
        edit(run / "config.yaml", model={"_target_": "run.stored_model.Net", "hidden": 4})
    else:
        (run.parent / "link").symlink_to(run)
        edit(
            run / "config.yaml",
            origin={"folder": ".", "imports": str(run if way == "imports" else run.parent / "link")},
        )
    with pytest.raises(UserError, match=r"code is in the run folder.*run\.trust_code=true"):
        distgnn.load(run).evaluate()
    assert not marker.exists()
    assert main(["evaluate", f"run.dir={run}", "run.trust_code=true"]) == 0 and marker.exists()


def test_a_run_cannot_set_the_flag_for_itself(run, marker, monkeypatch):
    write(run / "stored_model.py", MARK.format(str(marker)) + MODEL)
    edit(run / "config.yaml", run={"trust_code": True}, origin={"folder": ".", "imports": str(run), "untrusted": None})
    with pytest.raises(UserError):
        distgnn.load(run).evaluate()
    assert not marker.exists()


@pytest.mark.parametrize(
    "path, source, message",
    [
        ("scripts/stored_model.py", "Net = 1\n", "defines no class Net"),
        ("scripts/stored_model.py", "def Net(): ...\n", "defines no class Net"),
        ("site-packages/stored_model.py", "class Net: ...\n", "not written for distgnn"),
    ],
)
def test_a_module_is_not_imported_unless_its_source_has_such_a_class(run, marker, path, source, message):
    write(Path(path), MARK.format(str(marker)) + source)
    edit(run / "config.yaml", origin={"folder": ".", "imports": str(Path(path).parent.absolute())})
    with pytest.raises(UserError, match=message):
        distgnn.load(run).evaluate()
    assert not marker.exists()


@pytest.mark.parametrize("folder", ["project", "site-packages"])
@pytest.mark.parametrize("line", ["from .inner import Net", "from relay.inner import *"])
def test_a_model_found_where_it_was_needs_no_flag(run, folder, line):
    write(Path(folder, "relay/__init__.py"), line)
    write(Path(folder, "relay/inner.py"), MODEL)
    origin = {"folder": ".", "imports": str(Path(folder).absolute())}
    edit(run / "config.yaml", origin=origin, model={"_target_": "relay.Net", "hidden": 4})
    loaded = distgnn.load(run)
    assert loaded.evaluate()["test"]["auc"] == pytest.approx(loaded.metrics["test"]["auc"])


def test_an_export_answers_without_the_models_code(tmp_path):
    run = shutil.copytree(FIXTURE / "runs/classify", tmp_path / "classify")
    edit(run / "config.yaml", model={"_target_": "absent.Net"})
    assert len(distgnn.load(run).predict()) == len(distgnn.load(run).similar(k=1)) == 40


def test_dgl_is_not_pointed_at_files_in_the_run_folder(run):
    edit(run / "config.yaml", data={"_target_": "distgnn.data.DGL", "dataset": "X", "dataset_args": {"raw_dir": "run"}})
    with pytest.raises(UserError, match="dataset_args names run, in the run folder"):
        distgnn.load(run).evaluate()


@pytest.mark.parametrize("old, new", [('"node"', '"../../outside"'), ('"graph": "', '"graph": "../')])
def test_a_name_in_the_catalog_cannot_lead_outside(run, old, new):
    write(Path("stored_model.py"), MODEL)
    path = run / "catalog/catalog.json"
    path.write_text(path.read_text().replace(old, new))
    shutil.rmtree(run / "embeddings")
    with pytest.raises(UserError, match="is no name"):
        distgnn.load(run).embed()
    assert not Path("outside.parquet").exists()


def test_a_manifest_cannot_name_a_file_outside_its_checkpoint(run):
    write(Path("stored_model.py"), MODEL)
    (path,) = run.glob("checkpoints/*/manifest.json")
    manifest = json.loads(path.read_text())
    del manifest["checksum"]
    manifest["files"]["../../../stored_model.py"] = checkpoint._checksum(Path("stored_model.py"))
    path.write_text(json.dumps(manifest | {"checksum": checkpoint._checksum_of(manifest)}))
    with pytest.raises(UserError, match=r"manifest\.json is damaged"):
        distgnn.load(run).evaluate()
