"""Table-batched embeddings for PyTorch. Importing this registers the operators in torch.ops.tbe."""

from . import operators as operators
from .embedding_bags import EmbeddingBags
from .permute import permute_pooled, regroup

__all__ = ["EmbeddingBags", "permute_pooled", "regroup"]
