"""The built-in models, the `Model` contract that they follow, and the input layer before them."""

from distgnn.models.embedding import Embedding
from distgnn.models.gat import GAT
from distgnn.models.gin import GIN
from distgnn.models.layer import Dropout
from distgnn.models.lightgcn import LightGCN
from distgnn.models.mlp import MLP
from distgnn.models.ngcf import NGCF
from distgnn.models.relational import Relational
from distgnn.models.sage import SAGE

__all__ = ["GAT", "GIN", "MLP", "NGCF", "SAGE", "Dropout", "Embedding", "LightGCN", "Relational"]
