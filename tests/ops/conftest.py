import os

import pytest

from distgnn.ops import use_backend
from distgnn.ops.backends import choice


@pytest.fixture
def triton(monkeypatch):
    """Triton's backend, for CPU tensors, under an interpreter that looks for stray addresses and races."""
    pytest.importorskip("triton")
    if not os.environ.get("TRITON_INTERPRET"):
        pytest.skip("this host has a GPU, so the kernels are compiled; set TRITON_INTERPRET=1")
    from distgnn.ops.backends.triton import launch
    from distgnn.ops.backends.triton.backend import TritonBackend
    from tests.interpreter import run_checked

    monkeypatch.setattr(launch, "run", run_checked)
    monkeypatch.setattr(choice, "_CPU", backend := TritonBackend(choice._raise))
    return backend


@pytest.fixture(params=["cpu", "torch"])
def implementation(request):
    with use_backend("torch" if request.param == "torch" else "auto"):
        yield request.param
