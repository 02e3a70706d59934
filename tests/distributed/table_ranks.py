"""Run under torchrun: train sharded tables and torch's own optimisers on the same lookups, and compare."""

import torch

from distgnn.distributed.embedding import ShardedEmbedding
from distgnn.distributed.world import joined
from distgnn.ops import use_backend

ROWS, WIDTH, UNTOUCHED = 23, 5, 3


def compare(world, kind):
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(ROWS, WIDTH, generator=generator)
    table = ShardedEmbedding(ROWS, WIDTH, lr=0.1, optimizer=kind)
    table.load_state_dict({"weight": start})
    reference = torch.nn.Embedding.from_pretrained(start.clone(), freeze=False, sparse=True)
    optimizer = {"adam": torch.optim.SparseAdam, "adagrad": torch.optim.Adagrad}[kind](reference.parameters(), lr=0.1)
    for count in [30, 1, 8, 2, 12]:  # with repeats, and with ranks that look nothing up
        rows = torch.randint(UNTOUCHED, ROWS, (count,), generator=generator)
        targets, mine = torch.randn(count, WIDTH, generator=generator), world.share(count)
        values = torch.cat([table(half) for half in rows[mine].tensor_split(2)])
        ((values - targets[mine]).square().sum() * world.size).backward()
        table.step()
        optimizer.zero_grad()
        (reference(rows) - targets).square().sum().backward()
        optimizer.step()
    for state in (table.state_dict(), table.whole_state_dict()):
        loaded = ShardedEmbedding(ROWS, WIDTH, optimizer=kind, seed=1)
        loaded.load_state_dict(state)
        torch.testing.assert_close(loaded.state_dict(), table.state_dict(), rtol=0, atol=0)
    whole = table.whole_state_dict()["weight"]
    torch.testing.assert_close(whole, reference.weight.detach())
    assert torch.equal(whole[:UNTOUCHED], start[:UNTOUCHED]) and not torch.allclose(whole, start)


def compare_in_16_bits(world):
    """Every rank gets the same rounded rows in half the bytes, and each rank's gradient is rounded once."""
    rows, sent = torch.arange(ROWS), {}
    gradients = torch.randn(world.size, ROWS, WIDTH, generator=torch.Generator().manual_seed(0))
    for transfer, dtype in (("float32", torch.float32), ("bfloat16", torch.bfloat16)):
        table = ShardedEmbedding(ROWS, WIDTH, transfer=transfer)
        lookup, before = table.lookup(rows), table.world.traffic.bytes
        values = table.start_read(lookup)()
        assert torch.equal(values, table.initial_rows(rows).to(dtype).float())
        values.backward(gradients[world.rank])
        own = table.start_gradient()()
        torch.testing.assert_close(own.values, gradients.to(dtype).float().sum(0)[own.rows * world.size + world.rank])
        sent[transfer] = table.world.traffic.bytes - before
    assert sent["float32"] == 2 * sent["bfloat16"] and bool(sent["float32"]) == (world.size > 1)


def main():
    with joined(torch.device("cpu"), 120) as world:
        for kind in ("adam", "adagrad"):
            compare(world, kind)
            with use_backend("torch"):
                compare(world, kind)
        compare_in_16_bits(world)
        return world.size


if __name__ == "__main__":
    print(f"equal on {main()} ranks")
