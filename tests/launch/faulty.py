"""NGCF, to which $FAULT makes something happen once. The environment is no part of a run's configuration."""

import json
import os
import select
import signal
import sys
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from distgnn.models import NGCF, LightGCN


class Faulty(NGCF):
    def __init__(self, in_width, hidden=8):
        super().__init__(in_width, hidden, layers=2, dropout=0.1, node_dropout=0.0, normalize=False)
        self.steps = 0

    def readout(self, outputs):
        self.steps += self.training
        if self.training and self.steps == _FAULT.get("step"):
            _strike()
        return super().readout(outputs)


class Summing(LightGCN):
    """It can be divided by columns, and is struck only by a fault with a "file"."""

    only_sums = True

    def __init__(self):
        super().__init__(hidden=8, layers=2, dropout=0.1)


def _strike():
    mark = Path(_FAULT["mark"])
    if os.environ.get("RANK", "0") != str(_FAULT.get("rank", 0)) or mark.exists():
        return
    reading, writing = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(writing)
    mark.with_suffix(".draft").write_text(str(os.getpid()))
    mark.with_suffix(".draft").rename(mark)
    match _FAULT["action"]:
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "raise":
            raise ValueError("a fault in the model")
        case "hang":
            time.sleep(3600)
        case "time out":  # gloo then fails this rank's other collectives too, with a message of another form
            with suppress(RuntimeError):
                dist.irecv(torch.zeros(1), 0, tag=99).wait(timedelta(seconds=0.1))
        case "wait":  # for a signal, or for the mark to be emptied
            while mark.read_text() and not select.select([reading], [], [], 0.05)[0]:
                pass
    signal.set_wakeup_fd(-1)


def _on_open(event, arguments):
    """With "file", the moment is when a path with that text in it is opened."""
    if event == "open" and _FAULT["file"] in str(arguments[0]):
        _strike()


_FAULT = json.loads(os.environ.get("FAULT", "{}"))
if "file" in _FAULT:
    sys.addaudithook(_on_open)
