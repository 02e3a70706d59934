"""A whole configuration, checked."""

import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distgnn.bounds import Whole
from distgnn.config.checking import checked, converted, instantiate, locate, unknown_key
from distgnn.config.continuing import source_of
from distgnn.config.stored import RunOrigin
from distgnn.data import Source
from distgnn.distributed import Local
from distgnn.models.inputs import InputOptions
from distgnn.models.network import CONTEXT, ModelSpec
from distgnn.sampling.batch import Sampler
from distgnn.tasks.task import Task
from distgnn.training.options import EvalOptions, LoaderOptions, Recipe, TrainOptions

_SECTIONS = ("data", "model", "inputs", "sampler", "task", "train", "eval", "loader", "launch", "run", "seed")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    dir: str | None


@dataclass(frozen=True)
class Config:
    plain: dict[str, Any]
    origin: RunOrigin
    source: Source
    recipe: Recipe
    launch: Local
    run: RunOptions


def check(plain: dict[str, Any], origin: RunOrigin | None = None) -> Config:
    """`origin` is given for a configuration that was made by another process."""
    for key in plain.keys() - {*_SECTIONS, "defaults_version"}:
        raise unknown_key(key, {section: plain[section] for section in _SECTIONS})
    target = plain["model"].get("_target_")
    if not str(target).startswith("distgnn."):
        # Loader workers inherit sys.path.
        sys.path += [path for path in (origin and origin.imports, str(Path.cwd())) if path and path not in sys.path]
        importlib.invalidate_caches()
    model = locate("model", target)
    recipe = Recipe(
        model=ModelSpec(model, checked("model", model, plain["model"], supplied=CONTEXT)),
        inputs=instantiate("inputs", plain["inputs"], InputOptions),
        sampler=instantiate("sampler", plain["sampler"], Sampler),
        task=instantiate("task", plain["task"], Task),
        train=instantiate("train", plain["train"], TrainOptions),
        eval=instantiate("eval", plain["eval"], EvalOptions),
        loader=instantiate("loader", plain["loader"], LoaderOptions),
        seed=converted("seed", plain["seed"], Whole),
    )
    return Config(
        plain,
        origin or RunOrigin(str(Path.cwd()), _import_root(str(target))),
        source_of(plain),
        recipe,
        instantiate("launch", plain["launch"], Local),
        instantiate("run", plain["run"], RunOptions),
    )


def _import_root(target: str) -> str | None:
    package = sys.modules[target.partition(".")[0]]
    if package.__name__ == "distgnn":
        return None
    return str(Path(next(iter(getattr(package, "__path__", ())), None) or package.__file__ or "").absolute().parent)
