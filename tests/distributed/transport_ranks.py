"""Three ranks exchange through shared memory and through gloo. Then rank 2 is silent, and then it leaves."""

from dataclasses import replace

import pytest
import torch
import torch.distributed as dist

from distgnn.distributed.shared_memory import SharedMemory
from distgnn.distributed.world import joined
from tests.cases import CPU

with joined(CPU, 120) as world:
    gloo, same, rank = replace(world, memory=None), torch.Generator().manual_seed(0), world.rank
    assert world.memory
    in_flight = []
    for turn in range(60):  # the sizes grow, some are zero, and an exchange is read up to three turns late
        counts = torch.randint(4, (3, 3), generator=same) ** (turn // 8 + 1) * (turn % 7 > 0)
        send, receive = counts[rank].tolist(), counts[:, rank].tolist()
        dtype, shape = [(torch.float32, (5,)), (torch.bfloat16, (2, 3)), (torch.int64, ())][turn % 3]
        values = (torch.randn(sum(send), *shape) * 99).to(dtype)
        in_flight.append((world.start_all_to_all(values, send, receive), gloo.all_to_all(values, send, receive)))
        while in_flight and (turn + rank) % 4 == 0:
            arrived, expected = in_flight.pop()
            assert torch.equal(arrived(), expected)
    assert all(torch.equal(arrived(), expected) for arrived, expected in in_flight)

    terms = torch.randn(4, 3)
    total = world.all_reduce(terms.clone())
    torch.testing.assert_close(total, gloo.all_reduce(terms))
    assert all(torch.equal(total, other) for other in world.gather(total))
    assert world.any_rank(rank == 1, False) == [True, False]

    impatient = replace(world, memory=SharedMemory(rank, world.gather, 120))
    for other in impatient.memory._sockets.values():
        other.settimeout(0.2)
    if rank < 2:
        with pytest.raises(dist.DistError, match="timed out"):
            impatient.any_rank(False)
    world.gather(None)
    if rank == 2:
        world.memory.close()
    else:
        with pytest.raises(dist.DistError, match="shared memory failed"):
            world.any_rank(False)
    world.gather(None)
