"""What a program or a run of the first release relies on."""

from pathlib import Path

import pytest
import yaml

from distgnn import old_defaults
from distgnn.config import compose as composing
from distgnn.config.checking import flattened, locate
from distgnn.config.compose import assigned, compose
from distgnn.files import shipped
from distgnn.old_defaults import ADDED, CHANGED, UNSET, values_in

RELEASED = yaml.safe_load(Path(__file__).with_name("release_1_conf.yaml").read_text(encoding="utf-8"))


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
