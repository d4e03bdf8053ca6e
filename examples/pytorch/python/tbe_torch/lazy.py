"""The `grad` of a table that an optimizer has yet to step. It looks dense, but holds only the rows of its batches."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import internals
from .engine import Engine
from .gradients import Gradient, trained_in
from .internals import aten

_MOST_PARTS = 4


class Pending:
    """The sum of some backward passes, over all tables of one engine."""

    def __init__(self, engine: Engine, parts: list[Gradient]) -> None:
        """The parts must be `aligned`."""
        self.engine, self.parts, self.trained = weakref.ref(engine), parts, trained_in(parts)
        if len(parts) > _MOST_PARTS:
            self.merged()

    def parts_for(self, tables: list[int]) -> list[Gradient]:
        return self.parts if len(tables) == len(self.trained) else [own.only(frozenset(tables)) for own in self.parts]

    def merged(self) -> Gradient:
        if len(self.parts) > 1:
            if (engine := self.engine()) is None:
                raise RuntimeError("the module that this gradient belongs to no longer exists")
            self.parts = [engine.owner().merge(self.parts)]
        return self.parts[0]


class TableGradient:
    """One table's share of a Pending, and the tensors that have since been added to it."""

    def __init__(self, pending: Pending, table: int, like: Tensor) -> None:
        self.pending: Pending | None = pending
        self.table, self.form = table, (like.shape, like.dtype, like.device)
        self.is_keyed = pending.parts[0].spec.tables[table].keys is not None
        self.added: list[Tensor] = []

    def values(self) -> Tensor:
        """Every element that may not be zero, in the memory that a step will read."""
        if self.added and not self.is_keyed:
            return self.dense()
        if self.added:
            raise RuntimeError("the gradient of a keyed table cannot be read while a dense one is being added to it")
        values = self.pending.merged().rows_of(self.table)[1] if self.pending else None
        return values if values is not None and len(values) else torch.zeros(1, 1, device=self.form[2])

    def dense(self) -> Tensor:
        """From now on the values lie in this tensor. Their entries stay, as zeros, so their rows still step."""
        if self.is_keyed:
            raise RuntimeError(
                "the gradient of a keyed table has no dense form. It can be measured, scaled and clamped"
            )
        if not self.added or self.added[0].is_sparse:
            self.added.insert(0, torch.zeros(self.form[0], dtype=torch.float32, device=self.form[2]))
        dense, *others = self.added
        self.added = [dense]
        for other in others:
            dense.add_(other)
        if self.pending is not None:
            rows, values = self.pending.merged().rows_of(self.table)
            dense.index_add_(0, rows.to(dense.device), values.to(dense.device))
            values.zero_()
        return dense

    def clear(self) -> None:
        self.pending, self.added = None, []


def _is_scalar(value: Any) -> bool:
    return value.dim() == 0 if isinstance(value, Tensor) else isinstance(value, int | float)


def _ignores_zeros(operator: Any, arguments: Sequence[Any]) -> bool:
    """Whether it leaves the zeros of its first argument as they are, and gives the same result without them."""
    others: list[Any] = [*arguments[1:], None, None]
    if operator in (aten.linalg_vector_norm, aten.norm, internals.NORM_OF_LIST):
        return (others[0] is None or others[0] > 0) and not isinstance(others[1], list | tuple)
    if operator in (aten.mul_, aten.div_, *internals.SCALING_LISTS):
        return _is_scalar(others[0])
    if operator in (aten.clamp_, aten.clamp_min_, internals.CLAMP_LIST_MIN):
        return all(own is None or _is_scalar(own) for own in others[:2]) and (others[0] or 0) <= 0 <= (others[1] or 0)
    if operator in (aten.clamp_max_, internals.CLAMP_LIST_MAX):
        return _is_scalar(others[0]) and others[0] >= 0
    return operator in (internals.UNSCALE, aten.nan_to_num_)


class LazyGradient(internals.Wrapper):
    """Norms, scaling and clamping cost by its rows. Any other use makes a tensor of the table's size."""

    own: TableGradient

    def __new__(cls, own: TableGradient) -> "LazyGradient":
        shape, dtype, device = own.form
        gradient: LazyGradient = internals.make_wrapper(cls, shape, dtype=dtype, device=device)
        gradient.own = own
        return gradient

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        """The values are fp32 whatever the table is, and GradScaler must know that."""
        return torch.float32

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        operator, first, options = func.overloadpacket, args[0], kwargs or {}
        is_lazy = isinstance(first, LazyGradient)
        if is_lazy and operator in (aten.detach, aten.alias):
            return LazyGradient(first.own)
        if operator in (aten.zero_, internals.ZERO_LIST):
            for own in [first] if is_lazy else first:
                own.own.clear() if isinstance(own, LazyGradient) else own.zero_()
            return first if is_lazy else None
        if is_lazy and operator is aten.add_ and isinstance(args[1], Tensor) and args[1].shape == first.shape:
            first.own.added.append(args[1].float() * options.get("alpha", 1))
            return first
        read = TableGradient.values if _ignores_zeros(operator, args) else TableGradient.dense

        def plain(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [plain(own) for own in value]
            return read(value.own) if isinstance(value, LazyGradient) else value

        arguments = plain(args)
        result = func(*arguments, **{name: plain(value) for name, value in options.items()})
        return first if is_lazy and result is arguments[0] else result

    def to_dense(self, *_: Any, **__: Any) -> Tensor:
        return self.own.dense()

    def tolist(self) -> Any:
        return self.own.dense().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self.own.dense().numpy(force=force)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.own.dense().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.own.dense().clone()

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"LazyGradient(shape={list(self.shape)})"
