"""Times tbe beside FBGEMM in one process, on the same tables and batches, and prints the ratios."""

import argparse
import statistics
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from chart import draw
from features import compare_crowded, compare_features, compare_pairs
from keys import compare_keys
from maxima import compare_max
from ours import Ours, Setup, serial_share
from peers import Fbgemm, TorchLookup
from routing import compare_routing
from serving import compare_serving
from threaded import compare_zentorch
from through_python import SMALL_CALL, compare_through_python
from timing import PREFETCHES, Options, median_ms

IN_THE_MEAN = ["default", "skewed", "dlrm", "mlperf", "narrow"]
EXTRAS = ["vbe", "default:sgd", "default:fp16"]
WIDTHS = [1, 3, 4, 8, 13, 16, 36, 64, 100, 129, 200, 256, 1000, 1024]
SWEEP = [
    *(f"8x{min(100_000, 20_000_000 // dim)}x{dim}x512x10" for dim in WIDTHS),
    *(f"8x100000x64x512x{length}" for length in (0, 1, 3, 50, 200)),
    *(f"{tables}x10000x32x{size}x5" for tables, size in ((1, 4096), (100, 256), (1000, 32))),
    "widths",
]
CROWDED = ["26x10000x16x256x2", "8x100000x64x512x10"]
# A shape, then ten times its batch, then ten times its tables.
GROWTH = ["8x200000x64x1024x20", "8x200000x64x10240x20", "80x200000x64x1024x20"]


def check_agreement(ours: Ours, peer: Fbgemm) -> None:
    """Compares a lookup before a step and one after it. 16-bit tables round their updates differently."""
    after_step = 1e-2 if ours.setup.variant == "fp16" else 1e-4
    for step, tolerance in ((True, 1e-4), (False, after_step)):
        ours.run(0, step)
        peer.run(0, step)
        np.testing.assert_allclose(ours.output(), peer.output(), rtol=tolerance, atol=tolerance)
        if peer.padded:
            return  # The padding counts in its mean square, so its step differs.


def compare(name: str, options: Options) -> list[float]:
    """Prints a row of the table, and returns the speed-ups of forward and of a step."""
    workload, _, variant = name.partition(":")
    if variant not in ("", "sgd", "fp16"):
        raise SystemExit(f"{name}: the variants that FBGEMM also has are sgd and fp16")
    with closing(Ours(options.library, Setup(workload, variant or "adagrad", isa=options.isa))) as ours:
        peer = Fbgemm(ours, options.device)
        check_agreement(ours, peer)
        speedups = []
        print(f"{name:24}", end="")
        for step in (False, True):
            contenders: list[Callable[[int], None]] = [partial(ours.run, step=step), partial(peer.run, step=step)]
            if options.device == "cpu":
                contenders += [partial(ours.run_limit, step=step, prefetch=prefetch) for prefetch in PREFETCHES]
            our_ms, peer_ms, *limits = median_ms(contenders, options.rounds)
            speedups.append(peer_ms / our_ms)
            limit = f"{min(limits):9.2f}{min(limits) / our_ms:9.0%}" if limits else f"{'-':>9}{'-':>9}"
            print(f" |{our_ms:8.2f}{peer_ms:9.2f}{speedups[-1]:9.2f}{limit}", end="", flush=True)
        print()
    return speedups


def compare_threads(workload: str, options: Options) -> None:
    setup = Setup(workload, isa=options.isa)
    with (
        closing(Ours(options.library, setup)) as one,
        closing(Ours(options.library, replace(setup, threads=2))) as two,
    ):
        lookup = TorchLookup(one)
        torch.set_num_threads(2)
        contenders: list[Callable[[int], object]] = [
            partial(side.run, step=step) for step in (True, False) for side in (one, two)
        ]
        step_1, step_2, forward_1, forward_2, peer = median_ms([*contenders, lookup.run], options.rounds)
        torch.set_num_threads(1)
    print(
        f"Two threads on {workload}: step {step_1 / step_2:.2f} and forward {forward_1 / forward_2:.2f} times our one;"
        f" forward {peer / forward_2:.2f} times torch's embedding_bag on two."
        f" On 32, {serial_share(options.library, workload):.1%} of a step's work is serial"
    )


def compare_optimizers(options: Options) -> None:
    """FBGEMM has no Adam on the CPU, and no way to write an optimizer outside it."""
    with ExitStack() as stack:
        sides = [
            stack.enter_context(closing(Ours(options.library, Setup("default", variant, isa=options.isa))))
            for variant in ("sgd", "adam", "own_sgd")
        ]
        sgd, adam, own = median_ms([partial(side.run, step=True) for side in sides], options.rounds)
    print(f"A step on default takes {adam / sgd:.2f} times SGD's with Adam, and {own / sgd:.2f} with a user's own SGD")


def compare_growth(options: Options) -> None:
    with ExitStack() as stack:
        sides = [stack.enter_context(closing(Ours(options.library, Setup(shape, isa=options.isa)))) for shape in GROWTH]
        base, batch, tables = median_ms([partial(side.run, step=True) for side in sides], options.rounds)
    print(f"A step takes {batch / base:.1f} times as long with ten times the batch, and {tables / base:.1f} the tables")


def compare_training(arguments: argparse.Namespace, options: Options) -> None:
    columns = f" |{'tbe':>8}{'FBGEMM':>9}{'speed-up':>9}{'limit':>9}{'of limit':>9}"
    print(f"{'median ms':24} |{'forward':^44} |{'step':^44}\n{'':24}{columns}{columns}")
    names = arguments.workloads or (SWEEP if arguments.sweep else IN_THE_MEAN + EXTRAS)
    speedups = {name: compare(name, options) for name in names}
    if arguments.chart:
        draw(speedups, arguments.chart)
    if arguments.sweep:
        compare_growth(options)
    elif not arguments.workloads:
        forward, step = (statistics.geometric_mean(speedups[name][part] for name in IN_THE_MEAN) for part in (0, 1))
        print(f"Geometric mean of the first five: forward {forward:.2f}, step {step:.2f}")
        if options.device == "cpu":
            compare_threads("skewed", options)
            compare_optimizers(options)


def compare_all(arguments: argparse.Namespace, options: Options) -> None:
    """The figures of docs/performance.md, in its order."""
    compare_training(arguments, options)
    compare_training(argparse.Namespace(workloads=[], sweep=True, chart=None), options)
    compare_zentorch(IN_THE_MEAN, options)
    compare_crowded(CROWDED, options)
    compare_features(IN_THE_MEAN, options)
    compare_pairs(options)
    compare_serving([], options)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/compare/run", description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", help="NAME or TxExDxBxL, with :sgd or :fp16 if wanted (default: all names)"
    )
    parser.add_argument("--library", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help=argparse.SUPPRESS)
    parser.add_argument("--isa", choices=["best", "avx2", "portable"], default="best", help="holds tbe to this set")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=5, metavar="N", help="turns of 8 calls")
    parser.add_argument("--all", action="store_true", help="measure every figure of docs/performance.md")
    parser.add_argument("--features", action="store_true", help="compare clipping, means and more with plain calls")
    parser.add_argument("--zentorch", action="store_true", help="compare forward with zentorch on one and two threads")
    parser.add_argument("--crowded", action="store_true", help="compare all threads with one while the cores are busy")
    parser.add_argument("--threads", action="store_true", help="compare two threads with one on each workload")
    parser.add_argument("--serving", action="store_true", help="compare quantized lookups and updates: NAME:int4")
    parser.add_argument("--keys", action="store_true", help="compare keyed tables with plain ones and with TorchRec")
    parser.add_argument("--max", action="store_true", help="compare Max with PyTorch's, on shapes with a given text")
    parser.add_argument("--routing", action="store_true", help="compare the routing operations")
    parser.add_argument("--python", action="store_true", help="compare tbe_torch, which must be installed")
    parser.add_argument("--sweep", action="store_true", help="compare many widths, bag lengths and numbers of tables")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the speed-ups into this SVG or PNG file")
    arguments = parser.parse_args()
    options = Options(arguments.library, arguments.device, arguments.isa, arguments.rounds)
    torch.set_num_threads(1)
    if arguments.all:
        compare_all(arguments, options)
    elif arguments.features:
        compare_features(arguments.workloads or IN_THE_MEAN, options)
        compare_pairs(options)
    elif arguments.zentorch:
        compare_zentorch(arguments.workloads or IN_THE_MEAN, options)
    elif arguments.crowded:
        compare_crowded(arguments.workloads or CROWDED, options)
    elif arguments.serving:
        compare_serving(arguments.workloads, options)
    elif arguments.python:
        compare_through_python(arguments.workloads or [*IN_THE_MEAN, SMALL_CALL], options)
    elif arguments.keys:
        compare_keys(arguments.workloads, 2 if arguments.threads else 1, options)
    elif arguments.max:
        compare_max(" ".join(arguments.workloads), options)
    elif arguments.routing:
        compare_routing(options)
    elif arguments.threads:
        for workload in arguments.workloads or IN_THE_MEAN:
            compare_threads(workload, options)
    else:
        compare_training(arguments, options)


if __name__ == "__main__":
    main()
