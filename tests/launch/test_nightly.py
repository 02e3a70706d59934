"""The link `latest` of launch/nightly.sh, with a stand-in for the command. test_transfer.py runs the real one."""

import os
import subprocess

import pytest

from distgnn.system.files import shipped

FINISHES = 'mkdir -p "recs/$NIGHT"; echo {} >"recs/$NIGHT/metrics.json"'


def night(folder, date, train=FINISHES, recommend="true"):
    command = folder / "distgnn"
    command.write_text(f'#!/bin/sh\nif [ "$1" = train ]; then {train}; else {recommend}; fi\n')
    command.chmod(0o755)
    environment = os.environ | {"NIGHT": date, "PATH": f"{folder}:{os.environ['PATH']}"}
    return subprocess.run([shipped("launch") / "nightly.sh", "recs"], cwd=folder, env=environment).returncode


@pytest.mark.parametrize(
    "failure",
    [{"train": "exit 75"}, {"recommend": "exit 1"}, {"train": 'mkdir -p "recs/$NIGHT/checkpoints"'}],
    ids=["training is stopped", "the lists fail", "the job is only queued"],
)
def test_latest_moves_only_to_a_run_that_has_finished(tmp_path, failure):
    assert night(tmp_path, "monday") == 0
    assert night(tmp_path, "tuesday", **failure) != 0
    assert os.readlink(tmp_path / "recs/latest") == "monday"
    assert night(tmp_path, "tuesday") == 0
    assert os.readlink(tmp_path / "recs/latest") == "tuesday"
