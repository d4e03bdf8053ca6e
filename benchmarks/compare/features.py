"""Times each feature beside the plain call that it stands in for, on the same batches."""

import os
import statistics
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple

from ours import Ours, Setup
from timing import Options, median_ms, times_ms

STEPS = ["clipped", "micro_batches", "loss_scaling", "mean", "weighted", "fp16", "bf16", "keyed_two_calls"]


class Pair(NamedTuple):
    name: str
    workload: str
    plain: str
    variant: str
    step: bool = False


PAIRS = [
    *(Pair("keyed step", f"29x100000x{dim}x2953x2", "adagrad", "keyed_two_calls", step=True) for dim in (1, 16)),
    Pair("keyed request", "29x100000x8x200x2", "adagrad", "keyed_two_calls"),
    *(Pair("keyed gather", f"4x500000x{dim}x10000x2", "gather", "keyed+gather") for dim in (8, 64)),
    Pair("keyed clipping", "default", "keyed_two_calls", "keyed_two_calls+clipped", step=True),
    *(Pair("keyed delta", f"4x500000x{dim}x2000x2", "delta", "keyed_two_calls+delta") for dim in (8, 64)),
    *(Pair("ops/ step", workload, "adagrad", "ops", step=True) for workload in ("1x10000x32x32x5", "default")),
    *(Pair("int8 sequence", f"1x{rows}x64x512x50", "int8", "int8+sequence") for rows in (20_000, 2_000_000)),
]


def ratio(plain: Ours, variant: str, step: bool, options: Options) -> float:
    with closing(Ours(options.library, Setup(plain.setup.workload, variant, isa=options.isa))) as other:
        contenders = [partial(side.run, step=step) for side in (plain, other)]
        before = [side.backward for side in (plain, other)] if plain.setup.has("delta") else []
        plain_ms, other_ms = median_ms(contenders, options.rounds, before=before)
    return other_ms / plain_ms


def compare_features(workloads: list[str], options: Options) -> None:
    print(f"{'over a plain step':20}", *(f"{variant:>16}" for variant in STEPS))
    rows = []
    for workload in workloads:
        with closing(Ours(options.library, Setup(workload, isa=options.isa))) as plain:
            rows.append([ratio(plain, variant, True, options) for variant in STEPS])
        print(f"{workload:20}", *(f"{own:16.2f}" for own in rows[-1]), flush=True)
    print(f"{'geometric mean':20}", *(f"{statistics.geometric_mean(own):16.2f}" for own in zip(*rows, strict=True)))


def compare_pairs(options: Options) -> None:
    for pair in PAIRS:
        with closing(Ours(options.library, Setup(pair.workload, pair.plain, isa=options.isa))) as plain:
            print(f"{pair.name:16}{pair.workload:24}{ratio(plain, pair.variant, pair.step, options):6.2f}", flush=True)


def compare_crowded(workloads: list[str], options: Options) -> None:
    """Totals, since a median would hide the few steps that wait long for a thread."""
    cores = len(os.sched_getaffinity(0))
    with ExitStack() as stack:
        for _ in range(cores):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        for workload in workloads:
            setups = [Setup(workload, threads=threads, isa=options.isa) for threads in (1, cores)]
            sides = [stack.enter_context(closing(Ours(options.library, setup))) for setup in setups]
            one, all_ms = times_ms([partial(side.run, step=True) for side in sides], 10 * options.rounds)
            print(f"On busy cores, {cores} threads take {sum(all_ms) / sum(one):.2f} times as long as 1 on {workload}")
