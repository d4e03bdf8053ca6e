"""Checks that Max agrees with torch.nn.EmbeddingBag, then times both on one thread and prints the ratios.

PyTorch gets all tables as one, and so makes one call. It has no sparse gradient under max, so its step is dense, and
the small tables are there to show the ratio without that. It has no quantized max either, and reads the decoded rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from arrays import ArrayCalls
from timing import Options, median_ms
from torch import Tensor

LR = 0.125
BATCHES = 3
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

    def __init__(self, workload: Workload, options: Options) -> None:
        self.ours = ArrayCalls(options.library)
        self.ours.prepare(workload.rows, [workload.dim] * workload.tables)
        self.rounds = options.rounds
        self.workload = workload
        self.batches = [Batch(workload) for _ in range(BATCHES)]
        self.weights = torch.randint(-64, 65, [workload.tables * workload.rows, workload.dim]) / 64
        self.output = torch.empty(workload.samples, workload.tables * workload.dim)
        self.gradient = torch.randint(-64, 65, self.output.shape) / 64
        self.their_gradient = self.by_feature(self.gradient)
        self.lookups = self.for_each_batch("max_forward", self.output)
        self.updates = self.for_each_batch("max_backward", self.gradient)
        self.bag = torch.nn.EmbeddingBag(*self.weights.shape, mode="max", include_last_offset=True)
        self.optimizer = torch.optim.SGD(self.bag.parameters(), lr=LR)

    def for_each_batch(self, function: str, values: Tensor) -> list[Callable[[], None]]:
        return [self.ours.bind(function, [batch.indices, batch.offsets, values]) for batch in self.batches]

    def ratio(self, ours: Contender, theirs: Contender) -> float:
        our_ms, their_ms = median_ms([ours, theirs], self.rounds, BATCHES)
        return their_ms / our_ms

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
        self.lookups[number]()
        self.updates[number]()

    def training(self) -> list[float]:
        self.ours.bind("make_max_trainer", [self.weights, torch.tensor([LR])])()
        self.bag.weight.data.copy_(self.weights)
        for number in range(BATCHES):
            expected = self.their_forward(number)
            self.their_step(number)
            self.our_step(number)
            self.ours.bind("read_max_trainer", [self.weights])()
            torch.testing.assert_close(self.by_feature(self.output), expected, rtol=0, atol=0)
            torch.testing.assert_close(self.weights, self.bag.weight.data, rtol=0, atol=0)
        return [
            self.ratio(lambda number: self.lookups[number](), self.their_forward),
            self.ratio(self.our_step, self.their_step),
        ]

    def serving(self, bits: int) -> float:
        self.ours.bind("make_max_server", [self.weights, torch.tensor([bits])])()
        self.bag.weight.data.copy_(self.weights)
        lookups = self.for_each_batch("max_serve", self.output)
        lookups[0]()
        torch.testing.assert_close(self.by_feature(self.output), self.their_forward(0))
        return self.ratio(lambda number: lookups[number](), self.their_forward)


def compare_max(part_of_name: str, options: Options) -> None:
    torch.manual_seed(0)
    print("| Tables x rows x width, and each table's bags | Forward | Step | int8 | int4 |\n|---|---|---|---|---|")
    slowest = float("inf")
    for workload in WORKLOADS:
        if part_of_name in str(workload):
            comparison = Comparison(workload, options)
            ratios = [*comparison.training(), comparison.serving(8), comparison.serving(4)]
            print(f"| {workload} |", *(f"{each:.1f} |" for each in ratios), flush=True)
            slowest = min(slowest, *ratios)
    if slowest < TARGET:
        raise SystemExit(f"The lowest speed-up is under {TARGET}.")
