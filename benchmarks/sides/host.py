"""distgnn on torch's meta device, whose tensors have shapes and no values. That leaves the host's part of a GPU step.

Triton's kernels are not launched, and each count that the host reads back is the largest possible. This module also
runs in a checkout of an earlier commit. Importing it changes torch for good.
"""

import sys
import time
from typing import Any

import torch
from torch import _meta_registrations

from benchmarks.sides import ours
from benchmarks.spec import Cases, Spec, Step
from distgnn.ops.backends import choice
from distgnn.ops.backends.triton import launch
from distgnn.ops.backends.triton.backend import TritonBackend

VERSION = ours.VERSION
DEVICE = torch.device("meta")
# torch finds many shapes in Python, which takes longer than a launch would. Without that, it finds them in C++.
_meta_registrations._meta_lib_dont_use_me_use_register_meta._destroy()
_SHAPES = {  # of the operations for which C++ has no rule
    "index_select": lambda x, dim, index: x.new_empty(index.shape[0], *x.shape[1:]),
    "where.self": lambda condition, x, y: torch.empty_like(x),
    "__rshift__.Scalar": lambda x, bits: torch.empty_like(x),
    "dot": lambda x, y: x.new_empty(()),
    "_fused_adam_": lambda *_, **__: None,
}
_library = torch.library.Library("aten", "IMPL")
for _name, _shape in _SHAPES.items():
    _library.impl(_name, _shape, "Meta")
_tolist = torch.Tensor.tolist
torch.Tensor.tolist = lambda x: [2**31] * x.shape[0] if x.is_meta else _tolist(x)
launch.run, ours.choose_device = lambda *_: None, lambda *_: DEVICE
choice.TRITON_DEVICES.add(DEVICE.type)
choice._checked[DEVICE] = TritonBackend(choice._raise)
for _module in [module for name, module in sys.modules.items() if name.startswith("distgnn.")]:
    if "_seed_torch" in vars(_module):  # the device has no generator
        _module._seed_torch = lambda *_: None


def _timed(step: Step) -> Cases:
    def timed() -> dict[str, Any]:
        main, processor = time.thread_time(), time.process_time()
        step()
        return {"main": time.thread_time() - main, "processor": time.process_time() - processor}

    return {"": timed}


def sage(spec: Spec) -> Cases:
    return _timed(ours.sage(spec)[""])


def recommender(spec: Spec) -> Cases:
    return _timed(ours._training(ours._trainer(spec, []), [1, 1], 1))
