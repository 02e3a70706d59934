"""The process group and its collectives. `Local` and `Slurm` are here as the `_target_` paths of stored runs."""

from distgnn.launchers.local import Local
from distgnn.launchers.slurm import Slurm

__all__ = ["Local", "Slurm"]
