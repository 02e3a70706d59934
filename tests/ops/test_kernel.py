"""How numba's kernels are cached and given threads."""

import errno
import importlib
import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest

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


@pytest.fixture
def after_writing(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    kernel._warn_unsaved.cache_clear()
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

    return after_writing


def test_a_cached_kernel_is_compiled_again_when_a_helper_or_constant_in_another_file_changes(after_writing):
    assert after_writing(**FILES) == (202, False)
    assert after_writing() == (202, True)
    assert after_writing(deep=FILES["deep"].replace("100", "200")) == (402, False)
    assert after_writing(sizes="FACTOR = 3\n") == (603, False)


def test_compiling_is_announced_once_and_loading_is_not(after_writing, caplog):
    caplog.set_level("INFO", "distgnn")
    for files in (FILES, {}):
        kernel._announce_compiling.cache_clear()
        after_writing(**files)
        assert caplog.text.count("Compiling kernels") == 1


def test_kernels_run_where_neither_the_package_nor_the_home_can_be_written(
    after_writing, tmp_path, monkeypatch, caplog
):
    (blocked := tmp_path / "stale/__pycache__").touch()  # not even root can write under a file
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(blocked))
    assert after_writing(**FILES) == (202, False)
    assert caplog.text.count("Set NUMBA_CACHE_DIR") == 1


def test_kernels_run_where_their_cache_is_over_its_quota(after_writing, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    monkeypatch.setattr(os, "replace", refuse)
    assert after_writing(**FILES) == (202, False)
    assert caplog.text.count("quota exceeded") == 1


def test_a_truncated_kernel_is_compiled_and_saved_again(after_writing, tmp_path):
    after_writing(**FILES)
    for pattern, share in (("top*.nbi", 0), ("top*.nbc", 0.5)):
        (file,) = tmp_path.rglob(pattern)
        os.truncate(file, int(share * file.stat().st_size))
        assert [after_writing(), after_writing()] == [(202, False), (202, True)]


def test_no_kernel_of_the_package_uses_numbas_own_cache():
    package = Path(kernel.__file__).parents[1]
    assert [file.name for file in package.rglob("*.py") if "njit" in file.read_text()] == ["kernel.py"]


PROGRAM = """
from concurrent.futures import ThreadPoolExecutor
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
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: threads(np.zeros(500_000, np.int64)), range(100)))
    print(numba.threading_layer())
"""


@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_kernels_use_as_many_threads_as_torch_and_any_threads_may_call_them(tmp_path, layer):
    environment = os.environ | {"NUMBA_NUM_THREADS": "3", "NUMBA_THREADING_LAYER": layer}
    (tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run([sys.executable, tmp_path / "program.py"], env=environment, capture_output=True, text=True)
    assert done.stdout == f"{layer}\n", done.stderr


@pytest.mark.slow
def test_a_kernel_rounds_in_the_process_that_compiles_it_as_in_those_that_load_it(tmp_path):
    script = """
import torch
from distgnn.ops.backends.cpu.backend import CpuBackend
logits = torch.randn(200, 128, generator=torch.Generator().manual_seed(0))
print(CpuBackend().exponentiate(logits)[1].tolist())
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    compiled, loaded = (subprocess.check_output([sys.executable, "-c", script], env=environment) for _ in range(2))
    assert compiled == loaded and any(tmp_path.rglob("*.nbc"))


@pytest.mark.parametrize("setting", ["use_threads(1)", "(call := library_call()).__enter__()"])
def test_numbas_first_call_leaves_torchs_thread_count_alone(setting):
    program = f"""
import torch
from distgnn.system.machine import library_call, use_threads
torch.set_num_threads(1)
torch.get_num_threads()
{setting}
assert torch.get_num_threads() == 1
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"NUMBA_NUM_THREADS": "2"}, check=True)
