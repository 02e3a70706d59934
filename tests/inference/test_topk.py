import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from distgnn.ops import use_backend
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.topk import top_k


@pytest.mark.parametrize("backend", ["auto", "torch"])
@given(
    st.integers(0, 9), st.integers(1, 150), st.integers(1, 40), st.integers(1, 70), st.floats(0, 1), st.integers(0, 99)
)
@example(1, 150, 20, 70, 0.3, 0)
@example(1, 30, 40, 7, 0.5, 1)
def test_top_k_equals_a_full_sort(backend, queries, items, k, chunk, share, seed):
    generator = torch.Generator().manual_seed(seed)
    x, y = (torch.randint(-3, 4, (count, 3), generator=generator).float() for count in (queries, items))  # many ties
    excluded = torch.rand(queries, items, generator=generator) < share
    indptr = torch.cat([torch.zeros(1, dtype=torch.int64), excluded.sum(1).cumsum(0)])
    with use_backend(backend):
        scores, best = top_k(x, y.split(chunk), k, indptr, excluded.nonzero()[:, 1].contiguous())
    exact = torch.cat([(x @ y.T).masked_fill(excluded, -torch.inf), torch.full((queries, k), -torch.inf)], 1)
    expected, order = exact.sort(dim=1, descending=True, stable=True)
    assert torch.equal(scores, expected[:, :k])
    assert torch.equal(exact.gather(1, best % exact.shape[1]), scores)
    assert torch.equal(best, order[:, :k].masked_fill(scores == -torch.inf, -1))


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_queries_that_fill_several_tiles_get_the_same_lists(backend):
    generator = torch.Generator().manual_seed(0)
    x, y = (torch.randint(-9, 10, (count, 20), generator=generator).float() for count in (700, 9000))
    assert len(x) * 8000 > 2 * backend_for(x).scores_at_a_time
    with use_backend(backend):
        scores, best = top_k(x, y.split(8000), 5, torch.zeros(701, dtype=torch.int64), torch.empty(0).long())
    expected, order = (x @ y.T).sort(dim=1, descending=True, stable=True)
    assert torch.equal(scores, expected[:, :5]) and torch.equal(best, order[:, :5])
