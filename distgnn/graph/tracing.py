"""Code that `torch.compile` and `torch.export` trace, in which tensors have no values and sizes may be symbols.

Such code takes sizes from `shape`: `len` would fix a size to that of the example.
"""

import torch
from torch.compiler import is_dynamo_compiling

_FAKE = torch._C._TorchDispatchModeKey.FAKE


def is_tracing() -> bool:
    """Whether this thread is being traced. `torch.compiler.is_compiling` would also hold in the loader's threads."""
    return is_dynamo_compiling() or torch._C._get_dispatch_mode(_FAKE) is not None


def surely(condition: bool) -> bool:
    """A condition on sizes that only picks the quicker way. Of symbols it is false, so that one trace fits them all."""
    if not is_tracing():
        return condition
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)
