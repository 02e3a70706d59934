"""The programs of examples/pyg, as they are and with PyG's own import and environment. `-s` shows the figures."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.docs import ROOT

pytestmark = pytest.mark.slow
RUNS = 5
TORCHRUN = "-m", "torch.distributed.run", "--standalone", "--local-addr=localhost", "--nproc-per-node=2"


@pytest.fixture
def both(pygs_python, tmp_path):
    """Runs a program with each library, in a folder of its own, and returns what each printed."""

    def run(program, *arguments, launcher=()):
        ours = (ROOT / "examples/pyg" / program).read_text(encoding="utf-8")
        theirs = ours.replace("from distgnn.pyg import", "from torch_geometric.loader import")
        assert ours.count("distgnn") == 1 and "distgnn" not in theirs
        printed = []
        for name, python, text in (("ours", sys.executable, ours), ("theirs", pygs_python, theirs)):
            (folder := tmp_path / name).mkdir(exist_ok=True)
            (folder / program).write_text(text, encoding="utf-8")
            command, environment = (
                [python, *launcher, program, *arguments, str(RUNS)],
                os.environ | {"OMP_NUM_THREADS": "1"},
            )
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-4000:]
            printed.append(done.stdout + done.stderr)
        return printed

    return run


def our_mean(printed, metric):
    """Our mean over the runs, which must be within three standard errors of PyG's."""
    ours, theirs = (np.array(re.findall(rf"test {metric} (\S+)", text), float) for text in printed)
    print(f"{metric}: {ours.mean():.4f} ± {ours.std(ddof=1):.4f}, PyG {theirs.mean():.4f} ± {theirs.std(ddof=1):.4f}")
    assert len(ours) == len(theirs) == RUNS
    assert abs(ours.mean() - theirs.mean()) < 3 * np.sqrt((ours.var(ddof=1) + theirs.var(ddof=1)) / RUNS)
    return ours.mean()


def test_nodes_under_ddp_are_classified_as_well_as_with_pygs_loader(both, public_data):
    assert our_mean(both("nodes.py", public_data / "planetoid", launcher=TORCHRUN), "accuracy") > 0.75


def test_links_under_lightning_on_two_ranks_resume_and_score_as_with_pygs_loader(both, public_data):
    both("links.py", public_data / "planetoid", "2")
    printed = both("links.py", public_data / "planetoid", "4")
    for text in printed:  # an epoch has 9 batches, of which each rank gets 5
        assert text.count("Restored all states") == text.count("after 20 steps") == RUNS
    assert our_mean(printed, "AUC") > 0.8


def test_ratings_are_predicted_as_well_as_with_pygs_loader(both, public_data):
    printed = both("ratings.py", public_data / "amazon-music/ratings.csv")
    assert our_mean(printed, "RMSE") < 0.95 * float(re.search(r"would give (\S+)", printed[0])[1])


def test_temporal_links_are_predicted_as_well_as_with_pygs_loader(both, public_data):
    assert our_mean(both("temporal_links.py", public_data / "bitcoin-otc/ratings.csv"), "AUC") > 0.85
