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


def median_ms(contenders: Sequence[Callable[[int], object]], rounds: int, batches: int = BATCH_COUNT) -> list[float]:
    """The contenders take turns, each through every batch. The first round only warms up."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for contender, own in zip(contenders, times, strict=True):
            for batch in range(batches):
                start = time.perf_counter()
                contender(batch)
                own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own[batches:]) for own in times]
