"""Which stored run a command goes on with, and what it takes from that run."""

import pytest
import yaml

import distgnn
from distgnn import UserError
from tests.cases import LOG, NODES, QUICK

SMALL = QUICK | {"model.hidden": 8, "train.max_steps": 2}


def log_file(folder):
    rows = {(user, (7 * user + step * step) % 30) for user in range(40) for step in range(12)}
    (folder / "log.csv").write_text("user,item\n" + "".join(f"u{user},i{item}\n" for user, item in sorted(rows)))
    return {"data": "interactions", "data.path": folder / "log.csv"}


def test_a_refit_with_another_validation_split_gets_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = SMALL | log_file(tmp_path) | {"train.refit": True, "data.test_fraction": 0, "train.epochs": 1}
    first, second, again = (distgnn.train(options | {"data.seed": seed}) for seed in (0, 1, 0))
    assert first.dir == again.dir != second.dir
    assert yaml.safe_load((second.dir / "config.yaml").read_text())["data"]["seed"] == 1


@pytest.mark.parametrize(
    ("options", "key"),
    [(LOG, "task.popularity_power"), (NODES | {"task": "contrast", "train.batch_size": 32}, "train.batch_size")],
)
def test_auto_cannot_change_a_value_of_a_run_that_has_started(options, key, tmp_path):
    options = SMALL | options | {"run.dir": tmp_path}
    distgnn.train(options)
    stored = (tmp_path / "config.yaml").read_text()
    with pytest.raises(UserError, match=f"holds another run:\n  {key}: "):
        distgnn.train(options | {key: "auto", "train.max_steps": 4})
    assert (tmp_path / "config.yaml").read_text() == stored


def test_a_query_on_new_data_calls_no_function_that_the_run_names(tmp_path):
    run = distgnn.train(SMALL | log_file(tmp_path) | {"run.dir": tmp_path / "run"})
    stored = yaml.safe_load((run.dir / "config.yaml").read_text())
    stored["data"] = {"_target_": "distgnn.api.train", "options": SMALL | NODES | {"run.dir": str(tmp_path / "ran")}}
    (run.dir / "config.yaml").write_text(yaml.safe_dump(stored))
    with pytest.raises(UserError, match="It was not called"):
        distgnn.load(run.dir, {"data.path": tmp_path / "log.csv"}).recommend()
    assert not (tmp_path / "ran").exists()
