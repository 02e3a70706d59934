import logging

import pytest

from distgnn.cli import main
from distgnn.config.compose import overrides_of
from tests.cases import LOG, QUICK
from tests.launch.runs import DISTGNN, SCRIPT, same_bits, tiny


def test_a_sweep_run_again_skips_its_finished_jobs(tmp_path, monkeypatch, one_rank, caplog, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = ["train", "--multirun", *tiny("")[:-1], "train.lr=0.01,-1,0.02"]
    assert main(arguments) == 2
    assert "1 of 3 jobs failed" in capsys.readouterr().err
    (root,) = tmp_path.glob("runs/*")
    assert same_bits(root / "train.lr=0.01", one_rank)
    assert [line.split()[:2] for line in (root / "summary.txt").read_text().splitlines()[1:]] == [
        ["train.lr=0.01", "recall@20"],
        ["train.lr=-1", "failed"],
        ["train.lr=0.02", "recall@20"],
    ]
    with caplog.at_level(logging.INFO, "distgnn"):
        caplog.clear()
        main([*arguments, "launch.timeout=60"])
    assert caplog.text.count("has finished training") == 2 and "Training on" not in caplog.text


def test_each_job_warns_if_its_model_is_no_better_than_the_baseline(run, caplog):
    options = overrides_of(QUICK | LOG | {"inputs.start": "random", "train.max_steps": 1, "run.dir": str(run)})
    assert main(["train", "--multirun", *options, "model.layers=1", "train.lr=1e-9", "seed=0,1"]) == 0
    assert caplog.text.count('the "popularity" baseline') == 2


def test_a_mistake_in_every_job_is_told_once(run, capsys):
    assert main(["train", "--multirun", *tiny(run, "seed=1,2,3", "train.lrr=1")]) == 2
    assert capsys.readouterr().err.count("There is no key") == 1


@pytest.mark.slow
@pytest.mark.parametrize("command", [[*DISTGNN, "launch.nproc=2"], SCRIPT], ids=["ours", "torchrun"])
def test_a_job_that_fails_on_one_rank_spares_the_rest_of_a_sweep(start, run, two_ranks, command):
    fault = {"action": "raise", "rank": 1, "step": 3}
    output = start([*command, "--multirun", *tiny(run, "seed=1,0,2")], fault=fault, NPROC=2).ends(1)
    assert output.count("a fault in the model\n") == output.count("1 of 3 jobs failed") == 1
    assert output.count("Job 2 of 3") == 1
    assert same_bits(run / "seed=0", two_ranks)
    assert (run / "summary.txt").read_text().count("recall@20") == 2
