"""The structs of csrc/interface.hpp, field for field. It needs no PyTorch."""

from collections.abc import Sequence
from ctypes import CFUNCTYPE, Structure, addressof, c_char_p, c_float, c_int, c_int64, c_void_p, sizeof
from typing import Any

STATE_SLOTS = 4


def _fields(**types: Any) -> list[tuple[str, Any]]:
    return list(types.items())


class Array(Structure):
    _fields_ = _fields(data=c_void_p, rows=c_int64, cols=c_int64, stride=c_int64)


class On(Structure):
    _fields_ = _fields(stream=c_void_p, threads=c_int, polls=c_int)


class Scalars(Structure):
    _fields_ = _fields(step=c_void_p, seed=c_void_p, lr=c_void_p, max_counter=c_void_p, decay_clocks=c_void_p)


class OptimizerChoice(Structure):
    _fields_ = _fields(type=c_int, settings=c_void_p)


class Slot(Structure):
    _fields_ = _fields(name=c_char_p, initial=c_float, per_weight=c_int, marks_decay=c_int)


class SlotsCall(Structure):
    _fields_ = _fields(optimizer=OptimizerChoice, count=c_int, slots=Slot * STATE_SLOTS)


class TableDescription(Structure):
    _fields_ = (
        _fields(name=c_char_p, dim=c_int64, padding_row=c_int64, id=c_int64, first_row=c_int64, cache_rows=c_int64)
        + _fields(placement=c_int, format=c_int, admit_after=c_int, eviction=c_int, evict_after=c_int64)
        + _fields(low=c_float, high=c_float, rate_factor=c_float, optimizer=OptimizerChoice, weights=Array)
        + _fields(state=Array * STATE_SLOTS, changed=Array, index=Array)
    )


class Description(Structure):
    _fields_ = (
        _fields(tables=Array, features=Array, poolings=Array, tracks_changes=c_int, rounding=c_int)
        + _fields(max_gradient=c_float, allow_not_finite=c_int, scalars=Scalars)
        + _fields(layout=c_void_p, on=On, owner=c_void_p)
    )


class LookupCall(Structure):
    _fields_ = (
        _fields(indices=c_void_p, index_count=c_int64, offsets=c_void_p, offset_count=c_int64)
        + _fields(offsets_are_64_bit=c_int, bounds=c_int, weights=c_void_p, sizes=c_void_p, size_count=c_int64)
        + _fields(ranks=c_int, plan=c_void_p, values=Array, on=On, weight_gradient=c_void_p, result=c_void_p)
    )


class Gradient(Structure):
    _fields_ = _fields(buffer=c_void_p, tables=Array, rows=Array, starts=Array, values=Array, marks=Array) + _fields(
        count=c_void_p, prefetched=c_int
    )


class GradientsCall(Structure):
    _fields_ = _fields(gradients=Array, on=On, result=c_void_p, dense=Array)


class BufferCall(Structure):
    _fields_ = _fields(buffer=c_void_p)


class RowsCall(Structure):
    _fields_ = _fields(tables=Array, rows=Array, values=Array, reset_state=c_int, on=On)


class TableCall(Structure):
    _fields_ = _fields(table=c_int, values=Array, on=On, first_row=c_int64)


class RanksCall(Structure):
    _fields_ = _fields(keys=Array, result=Array, ranks=c_int, on=On)


LeftOut = CFUNCTYPE(None, c_char_p, c_int, c_int64, c_int64)


class FileCall(Structure):
    _fields_ = _fields(
        paths=Array, formats=Array, total_rows=Array, weights_only=c_int, allow_other_settings=c_int
    ) + _fields(partial=c_int, ignore_checksums=c_int, history=c_void_p, left_out=LeftOut, on=On)


class PermuteCall(Structure):
    _fields_ = _fields(widths=Array, input_blocks=Array, order=Array, output_blocks=Array) + _fields(
        backward=c_int, sources=Array, targets=Array, on=On
    )


def list_of(element: Any, values: Sequence[Any]) -> Array:
    """A copy of the values, which lasts as long as the result. A struct that is given the result does not keep it."""
    copy = (element * len(values))(*values)
    array = Array(addressof(copy), 1, len(values), len(values))
    array.kept = copy
    return array


def assertions() -> str:
    """C++ that compiles only if each struct there has the same size, and each field the same place, size and kind."""
    kinds = {c_float: "f", c_int: "i", c_int64: "i", c_void_p: "p", c_char_p: "p", LeftOut: "p"}
    lines = ['#include "interface.hpp"']
    for name, struct in globals().items():
        if isinstance(struct, type) and Structure in struct.__bases__:
            lines.append(f'static_assert(sizeof(tbe_torch::{name}) == {sizeof(struct)}, "{name} has another size");')
            for field, own in struct._fields_:  # type: ignore[attr-defined]
                place = getattr(struct, field)
                lines.append(f"TBE_TORCH_FIELD({name}, {field}, {place.offset}, {place.size}, '{kinds.get(own, 's')}')")
    return "\n".join([*lines, ""])
