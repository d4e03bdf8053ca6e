"""A C++ owner whose tables are tensors."""

import ctypes
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import interface, native
from .batch import flat, with_contiguous_rows
from .gradients import BufferPool, Gradient, trained_in
from .interface import Description, GradientsCall, LookupCall, RowsCall, Scalars, TableCall, TableDescription, list_of
from .native import view_of
from .options import FORMATS, Optimizer
from .spec import Spec, describe, row_bytes

_INDEX_ALIGNMENT = 64


def _aligned(index: Tensor) -> Tensor:
    """An index starts at its tensor's first byte, so a copy of that tensor may have to move."""
    if index.data_ptr() % _INDEX_ALIGNMENT:
        room = index.new_empty(len(index) + _INDEX_ALIGNMENT)
        index.data = room[-room.data_ptr() % _INDEX_ALIGNMENT // 8 :][: len(index)].copy_(index)
    return index


def forms_of(memory: Sequence[Tensor]) -> list[Any]:
    """An owner serves all tensors for which this is the same."""
    return [(tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype) for tensor in memory]


class Owner:
    """`memory` has the tables and then the arrays of the Spec. The caller keeps them alive."""

    def __init__(self, spec: Spec, memory: Sequence[Tensor], device: torch.device, like: "Owner | None" = None) -> None:
        """New keys start as they do in `like`."""
        self.device, self.spec = device, spec
        self.caches = device.type == "cuda" and any(table.cache_rows for table in spec.tables)
        self._kind = spec.owner_kind(memory[0].dtype)
        self._units = {name: unit for unit in self._kind.units() for name in unit.functions}
        self._functions: dict[str, native.Function] = {}
        self._pointer: int | None = None
        self._gradients = BufferPool("gradient", device)
        self._trained = frozenset(range(len(spec.tables)))
        # An owner has one workspace for its gradients, so threads take turns with it.
        self._turn = threading.Lock()

        arrays = self._checked(memory[len(spec.tables) :])
        tables = [self._table(number, memory, arrays) for number in range(len(spec.tables))]
        lists = (
            self._with_optimizers(tables, spec.optimizers),
            *(list_of(ctypes.c_int, own) for own in (spec.features, spec.poolings)),
        )
        settings = spec.track_changes, not spec.stochastic_rounding, spec.max_gradient, spec.allow_not_finite
        names = "step", "seed", "lr", "max_counter", "decay_clocks"
        scalars = Scalars(**{name: arrays[name].data_ptr() for name in names if name in arrays})
        description = Description(*lists, *settings, scalars, like.layout if like else None, native.on(device))
        self.call("create", description)
        self._pointer, self.forms = description.owner, forms_of(memory)
        self.layout: int = description.layout
        destroy = native.function(self._units["destroy"], "destroy", device)
        weakref.finalize(self, destroy, self._pointer, description.on).atexit = False

    def call(self, name: str, arguments: Any) -> None:
        if name not in self._functions:
            self._functions[name] = native.function(self._units[name], name, self.device)
        self._functions[name](self._pointer, arguments)

    def forward(self, call: LookupCall, shape: Sequence[int]) -> Tensor:
        output = torch.empty(*shape, dtype=torch.float32, device=self.device)
        call.values, call.on = interface.Array(output.data_ptr(), 1, output.numel()), native.on(self.device)
        self.call("forward", call)
        return output

    def call_on_gradient(self, name: str, call: LookupCall, gradient: Tensor) -> None:
        if gradient.dtype != torch.float32 or gradient.device != self.device:
            raise RuntimeError(f"the gradient must be fp32, on {self.device}")
        gradient = with_contiguous_rows(gradient)
        call.values, call.on = view_of(gradient), native.on(self.device)
        with self._turn:
            self.call(name, call)

    def weight_gradient(self, call: LookupCall, gradient: Tensor) -> Tensor:
        result = torch.empty(call.index_count, dtype=torch.float32, device=self.device)
        call.weight_gradient = result.data_ptr()
        self.call_on_gradient("weight_gradient", call, gradient)
        return result

    def sparse_backward(self, call: LookupCall, gradient: Tensor, trained: frozenset[int]) -> Gradient:
        buffer = self._gradients.lend()
        call.result = buffer.address
        self.call_on_gradient("sparse_backward", call, gradient)
        return Gradient(self.spec, trained, buffer)

    def merge(self, parts: Sequence[Gradient]) -> Gradient:
        """The parts must be `aligned`."""
        if len(parts) == 1:
            return parts[0]
        buffer = self._gradients.lend()
        self._call_on_parts("merge", parts, GradientsCall(result=buffer.address))
        return Gradient(self.spec, trained_in(parts), buffer)

    def apply(self, parts: Sequence[Gradient]) -> None:
        self._call_on_parts("apply", parts, GradientsCall())

    def to_dense(self, parts: Sequence[Gradient]) -> Tensor:
        """The gradient of all tables, end to end."""
        size = sum(table.rows * table.dim for table in self.spec.tables)
        dense = torch.empty(size, dtype=torch.float32, device=self.device)
        self._call_on_parts("to_dense", parts, GradientsCall(dense=view_of(dense)))
        return dense

    def train_only(self, trained: frozenset[int]) -> None:
        """Freezes the other tables."""
        if trained != self._trained:
            frozen = list_of(ctypes.c_int, [number not in trained for number in range(len(self.spec.tables))])
            self.call("set_frozen", TableCall(0, frozen, native.on(self.device)))
            self._trained = trained

    def retune(self, optimizers: Sequence[Optimizer]) -> None:
        """They may differ from the Spec's only in their momentum."""
        tables = self._with_optimizers([TableDescription() for _ in optimizers], optimizers)
        self.call("retune", Description(tables))

    def call_on_rows(self, name: str, ids: tuple[Tensor, Tensor], values: Tensor, reset_state: bool = False) -> None:
        """`ids` are the table numbers and the rows."""
        kept = (
            flat("table_numbers", ids[0], self.device, torch.int32),
            flat("rows", ids[1], self.device, torch.int32, torch.int64).long(),
            flat("values", values, self.device, torch.int64 if name == "find_keys" else torch.float32),
        )
        self.call(
            name, RowsCall(view_of(kept[0]), view_of(kept[1]), view_of(kept[2]), reset_state, native.on(self.device))
        )

    def read_keys(self, table: int) -> Tensor:
        """The table's `key_state`, on the host."""
        call = TableCall(table, on=native.on(self.device))
        self.call("read_keys", call)
        return native.tensor_over(call.values, torch.int64, native.CPU).clone()

    def write_keys(self, table: int, words: Tensor) -> None:
        words = words.to("cpu", torch.int64).contiguous()
        self.call("write_keys", TableCall(table, view_of(words), native.on(self.device)))

    def flush(self) -> None:
        """Brings the host's copy of cached tables up to date, and waits for that."""
        if self.caches:
            self.call("flush", native.on(self.device))
            self.call("synchronize", native.on(self.device))

    def _call_on_parts(self, name: str, parts: Sequence[Gradient], call: GradientsCall) -> None:
        views = (interface.Gradient * len(parts))(*[part.view() for part in parts])
        call.gradients, call.on = interface.Array(ctypes.addressof(views), 1, len(parts)), native.on(self.device)
        with self._turn:
            self.call(name, call)

    def _checked(self, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        if len(tensors) != len(self.spec.arrays):
            raise RuntimeError(f"the tables need {len(self.spec.arrays)} other arrays, not {len(tensors)}")
        for array, tensor in zip(self.spec.arrays, tensors, strict=True):
            if tensor.dtype != array.dtype or tensor.shape != array.shape or not tensor.is_contiguous():
                raise RuntimeError(f"{array.name} must be a contiguous {array.dtype} tensor {list(array.shape)}")
            self._check_device(tensor, array.name)
        return {array.name: tensor for array, tensor in zip(self.spec.arrays, tensors, strict=True)}

    def _check_device(self, tensor: Tensor, name: str) -> None:
        if tensor.device != self.device and not (self.caches and tensor.is_pinned()):
            raise RuntimeError(f"{name} is on {tensor.device}, but the rest of its module is on {self.device}")

    def _table(self, number: int, memory: Sequence[Tensor], arrays: dict[str, Tensor]) -> TableDescription:
        spec, table, weights = self.spec, self.spec.tables[number], memory[number]
        shape = (table.rows, row_bytes(spec.formats[number], table.dim) if spec.formats else table.dim)
        dtype = torch.uint8 if spec.formats else memory[0].dtype
        has_rows = weights.shape == shape and (weights.stride(1) == 1 or 1 in shape[1:] or not weights.numel())
        if not has_rows or weights.dtype != dtype:
            raise RuntimeError(
                f"table {number} must be a {dtype} matrix {list(shape)} with contiguous rows, but is {weights.dtype}"
                f" {list(weights.shape)} with strides {weights.stride()}"
            )
        self._check_device(weights, f"table {number}")
        described = describe(table)
        described.weights = view_of(weights)
        described.format = FORMATS.index(spec.formats[number]) if spec.formats else 0
        described.rate_factor = spec.rate_factors[number] if spec.rate_factors else 1
        for place, slot in enumerate(spec.slots(number)):
            described.state[place] = view_of(arrays[f"table_{number}_{slot.name}"])
        if table.keys:
            described.index = view_of(_aligned(arrays[f"table_{number}_index"])[:-1].view(torch.uint8))
        if spec.track_changes:
            described.changed = view_of(arrays[f"table_{number}_changed"])
        return described

    def _with_optimizers(self, tables: list[TableDescription], optimizers: Sequence[Optimizer]) -> interface.Array:
        settings = [optimizer.values() for optimizer in optimizers]
        for table, optimizer, values in zip(tables, optimizers, settings, strict=False):
            table.optimizer.type = self._kind.optimizers.index(optimizer.kind)
            table.optimizer.settings = ctypes.addressof(values)
        listed = list_of(TableDescription, tables)
        listed.settings = settings
        return listed
