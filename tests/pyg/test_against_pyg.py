"""Our batches beside those of PyG's own loaders, which run in its own environment."""

import subprocess

import numpy as np
import pytest
import torch
from scipy.stats import chi2_contingency

from distgnn import pyg
from tests.docs import ROOT
from tests.pyg.batches import comparable, drawn_cases, subgraph_counts, whole_batches, whole_cases

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pygs(pygs_python, tmp_path_factory):
    file = tmp_path_factory.mktemp("pyg") / "batches.pt"
    subprocess.run([pygs_python, "-m", "tests.pyg.batches", "torch_geometric.loader", file], cwd=ROOT, check=True)
    return torch.load(file)


@pytest.mark.parametrize(("name", "case"), whole_cases().items(), ids=whole_cases())
def test_with_all_neighbors_every_field_equals_pygs(pygs, name, case):
    for ours, theirs in zip(whole_batches(pyg, name, case), pygs["whole"][name], strict=True):
        assert comparable(ours) == comparable(theirs)


def p_value(first, second):
    """Of a χ² test that both come from one distribution. Rare outcomes are pooled."""
    table = np.array(
        [[counts.get(outcome, 0) for outcome in first.keys() | second.keys()] for counts in (first, second)]
    )
    rare = table.sum(0) < 10
    table = np.column_stack([table[:, ~rare], table[:, rare].sum(1)])
    assert (~rare).sum() > 3 and table[:, -1].sum() < table.sum() / 4
    return chi2_contingency(table[:, table.sum(0) > 0]).pvalue


@pytest.mark.parametrize(("name", "case"), drawn_cases().items(), ids=drawn_cases())
def test_whole_subgraphs_come_up_as_often_as_pygs(pygs, name, case):
    ours = subgraph_counts(pyg, case)
    assert p_value(ours, pygs["drawn"][name]) > 1e-5
    if name.startswith("weights"):  # the test can tell these from a uniform draw
        assert p_value(ours, pygs["drawn"]["replace" if "replace" in name else "subsets"]) < 1e-20
