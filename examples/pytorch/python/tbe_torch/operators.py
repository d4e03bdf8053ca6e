"""The operators on tables: their schemas, kernels and autograd. They are in Python so that sizes can be symbolic.

An operator takes all its settings in `model`, which is the name of an Engine.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .batch import Batch, require
from .engine import Engine, Memory, Prepared, changed, engine_named, spec_in


class Lookup(NamedTuple):
    """The first arguments of `forward`, which `weight_gradient` and `backward` take after the gradient."""

    tables: list[Tensor]
    indices: Tensor
    offsets: Tensor
    weights: Tensor | None
    batch_sizes: list[int] | None
    ranks: int
    bounds: str
    state: list[Tensor]
    model: str


_ANCHOR = len(Lookup._fields)
_WEIGHTS = Lookup._fields.index("weights")
_LIBRARIES = {name: torch.library.Library(name, "FRAGMENT") for name in ("tbe", "tbe_torch")}


def define(schema: str, kernel: Callable[..., Any], meta: Callable[..., Any]) -> None:
    name = schema.partition("(")[0]
    library = _LIBRARIES[name.partition("::")[0]]
    torch.library.define(name, schema.removeprefix(name), lib=library, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(name, ("cpu", "cuda"), kernel, lib=library)
    torch.library.register_fake(name, meta, lib=library)


def no_gradients(ctx: Any) -> list[Any]:
    return [[None] * len(entry) if isinstance(entry, list) else None for entry in ctx.needs_input_grad]


def _batch(lookup: Lookup) -> Batch:
    return Batch(lookup.indices, lookup.offsets, lookup.weights, lookup.batch_sizes, lookup.ranks, lookup.bounds)


def _prepare(lookup: Sequence[Any], scalars: Sequence[Tensor | None] = ()) -> tuple[Engine, Prepared]:
    """`scalars` are the step, the seed and the rate."""
    own = Lookup(*lookup)
    engine = engine_named(own.model)
    return engine, engine.prepare(Memory([*own.tables, *own.state], *scalars), _batch(own))


def _forward(*arguments: Any) -> Tensor:
    engine, prepared = _prepare(arguments[:_ANCHOR], arguments[_ANCHOR + 1 :])
    return engine.forward(prepared)


def _weight_gradient(gradient: Tensor, *lookup: Any) -> Tensor:
    engine, prepared = _prepare(lookup)
    return engine.weight_gradient(prepared, gradient)


def _table_gradients(gradient: Tensor, *lookup: Any) -> list[Tensor]:
    engine, prepared = _prepare(lookup)
    return engine.table_gradients(prepared, gradient)


def _keep_gradient(gradient: Tensor, *lookup: Any) -> Tensor:
    """For a FusedOptimizer. It writes no table, and returns the anchor's gradient so that a graph keeps the call."""
    engine, prepared = _prepare(lookup)
    if not engine.spec.defers:
        raise RuntimeError("this graph needs the FusedOptimizer that its module had when it was made")
    engine.backward(prepared, gradient)
    return _keep_gradient_meta(gradient)


def _keep_gradient_meta(gradient: Tensor, *_: Any) -> Tensor:
    return gradient.new_empty(0, dtype=torch.float32)


def _backward(gradient: Tensor, *arguments: Any) -> None:
    engine, prepared = _prepare(arguments[:_ANCHOR], arguments[_ANCHOR:])
    engine.backward(prepared, gradient)


def _update_rows(tables: list[Tensor], *arguments: Any) -> None:
    *lists, reset_state, state, model = arguments
    memory = Memory([*tables, *state])
    engine_named(model).call_on_rows("update_rows", memory, lists, reset_state)
    changed(memory)


def _output_shape(lookup: Lookup) -> list[int]:
    if lookup.weights is not None:
        require(lookup.weights.shape[0] == lookup.indices.shape[0], "per-sample weights must match the indices")
    spec = spec_in(lookup.model)
    return _batch(lookup).output_shape(spec.dims, spec.pools)


def _checked(gradient: Tensor, arguments: tuple[Any, ...]) -> Lookup:
    lookup = Lookup(*arguments[:_ANCHOR])
    require(gradient.numel() == math.prod(_output_shape(lookup)), "the gradient must have the output's size")
    return lookup


def _forward_meta(*arguments: Any) -> Tensor:
    lookup = Lookup(*arguments[:_ANCHOR])
    return lookup.indices.new_empty(_output_shape(lookup), dtype=spec_in(lookup.model).output_dtype)


def _weight_gradient_meta(gradient: Tensor, *arguments: Any) -> Tensor:
    return gradient.new_empty(_checked(gradient, arguments).indices.shape, dtype=torch.float32)


def _table_gradients_meta(gradient: Tensor, *arguments: Any) -> list[Tensor]:
    return [table.new_empty(table.shape) for table in _checked(gradient, arguments).tables]


def _backward_meta(gradient: Tensor, *arguments: Any) -> None:
    _checked(gradient, arguments)


def _update_rows_meta(_tables: list[Tensor], table_numbers: Tensor, rows: Tensor, *_: Any) -> None:
    require(table_numbers.shape[0] == rows.shape[0], "there must be a table number for each row")


def _save_lookup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.lookup, ctx.anchor, ctx.scalars = Lookup(*inputs[:_ANCHOR]), inputs[_ANCHOR], inputs[_ANCHOR + 1 :]
    parameters = [table for table in ctx.lookup.tables if table.requires_grad]
    if parameters and ctx.anchor is not None:
        raise RuntimeError("a table must not require a gradient: backward updates it in place")
    # The batch must not change before backward. Fused tables and their state may, when a step has several lookups.
    ctx.save_for_backward(ctx.lookup.indices, ctx.lookup.offsets, ctx.lookup.weights, *parameters)


def _differentiate_lookup(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    indices, offsets, weights, *parameters = ctx.saved_tensors
    lookup = ctx.lookup._replace(indices=indices, offsets=offsets, weights=weights)
    needed = ctx.needs_input_grad
    gradients = no_gradients(ctx)
    # This first, since it reads the rows as the lookup saw them.
    if needed[_WEIGHTS]:
        gradients[_WEIGHTS] = torch.ops.tbe.weight_gradient(gradient, *lookup)
    if parameters:
        gradients[0] = torch.ops.tbe_torch.table_gradients(gradient, *lookup)
    if needed[_ANCHOR] and spec_in(lookup.model).defers:
        gradients[_ANCHOR] = torch.ops.tbe_torch.keep_gradient(gradient, *lookup)
    elif needed[_ANCHOR]:
        torch.ops.tbe.backward(gradient, *lookup, *ctx.scalars)
        gradients[_ANCHOR] = torch.zeros_like(ctx.anchor)
    return tuple(gradients)


_BATCH = "Tensor indices, Tensor offsets, Tensor? weights, SymInt[]? batch_sizes, int ranks, str bounds"
_LOOKUP = f"Tensor[] tables, {_BATCH}, Tensor[] state, str model"
_READING = f"Tensor gradient, {_LOOKUP}"
define(
    f"tbe::forward({_LOOKUP}, Tensor? anchor, Tensor? step, Tensor? seed, Tensor? lr) -> Tensor",
    _forward,
    _forward_meta,
)
define(f"tbe::weight_gradient({_READING}) -> Tensor", _weight_gradient, _weight_gradient_meta)
define(f"tbe_torch::keep_gradient({_READING}) -> Tensor", _keep_gradient, _keep_gradient_meta)
define(f"tbe_torch::table_gradients({_READING}) -> Tensor[]", _table_gradients, _table_gradients_meta)
define(
    f"tbe::backward(Tensor gradient, Tensor(a!)[] tables, {_BATCH}, Tensor(b!)[] state, str model, Tensor(c!) step,"
    " Tensor seed, Tensor lr) -> ()",
    _backward,
    _backward_meta,
)
define(
    "tbe::update_rows(Tensor(a!)[] tables, Tensor table_numbers, Tensor rows, Tensor values, bool reset_state,"
    " Tensor(b!)[] state, str model) -> ()",
    _update_rows,
    _update_rows_meta,
)
torch.library.register_autograd("tbe::forward", _differentiate_lookup, setup_context=_save_lookup)
