"""The ranks of a job: how they start, talk and share big tables."""

from distgnn.launchers.local import Local
from distgnn.launchers.slurm import Slurm

__all__ = ["Local", "Slurm"]
