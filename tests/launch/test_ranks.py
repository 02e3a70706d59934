"""Signals, failures and restarts, with real processes under each launcher."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from distgnn.cli import main
from distgnn.distributed.rendezvous import meet
from distgnn.system.failures import Lost
from distgnn.system.resources import cores
from tests.launch.runs import DISTGNN, SCRIPT, TORCHRUN, free_port, same_bits, saved_steps, tiny, train, until

TWO = "launch.nproc=2"
PLAIN = [*TORCHRUN, "--standalone", "--local-addr=localhost", "--nproc-per-node=2", "-m", "distgnn", "train"]
WAIT = {"action": "wait", "step": 13}
slow = pytest.mark.slow


def test_a_normal_run_prints_nothing_of_the_launchers(two_ranks):
    output = (two_ranks.parent / "output").read_text()
    assert output.count("Run folder") == output.count("Embeddings:") == 1
    assert "rank 0 of 2: cpu, gloo" in output and "rank 1 of 2: cpu, gloo" in output
    assert not any(noise in output for noise in ("torch.", "Warning", "****", "[W", "[rank"))
    assert "Gloo" not in output or torch.__version__ < "2.13"  # 2.10 prints a line for each group


@pytest.mark.slow
def test_usr1_to_the_torchrun_script_saves_on_all_ranks_and_gives_status_75(start, run):
    job = start([*SCRIPT, *tiny(run)], fault=WAIT, NPROC=2)
    job.struck()
    job.process.send_signal(signal.SIGUSR1)
    output = job.ends(75)
    assert output.count("saved at step 13") == 1
    assert not any(noise in output for noise in ("torch.", "Traceback", "****"))
    assert saved_steps(run)[-1] == 13


@slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_to_our_launcher_saves_and_leaves_no_orphan(start, run, two_ranks, number):
    job = start([*DISTGNN, *tiny(run, TWO, "loader.workers=1")], fault=WAIT)
    job.struck()
    job.process.send_signal(number)
    job.process.send_signal(signal.SIGTERM)  # while it waits for the ranks
    output = job.ends(75)
    assert output.count("saved at step 13") == 1 and "Traceback" not in output
    assert saved_steps(run)[-1] == 13
    if number == signal.SIGTERM:
        assert "Resuming at step 13" in start([*DISTGNN, *tiny(run, TWO)]).ends(0)
        assert same_bits(run, two_ranks)


def test_a_signal_to_the_whole_group_spares_loader_workers_that_are_still_starting(start, run):
    job = start([*DISTGNN, *tiny(run, "loader.workers=1")])
    until(lambda: any("spawn_main" in " ".join(process.cmdline()) for process in job.processes()), lambda: job.output)
    for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
        os.killpg(job.process.pid, number)
    assert "Traceback" not in job.ends(75)
    assert saved_steps(run)


@slow
def test_a_second_ctrl_c_ends_a_job_that_hangs(start, run):
    job = start([*DISTGNN, *tiny(run, TWO)], fault={"action": "hang", "step": 3})
    job.struck()
    job.process.send_signal(signal.SIGINT)
    with pytest.raises(subprocess.TimeoutExpired):
        job.process.wait(2)
    job.process.send_signal(signal.SIGINT)
    job.process.wait(25)
    assert job.process.returncode in (130, -signal.SIGINT)
    job.ends(job.process.returncode)


@slow
@pytest.mark.parametrize("command, number", [(PLAIN, signal.SIGUSR1), ([*DISTGNN, TWO], signal.SIGKILL)])
def test_ranks_whose_launcher_dies_save_and_leave(start, run, command, number):
    job = start([*command, *tiny(run)], fault=WAIT)
    job.struck()
    job.process.send_signal(number)
    job.ends(-number)
    assert saved_steps(run)[-1] == 13


@slow
def test_a_rank_that_dies_is_named(start, run):
    output = start([*DISTGNN, *tiny(run, TWO)], fault={"action": "die", "rank": 1, "step": 3}).ends(1)
    assert "Rank 1 was ended by signal 9" in output and "Traceback" not in output


@pytest.mark.parametrize("command", [[*DISTGNN, TWO], pytest.param(PLAIN, marks=slow)], ids=["ours", "torchrun"])
def test_a_rank_that_raises_is_named_once_with_its_error(start, run, command):
    output = start([*command, *tiny(run)], fault={"action": "raise", "rank": 1, "step": 3}).ends(1)
    assert output.count("Rank 1 failed") == output.count("ValueError: a fault in the model") == 1


@slow
@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_hangs_is_named_and_ended(start, run, rank):
    job = start([*DISTGNN, *tiny(run, TWO, "launch.timeout=15")], fault={"action": "hang", "rank": rank, "step": 3})
    assert job.ends(1).count(f"Rank {rank} died, or hung for longer than launch.timeout") == 1


@slow
def test_a_timeout_that_surfaces_in_the_backward_pass_is_no_crash(start, run):
    output = start([*DISTGNN, *tiny(run, TWO)], fault={"action": "time out", "rank": 1, "step": 3}).ends(1)
    assert "The ranks lost contact" in output and "Traceback" not in output


@slow
@pytest.mark.parametrize(
    "command, rank",
    [
        ([*DISTGNN, TWO, "launch.max_restarts=1"], 1),
        ([*TORCHRUN, "--max-restarts=1", *PLAIN[3:]], 0),
    ],
    ids=["ours", "torchrun"],
)
def test_with_restarts_a_job_heals_in_its_one_folder(start, tmp_path, two_ranks, command, rank):
    job = start([*command, *tiny("", "run.dir=null")], fault={"action": "die", "rank": rank, "step": 13})
    output = job.ends(0)
    assert f"Rank {rank} died" in output and "Resuming at step 10" in output
    (folder,) = tmp_path.glob("runs/*")
    assert same_bits(folder, two_ranks)


# In place of a rank: the first takes longer to save than torch's own agent would allow.
SLOW_TO_SAVE = """
[ "$WORLD_SIZE" = 1 ] || exit 0
trap 'sleep 33; echo saved; exit 75' TERM
echo training
while true; do sleep 0.2; done
"""


@slow
def test_ranks_have_time_to_save_when_a_host_joins(start):
    options = f"--nnodes=1:2 --max-restarts=1 --rdzv-backend=c10d --rdzv-endpoint=localhost:{free_port()}"
    options += " --local-addr=localhost --rdzv-conf=last_call_timeout=1 --no-python"
    agent = [sys.executable, "-m", "distgnn.launchers.torchrun", *options.split(), "bash", "-c", SLOW_TO_SAVE]
    first = start(agent, TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1)
    until(lambda: "training" in first.output, lambda: first.output)
    start(agent, TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1).ends(0)
    assert "saved" in first.ends(0)


@slow
def test_a_failure_that_would_only_recur_is_not_tried_again(start, run):
    output = start([*DISTGNN, *tiny(run, TWO, "launch.max_restarts=1", "train.lr=1e30", "train.clip=null")]).ends(1)
    assert output.count("Run folder") == output.count("Lower train.lr") == 1


@slow
@pytest.mark.parametrize(
    "command, mistake, message",
    [
        (SCRIPT, "train.monitor=size", "train.monitor is size"),
        (SCRIPT, "train.lrr=1", "There is no key train.lrr"),
    ],
)
def test_a_mistake_under_the_torchrun_script_is_printed_once_with_status_2(start, run, command, mistake, message):
    output = start([*command, *tiny(run, mistake)], NPROC=2).ends(2)
    assert message in output and len(output.splitlines()) == 1


@slow
def test_a_mistake_under_plain_torchrun_is_printed_once(start, run):
    output = start([*PLAIN, *tiny(run, "train.monitor=size")]).ends(1)
    assert output.count("train.monitor is size") == 1 and "exitcode: 2" in output and "UserError" not in output


@pytest.mark.parametrize("mistake", ["train.lrr=1", "train.monitor=size", "launch.device=cuda"])
def test_a_mistake_under_our_launcher_is_found_before_any_rank_starts(run, mistake, capsys, monkeypatch):
    if "cuda" in mistake and torch.cuda.device_count() > 1:
        pytest.skip("here it is no mistake")
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda *_, **__: pytest.fail("a process was started"))
    assert main(["train", *tiny(run, TWO, mistake)]) == 2
    error = capsys.readouterr().err
    assert len(error.splitlines()) == 1 and mistake.partition("=")[0] in error
    assert not run.exists()


@pytest.mark.parametrize("flag", [["--local-rank=1"], ["--local_rank", "1"]])
def test_a_launchers_local_rank_does_not_reach_hydra(flag, capsys):
    assert main([*flag, "train", "seed=7", "--cfg", "job"]) == 0
    assert "seed: 7" in capsys.readouterr().out


def test_a_rank_uses_its_share_of_the_cores_whatever_torchrun_sets(start, run):
    job = start([*DISTGNN, *tiny(run, "launch.threads=null", "train.max_steps=1")], OMP_NUM_THREADS=1)
    assert f"{cores()} thread(s)" in job.ends(0)


@slow
def test_a_small_dev_shm_names_the_setting(start, run, small_disk):
    job = start([*small_disk("64k", "/dev/shm"), *DISTGNN, *tiny(run, "loader.workers=1")])
    output = job.ends(2)
    assert "--shm-size" in output and "Traceback" not in output


@slow
def test_two_jobs_on_one_host_share_a_graph_and_no_port(start, tmp_path, two_ranks):
    cache = tmp_path / "cache"
    jobs = [
        start([*DISTGNN, *tiny(tmp_path / "a", TWO)], DISTGNN_CACHE=cache),
        start([*SCRIPT, *tiny(tmp_path / "b")], DISTGNN_CACHE=cache, NPROC=2),
    ]
    for job, name in zip(jobs, "ab", strict=True):
        job.ends(0)
        assert same_bits(tmp_path / name, two_ranks)
    assert len(list(cache.glob("graphs/[!.]*"))) == 1


@slow
def test_ranks_started_from_python_leave_the_callers_process_as_it_was(run, two_ranks):
    def settings():
        return dict(os.environ), [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGQUIT)]

    before = settings()
    assert same_bits(train(run, {"launch.nproc": 2}).dir, two_ranks)
    assert settings() == before
    with ThreadPoolExecutor() as pool:
        assert pool.submit(train, run, {"launch.nproc": 2}).result().dir == run


def test_ranks_that_meet_again_get_an_unused_part_of_the_store():
    shared, limit = dist.HashStore(), timedelta(seconds=60)
    for attempt in range(3):
        with ThreadPoolExecutor(3) as pool:
            stores = list(pool.map(lambda rank: meet(shared, rank, 3, limit), range(3)))
        assert not stores[0].check(["attempt"])
        stores[0].set("attempt", str(attempt))
        assert [store.get("attempt") for store in stores] == [str(attempt).encode()] * 3


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_never_starts_is_named(rank):
    with pytest.raises(Lost, match=f"Rank {1 - rank} did not start"):
        meet(dist.HashStore(), rank, 2, timedelta(seconds=0.1))
