"""A user's own task, sampler and model, named in a command or given as classes."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import distgnn
from distgnn import UserError
from distgnn.cli import main
from distgnn.config.choices import choices
from distgnn.config.compose import compose, overrides_of
from distgnn.config.python_options import plain_values
from distgnn.config.schema import check
from distgnn.config.targets import target_spec_of
from tests.launch.release_1 import MODEL

TINY = {"data": "synthetic", "data.nodes": 100, "data.edges": 600, "train.epochs": 2}
TINY |= {"launch.device": "cpu", "launch.threads": 1, "run.dir": "run"}
CLASSES = """\
from dataclasses import dataclass

import torch

from distgnn.sampling.custom import BlockSampler
from distgnn.tasks.custom import NodeTask


@dataclass
class Scaled(NodeTask):
    factor: float = 1.0

    def head(self, width, classes):
        return torch.nn.Linear(width, len(classes))

    def loss(self, outputs, targets):
        return torch.nn.functional.cross_entropy(outputs, targets.long(), reduction="none")

    def predict(self, outputs, classes):
        return {"factor": torch.full((len(outputs),), self.factor)}


@dataclass
class Every(BlockSampler):
    nth: int = 1

    def select(self, block, layer):
        return block.edges % self.nth == 0
"""
OWN = {"task._target_": "mine.Scaled", "task.factor": 3, "sampler._target_": "mine.Every", "sampler.nth": 2}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(CLASSES)
    (tmp_path / "my_layers.py").write_text(MODEL)
    (tmp_path / "my_net.py").write_text("import my_layers\n\n\nclass Net(my_layers.Net):\n    pass\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    forget()


def forget():
    for name in ("mine", "my_layers", "my_net"):
        sys.modules.pop(name, None)


def test_a_task_and_a_sampler_from_the_current_folder_train_and_answer_from_elsewhere(tmp_path, monkeypatch):
    path = list(sys.path)
    assert main(["prepare", *overrides_of(TINY | OWN)]) == 0
    assert main(["train", *overrides_of(dict(reversed((TINY | OWN).items())))]) == 0
    forget()
    sys.path[:] = path
    monkeypatch.chdir(tmp_path.parent)
    run = distgnn.load(tmp_path / "run")
    assert set(run.predict()["factor"].to_pylist()) == {3.0}
    assert run.evaluate()["test"] == pytest.approx(run.metrics["test"])
    assert sys.path == path


def test_classes_stand_for_their_targets():
    sys.path.append(str(Path.cwd()))
    mine = import_module("mine")
    given = TINY | {"task": mine.Scaled, "task.factor": 3, "sampler": mine.Every, "sampler.nth": 2}
    recipe = check(compose([], plain_values(given))).recipe
    assert (recipe.task, recipe.sampler) == (mine.Scaled(3.0), mine.Every(2))
    ours = {"task": import_module("distgnn.tasks").Link, "sampler": import_module("distgnn.sampling").ClusterSampler}
    assert compose([], plain_values(ours)) == compose(["task=link", "sampler=cluster"])
    named = ["task._target_=distgnn.tasks.Link", "sampler._target_=distgnn.sampling.ClusterSampler"]
    assert compose(named) == compose(["task=link", "sampler=cluster"])


@pytest.mark.slow
def test_own_classes_reach_other_ranks_their_workers_and_a_later_command(tmp_path):
    sys.path.append(str(Path.cwd()))
    mine = import_module("mine")
    given = TINY | {"task": mine.Scaled, "task.factor": 3, "sampler": mine.Every, "sampler.nth": 2}
    one = distgnn.train(given | {"run.dir": "one"})
    two = distgnn.train(given | {"launch.nproc": 2, "loader.workers": 1})
    assert two.metrics["test"] == pytest.approx(one.metrics["test"], abs=1e-4)
    subprocess.run([sys.executable, "-m", "distgnn", "evaluate", "run.dir=."], cwd=two.dir, check=True)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"data": dict}, '"data" cannot be the class dict'),
        ({"train.optimizer": dict}, '"train.optimizer" cannot be the class dict'),
        ({"model.activation": [dict]}, '"model.activation" cannot be the class dict'),
        ({"task": Path}, "no subclass of Task"),
        ({"model": Path}, "no subclass of Module"),
        ({"sampler": Path("x")}, '"sampler" takes a name or a class, not a PosixPath'),
        (OWN | {"task.factr": 1}, "Did you mean task.factor"),
        ({"task._target_": "distgnn.tasks.custom.NodeTask"}, "must define head, loss"),
    ],
)
def test_a_class_is_never_dropped_or_taken_for_another_kind(options, message):
    with pytest.raises(UserError, match=message):
        distgnn.train(TINY | options)


@pytest.mark.parametrize("choice", [each for each in choices("task") if "targets" in each.facts], ids=lambda c: c.name)
def test_what_a_tasks_file_says_of_its_targets_is_what_the_task_says(choice):
    plain = compose([f"task={choice.name}", *(["task.target=x"] if "target" in choice.keys else [])])
    assert target_spec_of(plain, refit=True) == check(plain).recipe.target_spec(refit=True)


def test_a_change_in_the_users_code_is_told_whenever_the_run_is_used(caplog):
    options, layers = TINY | {"model._target_": "my_net.Net"}, Path("my_layers.py")

    def warns(action):
        forget()
        caplog.clear()
        action()
        return "The source of my_net.Net has changed" in caplog.text

    def newer():
        return distgnn.load("run", {"data.edges": 700}).embeddings()

    assert not warns(lambda: distgnn.train(options))
    before = newer()
    layers.write_text("# A comment changes nothing.\n" + MODEL)
    assert not warns(lambda: distgnn.train(options))
    layers.write_text(MODEL.replace("negative_slope=0.2", "negative_slope=0.75"))
    assert warns(lambda: distgnn.train(options)) and warns(lambda: distgnn.train(options))
    assert warns(distgnn.load("run").evaluate)
    assert newer() != before
