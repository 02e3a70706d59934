"""Tasks. Each defines its targets, head, loss, metrics and predictions."""

from distgnn.tasks.classify import Classify
from distgnn.tasks.contrast import Contrast
from distgnn.tasks.link import Link
from distgnn.tasks.recommend import Recommend
from distgnn.tasks.regress import Regress

__all__ = ["Classify", "Contrast", "Link", "Recommend", "Regress"]
