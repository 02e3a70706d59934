"""Run under torchrun: train sharded tables and torch's own optimisers on the same lookups, and compare."""

import torch

from distgnn.distributed.world import joined
from distgnn.embedding.rows import ShardedRows, fill
from distgnn.embedding.table import ShardedTable
from distgnn.ops.kernel import tensor_path

ROWS, WIDTH, UNTOUCHED = 23, 5, 3


def compare(world, kind):
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(ROWS, WIDTH, generator=generator)
    table = ShardedTable(ROWS, WIDTH, kind, world)
    fill(table.state["weight"], world, lambda rows: start[rows])
    reference = torch.nn.Embedding.from_pretrained(start.clone(), freeze=False, sparse=True)
    optimizer = {"adam": torch.optim.SparseAdam, "adagrad": torch.optim.Adagrad}[kind](reference.parameters(), lr=0.1)
    for step, count in enumerate([30, 1, 8, 2, 12], 1):  # with repeats, and with ranks that look nothing up
        rows = torch.randint(UNTOUCHED, ROWS, (count,), generator=generator)
        targets, mine = torch.randn(count, WIDTH, generator=generator), world.share(count)
        lookup = table.lookup(rows[mine])
        (lookup.values - targets[mine]).square().sum().backward()
        table.update(table.gradient(lookup), 0.1, step)
        optimizer.zero_grad()
        (reference(rows) - targets).square().sum().backward()
        optimizer.step()
    whole = ShardedRows(table.state["weight"], world).fetch(torch.arange(ROWS))
    torch.testing.assert_close(whole, reference.weight.detach())
    assert torch.equal(whole[:UNTOUCHED], start[:UNTOUCHED]) and not torch.allclose(whole, start)


def main():
    with joined(torch.device("cpu"), 120) as world:
        for kind in ("adam", "adagrad"):
            compare(world, kind)
            with tensor_path():
                compare(world, kind)
        return world.size


if __name__ == "__main__":
    print(f"equal on {main()} ranks")
