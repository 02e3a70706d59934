"""Starting a job's ranks: on this host, under torchrun, or under Slurm."""

from distgnn.launchers.local import Local
from distgnn.launchers.slurm import Slurm

__all__ = ["Local", "Slurm"]
