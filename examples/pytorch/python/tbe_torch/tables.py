"""What the modules for training and for serving share: their tensors, lookups, rows, keys and files."""

import ctypes
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import torch
import torch.fx
from torch import Tensor, nn

from . import native
from .engine import Engine, Memory, changed
from .interface import Array, FileCall, KeysCall, LeftOut, list_of, view_of
from .lookup import BatchSizes, look_up
from .options import BOUNDS, ELEMENTS, one_of, whole
from .owner import Owner, index_bytes
from .spec import Spec

Path = str | os.PathLike[str]
Self = TypeVar("Self", bound="Tables")
torch.fx.wrap("look_up")


class KeyCounts(NamedTuple):
    held: int
    admitted: int
    evicted: int
    refused: int
    forgotten: int


class LeftOutRows(NamedTuple):
    """Rows that a load left alone, or, if `table` is -1, rows of a file that it did not use."""

    name: str
    table: int
    first_row: int
    rows: int


class Tables(nn.Module):
    # The format of a state_dict, which PyTorch puts in its metadata. Every earlier one loads too.
    _version = 3

    def __init__(self, spec: Spec, bounds: str, output_dtype: torch.dtype) -> None:
        super().__init__()
        self.features = list(spec.features)
        self.bounds: str = one_of("bounds", bounds, BOUNDS)
        self._table_names = [f"table_{number}" for number in range(len(spec.tables))]
        self._state_names: list[str] = []
        self._keyed = [number for number, table in enumerate(spec.tables) if table.keys]
        # The buffers of each cached table, which stay on the host.
        self._on_host: set[str] = set()
        self._fused = bool(spec.optimizers)
        self._start(replace(spec, output=ELEMENTS[one_of("output_dtype", output_dtype, list(ELEMENTS))]))

    def tables(self) -> list[Tensor]:
        """The tables themselves, not copies. Cached ones are on the host, and current until the next call."""
        if self._on_host and not torch.compiler.is_compiling():
            pending = self._pending_keys()
            self._engine.release()
            self._write_keys(pending)
        return self._weights()

    def forward(
        self, indices: Tensor, offsets: Tensor, weights: Tensor | None = None, batch_sizes: BatchSizes | None = None
    ) -> Tensor:
        """Bag j is `indices[offsets[j]:offsets[j + 1]]`, and bags are ordered by feature, then by sample.

        The result is `[samples, total dim]`. With `batch_sizes`, which are `[feature]` or `[feature][rank]`, it is
        flat: one `[size, dim]` block for each rank and feature, in that order.
        """
        return look_up((self._model, self.bounds), self._tensors(), (indices, offsets, weights, batch_sizes))

    def update_rows(self, tables: Tensor, rows: Tensor, values: Tensor, reset_state: bool = False) -> None:
        """Overwrites row `rows[i]` of table `tables[i]`. `values` are the new rows back to back.

        The last duplicate wins, a row of -1 is dropped, and after an error nothing has changed.
        """
        weights, state, _, _ = self._tensors()
        lists = _table_numbers(tables), rows, values.detach().reshape(-1)
        with torch.no_grad():
            torch.ops.tbe.update_rows(weights, *lists, reset_state, state, self._model)

    def gather_rows(self, table: int, rows: Tensor) -> Tensor:
        """The rows of these ids or keys, in fp32. One that is absent gives zeros."""
        values = rows.new_empty(rows.numel(), self._engine.spec.tables[self._number(table)].dim, dtype=torch.float32)
        lists = torch.full_like(rows, table, dtype=torch.int32), rows, values.view(-1)
        self._engine.call_on_rows("gather_rows", self._memory(), lists)
        return values

    def erase(self, table: int, keys: Tensor) -> None:
        lists = (
            torch.full_like(keys, self._number(table, keyed=True), dtype=torch.int32),
            keys,
            keys.new_empty(0).float(),
        )
        self._engine.call_on_rows("erase", self._memory(), lists)

    def key_counts(self, table: int) -> KeyCounts:
        owner, counts = self._owner(), torch.zeros(len(KeyCounts._fields), dtype=torch.int64, device="cpu")
        if owner.device.type == "cuda":
            torch.cuda.current_stream(owner.device).synchronize()
        owner.call("key_counts", KeysCall(self._number(table, keyed=True), view_of(counts), native.on(owner.device)))
        return KeyCounts(*counts.tolist())

    def synchronize(self) -> None:
        """Waits for a GPU, and raises the first fault that no call has reported yet."""
        owner = self._owner()
        owner.call("synchronize", native.on(owner.device))

    def save(self, path: Path, total_rows: Sequence[int] = ()) -> None:
        """Writes a checkpoint that `tbe::load` reads. A shard gives the rows of its whole tables."""
        totals = list_of(ctypes.c_int64, total_rows)
        self._call_on_files("save", [path], FileCall(total_rows=totals))

    def load(self, paths: Path | Sequence[Path], **options: bool) -> list[LeftOutRows]:
        """Reads a checkpoint, or its shards. The options are the flags of tbe::LoadOptions, and `ignore_checksums`."""
        for name in options:
            one_of("an option of load", name, ("weights_only", "allow_other_settings", "partial", "ignore_checksums"))
        left: list[LeftOutRows] = []
        note = LeftOut(lambda name, *numbers: left.append(LeftOutRows(name.decode(), *numbers)))
        listed = [paths] if isinstance(paths, str | os.PathLike) else paths
        self._call_on_files("load", listed, FileCall(left_out=note, **options))
        changed(self._memory())
        return left

    def _start(self, spec: Spec) -> None:
        self._engine = Engine(spec, self)
        self._model = self._engine.name

    def _add_buffer(self, name: str, tensor: Tensor, table: int, persistent: bool = True) -> None:
        """For a table's weights or state."""
        if self._engine.spec.tables[table].cache_rows:
            self._on_host.add(name)
        self.register_buffer(name, tensor, persistent)

    def _device_of(self, table: int, device: torch.device) -> dict[str, Any]:
        """The arguments that put a new tensor of this table in its place."""
        pinned = device.type == "cuda" and self._engine.spec.tables[table].cache_rows > 0
        return {"device": "cpu", "pin_memory": True} if pinned else {"device": device}

    def _add_records(self, device: torch.device) -> None:
        """The buffers that a state_dict does not hold as they are."""
        spec = self._engine.spec
        sizes = {f"table_{number}_index": (index_bytes(spec.tables[number]), torch.uint8) for number in self._keyed}
        for number, table in enumerate(spec.tables if spec.track_changes else ()):
            sizes[f"table_{number}_changed"] = ((table.rows + 31) // 32, torch.int32)
        for name, (size, dtype) in sizes.items():
            self._state_names.append(name)
            self.register_buffer(name, torch.zeros(size, dtype=dtype, device=device), persistent=False)
        self.register_buffer("_place", torch.empty(0, dtype=torch.uint8, device=device), persistent=False)

    def _clear_records(self) -> None:
        self._engine.release()
        self._engine.leave_history()
        for name in self._state_names:
            if name.endswith(("_index", "_changed")):
                self.get_buffer(name).zero_()

    def _weights(self) -> list[Tensor]:
        own: dict[str, Any] = self._buffers
        return [own[name] if name in own else getattr(self, name) for name in self._table_names]

    def _tensors(self) -> tuple[list[Tensor], list[Tensor], list[Any], Tensor | None]:
        """The tables, their other arrays, the scalars of a step, and the anchor."""
        own: dict[str, Any] = self._buffers
        state = [own[name] for name in self._state_names]
        if not self._fused:
            return self._weights(), state, [None, None, None], None
        anchor: Any = self.anchor
        return self._weights(), state, [own["step"], own["seed"], own["lr"]], anchor

    def _memory(self) -> Memory:
        weights, state, scalars, _ = self._tensors()
        return Memory([*weights, *state], *scalars)

    def _owner(self) -> Owner:
        return self._engine.owner(self._memory(), self.get_buffer("_place").device)

    def _number(self, table: int, keyed: bool = False) -> int:
        if whole("table", table, 0, len(self._table_names) - 1) not in self._keyed and keyed:
            raise ValueError(f"table {table} has no keys")
        return table

    def _read_keys(self, numbers: Sequence[int]) -> dict[int, Tensor]:
        """The `key_state` of these tables, on the host. Tables on "meta" have none."""
        states = {}
        for number in numbers if not self.get_buffer("_place").is_meta else ():
            owner = self._owner()
            call = KeysCall(number, Array(), native.on(owner.device))
            owner.call("read_keys", call)
            states[number] = torch.empty(call.words.cols, dtype=torch.int64, device="cpu")
            call.words = view_of(states[number])
            owner.call("read_keys", call)
        return states

    def _write_keys(self, states: Mapping[int, Tensor]) -> None:
        for number, state in states.items():
            owner, words = self._owner(), state.to("cpu", torch.int64).contiguous()
            owner.call("write_keys", KeysCall(number, view_of(words), native.on(owner.device)))

    def _pending_keys(self) -> dict[int, Tensor]:
        """What the next owner must be given: the counts of a large batch overflow the index, into its owner."""
        tables = self._engine.spec.tables if self._fused and self._engine.has_owner() else ()
        return self._read_keys([number for number, own in enumerate(tables) if own.keys and own.keys.admit_after > 1])

    def _call_on_files(self, name: str, paths: Sequence[Path], call: FileCall) -> None:
        owner, listed = self._owner(), list_of(ctypes.c_char_p, [os.fsencode(path) for path in paths])
        call.paths, call.history = listed, ctypes.addressof(self._engine.history)
        call.on, call.scalars = native.on(owner.device), owner.scalars(*self._memory()[1:])
        owner.call(name, call)

    def _apply(self: Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Only the tables follow a change of dtype, and cached ones stay on the host."""
        pending = self._pending_keys()
        self._engine.release()
        device = fn(self.get_buffer("_place")).device
        tables = {id(table) for table in self._weights() if table.is_floating_point()}
        on_host = {id(self.get_buffer(name)) for name in self._on_host} if device.type == "cuda" else set()
        for table in self._weights():
            if id(table) in tables:
                one_of("a table's dtype", fn(table.detach()[:0]).dtype, list(ELEMENTS))

        def convert(tensor: Tensor) -> Tensor:
            dtype = fn(tensor.new_empty(0)).dtype
            kept = dtype if id(tensor) in tables else tensor.dtype
            if id(tensor) in on_host:
                return (
                    (torch.empty_like(tensor, device="cpu") if tensor.is_meta else tensor.cpu()).to(kept).pin_memory()
                )
            return fn(tensor) if dtype == kept else tensor.to(device)

        was_meta = self.get_buffer("_place").is_meta
        super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        if was_meta:
            self._clear_records()
        if device.type != "meta":
            self._write_keys(pending)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        self._engine.flush()
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for number, words in self._read_keys(self._keyed).items():
            destination[f"{prefix}table_{number}_keys"] = words

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        *_, missing, _, errors = others
        self._engine.release()
        keys = {number: state_dict.pop(f"{prefix}table_{number}_keys", None) for number in self._keyed}
        known_errors = len(errors)
        super()._load_from_state_dict(state_dict, prefix, *others)
        # No delta can lead to these values.
        self._engine.leave_history()
        for number, words in keys.items():
            if words is None:
                missing.append(f"{prefix}table_{number}_keys")
            elif len(errors) == known_errors:
                self._write_keys({number: words})

    def __getstate__(self) -> dict[str, Any]:
        self._engine.flush()
        spec = replace(self._engine.spec, defers=False)
        return {**self.__dict__, "_engine": spec, "_format": self._version, "_pending": self._pending_keys()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version, pending = state.pop("_format", None), state.pop("_pending", {})
        # A pickle has each index as bytes, whose layout is that of the release that wrote it.
        if version != self._version and ("_engine" not in state or state["_keyed"]):
            raise RuntimeError(
                "this module was pickled by another release of tbe_torch. Unpickle it there, and move its state_dict"
            )
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._start(state["_engine"])
        if self.get_buffer("_place").is_cuda:
            self._buffers.update({name: self.get_buffer(name).pin_memory() for name in self._on_host})
        self._write_keys(pending)


def _table_numbers(tables: Tensor) -> Tensor:
    """They are clamped, so that a number too large for int32 is still no table."""
    return tables.clamp(-(2**31), 2**31 - 1).int() if tables.dtype == torch.int64 else tables
