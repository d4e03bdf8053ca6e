"""What the modules for training and for serving share: their tensors, lookups, rows, keys and files."""

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.fx
from torch import Tensor, nn

from . import internals, native
from .batch import Batch, BatchSizes, flatten
from .engine import Engine, LiveKeys
from .interface import FileCall, LeftOut, TableCall, list_of
from .keys import KeyState, notes_for
from .kinds import COMMON_UNIT
from .operators import look_up, new_engine, register
from .options import BOUNDS, ELEMENTS, one_of, whole
from .owner import Owner
from .spec import INDEX_SEAL, Array, Spec
from .training import Trainer

Path = str | os.PathLike[str]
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


def cast_of(convert: Callable[[Tensor], Tensor], like: Tensor) -> torch.dtype | None:
    """The type that a conversion gives to real numbers, or None if it keeps theirs."""
    first, second = (convert(like.new_empty(0, dtype=own)).dtype for own in (torch.float32, torch.float64))
    return first if first == second else None


class Tables(internals.Module):
    _handle: Tensor

    def __init__(self, spec: Spec, bounds: str, output_dtype: torch.dtype, device: torch.device | str | None) -> None:
        """A subclass then adds the tables, and calls `_hold`."""
        super().__init__()
        self.features = list(spec.features)
        self.bounds: str = one_of("bounds", bounds, BOUNDS)
        self.output_dtype: torch.dtype = one_of("output_dtype", output_dtype, list(ELEMENTS))
        self._table_names = [f"table_{number}" for number in range(len(spec.tables))]
        self._start(spec)
        try:
            place = torch.empty(0, device=device).device
        except (RuntimeError, TypeError, AssertionError) as error:
            raise ValueError(f"device {device!r} cannot be used: {error}") from None
        self.register_buffer("_handle", torch.zeros(1, dtype=torch.uint8, device=place), persistent=False)
        for array in spec.arrays:
            self.register_buffer(array.name, self._fresh(array), persistent=array.is_saved and self._saves_state)
        for number in spec.keyed:
            holder, name = self._place_of_keys(number)
            # It is a name for tools that list a module's buffers. A state_dict has the keys in its place.
            holder.register_buffer(name, torch.empty(0, dtype=torch.int64, device=place))

    def tables(self) -> list[Tensor]:
        """The tables themselves, not copies. Cached ones are on the host, and current until the next call."""
        if not torch.compiler.is_compiling() and any(self._is_on_host(n) for n in range(len(self._table_names))):
            self._engine.release()
        return self._weights()

    def forward(
        self, indices: Tensor, offsets: Tensor, weights: Tensor | None = None, batch_sizes: BatchSizes | None = None
    ) -> Tensor:
        """Bag j is `indices[offsets[j]:offsets[j + 1]]`, and bags are ordered by feature, then by sample.

        The result is `[samples, total dim]`. With `batch_sizes`, which are `[feature]` or `[feature][rank]`, it is
        flat: one `[size, dim]` block for each rank and feature, in that order.
        """
        return look_up(self._source(indices), (indices, offsets, weights, batch_sizes))

    def prefetch(
        self, indices: Tensor, offsets: Tensor, weights: Tensor | None = None, batch_sizes: BatchSizes | None = None
    ) -> None:
        """Admits a batch's keys, fills the caches and sorts its ids, for a later lookup of these very tensors."""
        engine = self._bind()
        if isinstance(engine, Trainer) and engine.spec.keyed and engine.ranks() is not None:
            raise RuntimeError("under DistributedDataParallel, prefetch would give each rank other keys. Leave it out")
        sizes, ranks = (None, 1) if batch_sizes is None else flatten(batch_sizes)
        with engine.turn:
            if engine.spec.optimizers:
                engine.owner().train_only(frozenset(n for n, table in enumerate(engine.tables) if table.requires_grad))
            engine.prefetch(Batch(indices, offsets, weights, sizes, ranks, self.bounds))

    def update_rows(self, tables: Tensor, rows: Tensor, values: Tensor, reset_state: bool = False) -> None:
        """Overwrites row `rows[i]` of table `tables[i]`. `values` are the new rows back to back.

        The last duplicate wins, a row of -1 is dropped, and after an error nothing has changed.
        """
        # The numbers are clamped, so that one that is too large for int32 is still no table.
        numbers = tables.clamp(-(2**31), 2**31 - 1).int() if tables.dtype == torch.int64 else tables
        lists = numbers, rows, values.detach().reshape(-1)
        with torch.no_grad():
            torch.ops.tbe.update_rows(self._memory(), *lists, reset_state, self._handle, self._model)

    def gather_rows(self, table: int, rows: Tensor) -> Tensor:
        """The rows of these ids or keys, in fp32. One that is absent gives zeros."""
        values = rows.new_empty(rows.numel(), self._engine.spec.tables[self._number(table)].dim, dtype=torch.float32)
        self._owner().call_on_rows(
            "gather_rows", (torch.full_like(rows, table, dtype=torch.int32), rows), values.view(-1)
        )
        return values

    def erase(self, table: int, keys: Tensor) -> None:
        numbers = torch.full_like(keys, self._number(table, keyed=True), dtype=torch.int32)
        with self._engine.turn:
            self._owner().call_on_rows("erase", (numbers, keys), keys.new_empty(0).float())
            self._engine.changes += 1

    def key_counts(self, table: int) -> KeyCounts:
        owner, counts = self._owner(), torch.zeros(len(KeyCounts._fields), dtype=torch.int64, device="cpu")
        if owner.device.type == "cuda":
            torch.cuda.current_stream(owner.device).synchronize()
        owner.call("key_counts", TableCall(self._number(table, keyed=True), native.view_of(counts)))
        return KeyCounts(*counts.tolist())

    def grow(self, table: int, rows: int) -> None:
        """Raises the capacity of a keyed table. Every key keeps its values, its state and its score."""
        engine, described = self._bind(), self._engine.spec.tables[self._number(table, keyed=True)]
        tables = list(engine.spec.tables)
        tables[table] = replace(described, rows=whole("rows", rows, described.rows))
        spec, weights = replace(engine.spec, tables=tuple(tables)), self._weights()[table]
        with engine.turn, torch.no_grad(), self._converting(engine.device):
            words = engine.owner().read_keys(table)
            # All memory comes first, so that a table which cannot fit is left as it was.
            grown = {own.name: self._fresh(own) for own in spec.arrays if own.name.startswith(f"table_{table}_")}
            larger = torch.zeros(rows, weights.shape[1], dtype=weights.dtype, **self._place_of(table))
            engine.release()
            larger[: described.rows] = weights
            weights.data = larger
            for name, tensor in grown.items():
                if not name.endswith("_index"):
                    old = self.get_buffer(name)
                    tensor[: len(old)] = old
                setattr(self, name, tensor)
            engine.spec, self._model = spec, spec.text()
            engine.saved_keys.pop(table, None)
            engine.carry_keys(engine.pending_keys() | {table: words})
            self._hold()
            self._owner()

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
        self._engine.stage = None
        # The library has written these behind PyTorch's back.
        torch.autograd.graph.increment_version([own for own in self._engine.arrays.values() if own.dim() == 0])
        self._engine.note_change()
        return left

    # The module and its engine.

    # Whether a state_dict has the optimizer's state, and whether its keys have room for the notes of many ranks.
    _saves_state = True
    _may_be_sharded = False

    def _start(self, spec: Spec) -> None:
        self._engine, self._model = new_engine(spec, self), spec.text()
        self._array_names = [array.name for array in spec.arrays]

    def _weights(self) -> list[Tensor]:
        return internals.tensors_of(self, self._table_names)

    def _place_of_keys(self, table: int) -> tuple[nn.Module, str]:
        return self, f"table_{table}_keys"

    def _memory(self) -> list[Tensor]:
        return self._weights() + internals.tensors_of(self, self._array_names)

    def _source(self, example: Any) -> tuple[Any, ...]:
        """For `look_up`. A tracer, which `example` may show, gets no engine."""
        is_traced = torch.compiler.is_compiling() or isinstance(example, torch.fx.Proxy)
        if is_traced:
            internals.watch_for_unfreezing(self)
        *arrays, handle = internals.tensors_of(self, [*self._array_names, "_handle"])
        settings = self.bounds, self.training, self.output_dtype
        return None if is_traced else self._engine, self._weights() + arrays, handle, self._model, settings

    def _hold(self) -> None:
        """Call it when the module has new tensors."""
        self._engine.hold(self._memory(), self._handle.device)
        register(self._handle, self._model, self._engine)

    def _bind(self) -> Engine:
        self._engine.bind(self._memory(), self._handle.device)
        return self._engine

    def _owner(self) -> Owner:
        return self._bind().owner()

    def _number(self, table: int, keyed: bool = False) -> int:
        if whole("table", table, 0, len(self._table_names) - 1) not in self._engine.spec.keyed and keyed:
            raise ValueError(f"table {table} has no keys")
        return table

    def _is_on_host(self, table: int | None, device: torch.device | None = None) -> bool:
        """A cached table and its state stay there."""
        is_cached = table is not None and self._engine.spec.tables[table].cache_rows > 0
        return is_cached and (device or self._handle.device).type == "cuda"

    def _place_of(self, table: int | None) -> dict[str, Any]:
        """The arguments that put a new tensor of this table in its place."""
        return {"device": "cpu", "pin_memory": True} if self._is_on_host(table) else {"device": self._handle.device}

    def _fresh(self, array: Array) -> Tensor:
        return array.reset(torch.empty(array.shape, dtype=array.dtype, **self._place_of(array.table)))

    def _reset_arrays(self, chosen: Callable[[Array], bool] = lambda _: True) -> None:
        self._engine.release(keeps_keys=False)
        self._engine.leave_history()
        for array in filter(chosen, self._engine.spec.arrays):
            array.reset(self.get_buffer(array.name))
        self._engine.forget_writes(self._engine.spec.keyed)

    def _call_on_files(self, name: str, paths: Sequence[Path], call: FileCall) -> None:
        with self._engine.turn:
            owner, listed = self._owner(), list_of(ctypes.c_char_p, [os.fsencode(path) for path in paths])
            call.paths, call.history, call.on = listed, ctypes.addressof(self._engine.history), native.on(owner.device)
            owner.call(name, call)

    def _to_copy(self) -> list[Tensor]:
        """Writing to these, and then calling the engine's `settle`, makes the module a copy of another."""
        engine = self._bind()
        keys = [self._live_keys(number) for number in engine.spec.keyed]
        self.tables()
        state = [engine.arrays[array.name] for array in engine.spec.arrays if not array.name.endswith("_index")]
        tables = engine.tables if isinstance(engine, Trainer) or engine.spec.formats else []
        return [torch.atleast_1d(own.detach()) for own in (*tables, *state, *keys) if own.numel() and not own.is_meta]

    # Conversions.

    def _convert(self, convert: Callable[[Tensor], Tensor], proceed: Callable[..., Any]) -> None:
        """Only the tables and the output follow a change of dtype. All else is moved as it is, even by `to_empty`."""
        probe = self._handle.new_empty(0)
        device, keeps_place = convert(probe).device, convert(probe) is probe
        if (dtype := cast_of(convert, self._handle)) is not None:
            self._take_dtype(dtype)
        tables = {id(table): number for number, table in enumerate(self._weights())}
        homes = tables | {id(self.get_buffer(array.name)): array.table for array in self._engine.spec.arrays}

        def move(tensor: Tensor) -> Tensor:
            is_table = id(tensor) in tables or id(tensor) not in homes
            if self._is_on_host(homes.get(id(tensor)), device):
                dtype = convert(tensor.new_empty(0)).dtype if is_table else tensor.dtype
                return (
                    (torch.empty_like(tensor, device="cpu") if tensor.is_meta else tensor.cpu()).to(dtype).pin_memory()
                )
            if is_table or (keeps_place and convert(tensor.new_empty(0)).dtype == tensor.dtype):
                return convert(tensor)
            return torch.empty_like(tensor, device=device) if tensor.is_meta else tensor.to(device)

        with self._converting(device):
            before = self._handle.device
            self._engine.release(keeps_keys=device.type != "meta")
            proceed(move)
            if before != device:
                self._engine.saved_keys.clear()
            if before.type == "meta":
                self._reset_arrays()
            self._hold()

    @contextlib.contextmanager
    def _converting(self, device: torch.device) -> Iterator[None]:
        """While the tables get new memory on one device, their gradient is set aside, so that it stays sparse."""
        engine = self._engine
        engine.settle()
        if not isinstance(engine, Trainer) or not engine.spec.optimizers or device != self._handle.device:
            yield
            return
        parts = engine.take_gradient()
        engine.clear_gradient()
        try:
            yield
        finally:
            engine.show_gradient(parts)

    def _take_dtype(self, dtype: torch.dtype) -> None:
        self.output_dtype = one_of("a table's dtype", dtype, list(ELEMENTS))

    def _follow_tables(self) -> None:
        """After `load_state_dict(assign=True)`, which may bring the tables from "meta" or from another device."""
        tables = [table for number, table in enumerate(self._weights()) if not self._is_on_host(number)]
        device = next((table.device for table in tables if not table.is_meta), self._handle.device)
        if device != self._handle.device:
            self._handle = torch.zeros_like(self._handle, device=device)
            self._engine.saved_keys.clear()
        for array in self._engine.spec.arrays:
            tensor = self.get_buffer(array.name)
            if tensor.is_meta or (tensor.device != device and not self._is_on_host(array.table)):
                setattr(self, array.name, self._fresh(array) if tensor.is_meta else tensor.to(device))
        self._hold()

    # Saving and loading.

    def _live_keys(self, table: int) -> Tensor:
        notes = notes_for(self._engine.spec.tables[table], self._may_be_sharded)
        return LiveKeys.of(self._bind(), table, notes)

    def _key_names(self, prefix: str) -> dict[int, str]:
        return {number: f"{prefix}table_{number}_keys" for number in self._engine.spec.keyed}

    def _amend_saved(self, state: dict[str, Any], prefix: str) -> None:
        self._engine.flush()
        state.update({name: self._live_keys(number) for number, name in self._key_names(prefix).items()})

    def _read_keys(self, state: dict[str, Any], names: Mapping[int, str]) -> dict[int, KeyState | Tensor]:
        """Takes the keys out of a state_dict, and leaves what stands for them among the buffers."""
        keys: dict[int, KeyState | Tensor] = {}
        for number, name in names.items():
            if name in state:
                saved, capacity = state[name].detach(), self._engine.spec.tables[number].rows
                state[name] = saved.new_empty(0)
                if not saved.is_meta:
                    # Up to format version 3 they were the words of C++'s `key_state`.
                    keys[number] = saved if saved.dim() == 1 else KeyState.of_tensor(saved.clone(), capacity)
        return keys

    def _write_keys(self, keys: Mapping[int, KeyState | Tensor]) -> None:
        """If one table's keys are damaged, every table keeps those that it had."""
        if not keys or self._handle.is_meta:
            return
        engine = self._bind()
        indexes = [engine.arrays[f"table_{number}_index"] for number in keys]
        engine.forget_writes(keys)
        is_whole = len(keys) > 1 and all(index[-1] == INDEX_SEAL for index in indexes)
        before = {number: engine.owner().read_keys(number) for number in keys if is_whole}
        seed = engine.arrays.get("seed", self._handle).clone()
        try:
            for number, state in keys.items():
                engine.take_keys(number, state)
        except RuntimeError:
            for number, words in before.items():
                engine.take_keys(number, words)
            engine.arrays.get("seed", self._handle).copy_(seed)
            raise

    def _load(self, loading: internals.Loading) -> None:
        state, prefix, known_errors = loading.state, loading.prefix, len(loading.errors)
        shapes = {prefix + name: own.shape for name, own in zip(self._table_names, self._weights(), strict=True)}
        fits = all(state[name].shape == shape for name, shape in shapes.items() if name in state)
        names = self._key_names(prefix)
        keys = self._read_keys(state, names if fits else {})
        # Keys go first, so that damaged ones leave the rows as they were.
        if not loading.assigns:
            self._write_keys(keys)
        self._engine.release()
        self._engine.leave_history()
        loading.proceed()
        if loading.assigns and len(loading.errors) == known_errors:
            self._follow_tables()
            self._write_keys(keys)
        else:
            self._hold()

    def __getstate__(self) -> dict[str, Any]:
        engine = self._engine
        engine.settle()
        engine.flush()
        guests = engine.guests if isinstance(engine, Trainer) else None
        return self.__dict__ | {"_engine": (self.FORMAT, engine.spec, engine.pending_keys(), guests)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = state.get("_engine")
        # A pickle has each index as bytes, whose layout is that of the release that wrote it.
        if not isinstance(saved, tuple) or saved[0] != self.FORMAT:
            raise RuntimeError(
                "this module was pickled by another release of tbe_torch. Unpickle it there, and move its state_dict"
            )
        _, spec, pending, guests = saved
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._start(spec)
        self._engine.carry_keys(pending)
        if isinstance(self._engine, Trainer):
            self._engine.guests = guests
        homes = [*range(len(spec.tables)), *(array.table for array in spec.arrays)]
        for tensor, table in zip(self._memory(), homes, strict=True):
            if self._is_on_host(table):
                tensor.data = tensor.data.pin_memory()
        self._hold()


def precompile(model: nn.Module, device: torch.device | str | None = None) -> None:
    """Compiles all that a model's tables need and the wheel lacks. For a model on "meta", name the `device`."""
    for module in model.modules():
        # TorchRec keeps its kernels out of a model's list of modules.
        for own in getattr(module, "_unlisted_tables", [module]):
            if isinstance(own, Tables):
                place = torch.device(device or ("cpu" if own._handle.is_meta else own._handle.device))
                for unit in (COMMON_UNIT, *own._engine.spec.owner_kind(own._weights()[0].dtype).units()):
                    native.library(unit, place)
