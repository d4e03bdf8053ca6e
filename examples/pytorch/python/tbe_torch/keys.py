"""The keys of a table as a tensor of fixed shape, which can be cut into shards by its rows.

It has three int64 columns. Each row of the table has its key or -1, the steps since that last occurred, and the steps
that it has occurred in, or -1 if the row has never had a key. Notes follow, each a tag and two numbers: for every shard
a header of its counts and clocks, and then its sightings of keys that have no row yet. Spare notes are zeros.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from . import native
from .interface import RanksCall
from .options import Table

# Arithmetic in floating point cannot keep these tags, so keys that have been averaged are refused.
_SIGHTING = 0x7BE5_1647_1465_0001
_HEADER = _SIGHTING + 1
HEADER_NOTES = 6
# The columns of a header. Four largest values of evicted state follow, and a spare one.
EVICTED, _REFUSED, _FORGOTTEN, _CLOCK, _SAMPLE_CURSOR, _SWEEP_CURSOR, SEED, _PEAKS = range(8)
_WORDS_BEFORE_LISTS = 9
_CLOCK_PERIOD = 2**32
_MOST_RANKS = 1024


def notes_for(table: Table, may_be_sharded: bool) -> int:
    """Room for the sightings that an index keeps, and for those of a batch as large as the table."""
    counts = table.keys is not None and table.keys.admit_after > 1
    sightings = max(table.rows // 2, 4096) + max(table.rows, 2**15) if counts else 0
    return sightings + HEADER_NOTES * (_MOST_RANKS if may_be_sharded else 1)


def ranks_of(keys: Tensor, ranks: int) -> Tensor:
    """`tbe::rank_of_key` of each."""
    keys = keys.long().contiguous()
    result = torch.empty_like(keys)
    call = RanksCall(native.view_of(keys), native.view_of(result), ranks, native.on(keys.device))
    native.common("ranks_of_keys", keys.device, call)
    return result


class KeyState(NamedTuple):
    """The parts of such a tensor, on the host. The last two are notes, with their tags."""

    rows: Tensor
    headers: Tensor
    sightings: Tensor

    @staticmethod
    def of_tensor(saved: Tensor, capacity: int) -> "KeyState":
        if saved.dim() != 2 or saved.shape[1] != 3 or len(saved) < capacity or saved.dtype != torch.int64:
            raise RuntimeError(f"a {saved.dtype} tensor {list(saved.shape)} is not the key state of {capacity} rows")
        saved = saved.cpu()
        tags = saved[capacity:, 0]
        is_header = (tags >= _HEADER) & (tags < _HEADER + HEADER_NOTES)
        if not (is_header | (tags == _SIGHTING) | (tags == 0)).all():
            raise RuntimeError("this is not the key state of a table. Keys can be copied, but not averaged")
        return KeyState(saved[:capacity], saved[capacity:][is_header], saved[capacity:][tags == _SIGHTING])

    @staticmethod
    def of_words(words: Tensor, seed: int) -> "KeyState":
        """From the words of C++'s `key_state`."""
        _, _, evicted, refused, used, pending, clock, *cursors = words[:_WORDS_BEFORE_LISTS].tolist()
        rows, sighted, tail = words[_WORDS_BEFORE_LISTS:].split([3 * used, 2 * pending, 5])
        keys, seen, uses = rows.view(3, used)
        forgotten, *peaks = tail.tolist()
        header = words.new_tensor([evicted, refused, forgotten, clock, *cursors, seed, *peaks, 0])
        sightings = torch.cat([words.new_full((1, pending), _SIGHTING), sighted.view(2, pending)]).t()
        return KeyState(torch.stack([keys, (clock - seen) % _CLOCK_PERIOD, uses], 1), notes_of(header), sightings)

    def header(self) -> Tensor:
        """That of one shard as it is, or those of several as one."""
        tags = self.headers[:, 0] - _HEADER
        if len(tags) == 0 or not torch.equal(
            tags, torch.arange(HEADER_NOTES, device="cpu").repeat(len(tags) // HEADER_NOTES)
        ):
            raise RuntimeError("this is not the key state of a table: its header is missing or cut short")
        each = self.headers[:, 1:].reshape(-1, 2 * HEADER_NOTES)
        header = each.amax(0)
        header[:_CLOCK], header[SEED] = each[:, :_CLOCK].sum(0), each[0, SEED]
        return header

    def words(self) -> Tensor:
        """For C++'s `set_key_state`, which finds the counts of held and admitted keys itself."""
        header, was_used = self.header(), (self.rows[:, 2] >= 0).nonzero()
        keys, ages, uses = self.rows[: int(was_used[-1]) + 1 if len(was_used) else 0].t()
        sizes = header.new_tensor([len(keys), len(self.sightings)])
        first = header.new_zeros(2), header[:_FORGOTTEN], sizes, header[_CLOCK:SEED]
        lists = keys, (header[_CLOCK] - ages) % _CLOCK_PERIOD, uses.clamp(min=0), self.sightings[:, 1:].t().flatten()
        return torch.cat([*first, *lists, header[_FORGOTTEN, None], header[_PEAKS:-1]])

    def write(self, saved: Tensor, capacity: int) -> None:
        """The oldest sightings that do not fit are counted as forgotten."""
        room = len(saved) - capacity - HEADER_NOTES
        if room < 0:
            raise RuntimeError(f"a keyed table can have at most {_MOST_RANKS} shards")
        header, lost = self.header(), max(len(self.sightings) - room, 0)
        header[_FORGOTTEN] += int((self.sightings[:lost, 1] != -1).sum())
        notes = torch.cat([notes_of(header), self.sightings[lost:]])
        saved[: len(self.rows)] = self.rows
        saved[len(self.rows) : capacity] = saved.new_tensor([-1, 0, -1])
        saved[capacity : capacity + len(notes)] = notes
        saved[capacity + len(notes) :] = 0


def notes_of(header: Tensor) -> Tensor:
    return torch.cat([_HEADER + torch.arange(HEADER_NOTES, device="cpu")[:, None], header.view(HEADER_NOTES, 2)], 1)


def without_counts(header: Tensor) -> Tensor:
    """For all shards but one, so that totals stay the same."""
    return torch.cat([header.new_zeros(_CLOCK), header[_CLOCK:]])
