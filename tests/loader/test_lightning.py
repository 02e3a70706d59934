import json

import pytest

from tests.cases import torchrun
from tests.docs import ROOT


@pytest.mark.slow
def test_under_lightning_two_ranks_divide_each_batch_and_a_resume_goes_on_with_the_next(tmp_path):
    pytest.importorskip("lightning")
    from tests.loader.lightning_ranks import EPOCHS, STOPS, new_loader

    torchrun(2, "-m", "tests.loader.lightning_ranks", tmp_path, cwd=ROOT)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    loader = new_loader()
    expected = [batch.output_nodes.tolist() for _ in range(EPOCHS) for batch in loader]
    for stop in STOPS:
        assert [a + b for a, b in zip(first[stop]["seen"], second[stop]["seen"], strict=True)] == expected, stop
        assert first[stop]["weights"] == pytest.approx(first["never"]["weights"]), stop
