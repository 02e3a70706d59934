"""Library calls inside someone else's process, and Hydra's own flags on our command."""

import ctypes
import gc
import signal
import sys

import hydra
import numba
import pytest
import torch
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

import distgnn
from distgnn import UserError
from distgnn.cli import main
from distgnn.config.compose import compose, overrides_of
from distgnn.config.python_options import plain_values
from tests.launch.release_1 import MODEL

TINY = {"data": "synthetic", "data.nodes": 100, "data.edges": 600, "train.epochs": 1, "launch.device": "cpu"}
TINY |= {"launch.threads": 1, "run.dir": "run"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="the allocator is glibc's")
def test_library_calls_leave_the_process_as_they_found_it_and_the_command_tunes_it(tmp_path, monkeypatch):
    def state():
        handlers = [signal.getsignal(number) for number in signal.Signals]
        threads = torch.get_num_threads(), numba.get_num_threads()
        return (
            threads,
            torch.get_rng_state().tolist(),
            list(sys.path),
            handlers,
            gc.isenabled(),
            gc.get_freeze_count() > 0,
        )

    tuned, load = [], ctypes.CDLL

    class Library:
        def mallopt(self, *arguments):
            tuned.append(arguments)

    monkeypatch.setattr(ctypes, "CDLL", lambda name, *more, **named: load(name, *more, **named) if name else Library())
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    (tmp_path / "guest_model.py").write_text(MODEL)
    numba.set_num_threads(numba.config.NUMBA_NUM_THREADS)
    torch.set_num_threads(3)
    before, run = state(), distgnn.load
    calls = [
        lambda: distgnn.prepare(TINY),
        lambda: distgnn.train(TINY | {"model._target_": "guest_model.Net"}),
        lambda: run("run", {"launch.threads": 1}).evaluate(),
        lambda: run("run", {"data.edges": 700}).predict(),
        lambda: run("run").similar(k=1),
    ]
    for call in calls:
        call()
        assert state() == before and not tuned
    assert main(["evaluate", "run.dir=run", "launch.threads=1"]) == 0 and tuned


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="Hydra 1.3 cannot build an app's argument parser there")
def test_train_works_inside_a_hydra_app_and_leaves_its_hydra_alone(tmp_path, monkeypatch):
    app = {
        "rate": 0.03,
        "fanout": 3,
        "distgnn": TINY | {"train": {"lr": "${rate}"}, "sampler.fanouts": ["${fanout}", 2]},
    }
    (tmp_path / "app.yaml").write_text(OmegaConf.to_yaml(app))
    monkeypatch.setattr(sys, "argv", ["app.py", "rate=0.04", "hydra/job_logging=none", "hydra/hydra_logging=none"])
    seen = []

    @hydra.main(config_path=str(tmp_path), config_name="app", version_base="1.2")
    def application(config):
        own = GlobalHydra.instance().hydra
        seen.append(OmegaConf.load(distgnn.train(config.distgnn).dir / "config.yaml"))
        assert GlobalHydra.instance().hydra is own and hydra.compose("app").rate == 0.03
        assert str(hydra.version.getbase()) == "1.2"

    application()
    assert (seen[0].train.lr, seen[0].sampler.fanouts) == (0.04, [3, 2])


def test_a_whole_configuration_and_its_parts_may_be_given_as_omegaconf_containers():
    plain = compose(["data=cora", "task=link", "model=gat", "sampler=saint", "train.lr=0.5"])
    assert compose([], plain_values(OmegaConf.create(plain))) == plain
    assert plain_values({"task.k": OmegaConf.create([5, 10])}) == {"task.k": [5, 10]}
    with pytest.raises(UserError, match="Missing mandatory value"):
        plain_values(OmegaConf.create({"data.path": "???"}))


def test_slurms_variables_make_no_rank_and_half_of_torchs_are_explained(monkeypatch):
    for name, value in {"SLURM_JOB_ID": "7", "SLURM_PROCID": "3", "SLURM_NTASKS": "4", "RANK": "3"}.items():
        monkeypatch.setenv(name, value)
    assert distgnn.train(TINY).metrics["steps"] == 1
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with pytest.raises(UserError, match="remove RANK and WORLD_SIZE"):
        distgnn.train(TINY)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("--config-name mine", "does not take --config-name"),
        ("-cn mine", "does not take -cn"),
        ("-cp conf", "does not take -cp"),
        ("--config-dir absent", "absent, which is no folder"),
        ("hydra.run.dir=out", "does not take hydra.run.dir. A run's folder, and a sweep's, is run.dir"),
        ("-m hydra/launcher=submitit_local", "does not take hydra/launcher"),
    ],
)
def test_hydras_flags_that_would_do_nothing_are_refused_by_name(arguments, message, capsys, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(["train", *arguments.split()]))
    assert message in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_cd_is_config_dir(tmp_path, capsys):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("# @package _global_\nseed: 41\n")
    assert (
        main(["train", "-cd", ".", "experiment=mine", "hydra.output_subdir=null", *overrides_of(TINY), "-c", "job"])
        == 0
    )
    assert "seed: 41" in capsys.readouterr().out
