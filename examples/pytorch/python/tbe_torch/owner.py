"""A C++ owner whose tables are tensors."""

import ctypes
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from . import native
from .interface import Description, Scalars, TableDescription, list_of, view_of
from .kinds import INDEX_UNIT
from .options import ELEMENTS, EVICTIONS, FORMATS, Table, one_of
from .spec import Spec, row_bytes

_CACHED = 2  # tbe::Placement
_INDEX_ALIGNMENT = 256


def _describe(table: Table) -> TableDescription:
    padding = -1 if table.padding_idx is None else table.padding_idx
    described = TableDescription((table.name or "").encode(), table.dim, padding, table.id, table.first_row)
    described.weights.rows = table.rows
    if table.cache_rows:
        described.cache_rows, described.placement = table.cache_rows, _CACHED
    if keys := table.keys:
        described.admit_after, described.eviction = keys.admit_after, EVICTIONS.index(keys.eviction)
        described.evict_after = keys.evict_after
        described.low, described.high = keys.start() or (math.nan, math.nan)
    return described


def index_bytes(table: Table) -> int:
    described = _describe(table)
    native.function(INDEX_UNIT, "index_bytes", torch.device("cpu"))(None, described)
    return int(described.index.cols)


def _aligned(index: Tensor) -> Tensor:
    """An index starts at its tensor's first byte, so a copy of that tensor may have to move."""
    if index.data_ptr() % _INDEX_ALIGNMENT:
        room = index.new_empty(len(index) + _INDEX_ALIGNMENT)
        index.data = room[-room.data_ptr() % _INDEX_ALIGNMENT :][: len(index)].copy_(index)
    return index


def _forms_of(memory: Sequence[Tensor]) -> list[Any]:
    return [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in memory]


class Owner:
    """It holds no reference to its tensors, unless it has a cache of them. `fits` says whether they are still there."""

    def __init__(self, spec: Spec, memory: Sequence[Tensor], device: torch.device) -> None:
        self.device = device
        self._spec = spec
        element = "quantized" if spec.formats else ELEMENTS[one_of("a table's dtype", memory[0].dtype, list(ELEMENTS))]
        self._kind = spec.owner_kind(element)
        self._units = {name: unit for unit in self._kind.units() for name in unit.functions}
        self._functions: dict[str, native.Function] = {}
        self._settings: list[Any] = []
        self._pointer: int | None = None
        self.caches = device.type == "cuda" and any(table.cache_rows for table in spec.tables)
        self._kept = [tensor.detach() for tensor in memory] if self.caches else []

        others = iter(memory[len(spec.tables) :])
        described = [self._table(number, memory[number], memory[0].dtype, others) for number in range(len(spec.tables))]
        for own, table in zip(described, spec.tables, strict=True):
            if table.keys:
                own.index = view_of(_aligned(self._next(others, "an index", torch.uint8, index_bytes(table))))
        for own, table in zip(described, spec.tables if spec.track_changes else (), strict=False):
            own.changed = view_of(self._next(others, "changed rows", torch.int32, (table.rows + 31) // 32))
        self._max_counter = (
            self._next(others, "max_counter", torch.float32, 1).data_ptr() if spec.counts_rows() else None
        )
        clocks = self._next(others, "decay_clocks", torch.float64, 3 * len(spec.tables)) if spec.decay_marks() else None
        self._decay_clocks = None if clocks is None else clocks.data_ptr()

        lists = (
            list_of(TableDescription, described),
            *(list_of(ctypes.c_int, own) for own in (spec.features, spec.poolings)),
        )
        rounding = 0 if spec.stochastic_rounding else 1
        settings = spec.track_changes, rounding, spec.max_gradient, spec.allow_not_finite
        description = Description(*lists, *settings, native.on(device))
        self.call("create", description)
        self._pointer = description.owner
        destroy = native.function(self._units["destroy"], "destroy", device)
        weakref.finalize(self, destroy, self._pointer, description.on).atexit = False
        self._forms = _forms_of(memory)
        self._addresses = list(map(Tensor.data_ptr, memory))
        self._objects: list[int] = []
        self._scalars: tuple[tuple[int, ...], Scalars] = (), Scalars()

    def is_at(self, memory: Sequence[Tensor]) -> bool:
        return self._addresses == list(map(Tensor.data_ptr, memory))

    def fits(self, memory: Sequence[Tensor]) -> bool:
        """The forms take long to compare, so it is not done for the very tensors of the last call."""
        objects = [*map(id, memory), *map(Tensor.numel, memory)]
        if not self.is_at(memory) or (objects != self._objects and self._forms != _forms_of(memory)):
            return False
        self._objects = objects
        return True

    def call(self, name: str, arguments: Any) -> None:
        if name not in self._functions:
            self._functions[name] = native.function(self._units[name], name, self.device)
        self._functions[name](self._pointer, arguments)

    def flush(self) -> None:
        """Brings the host's copy of cached tables up to date, and waits for that."""
        if self.caches:
            self.call("flush", native.on(self.device))
            self.call("synchronize", native.on(self.device))

    def scalars(self, step: Tensor | None, seed: Tensor | None, lr: Tensor | None) -> Scalars:
        if step is None or seed is None or lr is None:
            return Scalars()
        addresses = step.data_ptr(), seed.data_ptr(), lr.data_ptr()
        if addresses == self._scalars[0]:
            return self._scalars[1]
        for name, tensor, dtype in (
            ("step", step, torch.int64),
            ("seed", seed, torch.int64),
            ("lr", lr, torch.float32),
        ):
            if tensor.dtype != dtype or tensor.numel() != 1 or tensor.device != self.device:
                raise RuntimeError(f"{name} must be one {dtype} on {self.device}")
        self._scalars = addresses, Scalars(*addresses, self._max_counter, self._decay_clocks)
        return self._scalars[1]

    def _next(self, arrays: Iterator[Tensor], name: str, dtype: torch.dtype, size: int) -> Tensor:
        tensor = next(arrays, None)
        if tensor is None or tensor.dtype != dtype or tensor.numel() != size or not tensor.is_contiguous():
            raise RuntimeError(f"{name} must be {size} contiguous elements of {dtype}")
        return self._reachable(tensor, name)

    def _reachable(self, tensor: Tensor, name: str) -> Tensor:
        if tensor.device != self.device and not (self.caches and tensor.is_pinned()):
            raise RuntimeError(f"{name} is on {tensor.device}, but the other arguments are on {self.device}")
        return tensor

    def _table(self, number: int, weights: Tensor, dtype: torch.dtype, state: Iterator[Tensor]) -> TableDescription:
        spec, table = self._spec, self._spec.tables[number]
        shape = (table.rows, row_bytes(spec.formats[number], table.dim) if spec.formats else table.dim)
        dtype = torch.uint8 if spec.formats else dtype
        has_rows = weights.shape == shape and (weights.stride(1) == 1 or 1 in shape[1:] or not weights.numel())
        if not has_rows or weights.dtype != dtype:
            raise RuntimeError(
                f"table {number} must be a {dtype} matrix {list(shape)} with contiguous rows, but is {weights.dtype}"
                f" {list(weights.shape)} with strides {weights.stride()}"
            )
        described = _describe(table)
        described.weights = view_of(self._reachable(weights, f"table {number}"))
        described.format = FORMATS.index(spec.formats[number]) if spec.formats else 0
        described.rate_factor = spec.rate_factors[number] if spec.rate_factors else 1
        self._settings.append(spec.optimizer(number).values())
        described.optimizer.type = self._kind.optimizers.index(spec.optimizer(number).kind)
        described.optimizer.settings = ctypes.addressof(self._settings[-1])
        for place, slot in enumerate(spec.slots(number)):
            size = table.rows * (table.dim if slot.per_weight else 1)
            described.state[place] = view_of(self._next(state, "optimizer state", torch.float32, size))
        return described
