"""Table-batched embeddings for PyTorch. Importing this registers the operators in torch.ops.tbe."""

import importlib.util
from typing import TYPE_CHECKING, Any

import torch

# The kernels link to nothing of PyTorch's, so only its Python interface matters.
if torch.__version__ < "2.6":
    raise ImportError(f"tbe_torch needs PyTorch 2.6 or later, but {torch.__version__} is installed")

from . import ddp as ddp
from .drop_ins import Embedding, EmbeddingBag
from .embedding_bags import EmbeddingBags
from .fbgemm import from_fbgemm
from .optimizer import FusedOptimizer, dense_parameters
from .options import Keys, Optimizer, Table
from .permute import permute_pooled, regroup
from .quantized import QuantizedEmbeddingBags
from .tables import precompile

if TYPE_CHECKING:
    from .collections import EmbeddingBagCollection as EmbeddingBagCollection
    from .collections import EmbeddingCollection as EmbeddingCollection

_COLLECTIONS = ["EmbeddingBagCollection", "EmbeddingCollection"]
__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBags",
    "FusedOptimizer",
    "Keys",
    "Optimizer",
    "QuantizedEmbeddingBags",
    "Table",
    "dense_parameters",
    "from_fbgemm",
    "permute_pooled",
    "precompile",
    "regroup",
]
if importlib.util.find_spec("torchrec"):
    __all__ += _COLLECTIONS


def __getattr__(name: str) -> Any:
    """The collections need TorchRec, which is optional and slow to import."""
    if name not in _COLLECTIONS:
        raise AttributeError(f"module 'tbe_torch' has no attribute {name!r}")
    return getattr(importlib.import_module(".collections", __name__), name)
