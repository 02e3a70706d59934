"""How numba's kernels are cached and given threads."""

import importlib
import subprocess
import sys
from pathlib import Path

from distgnn.ops import kernel

FILES = {
    "__init__": "",
    "sizes": "FACTOR = 2\n",
    "deep": "from distgnn.ops.kernel import inner\n\n@inner\ndef start():\n    return 100\n",
    "middle": "from distgnn.ops.kernel import serial\nfrom stale.deep import start\n\n"
    "@serial\ndef shifted(x):\n    return start() + x\n",
    "top": "from distgnn.ops.kernel import serial\nfrom stale.middle import shifted\nfrom stale.sizes import FACTOR\n\n"
    "@serial\ndef result(x):\n    return shifted(x) * FACTOR\n",
}


def test_a_cached_kernel_is_compiled_again_when_a_helper_or_constant_in_another_file_changes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "stale").mkdir()

    def after_writing(**files):
        """The result, and whether it came from the disk, as in a new process."""
        for name, text in files.items():
            (tmp_path / "stale" / f"{name}.py").write_text(text)
        kernel._digest.cache_clear()
        importlib.invalidate_caches()
        result = importlib.import_module("stale.top").result
        found = result(1), bool(result.stats.cache_hits)
        for name in [name for name in sys.modules if name.partition(".")[0] == "stale"]:
            del sys.modules[name]
        return found

    assert after_writing(**FILES) == (202, False)
    assert after_writing() == (202, True)
    assert after_writing(deep=FILES["deep"].replace("100", "200")) == (402, False)
    assert after_writing(sizes="FACTOR = 3\n") == (603, False)


def test_no_kernel_of_the_package_uses_numbas_own_cache():
    package = Path(kernel.__file__).parents[1]
    assert [file.name for file in package.rglob("*.py") if "njit" in file.read_text()] == ["kernel.py"]


PROGRAM = """
import numba, numpy as np, torch
from distgnn.ops.kernel import prange, threaded

@threaded
def threads(out):
    for i in prange(len(out)):
        out[i] = numba.get_thread_id()

if __name__ == "__main__":
    for count in (1, 2):
        torch.set_num_threads(count)
        threads(out := np.zeros(12, np.int64))
        assert (len(set(out)), torch.get_num_threads(), numba.get_num_threads()) == (count, count, 3)
"""


def test_kernels_use_as_many_threads_as_torch_and_change_neither_count(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    (tmp_path / "program.py").write_text(PROGRAM)
    subprocess.run([sys.executable, tmp_path / "program.py"], check=True)
