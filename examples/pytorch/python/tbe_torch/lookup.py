"""The one function through which every module looks up. torch.fx keeps it as a call."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .batch import Batch
from .engine import Engine, Memory, Prepared, engine_named
from .operators import Lookup

BatchSizes = Sequence[int] | Sequence[Sequence[int]] | Tensor


class _Eager(torch.autograd.Function):
    """What the operators do, without the dispatcher, which would cost more than a small batch does."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Engine, Prepared], weights: Tensor | None, *trained: Tensor) -> Tensor:
        engine, prepared = ctx.call = call
        ctx.save_for_backward(prepared.batch.indices, prepared.batch.offsets, weights, *trained)
        return engine.forward(prepared)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return (once_differentiable(_differentiate) if torch.is_grad_enabled() else _differentiate)(ctx, gradient)


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (engine, prepared), (_, _, _, *trained), needed = ctx.call, ctx.saved_tensors, ctx.needs_input_grad
    of_weights = engine.weight_gradient(prepared, gradient) if needed[1] else None
    if not any(needed[2:]):
        return None, of_weights, *[None] * len(trained)
    if not engine.spec.optimizers:
        return None, of_weights, *engine.table_gradients(prepared, gradient, engine.spec.sparse)
    wanted = engine.anchor_needs_gradient()
    engine.backward(prepared, gradient, wanted)
    return None, of_weights, torch.zeros_like(trained[0]) if wanted else None


def _is_watched(indices: Tensor) -> bool:
    """Whether something needs to see the operators."""
    return (
        torch.compiler.is_compiling()
        or type(indices) is not Tensor
        or indices.is_meta
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


def _flatten(batch_sizes: BatchSizes) -> tuple[list[int], int]:
    """The sizes in one list, and the number of ranks."""
    entries = batch_sizes.tolist() if isinstance(batch_sizes, Tensor) else batch_sizes
    lists = [entry if isinstance(entry, Sequence) else [entry] for entry in entries]
    ranks = len(lists[0]) if lists else 1
    if any(len(sizes) != ranks for sizes in lists):
        raise ValueError("batch_sizes: every feature must have a batch size for each rank")
    return [size for sizes in lists for size in sizes], ranks


def look_up(names: tuple[str, str], tensors: Sequence[Any], inputs: Sequence[Any]) -> Tensor:
    """The engine's name and the bounds mode; what `Tables._tensors` gives; and the arguments of `Tables.forward`."""
    (model, bounds), (tables, state, scalars, anchor), (indices, offsets, weights, batch_sizes) = names, tensors, inputs
    sizes, ranks = (None, 1) if batch_sizes is None else _flatten(batch_sizes)
    if weights is not None and weights.dtype in (torch.float16, torch.bfloat16):
        weights = weights.float()
    if _is_watched(indices):
        lookup = Lookup(list(tables), indices, offsets, weights, sizes, ranks, bounds, list(state), model)
        return cast(Tensor, torch.ops.tbe.forward(*lookup, anchor, *scalars))
    engine = engine_named(model)
    prepared = engine.prepare(
        Memory([*tables, *state], *scalars), Batch(indices, offsets, weights, sizes, ranks, bounds)
    )
    if not torch.is_grad_enabled():
        return engine.forward(prepared)
    if anchor is not None and any(table.requires_grad for table in tables):
        raise RuntimeError("a table must not require a gradient: backward updates it in place")
    return cast(Tensor, _Eager.apply((engine, prepared), weights, *(tables if anchor is None else [anchor])))
