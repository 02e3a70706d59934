"""What a program or a run of the first release relies on."""

import inspect
from functools import reduce
from pathlib import Path

import pytest
import yaml

import distgnn
from distgnn import old_defaults
from distgnn.cli import main
from distgnn.config import compose as composing
from distgnn.config.checking import flattened
from distgnn.config.compose import assigned, compose
from distgnn.config.importing import locate
from distgnn.old_defaults import ADDED, CHANGED, UNSET, values_in
from distgnn.system.files import shipped

RELEASED = yaml.safe_load(Path(__file__).with_name("release_1_conf.yaml").read_text(encoding="utf-8"))
# The public functions and classes, each with the parameters that it had.
SIGNATURES = {
    "train": lambda options=None: ...,
    "load": lambda run_dir, options=None: ...,
    "to_dgl": lambda options: ...,
    "Run.evaluate": lambda self: ...,
    "Run.embed": lambda self, out=None: ...,
    "Run.embeddings": lambda self, node_type=None: ...,
    "Run.recommend": lambda self, users=None, *, k=10, items=None, unknown="error", out=None, escape=True: ...,
    "Run.similar": lambda self, ids=None, *, k=10, node_type=None, items=None, out=None, escape=True: ...,
    "Run.predict": lambda self, *, out=None, escape=True: ...,
    "Dropout": lambda p, negative_slope=1.0, name="dropout": ...,
    "Dropout.forward": lambda self, block, h: ...,
    "Block.of_relation": lambda self, relation: ...,
    "Block.split": lambda self, h: ...,
    "Block.merge": lambda self, by_type: ...,
    "Block.to_dgl": lambda self: ...,
    "ops.Gathered": lambda table, index: ...,
    "ops.Gathered.dense": lambda self: ...,
    "ops.aggregate_linear": lambda block, x, w, weight, bias=None: ...,
    "ops.dropout": lambda x, p, key, rows, negative_slope=1.0: ...,
    "ops.edge_softmax": lambda block, scores: ...,
    "ops.gather_mm": lambda x, weights, index: ...,
    "ops.sddmm": lambda block, op, src, dst: ...,
    "ops.segment_mm": lambda x, weights, lengths: ...,
    "ops.segment_reduce": lambda x, lengths, reduce: ...,
    "ops.spmm": lambda block, op, reduce, x=None, w=None: ...,
}
BLOCK_FIELDS = """num_src num_dst num_edges indptr indices destinations nodes edges src_degree dst_degree correction
weight edge_features scale schema relation"""
COMMAND_KEYS = {
    "recommend": "k unknown node_type out escape users items similar users_from items_from similar_from",
    "predict": "out escape",
    "embed": "out",
    "evaluate": "task.k eval.sample eval.memory_gb launch.device launch.threads",
    "cache": "older_than_days max_gb",
    "train": "--cfg --multirun --config-dir",
    "prepare": "--cfg --config-dir",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_every_call_that_the_release_took_is_still_taken(name):
    released = list(inspect.signature(SIGNATURES[name]).parameters.values())
    today = inspect.signature(reduce(getattr, name.split("."), distgnn)).parameters
    for position, old in enumerate(released):
        new = today[old.name]
        assert new.default == old.default or old.default is old.empty
        if old.kind is old.POSITIONAL_OR_KEYWORD:
            assert new.kind is old.kind and list(today).index(old.name) == position
    for new in today.values():
        is_optional = new.default is not new.empty or new.kind in (new.VAR_KEYWORD, new.VAR_POSITIONAL)
        assert is_optional or new.name in [old.name for old in released]


def test_the_released_attributes_and_errors_remain():
    assert set(BLOCK_FIELDS.split()) <= {*dir(distgnn.Block), *inspect.signature(distgnn.Block).parameters}
    assert isinstance(distgnn.Run.metrics, property) and distgnn.Run(Path("run")).dir == Path("run").absolute()
    assert (distgnn.UserError.status, distgnn.RunError.status) == (2, 1)


@pytest.mark.parametrize("command", COMMAND_KEYS)
def test_the_released_commands_keep_their_keys(command, capsys):
    assert main([command, "--help"]) == 0
    words = set(capsys.readouterr().out.replace("=", " ").split())
    assert set(COMMAND_KEYS[command].split()) <= words


def keys_in(file):
    text = (shipped("conf") / f"{file}.yaml").read_text(encoding="utf-8")
    content = yaml.safe_load(text) or {}
    is_global = file == "config" or text.startswith("# @package _global_") or not content
    return dict(flattened(content if is_global else {file.partition("/")[0]: content}))


def test_every_key_added_or_changed_since_the_release_has_a_row_in_old_defaults():
    wanted = []
    for file, released in RELEASED.items():
        today, added, changed = keys_in(file), values_in(ADDED, file), values_in(CHANGED, file)
        if file.endswith(("/auto", "/custom")):
            continue
        for key in today.keys() - released.keys() - added.keys() - changed.keys():
            is_own = file == "config" or key.startswith(file.partition("/")[0] + ".")
            row = 'ADDED: ("{}", "{}", <what the release did>)' if is_own else 'CHANGED: ("{}", "{}", UNSET)'
            wanted.append(row.format(file, key))
        for key, value in released.items():
            assert key in today or file.startswith("experiment/") or key in keys_in("config"), f"{key} has gone"
            if (today | changed).get(key, UNSET) != value or key in added:
                wanted.append(f'CHANGED: ("{file}", "{key}", {value!r})')
        wanted += [f"{file} has no {key}, but ADDED says so" for key in added.keys() - today.keys()]
    assert not wanted, "distgnn/old_defaults.py needs:\n" + "\n".join(sorted(wanted))


@pytest.mark.parametrize("file", [file for file in RELEASED if "/" in file and not file.endswith("custom")])
def test_each_released_target_resolves_to_todays_class(file):
    key = file.partition("/")[0] + "._target_"
    if key in RELEASED[file]:
        assert issubclass(locate("", RELEASED[file][key]), locate("", keys_in(file)[key]))


def test_old_defaults_yield_to_the_command_and_to_an_experiment(monkeypatch, tmp_path):
    rows = [("task/recommend", "train.lr", 0.7), ("model/ngcf", "train.dense_lr", UNSET), ("data/*", "data.seed", 5)]
    monkeypatch.setattr(composing, "CHANGED", [*old_defaults.CHANGED, *rows])
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("# @package _global_\ndefaults_version: 1\ntrain: {lr: 0.3}\n")
    old = compose(["defaults_version=1", "model=ngcf"])
    assert (old["train"]["lr"], old["train"]["dense_lr"], old["data"]["seed"]) == (0.7, None, 5)
    assert assigned(old, {"data": "cora"})["data"]["seed"] == 5
    assert compose(["defaults_version=1", "train.lr=0.2"])["train"]["lr"] == 0.2
    mine = compose(["experiment=mine"], {}, tmp_path)
    assert (mine["train"]["lr"], mine["data"]["seed"]) == (0.3, 5)
    assert compose([])["data"]["seed"] == 0


def test_three_fanouts_still_suit_the_default_recommender():
    three = ["sampler.fanouts=[5,5,5]"], ["sampler.relation_fanouts={interacts:[5,5,5]}"]
    assert [compose(overrides)["model"]["layers"] for overrides in ([], *three)] == [2, 3, 3]
    assert compose([*three[0], "model.layers=2"])["model"]["layers"] == 2


def test_a_recommenders_experiment_still_takes_another_task():
    assert compose(["experiment=sage_lastfm", "task=link"])["task"] == compose(["task=link"])["task"]
    assert compose(["experiment=sage_lastfm", "task=recommend"])["task"]["negative_power"] == 1
