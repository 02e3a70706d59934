import multiprocessing
import time

import pytest

from distgnn.cli import main
from distgnn.system.errors import RunError
from distgnn.training.pipeline import Pipeline
from tests.launch.runs import same_bits, tiny, train


@pytest.mark.slow
def test_a_killed_loader_worker_gets_one_sentence_and_the_run_goes_on(run, one_rank, monkeypatch, capsys):
    step, others, done = Pipeline.step, set(multiprocessing.active_children()), []

    def killing(*arguments):
        done.append(None)
        if len(done) == 12:
            (worker,) = set(multiprocessing.active_children()) - others
            worker.kill()
            time.sleep(0.5)  # so that the news arrives in the middle of a step
        return step(*arguments)

    monkeypatch.setattr(Pipeline, "step", killing)
    assert main(["train", *tiny(run, "loader.workers=1")]) == RunError.status
    assert capsys.readouterr().err.splitlines()[-1] == (
        "Loader worker 0 of rank 0 was ended by signal 9 (Killed), as happens when the host runs out of memory. "
        "The same command continues from the last checkpoint."
    )
    monkeypatch.undo()
    assert same_bits(train(run).dir, one_rank)
