import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from distgnn.environment import set_env_defaults

set_env_defaults()
if not any(Path("/dev").glob("nvidia[0-9]*")):
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported, which torch may do at any time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or writes the user's graph cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DISTGNN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("DISTGNN_DATA"):
        pytest.skip("set DISTGNN_DATA to the folder of public graphs")
    return Path(os.environ["DISTGNN_DATA"])
