import inspect
import subprocess
import sys

import pytest
import yaml

import distgnn
from distgnn import UserError
from distgnn.cli import main
from distgnn.config.checking import flattened
from distgnn.config.compose import compose
from distgnn.config.importing import locate
from distgnn.config.schema import check
from distgnn.models.network import CONTEXT
from distgnn.system.files import shipped
from tests.config import reference

CHOICES = [path for path in sorted(shipped("conf").glob("*/*.yaml")) if path.stem not in ("auto", "custom")]
CLASSES = [path for path in CHOICES if path.parent.name != "experiment"]
SET_BY_THE_MIGRATION = ("measure_fallback", "monitor_auc", "fit_label_threshold", "allows_deciding_columns")


def name_of(path):
    return f"{path.parent.name}={path.stem}"


@pytest.mark.parametrize("path", CLASSES, ids=name_of)
def test_each_file_lists_and_explains_exactly_its_classs_arguments(path):
    group, listed = path.parent.name, yaml.safe_load(path.read_text(encoding="utf-8"))
    listed = listed if "_target_" in listed else listed[group]
    parameters = inspect.signature(locate(group, listed.pop("_target_"))).parameters
    arguments = set(parameters) - {*CONTEXT, *SET_BY_THE_MIGRATION}
    assert set(listed) < arguments if path.stem == "database" else set(listed) == arguments  # it has no edge table
    assert {f"{group}.{key}" for key in listed} <= {key for key, _, _ in reference.keys_of(path, group)}


def test_the_reference_has_every_key():
    assert reference.PAGE.read_text(encoding="utf-8").partition(reference.START)[2] == reference.rendered()
    for key, _ in flattened(compose([])):
        assert key.endswith("_target_") or f"| `{key}` |" in reference.rendered()


@pytest.mark.parametrize("path", [path for path in CHOICES if path.parent.name == "experiment"], ids=name_of)
def test_each_experiment_fits_the_schema(path):
    data = "tables" if "/data: tables" in path.read_text() else path.stem.removesuffix("_best").rpartition("_")[2]
    files = {"interactions": ["data.path=log.csv"], "tables": ["data.edges=e.csv"]}.get(data, [])
    files += ["data.nodes=n.csv"] * ("data.nodes" in path.read_text())
    assert check(compose([name_of(path), *files])).plain["data"]["_target_"].lower().endswith(data)


@pytest.mark.parametrize(
    ("overrides", "task", "model"),
    [
        ([], "Recommend", "LightGCN"),
        (["data=cora", "model.aggregator=gcn", "task.inductive=true"], "Classify", "SAGE"),
        (["data=synthetic", "data.kind=interactions", "task.loss=bpr"], "Recommend", "LightGCN"),
        (["task=link"], "Link", "SAGE"),
        (["model=gat", "task=auto"], "Recommend", "GAT"),
    ],
)
def test_the_task_follows_the_data_and_the_model_the_task(overrides, task, model):
    recipe = check(compose(overrides)).recipe
    assert (type(recipe.task).__name__, recipe.model.cls.__name__) == (task, model)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train train.epoch=3", "no key train.epoch. Did you mean train.epochs?"),
        ("train epochs=3", "Did you mean train.epochs?"),
        ("train +train.colour=red", "no key train.colour"),
        ("train +colour=red", "no key colour"),
        ("train sampler=cluster sampler.fanouts=3", "Here sampler has parts, "),
        ("train train.epochs=many", "train.epochs cannot be 'many': it should be a valid integer"),
        ("train train.lr=-1", "train.lr cannot be -1: it should be greater than 0"),
        ("train model.dropout=1", "less than 1"),
        ("train task.loss=hinge", "'softmax' or 'bpr'"),
        ("train task.k=[]", "task.k cannot be []"),
        ("train train=3", "train"),
        ("train ~train.lr", "train.lr is missing"),
        (
            "train model=gcn",
            "no model=gcn. The choices are custom, embedding, gat, gin, lightgcn, lightgcn_paper, mlp, ngcf, "
            "relational, sage.",
        ),
        ("train model=gat model.heads=7", "multiple of model.heads"),
        ("train model=custom", "model._target_ is missing"),
        ("train model._target_=nowhere.Net", "does not import"),
        ("train train.monitor=auc", "this task's metrics are recall@20"),
        ("train inputs.use=features", "have no features"),
        ("train train.init_from=nowhere", "nowhere is no run folder"),
        ("train train.lr=0.1,0.2", "add --multirun"),
        ("train data=interactions data.path=a=b.csv", """'data.path="a=b.csv"'"""),
        ("train ratings.csv", "data.path=ratings.csv"),
        ("train data=interactions", "data.path"),
        ("train data=interactions data.path=absent.csv", "absent.csv"),
        ("train run.dir=${nothing}", "nothing"),
        ("recommend", "run.dir=<folder>"),
        ("recommend run.dir=nowhere", "nowhere is no run folder"),
        ("cache age=3", "older_than_days, max_gb and run_inputs"),
    ],
)
def test_a_mistake_exits_with_2_names_its_cause_and_leaves_nothing(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_cfg_prints_the_composed_configuration_with_a_users_own_experiment(tmp_path, capsys):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(
        "# @package _global_\ndefaults:\n  - override /model: gat\nseed: 4\n"
    )
    assert main(["train", "--cfg", "job", "experiment=mine", "--config-dir", str(tmp_path), "model.heads=2"]) == 0
    printed = yaml.safe_load(capsys.readouterr().out)
    assert (printed["seed"], printed["model"]["heads"], printed["task"]["loss"]) == (4, 2, "softmax")


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["recommend", "-h"], ["prepare"]])
def test_help_and_prepare_import_neither_torch_nor_numba(arguments):
    main(["prepare"])
    script = (
        f"import sys; from distgnn.cli import main; main({arguments}); print({{'torch', 'numba'}} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert len(printed.splitlines()) > 4 and printed.endswith("set()\n")


def test_a_run_never_overwrites_anothers_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (distgnn.train({"train.max_steps": 1, "seed": seed, "launch.threads": 1}) for seed in (0, 1))
    assert first.dir != second.dir and first.dir.parent == tmp_path / "runs"
    with pytest.raises(UserError, match="seed: 0 there, 1 now"):
        distgnn.train({"train.max_steps": 1, "seed": 1, "run.dir": first.dir})


def test_the_cache_command_lists_and_prunes(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DISTGNN_CACHE", str(tmp_path))
    assert main(["prepare"]) == main(["cache"]) == 0
    assert "demo, 2,000 nodes" in capsys.readouterr().out
    assert main(["cache", "max_gb=0"]) == 0
    assert "Removed 1" in capsys.readouterr().out and not list(tmp_path.glob("graphs/[!.]*"))


def test_every_public_name_imports():
    assert all(getattr(distgnn, name) for name in distgnn.__all__)
