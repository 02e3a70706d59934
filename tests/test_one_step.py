import subprocess
import sys

import pytest

from tests.docs import ROOT


@pytest.mark.slow
def test_the_page_on_one_step_has_the_shapes_and_bytes_of_a_real_run():
    printed = subprocess.check_output([sys.executable, "-m", "benchmarks.one_step"], cwd=ROOT, text=True).splitlines()
    page = (ROOT / "docs/one-step.md").read_text(encoding="utf-8").splitlines()
    assert len(printed) == 9 and printed == [line for line in page if line.startswith("| ") and line[2].isdigit()]
