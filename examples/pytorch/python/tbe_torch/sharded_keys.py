"""One rank's share of a keyed table, and how it gets its own keys from a checkpoint of any number of ranks.

A distributed checkpoint cuts a table by its rows, so a load may leave a rank with keys that hash to others. The next
lookup, which all ranks make together, sends those to their places.
"""

import itertools
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .embedding_bags import EmbeddingBags
from .engine import LiveKeys, SavedKeys
from .internals import writes_to
from .keys import EVICTED, HEADER_NOTES, KeyState, notes_of, ranks_of, without_counts


class Part(NamedTuple):
    """Where a rank's share lies in the keys of the whole table."""

    rows: slice
    notes: slice


def parts_of(rows: Sequence[int], notes: int) -> list[Part]:
    """`rows` are those of each rank."""
    firsts = list(itertools.accumulate(rows, initial=0))
    edges = [firsts[-1] + notes * rank // len(rows) for rank in range(len(rows) + 1)]
    return [Part(slice(*firsts[rank : rank + 2]), slice(*edges[rank : rank + 2])) for rank in range(len(rows))]


class _Route:
    """Takes some rows of any array to the ranks of their keys."""

    def __init__(self, keys: Tensor, group: dist.ProcessGroup) -> None:
        """Rows whose key is -1 are left out."""
        held = (keys != -1).nonzero()[:, 0]
        targets = ranks_of(keys[held], group.size())
        sent = torch.bincount(targets, minlength=group.size())
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent, group=group)
        self._order, self._sizes, self._group = (
            held[targets.argsort(stable=True)],
            (received.tolist(), sent.tolist()),
            group,
        )
        # Which of the rows that arrive are kept.
        self.kept = torch.arange(int(received.sum()), device=keys.device)

    def __call__(self, array: Tensor) -> Tensor:
        sent = array[self._order.to(array.device)].to(self._order.device)
        received = sent.new_empty(sum(self._sizes[0]), *array.shape[1:])
        # As bytes, since gloo lacks some types.
        target, source = (own.view(len(own), array.shape[1:].numel()).view(torch.uint8) for own in (received, sent))
        dist.all_to_all_single(target, source, self._sizes[0], self._sizes[1], group=self._group)
        return received[self.kept].to(array.device)

    def move(self, array: Tensor) -> None:
        array[: len(self.kept)] = self(array)


class KeyedShard:
    def __init__(self, bags: EmbeddingBags, table: int, parts: list[Part], group: dist.ProcessGroup) -> None:
        self.bags, self._table, self._group = bags, table, group
        self.rank, self._is_whole = (0, True) if len(parts) == 1 else (group.rank(), False)
        self._rows, self._notes = (own.stop - own.start for own in parts[self.rank])
        # How the last load moved the rows. It is kept until a step, in case the optimizer's state is loaded later.
        self._route: _Route | None = None
        self._state_writes: list[int] = []
        self._routed_at_step = 0

    def saved(self) -> list[Tensor]:
        """The rows and the notes of this rank's Part."""
        engine = self.bags._bind()
        views = [
            LiveKeys.of(engine, self._table, self._notes, own) for own in (slice(self._rows), slice(self._rows, None))
        ]
        engine.saved_keys[self._table].is_routed = not self._is_whole
        return views

    def load(self, pieces: Sequence[Tensor]) -> None:
        if [len(own) for own in pieces] != [self._rows, self._notes]:
            raise RuntimeError("these keys were cut for other shards. Load them with torch.distributed.checkpoint")
        KeyState.of_tensor(whole := torch.cat(list(pieces)), self._rows)
        for own, piece in zip(self.saved(), whole.split([self._rows, self._notes]), strict=True):
            own.copy_(piece)

    @torch.no_grad()
    def settle(self) -> None:
        """All ranks must call it together."""
        saved = self.bags._engine.saved_keys.get(self._table)
        if saved is not None and saved.is_routed and saved.was_written():
            self._take(saved)
        elif self._route is not None:
            was_written = self._state_writes != list(map(writes_to, self._state()))
            has_stepped, was_loaded = self._on_any_rank(self.bags._engine.steps != self._routed_at_step, was_written)
            if has_stepped:
                self._route = None
            elif was_loaded:
                self._move_state(self._route)

    def _state(self) -> list[Tensor]:
        return list(self.bags.optimizer_state(self._table).values())

    def _on_any_rank(self, *conditions: bool) -> list[int]:
        flags = torch.tensor(conditions, dtype=torch.int32, device=self.bags._engine.device)
        dist.all_reduce(flags, dist.ReduceOp.MAX, self._group)
        return flags.tolist()

    def _take(self, saved: SavedKeys) -> None:
        state, ranks = KeyState.of_tensor(saved.tensor, self._rows), self._group.size()
        keys = torch.cat([state.rows[:, 0], state.sightings[:, 1]])
        is_own = len(state.headers) == HEADER_NOTES and bool((ranks_of(keys[keys != -1], ranks) == self.rank).all())
        headers: list[Tensor] = [state.headers] * ranks
        dist.all_gather_object(headers, state.headers, self._group)
        self._route = None
        if self._on_any_rank(not is_own)[0]:
            state = self._routed(state._replace(headers=torch.cat(headers)))
        self.bags._bind().take_keys(self._table, state)

    def _routed(self, state: KeyState) -> KeyState:
        device, described = self.bags._engine.device, self.bags._engine.spec.tables[self._table]
        header = state.header() if self.rank == 0 else without_counts(state.header())
        route = _Route(state.rows[:, 0].to(device), self._group)
        rows = route(state.rows)
        if (surplus := len(rows) - self._rows) > 0:
            warnings.warn(f"rank {self.rank} has evicted {surplus} keys of {described.name!r} for room", stacklevel=2)
            order = rows[:, 1].argsort(stable=True)
            if described.keys is not None and described.keys.eviction == "lfu":
                order = order[rows[order, 2].argsort(stable=True, descending=True)]
            route.kept, rows = order[: self._rows].to(device), rows[order[: self._rows]]
            header[EVICTED] += surplus
        route.move(self.bags.tables()[self._table])
        self._move_state(route)
        self._route, self._routed_at_step = route, self.bags._engine.steps
        sightings = _Route(state.sightings[:, 1].to(device), self._group)(state.sightings)
        return KeyState(rows, notes_of(header), sightings)

    def _move_state(self, route: _Route) -> None:
        for slot in self._state():
            route.move(slot)
        self._state_writes = list(map(writes_to, self._state()))
