"""The operators on tables, and their autograd. They are in Python so that sizes can be symbolic.

An operator takes its settings in `model`, which is the same for equal modules. It finds the engine of one module
through `handle`, a tensor of one byte that nothing reads.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from . import internals
from .batch import Batch, BatchSizes, flatten
from .engine import Engine
from .internals import require
from .lookups import Lookup
from .native import CPU
from .spec import Spec, parse
from .training import Kept, Trainer

_LIBRARIES = {name: torch.library.Library(name, "FRAGMENT") for name in ("tbe", "tbe_torch")}
_ENGINES: "weakref.WeakKeyDictionary[torch.UntypedStorage, dict[str, Engine]]" = weakref.WeakKeyDictionary()
_NONE: frozenset[int] = frozenset()


def new_engine(spec: Spec, module: torch.nn.Module | None = None) -> Engine:
    return Trainer(spec, module) if spec.optimizers or spec.sparse else Engine(spec, module)


def register(handle: Tensor, model: str, engine: Engine) -> None:
    """The engine lasts as long as the handle."""
    _ENGINES[handle.untyped_storage()] = {model: engine}


def _engine_of(handle: Tensor, model: str, memory: list[Tensor] | None = None) -> Engine:
    """A graph that has no module, such as an exported one, gets an engine of its own."""
    engines = _ENGINES.setdefault(handle.untyped_storage(), {})
    engine = engines.get(model) or engines.setdefault(model, new_engine(parse(model)))
    if not engine.tables and len(memory or ()) != len(engine.spec.tables) + len(engine.spec.arrays):
        raise RuntimeError("this operator must follow a `forward` with the same handle")
    if memory:
        engine.bind(
            [*memory, *list(engine.arrays.values())[len(memory) - len(engine.spec.tables) :]], handle.device, True
        )
    return engine


def define(schema: str, kernel: Callable[..., Any], meta: Callable[..., Any]) -> None:
    name = schema.partition("(")[0]
    library = _LIBRARIES[name.partition("::")[0]]
    tags = [torch.Tag.pt2_compliant_tag]
    # A replay would skip the Python of these, which is what makes tables step. Older releases lack the tag.
    if "handle" in schema and hasattr(torch.Tag, "cudagraph_unsafe"):
        tags.append(torch.Tag.cudagraph_unsafe)
    torch.library.define(name, schema.removeprefix(name), lib=library, tags=tags)
    torch.library.impl(name, ("cpu", "cuda"), kernel, lib=library)
    torch.library.register_fake(name, meta, lib=library)


class Call(NamedTuple):
    """The last arguments of every operator that takes a batch."""

    indices: Tensor
    offsets: Tensor
    weights: Tensor | None
    batch_sizes: list[int] | None
    ranks: int
    bounds: str
    handle: Tensor
    model: str
    # Whether the module is in training mode.
    training: bool

    def batch(self) -> Batch:
        return Batch(self.indices, self.offsets, self.weights, self.batch_sizes, self.ranks, self.bounds)


def _trained(tables: Sequence[Tensor]) -> frozenset[int]:
    return frozenset([number for number, table in enumerate(tables) if table.requires_grad])


def _under_fp16_autocast(device: torch.device) -> bool:
    kind = "cpu" if device == CPU else "cuda"
    return torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.float16


def _lookup_for(engine: Engine, batch: Batch, training: bool, under_fp16_autocast: bool) -> Lookup:
    """For the forward of a lookup that a backward pass may follow."""
    trained = _trained(engine.tables) if isinstance(engine, Trainer) else _NONE
    if trained:
        cast(Trainer, engine).check_training(under_fp16_autocast)
    return Lookup(engine, batch, trained if training else _NONE)


def _evaluate(engine: Engine, batch: Batch, training: bool, under_fp16_autocast: bool) -> Tensor:
    if internals.is_within_autograd():
        return _lookup_for(engine, batch, training, under_fp16_autocast).forward()
    lookup = Lookup(engine, batch)
    output = lookup.forward()
    lookup.finish()
    return output


def _stepped_and_asked(tables: Sequence[Tensor], trained: frozenset[int]) -> tuple[frozenset[int], frozenset[int]]:
    """The tables that this backward pass trains, and those whose gradient `torch.autograd.grad` is to return."""
    trained = frozenset([number for number in trained if tables[number].requires_grad])
    if internals.reaches_every_leaf():
        return trained, _NONE
    fates = {number: internals.accumulates(tables[number]) for number in trained}
    return frozenset(own for own in fates if fates[own]), frozenset(own for own in fates if fates[own] is None)


def _table_gradients(lookup: Lookup, gradient: Tensor, wanted: frozenset[int]) -> list[Tensor | None]:
    spec, owner = lookup.engine.spec, lookup.engine.owner()
    if not wanted.isdisjoint(spec.keyed):
        raise RuntimeError("torch.autograd.grad cannot return the gradient of a keyed table. Call backward")
    total = lookup.gradients(gradient, wanted)[0]
    if spec.sparse or len(wanted) < len(spec.tables):
        each = [total.sparse(number) if number in wanted else None for number in range(len(spec.tables))]
        return [own if own is None or spec.sparse else own.to_dense() for own in each]
    return list(_by_table(spec, owner.to_dense([total])))


def _by_table(spec: Spec, dense: Tensor) -> list[Tensor]:
    parts = dense.split([table.rows * table.dim for table in spec.tables])
    return [part.view(table.rows, table.dim) for part, table in zip(parts, spec.tables, strict=True)]


class _Direct:
    """The work of the operators without the dispatcher, which would cost more than a small batch does."""

    def __init__(self, engine: Engine, memory: list[Tensor], batch: Batch, training: bool) -> None:
        self.spec, self.batch, self._engine, self._memory = engine.spec, batch, engine, memory
        self._lookup = _lookup_for(engine, batch, training, _under_fp16_autocast(engine.device))
        self.forward = self._lookup.forward

    def weight_gradient(self, gradient: Tensor, tables: Sequence[Tensor]) -> Tensor:
        self._bind(tables)
        return self._lookup.weight_gradient(gradient)

    def backward(self, gradient: Tensor, tables: Sequence[Tensor], trained: frozenset[int]) -> Sequence[Tensor | None]:
        self._bind(tables)
        if self.spec.optimizers:
            stepped, trained = _stepped_and_asked(self._memory, trained)
            cast(Trainer, self._engine).keep(Kept(self._lookup, gradient, stepped))
        return _table_gradients(self._lookup, gradient, trained) if trained else [None] * len(self.spec.tables)

    def _bind(self, tables: Sequence[Tensor]) -> None:
        """The module may have had other tensors since, as under `functional_call`."""
        if tables and not self.spec.optimizers:
            self._engine.bind([*tables, *self._memory[len(tables) :]], self._engine.device, True)


class _Dispatched:
    def __init__(self, memory: list[Tensor], call: Call) -> None:
        self.spec, self.batch, self._memory, self._call = parse(call.model), call.batch(), memory, call
        # An operator cannot return a sparse tensor, but the end of a backward pass can put one into `grad`.
        self._keeps = bool(self.spec.optimizers) or self.spec.sparse
        self._under_fp16_autocast = _under_fp16_autocast(call.handle.device)

    def forward(self) -> Tensor:
        return cast(Tensor, torch.ops.tbe_torch.look_up(self._memory, self._under_fp16_autocast, *self._call))

    def weight_gradient(self, gradient: Tensor, tables: Sequence[Tensor]) -> Tensor:
        return cast(Tensor, torch.ops.tbe.weight_gradient(gradient, list(tables), *self._call))

    def backward(self, gradient: Tensor, tables: Sequence[Tensor], trained: frozenset[int]) -> Sequence[Tensor | None]:
        arguments = gradient, list(tables), sorted(trained), *self._call
        returned = (
            {}
            if self._keeps
            else dict(zip(sorted(trained), torch.ops.tbe_torch.table_gradients(*arguments), strict=True))
        )
        if self._keeps:
            torch.ops.tbe.backward(*arguments)
        return [returned.get(number) for number in range(len(self.spec.tables))]


class NoSecondDerivative(torch.autograd.Function):
    """Passes its first argument on, as a function of the others that raises if it is differentiated."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, *_: Tensor | None) -> Tensor:
        return value.detach()

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> Any:
        raise RuntimeError("a pooled lookup has no second derivative")


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: _Direct | _Dispatched, weights: Tensor | None, *tables: Tensor) -> Tensor:
        ctx.kernels, batch = kernels, kernels.batch
        # Only these gradients read the rows. Autograd raises if those have been stepped by then.
        reads_rows = kernels.spec.has_max or (weights is not None and weights.requires_grad)
        ctx.save_for_backward(batch.indices, batch.offsets, weights, *(tables if reads_rows else ()))
        return kernels.forward()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        kernels, (_, _, weights, *tables), (_, weighs, *needed) = ctx.kernels, ctx.saved_tensors, ctx.needs_input_grad
        trained, plain = (
            frozenset([number for number, own in enumerate(needed) if own]),
            gradient.detach() if gradient.requires_grad else gradient,
        )
        results = [kernels.weight_gradient(plain, tables) if weighs else None]
        results += (
            kernels.backward(plain, tables if kernels.spec.has_max else (), trained)
            if trained
            else [None] * len(needed)
        )
        if torch.is_grad_enabled():
            results = [
                own if own is None else NoSecondDerivative.apply(own, gradient, weights, *tables) for own in results
            ]
        return None, *results


_apply_directly = internals.plain_apply(_Differentiable)


def _needs_gradient(tables: Sequence[Tensor], weights: Tensor | None) -> bool:
    return torch.is_grad_enabled() and (
        any(table.requires_grad for table in tables) or (weights is not None and weights.requires_grad)
    )


def look_up(source: Sequence[Any], inputs: Sequence[Any]) -> Tensor:
    """The one function through which modules look up. torch.fx keeps it as a call.

    `source` is what `Tables._source` gives, and `inputs` are the arguments of `Tables.forward`.
    """
    engine, memory, handle, model, (bounds, training, dtype) = source
    indices, offsets, weights = inputs[:3]
    batch_sizes: BatchSizes | None = inputs[3]
    sizes, ranks = (None, 1) if batch_sizes is None else flatten(batch_sizes)
    if engine is None or internals.is_watched(indices) or internals.is_transformed():
        arguments = indices, offsets, weights, sizes, ranks, bounds, handle, model, training
        return cast(Tensor, torch.ops.tbe.forward(list(memory), *arguments).to(dtype))
    engine.bind(memory, handle.device)
    batch = Batch(indices, offsets, weights, sizes, ranks, bounds)
    if _needs_gradient(engine.tables, weights):
        output = _apply_directly(_Direct(engine, memory, batch, training), weights, *engine.tables)
    else:
        output = _evaluate(engine, batch, training, False)
    return cast(Tensor, output if dtype is torch.float32 else output.to(dtype))


def _forward(memory: list[Tensor], *arguments: Any) -> Tensor:
    kernels = _Dispatched(memory, call := Call(*arguments))
    tables = memory[: len(kernels.spec.tables)]
    if _needs_gradient(tables, call.weights):
        return cast(Tensor, _Differentiable.apply(kernels, call.weights, *tables))
    with torch.no_grad():
        return kernels.forward()


def _look_up(memory: list[Tensor], under_fp16_autocast: bool, *arguments: Any) -> Tensor:
    call = Call(*arguments)
    return _evaluate(_engine_of(call.handle, call.model, memory), call.batch(), call.training, under_fp16_autocast)


def _weight_gradient(gradient: Tensor, tables: list[Tensor], *arguments: Any) -> Tensor:
    call = Call(*arguments)
    engine = _engine_of(call.handle, call.model, tables)
    return _lookup_for(engine, call.batch(), call.training, False).weight_gradient(gradient)


def _dense_gradients(gradient: Tensor, tables: list[Tensor], trained: list[int], *arguments: Any) -> list[Tensor]:
    call = Call(*arguments)
    total = Lookup(_engine_of(call.handle, call.model, tables), call.batch()).gradients(gradient, frozenset(trained))[0]
    return [total.sparse(number).to_dense() for number in trained]


def _is_trainable(table: Tensor) -> bool:
    return table.requires_grad or isinstance(table, torch.nn.Parameter)


def _backward(gradient: Tensor, tables: list[Tensor], trained: list[int], *arguments: Any) -> None:
    call = Call(*arguments)
    engine, batch = cast(Trainer, _engine_of(call.handle, call.model, tables)), call.batch()
    if not all(engine.tables[own].is_leaf and _is_trainable(engine.tables[own]) for own in trained):
        raise RuntimeError("in a graph, only a parameter can have a fused optimizer or a sparse gradient")
    stepped, asked = _stepped_and_asked(engine.tables, frozenset(trained))
    if asked:
        raise RuntimeError("torch.autograd.grad cannot return these tables' gradient from a graph. Call backward")
    # A compiled graph may reuse the memory of these before the pass ends.
    if engine.plan_of(batch) is None:
        weights = None if batch.weights is None else batch.weights.clone()
        batch = Batch(batch.indices.clone(), batch.offsets.clone(), weights, *batch[3:])
    engine.keep(Kept(Lookup(engine, batch, stepped if call.training else _NONE), gradient.clone(), stepped))


def _update_rows(memory: list[Tensor], tables: Tensor, rows: Tensor, *arguments: Any) -> None:
    values, reset_state, handle, model = arguments
    engine = _engine_of(handle, model, memory)
    with engine.turn:
        engine.owner().call_on_rows("update_rows", (tables, rows), values, reset_state)
        engine.note_change()


def _output_shape(call: Call) -> list[int]:
    if call.weights is not None:
        require(call.weights.shape[0] == call.indices.shape[0], "per-sample weights must match the indices")
    spec = parse(call.model)
    return call.batch().output_shape(spec.dims, spec.pools)


def _checked(gradient: Tensor, arguments: Sequence[Any]) -> Call:
    call = Call(*arguments[-len(Call._fields) :])
    require(gradient.numel() == math.prod(_output_shape(call)), "the gradient must have the output's size")
    return call


def _look_up_meta(memory: list[Tensor], _: bool, *arguments: Any) -> Tensor:
    call = Call(*arguments)
    return call.indices.new_empty(_output_shape(call), dtype=torch.float32)


def _weight_gradient_meta(gradient: Tensor, *arguments: Any) -> Tensor:
    return gradient.new_empty(_checked(gradient, arguments).indices.shape)


def _dense_gradients_meta(gradient: Tensor, _: list[Tensor], trained: list[int], *arguments: Any) -> list[Tensor]:
    tables = parse(_checked(gradient, arguments).model).tables
    return [gradient.new_empty(tables[number].rows, tables[number].dim) for number in trained]


def _backward_meta(gradient: Tensor, *arguments: Any) -> None:
    _checked(gradient, arguments)


def _update_rows_meta(_: list[Tensor], table_numbers: Tensor, rows: Tensor, *__: Any) -> None:
    require(table_numbers.shape[0] == rows.shape[0], "there must be a table number for each row")


_CALL = (
    "Tensor indices, Tensor offsets, Tensor? weights, SymInt[]? batch_sizes, int ranks, str bounds, Tensor handle,"
    " str model, bool training"
)
# `tables` is empty unless the gradient depends on their rows.
_BACKWARD = f"Tensor gradient, Tensor[] tables, int[] trained, {_CALL}"
_LIBRARIES["tbe"].define(f"forward(Tensor[] memory, {_CALL}) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
_LIBRARIES["tbe"].impl("forward", _forward, "CompositeImplicitAutograd")
define(f"tbe_torch::look_up(Tensor[] memory, bool under_fp16_autocast, {_CALL}) -> Tensor", _look_up, _look_up_meta)
define(
    f"tbe::weight_gradient(Tensor gradient, Tensor[] tables, {_CALL}) -> Tensor",
    _weight_gradient,
    _weight_gradient_meta,
)
define(f"tbe_torch::table_gradients({_BACKWARD}) -> Tensor[]", _dense_gradients, _dense_gradients_meta)
define(f"tbe::backward({_BACKWARD}) -> ()", _backward, _backward_meta)
# Only `forward` calls these, and it does their autograd.
_LIBRARIES["tbe_torch"].impl("look_up", torch.library.fallthrough_kernel, "Autograd")
_LIBRARIES["tbe"].impl("backward", torch.library.fallthrough_kernel, "Autograd")
internals.has_effect(torch.ops.tbe.backward.default)
define(
    "tbe::update_rows(Tensor(a!)[] memory, Tensor table_numbers, Tensor rows, Tensor values, bool reset_state,"
    " Tensor handle, str model) -> ()",
    _update_rows,
    _update_rows_meta,
)
