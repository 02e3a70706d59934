"""`launch=slurm` and launch/train.sbatch. Those marked slurm run on a real one."""

import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import yaml

import distgnn
from distgnn.cli import main
from distgnn.config.compose import compose, overrides_of
from distgnn.launchers.slurm import Slurm, submit
from tests.launch.cluster import cluster, field, slurm
from tests.launch.runs import DISTGNN, ROOT, STEPS, same_bits, saved_steps, tiny, train, until

SBATCH = ROOT / "launch/train.sbatch"
DRY = ["train", "launch=slurm", "launch.dry_run=true"]
AWKWARD = 'my run\'s "best" $HOME `id`, a=b'
WAIT = {"action": "wait", "step": 13}
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "PREEMPTED")
# In Python's place, for what does not depend on training. Like a rank, it leaves with 75 at a signal.
STAND_IN = """#!/bin/bash
[ "$1" != -c ] || exec echo 29400
trap 'exit 75' TERM USR1
echo "start ${SLURM_RESTART_COUNT:-0} on $SLURM_CPUS_ON_NODE CPUs, set up: $SET_UP"
until [ -e finish ]; do sleep 0.1; done
"""


def test_a_dry_run_prints_the_shipped_script_with_the_options(capsys):
    options = "nodes=2 gpus=a100:4 cpus=32 memory=64G partition=gpu account=lab time=4:00:00 directives=['--qos=long']"
    overrides = [f"launch.{option}" for option in options.split()] + ["launch.setup=['module load cuda']"]
    assert main([*DRY, *overrides]) == 0
    script = capsys.readouterr().out
    head = script[: script.index("\ncd ")].splitlines()
    assert all(line.startswith("#") for line in head)  # sbatch reads no directive after the first command
    expected = "nodes=2 gres=gpu:a100:4 cpus-per-task=32 mem=64G partition=gpu account=lab time=4:00:00 qos=long"
    assert {f"#SBATCH --{directive}" for directive in expected.split()} <= set(head)
    assert "\nmodule load cuda\n" in script and f"DISTGNN_PYTHON={shlex.quote(sys.executable)}\n" in script
    assert script.endswith(SBATCH.read_text().split("go here.\n")[1])
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)


@pytest.mark.parametrize(
    "overrides, message",
    [
        ("train.lrr=1", "no key train.lrr"),
        ("data=interactions data.path=absent.csv", "does not exist"),
        ("launch.time=3", "as soon as it starts"),
        ("launch.time=soon", "Give minutes"),
        ("launch.directives=[qos]", "no option of sbatch"),
        ("launch.partition='a\nrm'", "on one line"),
        ("launch.directives=['--comment=\"a']", "quote that is not closed"),
        ("run.dir=${now:%F}", "each requeue"),
        ("--multirun train.lr=0.1,-1", "train.lr cannot be"),
    ],
)
def test_a_mistake_is_found_before_anything_is_submitted(overrides, message, capsys):
    assert main([*DRY, *overrides.split(" ")]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out


@pytest.mark.parametrize("rank, harm", [(False, "change at each requeue"), (True, "differ between ranks and restarts")])
def test_a_date_in_an_experiment_file_is_refused_where_it_would_change(tmp_path, monkeypatch, rank, harm):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/dated.yaml").write_text("# @package _global_\nrun:\n  dir: runs/${now:%Y}\n")
    assert re.fullmatch(r"runs/\d{4}", compose(["experiment=dated"], {}, tmp_path)["run"]["dir"])
    overrides = ["experiment=dated", *([] if rank else ["launch=slurm"])]
    if rank:
        monkeypatch.setenv("RANK", "0")
    with pytest.raises(distgnn.UserError, match=re.escape("run.dir=runs/${now:%Y} would " + harm)):
        compose(overrides, {}, tmp_path)
    assert compose([*overrides, "run.dir=runs/a"], {}, tmp_path)["run"]["dir"] == "runs/a"
    assert compose(overrides, {"run.dir": "runs/a"}, tmp_path)["run"]["dir"] == "runs/a"


@pytest.mark.parametrize(
    "options, flags",
    [
        ({}, []),
        ({"nproc": 4}, ["--mincpus=4"]),
        ({"gpus": "a100:4", "threads": 2}, ["--mincpus=8"]),
        ({"gpus": "a100"}, []),
        ({"gpus": 4, "nproc": 2}, ["--mincpus=2"]),
        ({"gpus": 4, "cpus": 32}, ["--cpus-per-task=32"]),
    ],
)
def test_a_job_asks_for_at_least_a_cpu_per_thread_of_its_ranks(options, flags):
    assert [flag for flag in Slurm(**options).flags() if "cpus" in flag] == flags


def test_without_sbatch_the_error_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(distgnn.UserError, match="needs sbatch"):
        distgnn.train({"launch": "slurm"})


@pytest.mark.parametrize("text", [AWKWARD, "007", "null", "back\\slash\\", "${HOME}", "两", "[a,b]"])
def test_pythons_options_survive_the_command_line(text):
    values = {"sampler.relation_fanouts": {"a": [1, -1]}, "train.lr": 1e-5, "train.refit": True, "run.dir": text}
    assert compose(overrides_of(values)) == compose([], values)


@pytest.fixture(scope="module")
def running():
    with cluster():
        yield


def on_slurm(test):
    return pytest.mark.slurm(pytest.mark.usefixtures("running")(test))


def submitted(job):
    return until(lambda: re.findall(r"Submitted (?:batch )?job (\d+)", job.output), lambda: job.output)[0]


def log_of(number):
    return slurm("cat", field(number, "StdOut"))


def outcome(number):
    """The job's state, once it has ended, its number of requeues and its log."""

    until(lambda: field(number, "JobState") in ENDED, partial(log_of, number))
    return field(number, "JobState"), int(field(number, "Restarts")), log_of(number)


@on_slurm
def test_the_script_saves_requeues_and_finishes_when_slurm_warns_of_the_time_limit(start, tmp_path, two_ranks):
    run = tmp_path / AWKWARD
    job = start(["sbatch", "--nodes=2", "--time=60", SBATCH, *tiny(run)], fault=WAIT)
    number = submitted(job)
    until(job.mark.exists, partial(log_of, number))
    slurm("scontrol", "update", f"JobId={number}", "TimeLimit=3")
    until(lambda: 13 in saved_steps(run))
    slurm("scontrol", "update", f"JobId={number}", "TimeLimit=60")
    state, requeues, log = outcome(number)
    assert (state, requeues) == ("COMPLETED", 1), log
    assert log.index("saved at step 13") < log.index("Resuming at step 13") and "Traceback" not in log
    assert same_bits(run, two_ranks)


@on_slurm
def test_the_command_submits_a_rank_per_gpu_and_waits_through_a_requeue(start, tmp_path, two_ranks):
    run = tmp_path / AWKWARD
    options = ["launch=slurm", "launch.gpus=2", "launch.cpus=2", "launch.wait=true", "launch.setup=['echo set up']"]
    job = start([*DISTGNN, *tiny(run), *options], fault=WAIT, DISTGNN_PYTHON="not-this-one")
    number = submitted(job)
    job.struck()
    slurm("scancel", "--batch", "--signal=USR1", number)
    assert f"Log: {tmp_path}/distgnn-{number}.log" in job.ends(0)
    state, requeues, log = outcome(number)
    assert (state, requeues, log.count("set up\n")) == ("COMPLETED", 1, 2), log
    assert same_bits(run, two_ranks)


@on_slurm
def test_a_real_failure_does_not_requeue(start, run):
    options = ["launch=slurm", "launch.nodes=2", "launch.wait=true"]
    job = start([*DISTGNN, *tiny(run), *options], fault={"action": "raise", "rank": 1, "step": 3})
    assert "ended with status" in job.ends(1)
    state, requeues, log = outcome(submitted(job))
    assert (state, requeues) == ("FAILED", 0) and "a fault in the model" in log


@on_slurm
def test_a_cancelled_job_saves_and_stays_cancelled(start, run):
    job = start(["sbatch", "--nodes=2", SBATCH, *tiny(run)], fault=WAIT)
    until(job.mark.exists, lambda: job.output)
    slurm("scancel", number := submitted(job))
    state, requeues, log = outcome(number)
    assert (state, requeues) == ("CANCELLED", 0) and "Requeueing" not in log
    assert saved_steps(run)[-1] == 13, log


@on_slurm
def test_a_sweep_submits_a_job_each(start, run, one_rank):
    output = start([*DISTGNN, "--multirun", *tiny(run, "launch=slurm", "launch.wait=true", "seed=0,1")]).ends(0)
    assert output.count("Submitted job") == 2
    assert same_bits(run / "seed=0", one_rank) and not same_bits(run / "seed=1", one_rank)


@on_slurm
def test_python_submits_and_gets_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    run = train(None, {"launch": "slurm", "launch.wait": True})
    assert run.metrics["steps"] == STEPS
    assert yaml.safe_load((run.dir / "config.yaml").read_text())["launch"]["wait"]
    with pytest.raises(distgnn.UserError, match="Slurm refused"):
        train(None, {"launch": "slurm", "launch.partition": "absent"})


@pytest.fixture
def queue(tmp_path, monkeypatch, capsys):
    """Submits the stand-in with these options. Gives the job's number, and the future of the submitting call."""
    (python := tmp_path / "python").write_text(STAND_IN)
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.chdir(tmp_path)

    def queue(**options):
        call = pool.submit(submit, [(Slurm(**options), [])])
        printed = until(lambda: capsys.readouterr().out or (call.done() and call.result()))
        return re.findall(r"Submitted job (\d+)", printed)[0], call

    with ThreadPoolExecutor() as pool:
        yield queue
        slurm("scancel", "--me")


def started(number, times):
    def start():
        assert field(number, "JobState") not in ("FAILED", "CANCELLED"), log_of(number)
        return f"start {times - 1} " in log_of(number)

    until(start, partial(log_of, number))


@on_slurm
def test_a_pre_empted_job_is_cancelled_or_requeued_as_the_cluster_says_and_later_requeues_itself(queue, tmp_path):
    (cancelled, call), (requeued, _) = queue(partition="cancel", wait=True), queue(partition="requeue")
    for number in (cancelled, requeued):
        started(number, 1)
    slurm("sbatch", "--partition=main", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
    state, requeues, log = outcome(cancelled)
    assert (state, requeues) == ("PREEMPTED", 0) and "was pre-empted" in log, log

    started(requeued, 2)
    slurm("scancel", "--batch", "--signal=USR1", requeued)
    started(requeued, 3)
    (tmp_path / "finish").touch()
    state, requeues, log = outcome(requeued)
    assert (state, requeues, log.count("was pre-empted"), log.count("Requeueing")) == ("COMPLETED", 2, 1, 1), log
    with pytest.raises(distgnn.RunError, match="Slurm reports it as PREEMPTED"):
        call.result()


@on_slurm
def test_waiting_for_a_job_that_is_cancelled_before_it_starts_is_an_error(queue):
    number, call = queue(wait=True, directives="--hold")
    slurm("scancel", number)
    with pytest.raises(distgnn.RunError, match=f"Job {number} did not finish: Slurm reports it as CANCELLED.$"):
        call.result()


@on_slurm
def test_keys_beat_sbatchs_variables_which_beat_the_clusters_defaults(queue, monkeypatch):
    variables = {"PARTITION": "cancel", "TIMELIMIT": "7", "JOB_NAME": "theirs", "ACCOUNT": "lab", "GRES": "gpu:2"}
    for name, value in variables.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    number, _ = queue(partition="main", time="30", gpus=1, directives=["--hold", "-J 'ours' # a remark"])
    shown = [field(number, name) for name in ("Partition", "TimeLimit", "JobName", "Account")]
    assert shown == ["main", "00:30:00", "ours", "lab"] and field(number, "TresPerNode").endswith("gpu:1")


@on_slurm
def test_four_ranks_get_four_cpus_and_their_set_up_although_sbatch_exports_nothing(queue, tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_EXPORT", "NONE")
    (tmp_path / "finish").touch()
    number, _ = queue(nproc=4, setup="export SET_UP=yes")
    assert outcome(number) == ("COMPLETED", 0, "start 0 on 4 CPUs, set up: yes\n")


@on_slurm
def test_ranks_that_share_a_cpu_are_told_so(queue, tmp_path):
    (tmp_path / "finish").touch()
    number, _ = queue(nproc=4, cpus=1)
    assert "4 ranks share 1 CPU(s)" in outcome(number)[2]
