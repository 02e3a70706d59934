from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from distgnn import ShardedEmbedding, UserError
from distgnn.distributed.world import World
from distgnn.ops import use_backend
from distgnn.ops.rowwise import Numbering
from distgnn.system import machine
from tests.cases import CPU, torchrun
from tests.distributed import table_ranks


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow), 3])
def test_sharded_updates_equal_sparse_adam_and_adagrad(ranks):
    if ranks == 1:
        assert table_ranks.main() == 1
    else:
        assert torchrun(ranks, Path(table_ranks.__file__)).stdout.count(f"equal on {ranks} ranks") == ranks


def backward_passes(table, count):
    scale = torch.ones((), requires_grad=True)
    for _ in range(count):
        (scale * table(torch.tensor([1]))).sum().backward()


def test_a_table_that_is_never_stepped_stops_the_loop():
    backward_passes(table := ShardedEmbedding(4, 2), 100)
    with pytest.raises(UserError, match=r"step\(\) was never called"):
        table(torch.tensor([1]))


def test_frozen_tables_lookups_without_gradients_and_announced_accumulation_are_not_stopped():
    frozen, read, accumulating = (ShardedEmbedding(4, 2) for _ in range(3))
    backward_passes(frozen.requires_grad_(False), 101)
    assert len({read(torch.tensor([1])).sum().item() for _ in range(101)}) == 1
    accumulating.step()
    backward_passes(accumulating, 101)
    assert accumulating.start_gradient()().values.tolist() == [[101, 101]]


@given(st.lists(st.integers(0, 19), max_size=60), st.sets(st.integers(0, 19)))
def test_numbering_follows_first_appearance_on_both_paths(values, first):
    numbering, expected = Numbering(20, CPU), list(dict.fromkeys([*first, *values]))
    arguments = torch.tensor(values, dtype=torch.int64), torch.tensor(list(first), dtype=torch.int64)
    with use_backend("torch"):
        results = [numbering(*arguments)]
    for distinct, numbers in [*results, numbering(*arguments), numbering(*arguments)]:
        assert distinct.tolist() == expected and distinct[numbers].tolist() == values


@given(st.integers(0, 50), st.integers(1, 7), st.integers(1, 9))
def test_ranks_take_equally_many_turns_and_cover_everything_once(count, ranks, size):
    turns = [list(World(CPU, rank, ranks).chunks(count, size)) for rank in range(ranks)]
    assert len(set(map(len, turns))) == 1
    assert sorted(i for own in turns for part in own for i in range(count)[part]) == list(range(count))


def test_each_rank_gets_its_own_gpu_and_too_few_are_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert machine.choose_device("auto", 2) == torch.device("cuda", 1)
    with pytest.raises(UserError, match=r"3 rank.*sees 2"):
        machine.choose_device("cuda", 3)


def test_a_cpu_only_torch_beside_gpus_gets_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(machine, "_host_has_gpus", lambda: True)
    assert machine.choose_device("auto", 1) == CPU
    assert "built for the CPU alone" in caplog.text
