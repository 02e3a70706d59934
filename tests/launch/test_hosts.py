"""Two torchrun agents, each in a network namespace and with a graph cache of its own."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from benchmarks.hosts import ADDRESSES, two_hosts
from tests.launch.runs import SCRIPT, TORCHRUN, same_bits, tiny, until

pytestmark = pytest.mark.slow
# torchrun, with 2 s where an agent whose ranks are done waits 300 s for the others.
IMPATIENT = """
from functools import partial
from torch.distributed import launcher, run
launcher.api.LocalElasticAgent = partial(launcher.api.LocalElasticAgent, exit_barrier_timeout=2)
run.main()
"""


@pytest.fixture
def namespaces():
    with ExitStack() as stack:
        try:
            names = stack.enter_context(two_hosts())
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"needs iproute2 and the right to make network namespaces: {error}")
        yield names


@pytest.fixture
def on_host(namespaces, start, tmp_path):
    """Starts an agent. `torchrun` is a command that takes its options; without it launch/torchrun.sh is used."""

    def begin(host, overrides, torchrun=None, holder=0, restarts=0, **options):
        own = [f"--local-addr={ADDRESSES[host]}", f"--rdzv-conf=is_host={host == holder},keep_alive_interval=1"]
        endpoint = f"{ADDRESSES[holder]}:29400"
        variables = {"DISTGNN_CACHE": tmp_path / f"cache-{host}", "GLOO_SOCKET_IFNAME": "wire"}
        if torchrun:
            shared = ["--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint={endpoint}", f"--max-restarts={restarts}"]
            command = [*torchrun, *shared, *own, "-m", "distgnn", "train"]
            variables |= {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1}
        else:
            command = SCRIPT
            variables |= {
                "NNODES": 2,
                "ENDPOINT": endpoint,
                "MAX_RESTARTS": restarts,
                "TORCHRUN_OPTIONS": " ".join(own),
            }
        return start(["ip", "netns", "exec", namespaces[host], *command, *overrides], **variables, **options)

    return begin


@pytest.mark.parametrize("agent", [TORCHRUN, None], ids=["torchrun", "script"])
def test_two_hosts_train_the_model_of_one_although_an_agent_is_killed_and_restarted(on_host, run, two_ranks, agent):
    first = on_host(0, tiny(run), agent, restarts=3)
    second = on_host(1, tiny(run), agent, restarts=3, fault={"action": "hang", "rank": 1, "step": 13})
    second.struck()
    second.kill()
    until(lambda: "Rank 1 died" in first.output, lambda: first.output)
    on_host(1, tiny(run), agent, restarts=3).ends(0)
    assert "Resuming at step 10" in first.ends(0)
    assert same_bits(run, two_ranks)


def test_a_sweep_on_two_hosts_goes_on_after_a_job_that_fails(on_host, run, two_ranks):
    overrides = ["--multirun", *tiny(run, "seed=1,0,2")]
    first = on_host(0, overrides, fault={"action": "raise", "rank": 0, "step": 3})
    on_host(1, overrides)
    assert "1 of 3 jobs failed" in first.ends(1)
    assert same_bits(run / "seed=0", two_ranks)


def test_a_long_export_does_not_fail_the_job(on_host, run, two_ranks):
    """Rank 0 is on the host that does not hold the rendezvous, and the collective timeout passes too."""
    torchrun, overrides = [sys.executable, "-c", IMPATIENT], tiny(run, "launch.timeout=20")
    first = on_host(0, overrides, torchrun, holder=1, fault={"action": "wait", "file": ".embeddings.partial"})
    second = on_host(1, overrides, torchrun, holder=1)
    first.struck()
    with pytest.raises(subprocess.TimeoutExpired):
        second.process.wait(25)
    first.release()
    first.ends(0)
    second.ends(0)
    assert same_bits(run, two_ranks)


@pytest.mark.parametrize(
    "override, message",
    [
        ("data.edges=3200", "The hosts differ in the graph"),
        ("train.epochs=4", "The hosts differ in train.epochs"),
        ("run.dir=elsewhere", "not the same folder on all hosts"),
        ("train.monitor=size", "train.monitor is size"),
    ],
)
def test_a_mistake_on_one_host_ends_both_with_its_message(on_host, run, override, message):
    common = tiny(run, "launch.timeout=20")
    for job in [on_host(0, common), on_host(1, [*common, override])]:
        output = job.ends(2)
        assert output.count(message) == 1 and "Traceback" not in output
