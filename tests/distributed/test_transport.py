"""How rows travel: through shared memory on one host, and in a user's process group whatever its backends."""

from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from distgnn.distributed import world as world_module
from distgnn.distributed.world import current_world
from tests.cases import torchrun


def test_shared_memory_gives_what_gloo_gives_and_reports_a_rank_that_hangs_or_leaves():
    torchrun(3, "-m", "tests.distributed.transport_ranks", cwd=Path(__file__).parents[2])


def test_a_users_group_without_a_backend_for_the_host_gets_one(monkeypatch):
    dist.init_process_group("cuda:gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
            dist.all_reduce(torch.ones(1))
        world = current_world("cpu", True)
        for ranks in (world, world.staging):
            assert ranks.all_to_all(torch.tensor([7]), [1], [1]).tolist() == [7]
    finally:
        world_module._group.cache_clear()
        dist.destroy_process_group()


@pytest.mark.parametrize(
    ("asked", "config"), [("undefined", "cuda:nccl"), ("cuda:nccl",) * 2, ("cpu:gloo,cuda:nccl",) * 2]
)
def test_each_way_to_ask_for_nccl_gives_two_communicators_with_gloo_beside_them(asked, config, monkeypatch):
    answers = {"is_initialized": True, "get_rank": 0, "get_world_size": 2, "get_backend": asked}
    for name, answer in (answers | {"get_backend_config": config}).items():
        monkeypatch.setattr(dist, name, lambda answer=answer: answer)
    monkeypatch.setattr(world_module, "_group", lambda default, *made: made)
    world = current_world("cpu", True)
    assert (world.group, world.staging_group) == (("cpu:gloo,cuda:nccl", "steps"), ("cpu:gloo,cuda:nccl", "staging"))
