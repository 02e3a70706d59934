"""A stage of `benchmarks.gpu` in which sound checks alternate with failures that last as long as their process."""

from unittest.mock import Mock, patch

import torch

from distgnn import ops
from distgnn.ops.backends import check, choice
from distgnn.ops.backends.triton import launch


def checks(setting):
    choice.TRITON_DEVICES.add("cpu")
    check.cases = lambda device: {}  # of the first use, which take long under the interpreter
    yield from ((call.__name__, call) for call in (sound, failing_kernel, sound, stray_address, sound))


def sound():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    with ops.use_backend("triton"):
        assert ops.dropout(-torch.ones(1, 1), 0, 0, torch.arange(1), negative_slope=0.5) == -0.5


def failing_kernel():
    with patch.object(launch, "run", side_effect=OSError("out of resources")):
        sound()


def stray_address():
    torch.cuda.is_initialized = lambda: True
    torch.cuda.synchronize = Mock(side_effect=RuntimeError("CUDA error: an illegal memory access was encountered"))
    sound()
