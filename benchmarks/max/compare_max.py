"""Checks that Max agrees with torch.nn.EmbeddingBag, then times both on one thread and prints the ratios.

PyTorch gets all tables as one, and so makes one call. It has no sparse gradient under max, so its step is dense, and
the small tables are there to show the ratio without that. It has no quantized max either, and reads the decoded rows.

usage: compare_max.py LIBRARY [PART_OF_A_WORKLOAD'S_NAME]
"""

import ctypes
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

LR = 0.125
BATCHES = 3
ROUNDS = 3
TARGET = 2

Contender = Callable[[int], object]


@dataclass(frozen=True)
class Workload:
    tables: int
    rows: int
    dim: int
    samples: int
    lengths: range

    def __str__(self) -> str:
        length = self.lengths.start if len(self.lengths) == 1 else f"{self.lengths.start} to {self.lengths[-1]}"
        return f"{self.tables} x {self.rows:,} x {self.dim}, {self.samples:,} bags of {length}"


WORKLOADS = [
    Workload(8, 100_000, 64, 512, range(20, 21)),
    Workload(8, 1_000, 64, 512, range(20, 21)),
    Workload(8, 1_000, 128, 512, range(41)),
    Workload(2, 1_000, 512, 256, range(20, 21)),
    Workload(8, 1_000, 16, 512, range(20, 21)),
    Workload(8, 1_000, 8, 512, range(20, 21)),
    Workload(8, 1_000, 4, 512, range(20, 21)),
    Workload(8, 1_000, 1, 512, range(20, 21)),
    Workload(8, 100_000, 4, 512, range(20, 21)),
    Workload(8, 100_000, 1, 512, range(20, 21)),
    Workload(8, 1_000, 32, 2048, range(1, 2)),
    Workload(4, 1_000, 100, 64, range(200, 201)),
]


class Batch:
    def __init__(self, workload: Workload) -> None:
        lengths = torch.randint(workload.lengths.start, workload.lengths.stop, [workload.tables * workload.samples])
        self.offsets = torch.cat([torch.zeros(1, dtype=torch.int64), lengths.cumsum(0)])
        self.indices = torch.randint(workload.rows, [int(self.offsets[-1])])
        first_rows = torch.arange(workload.tables).repeat_interleave(workload.samples) * workload.rows
        self.joined_indices = self.indices + first_rows.repeat_interleave(lengths)


class Comparison:
    """Values are multiples of 1/64, so that maxima often tie and sums are exact in any order."""

    def __init__(self, library: ctypes.CDLL, workload: Workload) -> None:
        self.library = library
        self.workload = workload
        self.batches = [Batch(workload) for _ in range(BATCHES)]
        self.weights = torch.randint(-64, 65, [workload.tables * workload.rows, workload.dim]) / 64
        self.output = torch.empty(workload.samples, workload.tables * workload.dim)
        self.gradient = torch.randint(-64, 65, self.output.shape) / 64
        self.their_gradient = self.by_feature(self.gradient)
        self.lookups = [self.problem(batch, self.output) for batch in self.batches]
        self.updates = [self.problem(batch, self.gradient) for batch in self.batches]
        self.bag = torch.nn.EmbeddingBag(*self.weights.shape, mode="max", include_last_offset=True)
        self.optimizer = torch.optim.SGD(self.bag.parameters(), lr=LR)

    def problem(self, batch: Batch, values: Tensor) -> ctypes.Array[ctypes.c_int64]:
        sizes = [self.workload.tables, self.workload.rows, self.workload.dim, self.workload.samples]
        return (ctypes.c_int64 * 8)(
            *sizes, *(t.data_ptr() for t in (batch.indices, batch.offsets, self.weights, values))
        )

    def by_feature(self, values: Tensor) -> Tensor:
        """From our order of the bags in an output to PyTorch's."""
        return values.view(self.workload.samples, -1, self.workload.dim).transpose(0, 1).flatten(0, 1)

    def their_output(self, number: int) -> Tensor:
        output: Tensor = self.bag(self.batches[number].joined_indices, self.batches[number].offsets)
        return output

    def their_forward(self, number: int) -> Tensor:
        with torch.inference_mode():
            return self.their_output(number)

    def their_step(self, number: int) -> None:
        self.optimizer.zero_grad()
        torch.autograd.backward(self.their_output(number), self.their_gradient)
        self.optimizer.step()

    def our_step(self, number: int) -> None:
        self.library.forward(self.lookups[number])
        self.library.backward(self.updates[number])

    def training(self) -> list[float]:
        self.library.make_trainer(self.lookups[0], ctypes.c_float(LR))
        self.bag.weight.data.copy_(self.weights)
        for number in range(BATCHES):
            expected = self.their_forward(number)
            self.their_step(number)
            self.our_step(number)
            self.library.read_trainer(self.lookups[0])
            torch.testing.assert_close(self.by_feature(self.output), expected, rtol=0, atol=0)
            torch.testing.assert_close(self.weights, self.bag.weight.data, rtol=0, atol=0)
        return [
            ratio(lambda number: self.library.forward(self.lookups[number]), self.their_forward),
            ratio(self.our_step, self.their_step),
        ]

    def serving(self, bits: int) -> float:
        self.library.make_server(self.lookups[0], bits)
        self.bag.weight.data.copy_(self.weights)
        self.library.serve(self.lookups[0])
        torch.testing.assert_close(self.by_feature(self.output), self.their_forward(0))
        return ratio(lambda number: self.library.serve(self.lookups[number]), self.their_forward)


def ratio(ours: Contender, theirs: Contender) -> float:
    """Of the median times. The two take turns, each through every batch, and the first round only warms up."""
    times: list[list[float]] = [[], []]
    for _ in range(ROUNDS + 1):
        for contender, own in zip((ours, theirs), times, strict=True):
            for number in range(BATCHES):
                start = time.perf_counter()
                contender(number)
                own.append(time.perf_counter() - start)
    return statistics.median(times[1][BATCHES:]) / statistics.median(times[0][BATCHES:])


def main() -> int:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    library = ctypes.CDLL(sys.argv[1])
    print("| Tables x rows x width, and each table's bags | Forward | Step | int8 | int4 |\n|---|---|---|---|---|")
    slowest = float("inf")
    for workload in WORKLOADS:
        if "".join(sys.argv[2:]) in str(workload):
            comparison = Comparison(library, workload)
            ratios = [*comparison.training(), comparison.serving(8), comparison.serving(4)]
            print(f"| {workload} |", *(f"{each:.1f} |" for each in ratios), flush=True)
            slowest = min(slowest, *ratios)
    return 0 if slowest >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
