"""The structs of csrc/interface.hpp, field for field."""

from collections.abc import Sequence
from ctypes import CFUNCTYPE, Structure, addressof, c_char_p, c_float, c_int, c_int64, c_void_p
from typing import Any

from torch import Tensor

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
    _fields_ = _fields(tables=Array, features=Array, poolings=Array, tracks_changes=c_int) + _fields(
        rounding=c_int, max_gradient=c_float, allow_not_finite=c_int, on=On, owner=c_void_p
    )


class LookupCall(Structure):
    _fields_ = (
        _fields(indices=c_void_p, index_count=c_int64, offsets=c_void_p, offset_count=c_int64, weights=c_void_p)
        + _fields(sizes=c_void_p, size_count=c_int64, ranks=c_int, offsets_are_64_bit=c_int, bounds=c_int)
        + _fields(values=Array, on=On, scalars=Scalars, weight_gradient=c_void_p)
    )


class Gradient(Structure):
    _fields_ = _fields(tables=Array, rows=Array, starts=Array, values=Array, marks=Array, count=c_void_p)


class GradientsCall(Structure):
    _fields_ = _fields(gradients=Array, result=Gradient, dense=Array, on=On, scalars=Scalars)


class RowsCall(Structure):
    _fields_ = _fields(tables=Array, rows=Array, values=Array, reset_state=c_int, on=On, scalars=Scalars)


class TableCall(Structure):
    _fields_ = _fields(table=c_int, first_row=c_int64, values=Array, on=On, scalars=Scalars)


class KeysCall(Structure):
    _fields_ = _fields(table=c_int, words=Array, on=On)


LeftOut = CFUNCTYPE(None, c_char_p, c_int, c_int64, c_int64)


class FileCall(Structure):
    _fields_ = (
        _fields(paths=Array, formats=Array, total_rows=Array, weights_only=c_int, allow_other_settings=c_int)
        + _fields(partial=c_int, ignore_checksums=c_int, history=c_void_p, left_out=LeftOut)
        + _fields(on=On, scalars=Scalars)
    )


class PermuteCall(Structure):
    _fields_ = _fields(widths=Array, input_blocks=Array, order=Array, output_blocks=Array) + _fields(
        backward=c_int, sources=Array, targets=Array, on=On
    )


def view_of(tensor: Tensor) -> Array:
    """Of a matrix with contiguous rows, or of any contiguous tensor."""
    if tensor.dim() == 2:
        rows, cols = tensor.shape
        return Array(tensor.data_ptr(), rows, cols, tensor.stride(0) if rows > 1 else cols)
    return Array(tensor.data_ptr(), 1, tensor.numel(), tensor.numel())


def list_of(element: Any, values: Sequence[Any]) -> Array:
    """A copy of the values, which lasts as long as the result. A struct that is given the result does not keep it."""
    copy = (element * len(values))(*values)
    array = Array(addressof(copy), 1, len(values), len(values))
    array.kept = copy
    return array
