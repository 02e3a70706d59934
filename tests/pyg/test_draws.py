"""The draws against their exact distributions, and the CPU's kernels against the tensor operations."""

from collections import Counter
from itertools import combinations, permutations, product
from math import prod

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from distgnn.ops.backends.choice import use_backend
from distgnn.pyg import draws
from distgnn.sampling.neighbor import ALL

WEIGHTS, TRIALS = [1.0, 4, 0, 2, 9, 0.5], 20_000


def in_turn(edges):
    """The probability of drawing these edges one after another, each by its weight among those that are left."""
    return prod(WEIGHTS[e] / (sum(WEIGHTS) - sum(WEIGHTS[d] for d in edges[:i])) for i, e in enumerate(edges))


@pytest.mark.parametrize(("replace", "weighted"), list(product([False, True], repeat=2)))
def test_each_set_of_edges_has_the_probability_that_its_formula_gives(replace, weighted):
    weight, expected = torch.tensor(WEIGHTS).double() if weighted else None, Counter()
    if replace:
        weight = torch.tensor([0, *WEIGHTS]).double().cumsum(0) if weighted else None
        for edges in product(range(6), repeat=3):
            expected[tuple(sorted(edges))] += prod(WEIGHTS[e] / sum(WEIGHTS) if weighted else 1 / 6 for e in edges)
    else:
        for edges in combinations(range(6), 3):
            expected[edges] = sum(map(in_turn, permutations(edges))) if weighted else 1 / 20
    start, sources = torch.zeros(TRIALS, dtype=torch.int64), torch.arange(6, dtype=torch.int32)
    _, _, places = draws.draw(1, start, start + 6, 3, replace, weight, sources)
    found, possible = Counter(map(tuple, places.view(-1, 3).sort().values.tolist())), +expected
    assert found.keys() <= possible.keys()
    assert chisquare([found[x] for x in possible], [p * TRIALS for p in possible.values()]).pvalue > 1e-3


def on_both_backends(function, *arguments):
    found = function(*arguments)
    with use_backend("torch"):
        torch.testing.assert_close(found, function(*arguments), rtol=0, atol=0)
    return found


@given(
    st.lists(st.integers(0, 70)), st.sampled_from([0, 1, 2, 7, 33, 64, ALL]), st.sampled_from("urw"), st.integers(0, 99)
)
def test_the_kernel_draws_the_same_edges_as_the_tensor_operations(degrees, fanout, way, key):
    degree = torch.tensor([*degrees, 65, 34, 8, 0])
    start = degree.cumsum(0) - degree
    weight = torch.randint(4, (int(degree.sum()),), generator=torch.Generator().manual_seed(key)).double()
    weight = weight if way == "w" else None
    sources = torch.arange(degree.sum(), dtype=torch.int32) * 3
    windows, places, _ = on_both_backends(draws.draw, key, start, degree, fanout, way == "r", weight, sources)
    assert ((places >= start[windows]) & (places < (start + degree)[windows])).all()
    if way != "r":
        assert len(places.unique()) == len(places) == degree.clamp(max=fanout).sum()


def test_two_threads_draw_the_same_edges():
    degree, before = torch.arange(5000) % 37, torch.get_num_threads()
    sources = torch.arange(degree.sum(), dtype=torch.int32)
    torch.set_num_threads(2)
    try:
        on_both_backends(draws.draw, 0, degree.cumsum(0) - degree, degree, 9, False, None, sources)
    finally:
        torch.set_num_threads(before)


@given(st.lists(st.integers(0, 40)), st.lists(st.integers(0, 40), unique=True))
def test_large_values_are_numbered_in_their_order_of_appearance(values, first):
    tensors = (torch.tensor(each, dtype=torch.int64) << 40 for each in (values, first))
    distinct, numbers = on_both_backends(draws.number_sparse, *tensors)
    assert (distinct >> 40).tolist() == list(dict.fromkeys(first + values))
    assert (distinct[numbers] >> 40).tolist() == values
