from contextlib import nullcontext

import pytest

from distgnn.ops.kernel import tensor_path


@pytest.fixture(params=["compiled", "tensor"])
def implementation(request):
    with tensor_path() if request.param == "tensor" else nullcontext():
        yield request.param
