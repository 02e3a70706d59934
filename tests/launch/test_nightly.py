"""launch/nightly.sh, mostly with a stand-in for the command, and `distgnn check`, on which it relies."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import distgnn
from distgnn.cli import main
from distgnn.system.files import shipped
from tests.cases import LOG, QUICK

CHECKPOINT = 'mkdir -p "recs/$NIGHT/checkpoints/step-1"'
FINISHES = CHECKPOINT + '; echo {} >"recs/$NIGHT/metrics.json"'
UNFIT_PARENT = f'case "$*" in *init_from=\\"*monday*) exit 2;; esac; {FINISHES}'
SHORT = QUICK | LOG | {"model.hidden": 16, "train.max_steps": 2, "train.refit": False}


def night(folder, date, train=FINISHES, check="true", recommend="true", **variables):
    """The script's exit status, the commands that it gave, and its messages."""
    command, calls = folder / "distgnn", folder / "calls"
    calls.write_text("")
    cases = f"train) {train};; check) {check};; *) {recommend};;"
    command.write_text(f'#!/bin/sh\necho "$*" >>calls\ncase $1 in {cases} esac\n')
    command.chmod(0o755)
    done = script(folder, folder, date, **variables)
    return done.returncode, calls.read_text().splitlines(), done.stderr


def script(folder, commands, date, keys=(), **variables):
    environment = os.environ | {"NIGHT": date, "PATH": f"{commands}:{os.environ['PATH']}"} | variables
    arguments = [shipped("launch") / "nightly.sh", "recs", *keys]
    return subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "failure",
    [{"train": "exit 75"}, {"recommend": "exit 1"}, {"train": CHECKPOINT}, {"check": "exit 1"}, {"train": "exit 2"}],
    ids=["training is stopped", "the lists fail", "the job is only queued", "the check fails", "the data is refused"],
)
def test_latest_moves_only_to_a_run_that_has_finished_and_passed(tmp_path, failure):
    assert night(tmp_path, "monday")[0] == 0
    assert night(tmp_path, "tuesday", **failure)[0] != 0
    assert os.readlink(tmp_path / "recs/latest") == "monday"
    for _ in range(2):  # the second time, `latest` has moved
        status, (train, check, _), _ = night(tmp_path, "tuesday")
        assert status == 0 and train.count("monday") == 1 and check.endswith("recs/monday")
        assert os.readlink(tmp_path / "recs/latest") == "tuesday"


def test_force_accepts_a_run_that_fails_the_check(tmp_path):
    status, _, message = night(tmp_path, "monday", check="exit 1")
    assert status == 1 and "FORCE=1" in message and not (tmp_path / "recs/latest").is_symlink()
    assert night(tmp_path, "monday", check="exit 1", FORCE="1")[0] == 0 and (tmp_path / "recs/latest").exists()


def test_a_chain_whose_parent_no_longer_fits_starts_cold_once_and_a_stopped_cold_start_continues(tmp_path):
    night(tmp_path, "monday")
    stopped = UNFIT_PARENT.replace(FINISHES, f"{CHECKPOINT}; exit 75")
    assert night(tmp_path, "tuesday", stopped)[0] == 75
    status, (train, check, _), message = night(tmp_path, "tuesday", UNFIT_PARENT)
    assert status == 0 and "init_from=null" in train and check.endswith("recs/monday") and "started cold" in message
    status, (train, _, _), message = night(tmp_path, "wednesday", UNFIT_PARENT)
    assert status == 0 and "recs/tuesday" in train and not message


@pytest.mark.slow
def test_the_real_command_starts_cold_after_a_change_of_width(tmp_path):
    for date, width in (("monday", 16), ("tuesday", 24)):
        keys = [f"{key}={value}" for key, value in (SHORT | {"model.hidden": width}).items()]
        done = script(tmp_path, Path(sys.executable).parent, date, keys)
        assert done.returncode == 0, done.stderr
    assert "does not fit" in done.stderr and "started cold" in done.stderr
    assert distgnn.load(tmp_path / "recs/latest").embeddings()["embedding"].type.list_size == 24


def test_check_fails_a_run_that_serves_under_half_of_the_users_or_loses_to_its_baseline(tmp_path, capsys):
    whole = distgnn.train(SHORT | {"run.dir": tmp_path / "whole"})
    cut = distgnn.train(SHORT | {"data.nodes": 180, "data.edges": 2000, "run.dir": tmp_path / "cut"})
    assert main(["check", str(cut.dir)]) == main(["check", str(whole.dir), str(cut.dir)]) == 0
    assert main(["check", str(cut.dir), str(whole.dir)]) == 1
    assert f"for 90 users, and {whole.dir} for 200" in capsys.readouterr().err

    metrics = whole.metrics
    metrics["verdict"]["beats_baseline"] = False
    for lead, status in ((0, 0), (0.1, 1)):
        metrics["baseline"]["test"]["recall@20"] = metrics["test"]["recall@20"] + lead
        (whole.dir / "metrics.json").write_text(json.dumps(metrics))
        assert main(["check", str(whole.dir)]) == status
    assert "loses to its baseline" in capsys.readouterr().err
