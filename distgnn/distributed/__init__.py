"""The ranks of a job: how they start, talk and share big tables."""

from distgnn.distributed.launcher import Local

__all__ = ["Local"]
