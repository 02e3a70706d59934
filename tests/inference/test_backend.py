"""`launch.backend` holds for all that a question computes."""

import pytest

import distgnn
from distgnn.ops import use_backend
from distgnn.ops.backends import choice
from tests.cases import CPU, LOG, QUICK, labelled_edges


class Refused:
    def __getattr__(self, name):
        raise AssertionError(f"numba's {name} was used")


@pytest.mark.parametrize(
    "options, question", [(labelled_edges, "predict"), (lambda: LOG, "recommend")], ids=["predict", "recommend"]
)
def test_a_question_uses_only_the_backend_that_was_asked_for(options, question, tmp_path, monkeypatch):
    distgnn.train(QUICK | options() | {"run.dir": tmp_path, "train.max_steps": 1})
    monkeypatch.setattr(choice, "_CPU", Refused())
    assert len(getattr(distgnn.load(tmp_path, QUICK | {"launch.backend": "torch"}), question)())
    with pytest.raises(AssertionError, match="numba"):
        getattr(distgnn.load(tmp_path, QUICK), question)()


def test_the_choice_ends_with_the_last_block_in_whatever_order_threads_leave_theirs():
    usual, first, second = choice.backend_for(CPU), use_backend("torch"), use_backend("torch")
    for block in (first, second):
        block.__enter__()
    first.__exit__(None, None, None)
    assert choice.backend_for(CPU) is not usual
    second.__exit__(None, None, None)
    assert choice.backend_for(CPU) is usual
