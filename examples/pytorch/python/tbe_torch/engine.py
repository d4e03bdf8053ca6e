"""Keeps a C++ owner over one module's tensors, wherever PyTorch puts them and whoever writes to them."""

import collections
import ctypes
import operator
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from . import native
from .batch import Batch
from .gradients import Buffer, BufferPool
from .interface import LookupCall
from .internals import no_torch_function, writes_to
from .keys import SEED, KeyState
from .owner import Owner, forms_of
from .spec import INDEX_SEAL, Spec

_NO_HISTORY = (0, 0, -1)
_MOST_PLANS = 16


@dataclass
class SavedKeys:
    """The tensor that stands for a table's keys in a state_dict."""

    tensor: Tensor
    # The engine's `changes` and PyTorch's count of writes, as of when the tensor last agreed with the index.
    changes: int = -1
    writes: int = 0
    # What is written to it may belong to other ranks, so only all of them together can take it.
    is_routed: bool = False

    def was_written(self) -> bool:
        return writes_to(self.tensor) != self.writes


def _identity(batch: Batch) -> list[Any]:
    return [own if own is None else (own.data_ptr(), own.numel(), writes_to(own)) for own in batch[:3]] + [*batch[3:5]]


class Engine:
    def __init__(self, spec: Spec, module: nn.Module | None = None) -> None:
        self.spec = spec
        self.module: Callable[[], Any] = weakref.ref(module) if module is not None else lambda: None
        self.history = (ctypes.c_int64 * 3)(*_NO_HISTORY)
        self.tables: Sequence[Tensor] = ()
        self.arrays: dict[str, Tensor] = {}
        self.device = native.CPU
        # The calls that may have changed keys, and those of them that were steps.
        self.changes = self.steps = 0
        self.saved_keys: dict[int, SavedKeys] = {}
        # The Stage that its lookups share.
        self.stage: Any = None
        # Held for all that changes keys, since a loader thread may prefetch.
        self.turn = threading.RLock()
        self._memory: list[Tensor] = []
        self._places: list[int] = []
        self._owner: Owner | None = None
        self._indexes: list[Tensor] = []
        self._index_writes: list[int] = []
        self._carried_keys: dict[int, Tensor] = {}
        self._plans: collections.deque[tuple[list[Any], Batch, Buffer]] = collections.deque(maxlen=_MOST_PLANS)
        self._plan_pool: BufferPool | None = None

    def bind(self, memory: list[Tensor], device: torch.device, by_address: bool = False) -> None:
        """`memory` has the tables and the Spec's arrays. `by_address` lets a graph's aliases stand for them."""
        places = [*map(Tensor.data_ptr, memory), *map(Tensor.numel, memory)]
        if places == self._places and (by_address or all(map(operator.is_, memory, self._memory))):
            return
        with self.turn:
            if self._owner is not None and self._owner.forms != forms_of(memory):
                addresses = set(places[: len(memory)])
                self.release(keeps_keys=all(index.data_ptr() in addresses for index in self._indexes))
            self.hold(memory, device)
            self._places = places

    def hold(self, memory: list[Tensor], device: torch.device) -> None:
        """Takes note of the tensors, which need not have any memory yet."""
        count = len(self.spec.tables)
        # An alias keeps the owner's memory alive even if the tensor's `data` is replaced.
        self._memory, self._aliases, self._places = memory, [tensor.detach() for tensor in memory], []
        self.tables, self.device = memory[:count], device
        self.arrays = {array.name: own for array, own in zip(self.spec.arrays, memory[count:], strict=False)}
        self._indexes = [self.arrays[f"table_{number}_index"] for number in self.spec.keyed]

    def owner(self) -> Owner:
        """That of the tensors which were last bound."""
        if self.spec.keyed:
            self._notice_index_writes()
            self.settle()
        return self._owner or self._made_owner()

    def release(self, keeps_keys: bool = True) -> None:
        """Call it before the tensors move, or a cached one is written."""
        with self.turn:
            if self._owner is not None:
                self._owner.flush()
                # Only the owner knows which keys have gone since the last delta, so no delta can follow that one.
                if self.spec.track_changes and self.spec.keyed:
                    self.leave_history()
            self._carried_keys = self.pending_keys() if keeps_keys else {}
            self._owner, self._places, self.stage = None, [], None
            self._plans.clear()
            self.changes += 1

    def flush(self) -> None:
        if self._owner is not None:
            self._owner.flush()

    def leave_history(self) -> None:
        self.history[:] = list(_NO_HISTORY)

    def note_change(self) -> None:
        """Tells autograd too, which then refuses a gradient that needs the old values."""
        self.changes += 1
        torch.autograd.graph.increment_version(self.tables)

    # Keys.

    def pending_keys(self) -> dict[int, Tensor]:
        """What the next owner must be given: the counts of a large batch overflow the index, into its owner."""
        if self._owner is None:
            return self._carried_keys
        tables = enumerate(self.spec.tables if self.spec.optimizers else ())
        is_same = self._index_writes == list(map(writes_to, self._indexes))
        return {n: self._owner.read_keys(n) for n, own in tables if own.keys and own.keys.admit_after > 1 and is_same}

    def carry_keys(self, words: dict[int, Tensor]) -> None:
        self._carried_keys = words

    def current_keys(self, table: int, notes: int | None = None) -> Tensor:
        """The table's SavedKeys, up to date unless they have been written to. The first call says how many notes."""
        capacity = self.spec.tables[table].rows
        with self.turn, torch.inference_mode(False):
            if notes is not None and table not in self.saved_keys:
                tensor = torch.empty(capacity + notes, 3, dtype=torch.int64, device=self.device)
                self.saved_keys[table] = SavedKeys(tensor)
            saved = self.saved_keys[table]
            if not saved.was_written() and not saved.tensor.is_meta:
                self._notice_index_writes()
                if saved.changes != self.changes:
                    words = (self._owner or self._made_owner()).read_keys(table)
                    KeyState.of_words(words, int(self.arrays.get("seed", 0))).write(saved.tensor.data, capacity)
                    saved.changes = self.changes
            return saved.tensor

    def take_keys(self, table: int, state: KeyState | Tensor) -> None:
        """Replaces a table's keys. A tensor has the words of C++'s `key_state`."""
        with self.turn:
            self._notice_index_writes(checks=False)
            (self._owner or self._made_owner()).write_keys(table, state if isinstance(state, Tensor) else state.words())
            self.arrays[f"table_{table}_index"].data[-1] = INDEX_SEAL
            if isinstance(state, KeyState) and "seed" in self.arrays:
                self.arrays["seed"].fill_(state.header()[SEED])
            self.forget_writes([table])
            self.leave_history()

    def forget_writes(self, tables: Iterable[int]) -> None:
        """The index is right, whatever has been written to the SavedKeys."""
        self.changes += 1
        for saved in filter(None, map(self.saved_keys.get, tables)):
            saved.writes = writes_to(saved.tensor)

    def settle(self) -> None:
        """Takes the keys that have been copied into a state_dict in place."""
        for table, saved in self.saved_keys.items():
            if saved.was_written() and not saved.is_routed:
                self.take_keys(table, KeyState.of_tensor(saved.tensor, self.spec.tables[table].rows))

    def _notice_index_writes(self, checks: bool = True) -> None:
        """Tools that copy a module's buffers replace an index under its owner."""
        writes = list(map(writes_to, self._indexes))
        if writes == self._index_writes:
            return
        if checks and any(index[-1] != INDEX_SEAL for index in self._indexes):
            raise RuntimeError(
                "the index of a keyed table has been averaged or overwritten. An AveragedModel of keyed tables needs"
                " use_buffers=False, which copies it"
            )
        if self._owner is not None:
            self.release(keeps_keys=False)
        for index in self._indexes:
            if index[-1] != INDEX_SEAL:
                index.data.zero_()
        self._index_writes = writes

    def _made_owner(self) -> Owner:
        with self.turn:
            if self._owner is None:
                owner = Owner(self.spec, self._memory, self.device)
                self._aliases = [tensor.detach() for tensor in self._memory]
                for table, words in self._carried_keys.items():
                    owner.write_keys(table, words)
                self._owner, self._carried_keys = owner, {}
                self._plan_pool = BufferPool("plan", self.device)
            return self._owner

    # Plans.

    def admit(self, call: LookupCall) -> Buffer:
        """Gives the call a plan, whose rows stay for as long as the result does."""
        with self.turn:
            owner = self.owner()
            assert self._plan_pool is not None
            plan = self._plan_pool.lend()
            call.plan, call.on = plan.address, native.on(self.device)
            self.changes += 1
            owner.call("prefetch", call)
            return plan

    def prefetch(self, batch: Batch) -> None:
        with self.turn:
            self._plans.append((_identity(batch), batch, self.admit(batch.call(self.device))))

    def plan_of(self, batch: Batch) -> Buffer | None:
        """What `prefetch` made of these very tensors."""
        if not self._plans:
            return None
        identity = _identity(batch)
        return next((plan for own, _, plan in list(self._plans) if own == identity), None)

    def drop_plan(self, plan: Buffer) -> None:
        """Those that were made before it have been passed over."""
        with self.turn:
            while any(own is plan for *_, own in self._plans):
                self._plans.popleft()


class LiveKeys(Tensor):
    """A view of SavedKeys that is brought up to date whenever it is used, as the rest of a state_dict always is."""

    _refresh: Callable[[], object]

    @staticmethod
    def of(engine: Engine, table: int, notes: int, rows: slice = slice(None)) -> Tensor:
        if table in engine.saved_keys:
            # A copy into the index's `data` leaves no trace, so the keys are read again in any case.
            engine.saved_keys[table].changes = -1
        with torch.inference_mode(False):
            live = engine.current_keys(table, notes)[rows].as_subclass(LiveKeys)
        saved = engine.saved_keys[table]
        live._refresh = lambda: engine.saved_keys.get(table) is saved and engine.current_keys(table)
        return live

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for argument in (*args, *(kwargs or {}).values()):
            for own in argument if isinstance(argument, list | tuple) else [argument]:
                if isinstance(own, LiveKeys):
                    own._refresh()
        with no_torch_function():
            return func(*args, **kwargs or {})

    def detach(self) -> Tensor:
        return self

    @property
    def data(self) -> Tensor:  # type: ignore[override]
        """PyTorch would not count the writes to its own."""
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self[:].__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()
