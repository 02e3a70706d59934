"""The configurations of earlier releases migrate to today's keys, and their commands still compose."""

from pathlib import Path

import pytest
import yaml

from distgnn.config.checking import flattened
from distgnn.config.choices import GROUPS, choice_for, defaults_for
from distgnn.config.compose import compose
from distgnn.config.schema import check
from distgnn.runs.migrate import migrated

RELEASED = yaml.safe_load(Path(__file__).with_name("release_1_conf.yaml").read_text(encoding="utf-8"))
USUAL = {"data": "demo", "sampler": "neighbor", "task": "link", "model": "sage", "launch": "local"}
CHOICES = [
    file for file, keys in RELEASED.items() if f"{file.partition('/')[0]}._target_" in keys and "custom" not in file
]


@pytest.mark.parametrize("file", CHOICES)
def test_a_run_of_the_oldest_format_gets_every_key_of_today(file, tmp_path):
    """If this fails, a new key needs its row in runs/migrate.py."""
    stored = {"format": 1, "origin": {"folder": ".", "imports": None}}
    for name in ("config", *(f"{group}/{name}" for group, name in (USUAL | dict([file.split("/")])).items())):
        for key, value in RELEASED[name].items():
            section, _, last = key.rpartition(".")
            (stored.setdefault(section, {}) if section else stored)[last] = value
    plain = migrated(stored, tmp_path)
    assert all(choice_for(group, plain[group]["_target_"]) for group in GROUPS[:-1])
    assert dict(flattened(defaults_for(plain))).keys() - dict(flattened(plain)).keys() <= {"defaults"}


def test_three_fanouts_still_suit_the_default_recommender():
    three = ["sampler.fanouts=[5,5,5]"], ["sampler.relation_fanouts={interacts:[5,5,5]}"]
    assert [check(compose(overrides)).recipe.model.options["layers"] for overrides in ([], *three)] == [2, 3, 3]
    assert compose([*three[0], "model.layers=2"])["model"]["layers"] == 2


def test_a_recommenders_experiment_still_takes_another_task():
    assert compose(["experiment=sage_lastfm", "task=link"])["task"] == compose(["task=link"])["task"]
    assert compose(["experiment=sage_lastfm", "task=recommend"])["task"]["negative_power"] == 1
