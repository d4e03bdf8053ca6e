"""The operators' Meta kernels and autograd. They are in Python so that sizes can be symbolic."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _native  # noqa: F401 (it defines the operators)


class Lookup(NamedTuple):
    """The first arguments of `forward`, which `weight_gradient` and `backward` take after the gradient."""

    tables: list[Tensor]
    features: list[int]
    indices: Tensor
    offsets: Tensor
    weights: Tensor | None = None
    batch_sizes: list[int] | None = None
    ranks: int = 1
    pooling: str = "sum"
    bounds: str = "fail"


class Training(NamedTuple):
    """The last arguments of `forward` and `backward`."""

    state: list[Tensor]
    step: Tensor | None
    seed: Tensor | None
    lr: Tensor | None
    optimizer: str
    setting_names: list[str]
    setting_values: list[float]


_ANCHOR = len(Lookup._fields)
_WEIGHTS = Lookup._fields.index("weights")


def _require(condition: bool, message: str) -> None:
    torch._check(condition, lambda: message)


def _output_shape(lookup: Lookup) -> list[int]:
    dims = [lookup.tables[table].shape[1] for table in lookup.features or range(len(lookup.tables))]
    bags = lookup.offsets.shape[0] - 1
    _require(bags >= 0, "there are no offsets: an empty batch still has one")
    if lookup.weights is not None:
        _require(lookup.weights.shape[0] == lookup.indices.shape[0], "per-sample weights must match the indices")
    if lookup.batch_sizes is None:
        _require(bags % len(dims) == 0, "the offsets make bags that the features cannot share equally")
        return [bags // len(dims), sum(dims)]
    _require(len(lookup.batch_sizes) == len(dims) * lookup.ranks, "batch sizes must match the features and ranks")
    _require(sum(lookup.batch_sizes) == bags, "the batch sizes must add up to the bags that the offsets make")
    return [sum(size * dims[block // lookup.ranks] for block, size in enumerate(lookup.batch_sizes))]


def _check_gradient(gradient: Tensor, lookup: Lookup) -> None:
    _require(gradient.numel() == math.prod(_output_shape(lookup)), "the gradient must have the output's size")


def _forward_meta(*arguments: Any) -> Tensor:
    lookup = Lookup(*arguments[:_ANCHOR])
    return lookup.tables[0].new_empty(_output_shape(lookup), dtype=torch.float32)


def _weight_gradient_meta(gradient: Tensor, *arguments: Any) -> Tensor:
    lookup = Lookup(*arguments)
    _check_gradient(gradient, lookup)
    return gradient.new_empty(lookup.indices.shape)


def _backward_meta(gradient: Tensor, *arguments: Any) -> None:
    _check_gradient(gradient, Lookup(*arguments[:_ANCHOR]))


def _update_rows_meta(_tables: list[Tensor], table_numbers: Tensor, rows: Tensor, *_: Any) -> None:
    _require(table_numbers.shape[0] == rows.shape[0], "there must be a table number for each row")


def _sums(values: Iterable[int], lengths: list[int]) -> list[int]:
    remaining = iter(values)
    return [sum(islice(remaining, length)) for length in lengths]


def _matrix_widths(widths: list[int], inputs: list[int], order: list[int], outputs: list[int]) -> list[list[int]]:
    """Those of the inputs, and those of the outputs."""
    _require(all(0 <= block < len(widths) for block in order), "the order names a block that does not exist")
    return [_sums(widths, inputs), _sums((widths[block] for block in order), outputs)]


def _permuted(sources: list[Tensor], source_widths: list[int], target_widths: list[int]) -> list[Tensor]:
    _require(len(sources) == len(source_widths), "there must be a matrix for each list of blocks")
    for source, width in zip(sources, source_widths, strict=True):
        _require(source.shape[0] == sources[0].shape[0], "all matrices must have the same rows")
        _require(source.shape[1] == width, "a matrix must be as wide as its blocks")
    return [sources[0].new_empty(sources[0].shape[0], width) for width in target_widths]


def _permute_meta(inputs: list[Tensor], *permutation: list[int]) -> list[Tensor]:
    return _permuted(inputs, *_matrix_widths(*permutation))


def _permute_backward_meta(gradients: list[Tensor], *permutation: list[int]) -> list[Tensor]:
    return _permuted(gradients, *reversed(_matrix_widths(*permutation)))


def _no_gradients(ctx: Any) -> list[Any]:
    return [[None] * len(entry) if isinstance(entry, list) else None for entry in ctx.needs_input_grad]


def _save_lookup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    lookup, anchor = Lookup(*inputs[:_ANCHOR]), inputs[_ANCHOR]
    if any(table.requires_grad for table in lookup.tables):
        raise RuntimeError("a table must not require a gradient: backward updates it in place")
    # The batch must not change before backward. Tables and state may, when a step has several lookups.
    ctx.save_for_backward(lookup.indices, lookup.offsets, lookup.weights)
    ctx.lookup = lookup
    ctx.training = Training(*inputs[_ANCHOR + 1 :])
    ctx.anchor = anchor


def _differentiate_lookup(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    indices, offsets, weights = ctx.saved_tensors
    lookup = ctx.lookup._replace(indices=indices, offsets=offsets, weights=weights)
    needed = ctx.needs_input_grad
    gradients = _no_gradients(ctx)
    # This first, since it reads the rows as the lookup saw them.
    if needed[_WEIGHTS]:
        gradients[_WEIGHTS] = torch.ops.tbe.weight_gradient(gradient, *lookup)
    if needed[_ANCHOR]:
        torch.ops.tbe.backward(gradient, *lookup, *ctx.training)
        gradients[_ANCHOR] = torch.zeros_like(ctx.anchor)
    return tuple(gradients)


def _save_permutation(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.permutation = inputs[1:]


def _register_transpose(name: str, transpose: Any) -> None:
    def differentiate(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
        return (transpose(gradients, *ctx.permutation), *_no_gradients(ctx)[1:])

    torch.library.register_autograd(name, differentiate, setup_context=_save_permutation)


torch.library.register_fake("tbe::forward", _forward_meta)
torch.library.register_fake("tbe::weight_gradient", _weight_gradient_meta)
torch.library.register_fake("tbe::backward", _backward_meta)
torch.library.register_fake("tbe::update_rows", _update_rows_meta)
torch.library.register_fake("tbe::permute_pooled", _permute_meta)
torch.library.register_fake("tbe::permute_pooled_backward", _permute_backward_meta)

torch.library.register_autograd("tbe::forward", _differentiate_lookup, setup_context=_save_lookup)
_register_transpose("tbe::permute_pooled", torch.ops.tbe.permute_pooled_backward)
_register_transpose("tbe::permute_pooled_backward", torch.ops.tbe.permute_pooled)
