import pytest

from distgnn.ops import use_backend


@pytest.fixture(params=["cpu", "torch"])
def implementation(request):
    with use_backend("torch" if request.param == "torch" else "auto"):
        yield request.param
