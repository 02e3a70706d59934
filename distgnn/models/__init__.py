"""Models: stateless layers and a readout. The input layer before them and a task's head after them."""

from distgnn.models.gat import GAT
from distgnn.models.gin import GIN
from distgnn.models.layer import Dropout
from distgnn.models.lightgcn import LightGCN
from distgnn.models.mlp import MLP
from distgnn.models.ngcf import NGCF
from distgnn.models.sage import SAGE

__all__ = ["GAT", "GIN", "MLP", "NGCF", "SAGE", "Dropout", "LightGCN"]
