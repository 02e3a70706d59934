"""A tiny run, and real processes that train it."""

import json
import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq

import distgnn
from distgnn.config.compose import overrides_of

ROOT = Path(__file__).parents[2]
DISTGNN = [sys.executable, "-m", "distgnn", "train"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
SCRIPT = [ROOT / "launch/torchrun.sh"]
STEPS = 30  # in three epochs
TINY = {
    "data": "synthetic",
    "data.kind": "interactions",
    "data.nodes": 200,
    "data.edges": 3000,
    "model": "custom",
    "model._target_": "tests.launch.faulty.Faulty",
    "inputs.width": 8,
    "sampler.fanouts": 4,
    "task.negatives": 16,
    "train.batch_size": 128,
    "train.epochs": 3,
    "train.lr": 0.01,
    "train.schedule": "cosine",
    "train.clip": 1.0,
    "launch.device": "cpu",
    "launch.threads": 1,
}
PATIENCE = 300  # seconds, after which a job counts as hung


def train(folder, options=None):
    """In this process."""
    return distgnn.train(TINY | {"run.dir": folder} | (options or {}))


def tiny(folder, *more):
    return [*overrides_of(TINY | {"run.dir": str(folder)}), *more]


def embeddings(folder):
    tables = [pq.ParquetFile(Path(folder, f"embeddings/{kind}.parquet")).read() for kind in ("user", "item")]
    return np.concatenate([table["embedding"].to_pylist() for table in tables])


def cosine(folder, other):
    a, b = embeddings(folder), embeddings(other)
    return np.mean((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))


def same_bits(folder, other):
    return np.array_equal(embeddings(folder), embeddings(other))


def saved_steps(folder):
    return sorted(int(path.name.removeprefix("step-")) for path in Path(folder).glob("checkpoints/step-*"))


def until(condition, describe=lambda: ""):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain\n{describe()}"
        time.sleep(0.1)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Job:
    """A command and all that it starts, which a tag in their environment tells from other processes."""

    def __init__(self, command, folder, fault=None, cwd=None, **variables):
        self._tag = uuid.uuid4().hex
        self._log, self.mark = folder / f"{self._tag}.log", folder / f"{self._tag}.mark"
        environment = os.environ | {"JOB_TAG": self._tag, "PYTHONPATH": str(ROOT), "DISTGNN_PYTHON": sys.executable}
        environment |= {"FAULT": json.dumps(fault | {"mark": str(self.mark)})} if fault else {}
        environment |= {name: str(value) for name, value in variables.items()}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=cwd or folder, env=environment, stdout=log, stderr=log, start_new_session=True
            )

    @property
    def output(self):
        return self._log.read_text()

    def struck(self):
        """Wait for the fault, and give the process that it struck."""
        until(lambda: self.mark.exists() or self.process.poll() is not None, lambda: self.output)
        assert self.mark.exists(), self.output
        return psutil.Process(int(self.mark.read_text()))

    def release(self):
        self.mark.write_text("")

    def processes(self):
        found = psutil.process_iter(["environ"])
        return [process for process in found if (process.info["environ"] or {}).get("JOB_TAG") == self._tag]

    def ends(self, status):
        """Its output, once it has ended with this status and has left no process."""
        until(lambda: self.process.poll() is not None and not self.processes(), lambda: self.output)
        assert self.process.returncode == status, self.output
        return self.output

    def kill(self):
        """All at once, as when the host loses power."""
        while processes := self.processes():
            for action in (psutil.Process.suspend, psutil.Process.kill):
                for process in processes:
                    with suppress(psutil.NoSuchProcess):
                        action(process)
        self.process.wait()
