"""`python -m tests.distributed.stranded_ranks FOLDER SCENARIO…`: three ranks that wait for each other as under NCCL.

There a collective returns at once and the host then blocks on its GPU, where it sees no error. Closing the group waits
for the collective too. Here a sleep stands in for both. The ranks are forked, which spares each the import of torch.
"""

import json
import multiprocessing
import os
import sys
import time
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
import torch.distributed.nn

from distgnn.distributed import watch
from distgnn.distributed.world import joined
from distgnn.system.errors import UserError
from distgnn.system.failures import reported, serve
from tests.launch.runs import PATIENCE, free_port

RANKS, FOREVER = 3, 3600


def block(*_):
    time.sleep(FOREVER)


def rank_1_fails(fault):
    def scenario(world):
        dist.destroy_process_group = block
        if world.rank == 1:
            fault()
        for _ in range(world.rank + 1):  # hosts run ahead by different amounts
            world.start_all_reduce(torch.ones(1))
        block()

    return scenario


def raises():
    raise ValueError("a fault in the model")


def rank_1_dies(world):
    """Rank 0 waits on the host, and sees the connection close. Rank 2 is blocked on its GPU."""
    if world.rank == 0:
        with world._collective(0):
            dist.recv(torch.ones(1), 1)
    if world.rank == 1:
        os._exit(9)
    block()


def all_fail(world):
    raise UserError("a mistake that all ranks see")


SCENARIOS = {"raises": rank_1_fails(raises), "hangs": rank_1_fails(block), "dies": rank_1_dies, "all fail": all_fail}


def impatient_watch(store, rank, size, timeout, issued):
    """The timeout also limits connecting to the store, which can take several seconds. Only the watch's is short."""
    return watch.Watch(store, rank, size, timeout / 20, issued)


def run_rank(name, rank, port, folder):
    place = {"RANK": rank, "WORLD_SIZE": RANKS, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "LOCAL_RANK": rank}
    agent = {"TORCHELASTIC_MAX_RESTARTS": 0, "TORCHELASTIC_RESTART_COUNT": 0, "TORCHELASTIC_USE_AGENT_STORE": True}
    os.environ.update({key: str(value) for key, value in (place | agent).items()})
    watch.POLL_SECONDS, watch.GRACE_SECONDS = 0.05, 30 if name == "all fail" else 0.5

    @patch("distgnn.distributed.world.Watch", impatient_watch)
    def train():
        with joined(torch.device("meta"), 100 if name == "hangs" else FOREVER) as world:
            world.staging.any_rank(False)
            world.any_rank(False)
            SCENARIOS[name](world)

    status = serve(train, folder)
    (folder / f"returned-{rank}").write_text(str(dist.is_initialized()))
    sys.exit(status)


def main(root, *names):
    jobs, stores = {}, []
    for name in names:
        (folder := Path(root, name)).mkdir()
        port, fork = free_port(), multiprocessing.get_context("fork")
        stores.append(fork.Process(target=lambda port: block(_store(port)), args=(port,), daemon=True))
        jobs[name] = [fork.Process(target=run_rank, args=(name, r, port, folder), daemon=True) for r in range(RANKS)]
        for process in (stores[-1], *jobs[name]):
            process.start()
    results, deadline = {}, time.monotonic() + PATIENCE / 3
    for name, ranks in jobs.items():
        for process in ranks:
            process.join(max(deadline - time.monotonic(), 0))
        folder = Path(root, name)
        results[name] = {
            "statuses": [process.exitcode for process in ranks],
            "message": str(reported(folder)),
            "still joined": [path.read_text() for path in folder.glob("returned-*")],
        }
    print(json.dumps(results))


def _store(port):
    return dist.TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
