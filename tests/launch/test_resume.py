"""The same command again, in one process."""

import json
import logging
import os
import shutil
import signal

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import distgnn
from distgnn.runs import claim
from distgnn.runs.claim import claimed
from distgnn.runs.folder import RunFolder
from distgnn.runs.trained import trained_model
from distgnn.system.errors import Interrupted, RunError, UserError
from distgnn.training.checkpoint import FORMAT, Checkpoints
from distgnn.training.pipeline import Pipeline
from tests.cases import NODES, QUICK, labelled_edges
from tests.launch.runs import STEPS, TINY, cosine, same_bits, saved_steps, train

OFTEN = {"train.checkpoint_every": 4}


@pytest.fixture
def signal_at(monkeypatch):
    """Sends this process signals during its so-manyth step from now."""

    def arrange(count, *numbers):
        step, done = Pipeline.step, []

        def counted(*arguments):
            done.append(None)
            for number in numbers if len(done) == count else ():
                signal.raise_signal(number)
            return step(*arguments)

        monkeypatch.setattr(Pipeline, "step", counted)

    return arrange


@pytest.fixture
def stopped(run, signal_at):
    """With checkpoints at the steps 10, which is the best, 16 and 17."""
    signal_at(17, signal.SIGTERM)
    with pytest.raises(Interrupted):
        train(run, OFTEN)
    assert saved_steps(run) == [10, 16, 17]
    return run


def curve(run, name):
    return [(event.step, event.value) for event in EventAccumulator(str(run / "tensorboard")).Reload().Scalars(name)]


def state(run):
    files = [path for part in ("checkpoints", "embeddings", "metrics.json") for path in run.glob(f"{part}/**/*")]
    return {path: path.stat().st_mtime_ns for path in [*files, run / "metrics.json"]}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, signal.SIGHUP])
def test_a_signal_saves_at_that_step_and_the_run_ends_with_the_same_bits(run, one_rank, signal_at, number):
    before = signal.signal(number, signal.SIG_DFL)
    signal_at(13, number)
    with pytest.raises(Interrupted, match="saved at step 13"):
        train(run)
    assert signal.signal(number, before) == signal.SIG_DFL
    assert train(run).metrics["val"] == json.loads((one_rank / "metrics.json").read_text())["val"]
    assert same_bits(run, one_rank)
    assert curve(run, "train/loss") == curve(one_rank, "train/loss")


def test_a_second_ctrl_c_leaves_at_once(run, signal_at):
    signal_at(3, signal.SIGINT, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train(run)


def test_a_hang_up_under_nohup_changes_nothing(run, signal_at):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal_at(3, signal.SIGHUP)
    try:
        assert train(run).metrics["steps"] == STEPS
    finally:
        signal.signal(signal.SIGHUP, before)


def test_a_signal_during_the_last_save_is_not_swallowed(run, monkeypatch):
    save = Checkpoints.save
    monkeypatch.setattr(Checkpoints, "save", lambda *given: (save(*given), signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        train(run, {"train.max_steps": 2})
    assert saved_steps(run) == [2]


@pytest.mark.parametrize(
    "options, step",
    [
        ({"train.table_optimizer": "adagrad", "train.warmup_steps": 20}, 13),
        ({"train.refit": True}, STEPS + 5),
        ({"train.patience": 2, "train.lr": 1e-12, "train.epochs": 9}, 25),
        ({"sampler": "cluster", "sampler.parts": 8, "train.epochs": 6}, 3),
        ({"sampler": "ego", "sampler.nodes": 5, "task": "contrast", "train.batch_size": 32}, 7),
        ({"model": "sage", "model._target_": "distgnn.models.SAGE", "model.residual": True}, 7),
    ],
    ids=["adagrad", "refit", "patience", "cluster", "contrast", "residual"],
)
def test_all_state_survives_a_stop(tmp_path, signal_at, monkeypatch, options, step):
    if "sampler" in options:
        monkeypatch.delitem(TINY, "sampler.fanouts")
    if options.get("task") == "contrast":
        for key in ("model", "model._target_", "task.negatives"):
            monkeypatch.delitem(TINY, key)
    whole = train(tmp_path / "whole", options)
    signal_at(step, signal.SIGTERM)
    with pytest.raises(Interrupted):
        train(tmp_path / "run", options)
    resumed = train(tmp_path / "run", options)
    assert same_bits(resumed.dir, whole.dir)
    assert [resumed.metrics[key] for key in ("steps", "val")] == [whole.metrics[key] for key in ("steps", "val")]


@pytest.mark.parametrize(
    "options", [{}, {"data.multigraph": True, "sampler.temporal": False}], ids=["temporal", "edges"]
)
def test_a_stopped_run_on_labelled_edges_ends_with_the_same_predictions(tmp_path, signal_at, options):
    options = QUICK | labelled_edges() | options | {"sampler.fanouts": 2, "model.hidden": 8, "train.max_steps": 10}
    whole = distgnn.train(options | {"run.dir": tmp_path / "whole"})
    signal_at(5, signal.SIGTERM)
    with pytest.raises(Interrupted):
        distgnn.train(options | {"run.dir": tmp_path / "run"})
    assert distgnn.train(options | {"run.dir": tmp_path / "run"}).predict() == whole.predict()


def test_a_finished_run_says_so_and_changes_nothing(run, caplog):
    train(run)
    before = state(run)
    with caplog.at_level(logging.INFO, "distgnn"):
        train(run)
    assert "has finished training" in caplog.text
    assert state(run) == before


def test_more_epochs_extend_a_run_at_the_last_rate(run):
    train(run)
    assert train(run, {"train.epochs": 4}).metrics["steps"] == STEPS + 10
    rates = [rate for _, rate in curve(run, "train/lr")]
    assert rates[0] > rates[STEPS - 2] > rates[STEPS - 1]
    assert rates[STEPS:] == [rates[STEPS - 1]] * 10


def test_launch_logging_and_duration_keys_may_change_and_the_folder_may_move(stopped, one_rank):
    moved = stopped.rename(stopped.with_name("moved"))
    train(moved, {"launch.timeout": 5, "train.keep_checkpoints": 1, "train.patience": None, "eval.test": False})
    assert same_bits(moved, one_rank)


@pytest.mark.parametrize(
    "change, shown",
    [
        ({"train.lr": 0.5}, r"train.lr: 0.01 there, 0.5 now"),
        ({"seed": 1}, "seed"),
        ({"data.edges": 3200}, "data.edges: 3000 there"),
    ],
)
def test_any_other_change_is_refused_and_shown(stopped, change, shown):
    before = (stopped / "config.yaml").read_text()
    with pytest.raises(UserError, match=shown):
        train(stopped, change)
    assert (stopped / "config.yaml").read_text() == before
    assert saved_steps(stopped) == [10, 16, 17]


def test_a_folder_with_someones_files_under_our_names_is_left_alone(run):
    (run / "catalog").mkdir(parents=True)
    (run / "catalog/products.csv").write_text("mine")
    with pytest.raises(UserError, match="no run folder, but has catalog"):
        train(run)
    assert (run / "catalog/products.csv").read_text() == "mine"


def test_two_live_jobs_cannot_share_a_folder(run, monkeypatch):
    monkeypatch.setattr(claim, "_LOCK_SECONDS", 0)
    with claimed(RunFolder(run)), pytest.raises(UserError, match="Another job is running"):
        train(run)


@pytest.mark.parametrize(
    "name, damage",
    [
        ("table-0.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1])),
        ("dense.safetensors", lambda data: data[:100]),
        ("dense.safetensors", None),
        ("manifest.json", lambda data: data.replace(b'"step": 17', b'"step": 19')),
        ("manifest.json", lambda data: data.replace(b'"format"', b'"fprmat"')),
        ("manifest.json", lambda data: b"\xff" * len(data)),
        ("manifest.json", lambda data: b"0"),
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(stopped, one_rank, caplog, name, damage):
    path = stopped / "checkpoints/step-000000017" / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with caplog.at_level(logging.INFO, "distgnn"):
        train(stopped)
    assert f"{path} is {'damaged' if damage else 'missing'}. Going on from step 16." in caplog.text
    assert "Resuming at step 16" in caplog.text
    assert same_bits(stopped, one_rank)
    assert curve(stopped, "train/loss") == curve(one_rank, "train/loss")


def test_a_run_without_a_whole_checkpoint_is_not_started_over_in_silence(stopped):
    for path in stopped.glob("checkpoints/*/dense.safetensors"):
        path.unlink()
    with pytest.raises(RunError, match=r"No checkpoint .* is whole"):
        train(stopped)


def test_a_deleted_best_checkpoint_does_not_block_a_resume(stopped, one_rank, caplog):
    shutil.rmtree(best := stopped / "checkpoints/step-000000010")
    with pytest.raises(UserError, match=f"{best} is missing. Restore it, or run the training command again"):
        distgnn.load(stopped).embed()
    with caplog.at_level(logging.INFO, "distgnn"):
        run = train(stopped)
    assert f"{best} is missing. Going on from step 17." in caplog.text and "best model so far is lost" in caplog.text
    assert curve(stopped, "train/loss") == curve(one_rank, "train/loss")
    later = {step: value for step, value in curve(stopped, "val/recall@20") if step > 17}
    assert run.metrics["best_epoch"] * 10 == max(later, key=later.get)


def test_a_finished_run_without_its_best_checkpoint_keeps_its_export_and_can_be_extended(run):
    patient = OFTEN | {"train.patience": 1, "train.epochs": 20, "train.lr": 1e-9}
    metrics = train(run, patient).metrics
    best = round(metrics["best_epoch"] * 10)
    assert best < metrics["steps"]
    shutil.rmtree(run / f"checkpoints/step-{best:09d}")
    assert train(run, patient).metrics == metrics
    with pytest.raises(UserError, match=r"step-\d+ is missing.*raise train\.epochs and train\.patience"):
        distgnn.load(run).evaluate()
    extended = train(run, patient | {"train.patience": 2})
    assert extended.evaluate()["test"] == extended.metrics["test"] and extended.metrics["steps"] > metrics["steps"]


def test_while_a_run_is_extended_its_export_is_never_read_with_a_later_head(run, signal_at):
    options = QUICK | NODES | {"run.dir": run, "train.epochs": 1, "eval.every": 1, "train.keep_checkpoints": 9}
    before = distgnn.train(options).predict()
    (first,) = saved_steps(run)
    signal_at(4 * first, signal.SIGTERM)
    with pytest.raises(Interrupted):
        distgnn.train(options | {"train.epochs": 9})
    assert trained_model(RunFolder(run)).checkpoint.progress.step > first
    assert distgnn.load(run).predict() == before
    shutil.rmtree(run / f"checkpoints/step-{first:09d}")
    with pytest.raises(UserError, match="no longer has the model that exported"):
        distgnn.load(run).predict()


def test_a_later_releases_checkpoint_is_refused_and_kept(stopped):
    path = stopped / "checkpoints/step-000000017/manifest.json"
    path.write_text(path.read_text().replace(f'"format": {FORMAT}', '"format": 99'))
    with pytest.raises(UserError, match="Upgrade distgnn"):
        train(stopped)
    assert path.exists()


def test_checkpoints_come_by_the_clock_too(run):
    train(run, {"train.checkpoint_minutes": 1e-9, "train.keep_checkpoints": 9, "train.max_steps": 4})
    assert saved_steps(run) == [1, 2, 3, 4]


def test_whoever_may_read_the_run_may_read_its_checkpoints(one_rank):
    modes = {os.stat(path).st_mode for path in one_rank.glob("checkpoints/*/*")}
    assert modes == {os.stat(one_rank / "config.yaml").st_mode}


def test_one_rank_continues_what_two_wrote(run, one_rank, two_ranks):
    shutil.copytree(two_ranks, run)
    shutil.copytree(one_rank, run.with_name("one"))
    for folder in (run, run.with_name("one")):
        train(folder, {"train.epochs": 5})
    assert not same_bits(run, two_ranks)
    assert cosine(run, run.with_name("one")) > 0.9999
