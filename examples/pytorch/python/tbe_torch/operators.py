"""The operators on tables: their schemas, kernels and autograd. They are in Python so that sizes can be symbolic.

An operator takes its settings either one by one, or all in `model`, which is the name of an Engine.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .batch import Batch, require
from .engine import Engine, Memory, Prepared, changed, engine_for, engine_named, spec_in
from .options import Optimizer, Slot, tables_of
from .spec import layout_of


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


@functools.lru_cache(maxsize=32)
def _plain_engine(shapes: tuple[Any, ...], features: tuple[int, ...], pooling: str, state: Any = ()) -> Engine:
    """`state` is an optimizer's name and settings, or a tuple of Slots."""
    try:
        spec = layout_of(tables_of(shapes), features or None, pooling)
        if state and isinstance(state[0], str):
            return Engine(replace(spec, optimizers=(Optimizer(state[0], **dict(state[1])),) * len(shapes)))
    except ValueError as error:
        raise RuntimeError(str(error)) from None
    return engine_for(replace(spec, bare_slots=state))


def _engine(lookup: Lookup, model: str, state: Any = ()) -> Engine:
    if model:
        return engine_named(model)
    return _plain_engine(tuple(table.shape for table in lookup.tables), tuple(lookup.features), lookup.pooling, state)


def _training(arguments: tuple[Any, ...]) -> tuple[Training, str]:
    """The dispatcher leaves out an argument that has its default."""
    count = len(Training._fields)
    return Training(*arguments[:count]), "".join(arguments[count:])


def _forward(*arguments: Any) -> Tensor:
    lookup, (training, model) = Lookup(*arguments[:_ANCHOR]), _training(arguments[_ANCHOR + 1 :])
    memory = Memory([*lookup.tables, *training.state], *training[1:4]) if model else Memory(lookup.tables)
    engine = _engine(lookup, model)
    return engine.forward(engine.prepare(memory, _batch(lookup)))


def _reader(arguments: tuple[Any, ...]) -> tuple[Engine, Prepared]:
    lookup, (state, model) = Lookup(*arguments[:_ANCHOR]), (*arguments[_ANCHOR:], None, "")[:2]
    engine = _engine(lookup, model or "")
    return engine, engine.prepare(Memory([*lookup.tables, *(state or [])]), _batch(lookup))


def _weight_gradient(gradient: Tensor, *arguments: Any) -> Tensor:
    engine, prepared = _reader(arguments)
    return engine.weight_gradient(prepared, gradient)


def _table_gradients(gradient: Tensor, *arguments: Any) -> list[Tensor]:
    engine, prepared = _reader(arguments)
    return engine.table_gradients(prepared, gradient)


def _keep_gradient(gradient: Tensor, *arguments: Any) -> Tensor:
    """For a FusedOptimizer. It writes no table, and returns the anchor's gradient so that a graph keeps the call."""
    engine, prepared = _reader(arguments)
    if not engine.spec.defers:
        raise RuntimeError("this graph needs the FusedOptimizer that its module had when it was made")
    engine.backward(prepared, gradient)
    return _keep_gradient_meta(gradient)


def _keep_gradient_meta(gradient: Tensor, *_: Any) -> Tensor:
    return gradient.new_empty(0, dtype=torch.float32)


def _backward(gradient: Tensor, *arguments: Any) -> None:
    lookup, (training, model) = Lookup(*arguments[:_ANCHOR]), _training(arguments[_ANCHOR:])
    names, values = training.setting_names, training.setting_values
    require(len(names) == len(values), "there are {} setting names, but {} values", len(names), len(values))
    engine = _engine(lookup, model, (training.optimizer, tuple(zip(names, values, strict=True))))
    memory = Memory([*lookup.tables, *training.state], *training[1:4])
    engine.backward(engine.prepare(memory, _batch(lookup)), gradient)


def _update_rows(tables: list[Tensor], *arguments: Any) -> None:
    *lists, state, initial = arguments[:5]
    if model := "".join(arguments[5:]):
        engine = engine_named(model)
    else:
        require(len(state) == len(tables) * len(initial), "each table must have a state for each initial value")
        slots = tuple(Slot("", value, own.dim() == 2) for value, own in zip(initial, state, strict=False))
        engine = _plain_engine(tuple(table.shape for table in tables), (), "sum", slots)
    engine.call_on_rows("update_rows", Memory([*tables, *state]), lists, reset_state=bool(initial))
    changed(Memory([*tables, *state]))


def _output_shape(lookup: Lookup, model: str) -> list[int]:
    if lookup.weights is not None:
        require(lookup.weights.shape[0] == lookup.indices.shape[0], "per-sample weights must match the indices")
    if model:
        return _batch(lookup).output_shape(spec_in(model).dims, spec_in(model).pools)
    dims = [lookup.tables[table].shape[1] for table in lookup.features or range(len(lookup.tables))]
    return _batch(lookup).output_shape(dims, pools=True)


def _checked(gradient: Tensor, arguments: tuple[Any, ...]) -> Lookup:
    lookup = Lookup(*arguments[:_ANCHOR])
    model = arguments[-1] if len(arguments) > _ANCHOR and isinstance(arguments[-1], str) else ""
    require(gradient.numel() == math.prod(_output_shape(lookup, model)), "the gradient must have the output's size")
    return lookup


def _forward_meta(*arguments: Any) -> Tensor:
    lookup, (_, model) = Lookup(*arguments[:_ANCHOR]), _training(arguments[_ANCHOR + 1 :])
    dtype = spec_in(model).output_dtype if model else torch.float32
    return lookup.indices.new_empty(_output_shape(lookup, model), dtype=dtype)


def _weight_gradient_meta(gradient: Tensor, *arguments: Any) -> Tensor:
    return gradient.new_empty(_checked(gradient, arguments).indices.shape, dtype=torch.float32)


def _table_gradients_meta(gradient: Tensor, *arguments: Any) -> list[Tensor]:
    return [table.new_empty(table.shape) for table in _checked(gradient, arguments).tables]


def _backward_meta(gradient: Tensor, *arguments: Any) -> None:
    _checked(gradient, arguments)


def _update_rows_meta(_tables: list[Tensor], table_numbers: Tensor, rows: Tensor, *_: Any) -> None:
    require(table_numbers.shape[0] == rows.shape[0], "there must be a table number for each row")


def _save_lookup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.lookup, ctx.anchor = Lookup(*inputs[:_ANCHOR]), inputs[_ANCHOR]
    ctx.training, ctx.model = _training(inputs[_ANCHOR + 1 :])
    parameters = [table for table in ctx.lookup.tables if table.requires_grad]
    if parameters and (not ctx.model or ctx.anchor is not None):
        raise RuntimeError("a table must not require a gradient: backward updates it in place")
    # The batch must not change before backward. Fused tables and their state may, when a step has several lookups.
    ctx.save_for_backward(ctx.lookup.indices, ctx.lookup.offsets, ctx.lookup.weights, *parameters)


def _differentiate_lookup(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    indices, offsets, weights, *parameters = ctx.saved_tensors
    lookup = ctx.lookup._replace(indices=indices, offsets=offsets, weights=weights)
    needed = ctx.needs_input_grad
    gradients = no_gradients(ctx)
    reading = (*lookup, ctx.training.state, ctx.model) if ctx.model else lookup
    # This first, since it reads the rows as the lookup saw them.
    if needed[_WEIGHTS]:
        gradients[_WEIGHTS] = torch.ops.tbe.weight_gradient(gradient, *reading)
    if parameters:
        gradients[0] = torch.ops.tbe_torch.table_gradients(gradient, *reading)
    if needed[_ANCHOR] and ctx.model and spec_in(ctx.model).defers:
        gradients[_ANCHOR] = torch.ops.tbe_torch.keep_gradient(gradient, *reading)
    elif needed[_ANCHOR]:
        torch.ops.tbe.backward(gradient, *lookup, *ctx.training, ctx.model)
        gradients[_ANCHOR] = torch.zeros_like(ctx.anchor)
    return tuple(gradients)


_BATCH = (
    "int[] features, Tensor indices, Tensor offsets, Tensor? weights, SymInt[]? batch_sizes, int ranks, str pooling,"
    " str bounds"
)
_OPTIMIZER = 'str optimizer, str[] setting_names, float[] setting_values, str model=""'
_READING = f'Tensor gradient, Tensor[] tables, {_BATCH}, Tensor[]? state=None, str model=""'
define(
    f"tbe::forward(Tensor[] tables, {_BATCH}, Tensor? anchor, Tensor[] state, Tensor? step, Tensor? seed, Tensor? lr,"
    f" {_OPTIMIZER}) -> Tensor",
    _forward,
    _forward_meta,
)
define(f"tbe::weight_gradient({_READING}) -> Tensor", _weight_gradient, _weight_gradient_meta)
define(f"tbe_torch::keep_gradient({_READING}) -> Tensor", _keep_gradient, _keep_gradient_meta)
define(f"tbe_torch::table_gradients({_READING}) -> Tensor[]", _table_gradients, _table_gradients_meta)
define(
    f"tbe::backward(Tensor gradient, Tensor(a!)[] tables, {_BATCH}, Tensor(b!)[] state, Tensor(c!) step, Tensor seed,"
    f" Tensor lr, {_OPTIMIZER}) -> ()",
    _backward,
    _backward_meta,
)
define(
    "tbe::update_rows(Tensor(a!)[] tables, Tensor table_numbers, Tensor rows, Tensor values, Tensor(b!)[] state,"
    ' float[] initial_state, str model="") -> ()',
    _update_rows,
    _update_rows_meta,
)
torch.library.register_autograd("tbe::forward", _differentiate_lookup, setup_context=_save_lookup)
