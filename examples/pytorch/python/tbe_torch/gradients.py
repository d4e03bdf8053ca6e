"""Sparse gradients of a module's tables, and the library's buffers that hold them."""

import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from . import interface, native
from .interface import BufferCall
from .native import view_of
from .spec import Spec

_MOST_SPARE_BUFFERS = 4


def _delete(kind: str, device: torch.device, addresses: list[int]) -> None:
    while addresses:
        native.common(f"delete_{kind}", device, BufferCall(addresses.pop()))


class BufferPool:
    """Lends tbe::GradientBuffers or tbe::PlanBuffers, and keeps a few so that a steady step allocates nothing."""

    def __init__(self, kind: str, device: torch.device) -> None:
        self.kind, self.device = kind, device
        self._spare: list[int] = []
        weakref.finalize(self, _delete, kind, device, self._spare).atexit = False

    def lend(self) -> "Buffer":
        try:
            return Buffer(self, self._spare.pop())
        except IndexError:
            call = BufferCall()
            native.common(f"new_{self.kind}", self.device, call)
            return Buffer(self, call.buffer)

    def take_back(self, address: int) -> None:
        if len(self._spare) >= _MOST_SPARE_BUFFERS:
            return _delete(self.kind, self.device, [address])
        if self.kind == "plan":
            native.common("clear_plan", self.device, BufferCall(address))
        return self._spare.append(address)


class Buffer:
    """It goes back to its pool when nothing refers to it, not even a tensor over its memory."""

    def __init__(self, pool: BufferPool, address: int) -> None:
        self.pool, self.address = pool, address

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # While Python exits, the modules that this needs may have gone.
        if not is_finalizing():
            self.pool.take_back(self.address)


class Entries(NamedTuple):
    """The arrays of a compact tbe::SparseGradient, sorted by table, with each row once."""

    rows: Tensor
    starts: Tensor
    tables: Tensor
    values: Tensor
    # Which entries are keys that the lookup read. It is empty if all are to be trained.
    marks: Tensor


DTYPES = torch.int64, torch.int64, torch.int32, torch.float32, torch.uint8


class Gradient:
    """The gradient of the tables that are `trained`. Its entries for any others are to be ignored.

    The values of one that is in a buffer are written out only if `entries` is asked for.
    """

    def __init__(self, spec: Spec, trained: frozenset[int], source: Buffer | Entries, is_counted: bool = False) -> None:
        """`is_counted` says that a step must not count these keys as used."""
        self.spec, self.trained, self.is_counted = spec, trained, is_counted
        self._buffer = source if isinstance(source, Buffer) else None
        self.is_exact = False
        # The plan whose rows must stay until this has been applied.
        self.plan: Buffer | None = None
        if isinstance(source, Entries):
            self.entries = source

    @staticmethod
    def of_rows(spec: Spec, table: int, rows: Tensor, values: Tensor, is_counted: bool = False) -> "Gradient":
        starts = torch.arange(len(rows), device=rows.device) * spec.tables[table].dim
        numbers, marks = torch.full_like(rows, table, dtype=torch.int32), rows.new_empty(0, dtype=torch.uint8)
        entries = Entries(rows.contiguous(), starts, numbers, values.float().reshape(-1), marks)
        gradient = Gradient(spec, frozenset([table]), entries, is_counted)
        gradient.is_exact = True
        return gradient

    @functools.cached_property
    def entries(self) -> Entries:
        """They lie in the buffer itself. On a GPU this waits for their number."""
        assert self._buffer is not None
        view, device = interface.Gradient(self._buffer.address), self._buffer.pool.device
        native.common("view_gradient", device, view)
        self.is_counted = bool(view.prefetched)
        count = max(int(native.tensor_over(interface.Array(view.count, 1, 1), torch.int32, device)), 0)
        view.rows.cols = view.starts.cols = view.tables.cols = count
        view.marks.cols = min(view.marks.cols, count)
        arrays = view.rows, view.starts, view.tables, view.values, view.marks
        own = Entries(*(native.tensor_over(*pair, device, self._buffer) for pair in zip(arrays, DTYPES, strict=True)))
        floats = int(own.starts[-1]) + self.spec.tables[int(own.tables[-1])].dim if count else 0
        return own._replace(values=own.values[:floats])

    @functools.cached_property
    def _firsts(self) -> list[tuple[int, int]]:
        """For each table, and then for the end: the first entry and the first float."""
        tables, numbers = self.spec.tables, self.entries.tables
        counts = [len(numbers)] if len(tables) == 1 else torch.bincount(numbers, minlength=len(tables)).tolist()
        floats = (count * table.dim for count, table in zip(counts, tables, strict=True))
        return list(zip(*(itertools.accumulate(own, initial=0) for own in (counts, floats)), strict=True))

    def rows_of(self, table: int) -> tuple[Tensor, Tensor]:
        """Views of one table's rows or keys, and of their values as a matrix."""
        (first, start), (last, end) = self._firsts[table : table + 2]
        return self.entries.rows[first:last], self.entries.values[start:end].view(-1, self.spec.tables[table].dim)

    def sparse(self, table: int) -> Tensor:
        rows, values = self.rows_of(table)
        shape = self.spec.tables[table].rows, self.spec.tables[table].dim
        return torch.sparse_coo_tensor(rows[None], values, shape, is_coalesced=True, check_invariants=False)

    def only(self, trained: frozenset[int]) -> "Gradient":
        """The same memory, as the gradient of fewer tables."""
        if trained >= self.trained:
            return self
        narrower = Gradient(self.spec, self.trained & trained, self._buffer or self.entries, self.is_counted)
        narrower.plan = self.plan
        return narrower

    def by_table(self) -> list["Gradient"]:
        """Parts that have no entry to ignore."""
        if self.is_exact:
            return [self]
        parts = [Gradient.of_rows(self.spec, own, *self.rows_of(own), self.is_counted) for own in sorted(self.trained)]
        for table, part in zip(sorted(self.trained), parts, strict=True):
            marks = self.entries.marks[self._firsts[table][0] : self._firsts[table + 1][0]]
            part.entries, part.plan = part.entries._replace(marks=marks), self.plan
        return parts

    def view(self) -> interface.Gradient:
        if self._buffer is not None:
            return interface.Gradient(self._buffer.address)
        rows, starts, tables, values, marks = map(view_of, self.entries)
        self._count = self.entries.tables.new_tensor(rows.cols)
        return interface.Gradient(None, tables, rows, starts, values, marks, self._count.data_ptr(), self.is_counted)


def trained_in(parts: Sequence[Gradient]) -> frozenset[int]:
    return parts[0].trained if len(parts) == 1 else frozenset().union(*(part.trained for part in parts))


def aligned(parts: Sequence[Gradient]) -> list[Gradient]:
    """The same sum, in parts that have no entry to ignore in a table that one of them trains."""
    if len(parts) == 1:
        return list(parts) if parts[0].trained else []
    trained = trained_in(parts)
    return [own for part in parts if part.trained for own in ([part] if part.trained == trained else part.by_table())]
