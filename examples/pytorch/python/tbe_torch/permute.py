"""Reordering and regrouping column blocks."""

import ctypes
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from . import native
from .batch import ints, with_contiguous_rows
from .interface import Array, PermuteCall, list_of
from .internals import require
from .kinds import permute_unit
from .native import view_of
from .operators import define
from .options import ELEMENTS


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


def _sums(name: str, values: Iterable[int], lengths: list[int]) -> list[int]:
    listed = list(values)
    require(min(lengths, default=0) >= 0 and sum(lengths) == len(listed), f"{name} must add up to the number of blocks")
    remaining = iter(listed)
    return [sum(islice(remaining, length)) for length in lengths]


def _targets(backward: bool, sources: list[Tensor], *permutation: list[int]) -> list[Tensor]:
    widths, input_blocks, order, output_blocks = permutation
    for block in order:
        require(0 <= block < len(widths), "the order names block {}, but there are {} blocks", block, len(widths))
    sides = (
        _sums("input_blocks", widths, input_blocks),
        _sums("output_blocks", (widths[i] for i in order), output_blocks),
    )
    source_widths, target_widths = sides[::-1] if backward else sides
    require(0 < len(sources) == len(source_widths), "there must be a matrix for each list of blocks")
    for source, width in zip(sources, source_widths, strict=True):
        require(source.dim() == 2 and source.dtype == sources[0].dtype, "all inputs must be matrices of one type")
        require(source.device == sources[0].device, "all inputs must be on one device")
        message, needed = "a matrix is {} by {}, but the permutation needs {} by {}", (sources[0].shape[0], width)
        for size, wanted in zip(source.shape, needed, strict=True):
            require(size == wanted, message, *source.shape, *needed)
    return [sources[0].new_empty(sources[0].shape[0], width) for width in target_widths]


def _permute(backward: bool, sources: list[Tensor], *permutation: list[int]) -> list[Tensor]:
    targets = _targets(backward, sources, *permutation)
    dtype, device = sources[0].dtype, sources[0].device
    if dtype not in ELEMENTS:
        raise RuntimeError(f"permute_pooled takes fp32, fp16 and bf16, not {dtype}")
    sources = [with_contiguous_rows(source) for source in sources]
    lists = [list_of(ctypes.c_int, ints("the permutation", values)) for values in permutation]
    matrices = [list_of(Array, [view_of(matrix) for matrix in side]) for side in (sources, targets)]
    call = PermuteCall(*lists, backward, *matrices, native.on(device))
    native.function(permute_unit(ELEMENTS[dtype]), "permute", device)(None, call)
    return targets


def _save_permutation(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.permutation = inputs[1:]


def _differentiate(transpose: str, ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
    others = [[None] * len(own) if isinstance(own, list) else None for own in ctx.needs_input_grad[1:]]
    return getattr(torch.ops.tbe, transpose)(gradients, *ctx.permutation), *others


def _define(name: str, argument: str, transpose: str) -> None:
    lists, backward = "SymInt[] widths, int[] input_blocks, int[] order, int[] output_blocks", argument == "gradients"
    define(
        f"tbe::{name}(Tensor[] {argument}, {lists}) -> Tensor[]",
        partial(_permute, backward),
        partial(_targets, backward),
    )
    torch.library.register_autograd(f"tbe::{name}", partial(_differentiate, transpose), setup_context=_save_permutation)


_define("permute_pooled", "inputs", "permute_pooled_backward")
_define("permute_pooled_backward", "gradients", "permute_pooled")
