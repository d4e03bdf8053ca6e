"""Reordering and regrouping column blocks."""

from collections.abc import Sequence

import torch
from torch import Tensor


def permute_pooled(pooled: Tensor, widths: Sequence[int], order: Sequence[int]) -> Tensor:
    """Block i of the result is block `order[i]` of `pooled`, whose columns are blocks of these `widths`.

    Blocks may be repeated or dropped. `pooled` is a matrix, or the flat output of a variable batch.
    """
    if pooled.dim() == 1:
        return regroup([pooled.unsqueeze(0)], [widths], [order])[0].squeeze(0)
    return regroup([pooled], [widths], [order])[0]


def regroup(inputs: Sequence[Tensor], widths: Sequence[Sequence[int]], groups: Sequence[Sequence[int]]) -> list[Tensor]:
    """One matrix for each group of blocks, in one pass. Blocks are numbered across the inputs."""
    outputs: list[Tensor] = torch.ops.tbe.permute_pooled(
        list(inputs),
        [width for blocks in widths for width in blocks],
        [len(blocks) for blocks in widths],
        [block for group in groups for block in group],
        [len(group) for group in groups],
    )
    return outputs
