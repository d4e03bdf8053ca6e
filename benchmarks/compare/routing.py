"""Checks that the routing operations agree with FBGEMM's, then times both on one thread and prints the ratios."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import peers  # noqa: F401 (it loads FBGEMM's operators)
import torch
from arrays import ArrayCalls
from timing import Options, median_ms
from torch import Tensor

FBGEMM = torch.ops.fbgemm
NOTHING = torch.empty(0)
ROWS = 1_000_000


@dataclass(frozen=True)
class Workload:
    name: str
    batch_sizes: list[int]
    lengths: range
    index_type: torch.dtype = torch.int64
    weighted: bool = False
    ranks: int = 8
    uneven_blocks: bool = False


@dataclass(frozen=True)
class Case:
    name: str
    ours: Callable[[], None]
    outputs: Sequence[Tensor]
    peer: Callable[[], Sequence[Tensor | None]]


DEFAULT = Workload("32 x 512 bags of 20", [512] * 32, range(20, 21))
RAGGED = Workload("26 x 2,048 bags of 0 to 16", [2048] * 26, range(17))
WORKLOADS = [
    DEFAULT,
    Workload("26 x 16,384 bags of 1", [16384] * 26, range(1, 2)),
    RAGGED,
    replace(RAGGED, name="the same, int32, weights and positions", index_type=torch.int32, weighted=True),
    Workload("variable: 4 x 4,096 and 28 x 128 bags of 10", [4096] * 4 + [128] * 28, range(10, 11)),
]
BUCKETS_ONLY = [
    replace(DEFAULT, name="32 x 512 bags of 20, 64 ranks", ranks=64),
    replace(DEFAULT, name="32 x 512 bags of 20, uneven blocks", uneven_blocks=True),
]


def int32(values: Sequence[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.int32)


class Bags:
    def __init__(self, workload: Workload, ours: ArrayCalls) -> None:
        self.features = len(workload.batch_sizes)
        self.variable = len(set(workload.batch_sizes)) > 1
        self.sizes = int32(workload.batch_sizes) if self.variable else NOTHING
        self.lengths = torch.randint(workload.lengths.start, workload.lengths.stop, [sum(workload.batch_sizes)]).int()
        self.indices = torch.randint(ROWS, [int(self.lengths.sum())], dtype=workload.index_type)
        self.weights = torch.rand(len(self.indices)) if workload.weighted else None
        self.arrays = [self.indices, self.lengths, NOTHING if self.weights is None else self.weights]
        ours.prepare(ROWS, [1] * self.features, [self.features, len(self.lengths), len(self.indices), workload.ranks])


def length_cases(ours: ArrayCalls) -> Iterator[Case]:
    for dtype in (torch.int32, torch.int64):
        for bags in (16_384, 425_984):
            lengths = torch.randint(20, [bags], dtype=dtype)
            offsets, back = torch.empty(bags + 1, dtype=dtype), torch.empty_like(lengths)
            ours.prepare(ROWS, [], [0, bags, 0, 1])

            def cumulative_sum(values: Tensor = lengths) -> list[Tensor]:
                return [FBGEMM.asynchronous_complete_cumsum(values)]

            def difference(ends: Tensor = offsets[1:], starts: Tensor = offsets[:-1]) -> list[Tensor]:
                return [ends - starts]

            size = f"{bags:,} of {str(dtype).removeprefix('torch.')}"
            forth = ours.bind("lengths_to_offsets", [lengths, offsets])
            yield Case(f"lengths_to_offsets: {size}", forth, [offsets], cumulative_sum)
            yield Case(
                f"offsets_to_lengths: {size}", ours.bind("offsets_to_lengths", [offsets, back]), [back], difference
            )


def permute_case(workload: Workload, ours: ArrayCalls) -> Case:
    bags = Bags(workload, ours)
    sources = torch.randperm(bags.features).int()
    indices, lengths, weights = output = [torch.empty_like(array) for array in bags.arrays]
    per_feature = int32([int(own.sum()) for own in torch.split(bags.lengths, workload.batch_sizes)])

    def variable() -> list[Tensor]:
        # A segment for each feature, which is the peer's fastest way. It is given their sums for nothing.
        return [
            FBGEMM.permute_1D_sparse_data(sources, segments, values, None, len(values))[1]
            for segments, values in ((bags.sizes, bags.lengths), (per_feature, bags.indices))
        ]

    def fixed() -> Sequence[Tensor | None]:
        matrix = bags.lengths.view(bags.features, -1)
        return tuple(FBGEMM.permute_2D_sparse_data(sources, matrix, bags.indices, bags.weights, len(indices)))

    call = ours.bind("permute_features", [*bags.arrays, *output, sources, bags.sizes])
    peer = variable if bags.variable else fixed
    return Case(f"permute_features: {workload.name}", call, [lengths, indices, weights], peer)


def bucketize_case(workload: Workload, ours: ArrayCalls) -> Case:
    bags = Bags(workload, ours)
    indices, weights = torch.empty_like(bags.indices), torch.empty_like(bags.arrays[2])
    lengths = torch.empty(len(bags.lengths) * workload.ranks, dtype=torch.int32)
    positions = torch.empty_like(indices) if workload.weighted else NOTHING
    starts = torch.tensor([ROWS * rank**2 // workload.ranks**2 for rank in range(workload.ranks + 1)])
    boundaries = starts.repeat(bags.features) if workload.uneven_blocks else NOTHING
    peer = partial(
        FBGEMM.block_bucketize_sparse_features,
        bags.lengths,
        bags.indices,
        bucketize_pos=False,
        sequence=workload.weighted,
        block_sizes=torch.full([bags.features], -(-ROWS // workload.ranks), dtype=workload.index_type),
        my_size=workload.ranks,
        weights=bags.weights,
        batch_size_per_feature=bags.sizes if bags.variable else None,
        max_B=max(workload.batch_sizes) if bags.variable else -1,
        block_bucketize_pos=[starts] * bags.features if workload.uneven_blocks else None,
    )
    call = ours.bind("bucketize", [*bags.arrays, indices, lengths, weights, positions, bags.sizes, boundaries])
    return Case(f"bucketize: {workload.name}", call, [lengths, indices, weights, positions], peer)


def expand_cases(dim: int, ours: ArrayCalls) -> Iterator[Case]:
    samples, sizes = 4096, [4096] * 4 + [128] * 28
    inverse = torch.cat([torch.randint(size, [samples]) for size in sizes])
    distinct = torch.rand(sum(sizes) * dim, requires_grad=True)
    gradient = torch.rand(samples * len(sizes) * dim)
    full, sums = torch.empty_like(gradient), torch.empty(len(distinct))
    ours.prepare(ROWS, [dim] * len(sizes), [len(sizes), sum(sizes), len(inverse), 1])

    def select(values: Tensor) -> list[Tensor]:
        return [
            FBGEMM.batch_index_select_dim0(values, inverse, [samples] * len(sizes), sizes, [dim] * len(sizes), True)
        ]

    name = f"the variable batch to 4,096 samples, D = {dim}"
    forward = ours.bind("expand", [int32(sizes), inverse, distinct, full])
    yield Case(f"expand: {name}", forward, [full], partial(select, distinct.detach()))
    backward = ours.bind("expand_backward", [int32(sizes), inverse, gradient, sums])
    peer = partial(torch.autograd.grad, select(distinct), [distinct], [gradient], retain_graph=True)
    yield Case(f"expand_backward: {name}", backward, [sums], peer)


def check_agreement(case: Case) -> None:
    case.ours()
    theirs = [tensor.flatten() for tensor in case.peer() if tensor is not None]
    for own, other in zip((tensor for tensor in case.outputs if len(tensor)), theirs, strict=True):
        torch.testing.assert_close(own, other, rtol=0, atol=0)


def compare(case: Case, options: Options) -> None:
    check_agreement(case)
    own, peer = median_ms([lambda _: case.ours(), lambda _: case.peer()], options.rounds)
    print(f"{case.name:64} {1000 * own:9.1f} {1000 * peer:9.1f} {peer / own:6.2f}", flush=True)


def compare_routing(options: Options) -> None:
    torch.manual_seed(1)
    ours = ArrayCalls(options.library)
    print(f"{'':64} {'tbe, us':>9} {'peer, us':>9} {'ratio':>6}")
    for case in chain(
        length_cases(ours),
        (permute_case(workload, ours) for workload in WORKLOADS),
        (bucketize_case(workload, ours) for workload in WORKLOADS + BUCKETS_ONLY),
        *(expand_cases(dim, ours) for dim in (4, 20, 64)),
    ):
        compare(case, options)
