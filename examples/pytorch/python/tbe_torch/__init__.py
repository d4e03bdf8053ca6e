"""Table-batched embeddings for PyTorch. Importing this registers the operators in torch.ops.tbe."""

import torch

# The kernels link to nothing of PyTorch's, so only its Python interface matters.
if torch.__version__ < "2.6":
    raise ImportError(f"tbe_torch needs PyTorch 2.6 or later, but {torch.__version__} is installed")

from . import operators as operators
from .collections import EmbeddingBagCollection, EmbeddingCollection
from .embedding_bag import EmbeddingBag
from .embedding_bags import EmbeddingBags
from .fbgemm import from_fbgemm
from .optimizer import FusedOptimizer, dense_parameters
from .options import Keys, Optimizer, Table
from .permute import permute_pooled, regroup
from .quantized import QuantizedEmbeddingBags

__all__ = [
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingBags",
    "EmbeddingCollection",
    "FusedOptimizer",
    "Keys",
    "Optimizer",
    "QuantizedEmbeddingBags",
    "Table",
    "dense_parameters",
    "from_fbgemm",
    "permute_pooled",
    "regroup",
]
