import os
import signal
from copy import deepcopy
from pathlib import Path

import hydra
import pytest
from hydra.core.global_hydra import GlobalHydra
from hypothesis import settings

from distgnn.system.environment import set_env_defaults

set_env_defaults()
# No test may reach a tracking service, or report to its maker.
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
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


@pytest.fixture(scope="session", autouse=True)
def shipped_groups_are_composed_once():
    """Hydra takes two thirds of a tiny run's time. It is asked again only for other groups or other files."""
    compose, known = hydra.compose, {}

    def remembering(config_name=None, overrides=(), **options):
        if options or any("searchpath" in text for text in overrides):
            return compose(config_name, overrides, **options)
        path = GlobalHydra.instance().config_loader().get_search_path().get_path()
        folders = [Path(entry.path) for entry in path if entry.provider == "main"]
        files = [(file.relative_to(root), file.read_bytes()) for root in folders for file in root.rglob("*.yaml")]
        if (key := (config_name, frozenset(files), *overrides)) not in known:
            known[key] = compose(config_name, overrides)
        return deepcopy(known[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hydra, "compose", remembering)
        yield


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("DISTGNN_DATA"):
        pytest.skip("set DISTGNN_DATA to the folder of public graphs")
    return Path(os.environ["DISTGNN_DATA"])
