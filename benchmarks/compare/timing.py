"""How contenders are timed."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ours import BATCH_COUNT

PREFETCHES = [(16, False), (64, False), (16, True), (32, True)]


@dataclass(frozen=True)
class Options:
    library: Path
    device: str
    isa: str
    rounds: int


Calls = Sequence[Callable[[int], object]]


def times_ms(contenders: Calls, rounds: int, batches: int = BATCH_COUNT, before: Calls = ()) -> list[list[float]]:
    """The contenders take turns, each through every batch. The first round only warms up, and `before` is not timed."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for place, contender in enumerate(contenders):
            for batch in range(batches):
                if before:
                    before[place](batch)
                start = time.perf_counter()
                contender(batch)
                times[place].append(1000 * (time.perf_counter() - start))
    return [own[batches:] for own in times]


def median_ms(contenders: Calls, rounds: int, batches: int = BATCH_COUNT, before: Calls = ()) -> list[float]:
    return [statistics.median(own) for own in times_ms(contenders, rounds, batches, before)]
