"""Quantized lookups and in-place updates beside FBGEMM's."""

import statistics
from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np
from ours import Ours, Setup
from peers import FbgemmServed
from timing import PREFETCHES, Options, median_ms

WORKLOADS = ["default", "skewed", "dlrm"]
FORMATS = ["int8", "int4", "int2"]


def check_agreement(ours: Ours, peer: FbgemmServed) -> None:
    """Rows of many sizes and offsets must encode to the same bytes, and a lookup must give the same sums."""
    generator = np.random.default_rng(1)
    sizes = 10 ** generator.uniform(-7, 3, (2, 20_000, 1))
    values = (generator.standard_normal((20_000, 128)) * sizes[0] + sizes[1]).astype(np.float32)
    # The two differ on purpose where FBGEMM loses values: past the largest fp8, and in a row with a tiny range.
    if ours.setup.variant == "fp8":
        values = values.clip(-240, 240)
    else:
        values = values[np.ptp(values, axis=1) >= 2.0**-20 * (2 ** int(ours.setup.variant[3:]) - 1)]
    expected = peer.encode(values)
    np.testing.assert_array_equal(ours.encode(values, expected.shape[1]), expected)
    ours.run(0, step=False)
    peer.run(0)
    np.testing.assert_allclose(ours.output(), peer.output(), rtol=1e-4, atol=1e-4)


def compare_update(ours: Ours, peer: FbgemmServed, options: Options) -> None:
    peer.load_updates(ours)
    our_ms, peer_ms = median_ms([ours.backward, peer.run_update], options.rounds)
    for number in range(len(ours.features)):
        np.testing.assert_array_equal(ours.encoded_table(number), peer.encoded_table(number))
    print(f"{'  in-place update':24}{our_ms:9.2f}{peer_ms:9.2f}{peer_ms / our_ms:9.2f}")


def compare_lookup(name: str, options: Options) -> float:
    workload, _, variant = name.partition(":")
    if variant not in [*FORMATS, "fp8"]:
        raise SystemExit(f"{name}: the formats to compare are int8, int4, int2 and fp8")
    with closing(Ours(options.library, Setup(workload, variant, isa=options.isa))) as ours:
        peer = FbgemmServed(ours)
        check_agreement(ours, peer)
        contenders: list[Callable[[int], None]] = [partial(ours.run, step=False), peer.run]
        contenders += [partial(ours.run_limit, step=False, prefetch=prefetch) for prefetch in PREFETCHES]
        our_ms, peer_ms, *limits = median_ms(contenders, 1 if variant == "fp8" else options.rounds)
        print(f"{name:24}{our_ms:9.2f}{peer_ms:9.2f}{peer_ms / our_ms:9.2f}{min(limits) / our_ms:9.0%}", flush=True)
        if name == "default:int4":
            compare_update(ours, peer, options)
    return peer_ms / our_ms


def compare_serving(names: list[str], options: Options) -> None:
    print(f"{'median ms':24}{'tbe':>9}{'FBGEMM':>9}{'speed-up':>9}{'of limit':>9}")
    standard = [f"{workload}:{variant}" for workload in WORKLOADS for variant in FORMATS]
    speedups = [compare_lookup(name, options) for name in names or standard]
    print(f"Geometric mean of the lookups: {statistics.geometric_mean(speedups):.2f}")
    if not names:
        compare_lookup("default:fp8", options)
