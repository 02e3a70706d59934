"""The scale benchmark, at a size that takes seconds."""

import json
import subprocess
import sys

import pytest

from tests.docs import ROOT


@pytest.mark.slow
def test_the_scale_benchmark_goes_on_after_the_stages_that_have_finished(tmp_path):
    def run(*stages):
        command = [sys.executable, "-m", "benchmarks.scale", *stages, "--edges", "40000", "--folder", str(tmp_path)]
        return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout

    assert "| write: seconds |" in run("write")
    printed = run()
    assert "write, 40,000 edges" not in printed and "| export: private memory, GB |" in printed
    prepared, trained = (json.loads((tmp_path / "40000" / f"{name}.json").read_text()) for name in ("prepare", "train"))
    assert prepared["nodes"] == 2000 and prepared["edges"] == pytest.approx(40_000, rel=0.1)
    assert len(trained["ms"]) == 199 and trained["private"] > 10**8
