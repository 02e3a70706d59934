"""`Config`: a complete, validated configuration."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from distgnn.config.checking import checked, class_of, converted, instantiate, unknown_key
from distgnn.config.compose import assigned, listed_layers
from distgnn.config.importing import RunOrigin, is_built_in, is_stock, locate, refuse_loading_from_inside
from distgnn.config.modules import import_root, source_digest
from distgnn.data import Source
from distgnn.launchers import Local
from distgnn.models.inputs import InputOptions
from distgnn.models.model import Model
from distgnn.models.network import CONTEXT, ModelSpec, context_of
from distgnn.models.stock.calling import has_stock_forward
from distgnn.sampling.batch import Sampler
from distgnn.system.bounds import Whole
from distgnn.system.errors import UserError
from distgnn.tasks.task import Task
from distgnn.training.options import EvalOptions, ExportOptions, LoaderOptions, Recipe, TrainOptions

_SECTIONS = ("data", "model", "inputs", "sampler", "task", "train", "eval", "export", "loader", "launch", "run", "seed")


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
    sources: dict[str, str]  # for each `_target_` of the user's own, a digest of its source as it is now

    def require_importable(self, by: str) -> None:
        for target in self.sources:
            if target.startswith("__main__."):
                name = target.removeprefix("__main__.")
                raise UserError(f"{by} cannot import {name} from a script or notebook. Put it in a file of its own.")


def check(plain: dict[str, Any], origin: RunOrigin | None = None) -> Config:
    """Validate every section and build its object. Pass `origin` if another process made the configuration."""
    for key in plain.keys() - set(_SECTIONS):
        raise unknown_key(key, {section: plain[section] for section in _SECTIONS})
    run = instantiate("run", plain["run"], RunOptions)
    if origin and origin.untrusted:
        refuse_loading_from_inside(plain, origin)
    model = class_of("model", plain["model"].get("_target_"), nn.Module, origin)
    plain = _with_stock_defaults(plain, model)
    recipe = Recipe(
        model=_model_spec(plain, model),
        inputs=instantiate("inputs", plain["inputs"], InputOptions),
        sampler=instantiate("sampler", plain["sampler"], Sampler, origin),
        task=instantiate("task", plain["task"], Task, origin),
        train=instantiate("train", plain["train"], TrainOptions),
        eval=instantiate("eval", plain["eval"], EvalOptions),
        export=instantiate("export", plain["export"], ExportOptions),
        loader=instantiate("loader", plain["loader"], LoaderOptions),
        seed=converted("seed", plain["seed"], Whole),
    )
    source = instantiate("data", plain["data"], Source, origin)
    launch = instantiate("launch", plain["launch"], Local, origin)
    targets = {section: plain[section]["_target_"] for section in ("data", "model", "sampler", "task")}
    own = {target: locate(name, target, origin) for name, target in targets.items() if not is_built_in(target)}
    own = {target: cls for target, cls in own.items() if not is_stock(cls.__module__)}
    sources = {target: source_digest(cls) for target, cls in own.items()}
    imports = list(dict.fromkeys(filter(None, map(import_root, own))))
    return Config(plain, origin or RunOrigin(str(Path.cwd()), imports, sources), source, recipe, launch, run, sources)


def _model_spec(plain: dict[str, Any], model: Any) -> ModelSpec:
    """`auto` is ours to fill in for a built-in model and its subclasses. Any other class gets the word itself."""
    keys, usual = plain["model"], {"layers": listed_layers(plain) or 2, "residual": False}
    is_ours = any(is_built_in(f"{cls.__module__}.{cls.__name__}") for cls in model.__mro__ if cls is not Model)
    automatic = {key: value for key, value in usual.items() if is_ours and keys.get(key, 0) in ("auto", None)}
    options = checked("model", model, keys | automatic, CONTEXT + context_of(model, keys))
    return ModelSpec(model, options, tuple(automatic))


def _with_stock_defaults(plain: dict[str, Any], model: Any) -> dict[str, Any]:
    """PyG's models have no default for their size. They get that of the built-in ones."""
    if not inspect.isclass(model):
        raise UserError(
            f"model._target_ is the function {plain['model']['_target_']}. Name a class: one whose constructor builds "
            "the model, and whose forward calls it. docs/stock-models.md has an example."
        )
    usual = {"hidden_channels": 64, "num_layers": listed_layers(plain) or 2} if has_stock_forward(model) else {}
    needed = [name for name, each in inspect.signature(model).parameters.items() if each.default is each.empty]
    return assigned(plain, {f"model.{key}": usual[key] for key in needed if key in usual and key not in plain["model"]})
