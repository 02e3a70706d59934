"""The ranks of a job: how they start, talk and share big tables."""

from distgnn.distributed.launcher import Local
from distgnn.distributed.slurm import Slurm

__all__ = ["Local", "Slurm"]
