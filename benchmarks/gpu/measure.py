"""The worker of run.py: measures each case that it is given, and prints a result for each."""

import argparse
import gc
import json
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from card import Card
from cases import FORMATS, ON_HOST, WEIGHT_BYTES, WHOLE_STEPS, WITHOUT_PEER, Machine, Measurement, Pass, Times, parse
from ours import BATCH_COUNT, Ours, Setup, weight_count
from stages import RESULT

Queue = Callable[[int], None]
ROW_ALIGNMENT = 16  # As in card.hpp.


@dataclass(frozen=True)
class Options:
    library: Path
    rounds: int
    # Where FBGEMM runs, or nothing if tbe is measured alone. PyTorch is imported only if it is needed.
    peer_device: str | None


@dataclass(frozen=True)
class Peer:
    """FBGEMM's calls by pass, once it has been found to agree with tbe."""

    queues: dict[str, Queue] = field(default_factory=dict)
    difference: float | None = None


def open_peer(ours: Ours, updates: bool, device: str) -> Peer:
    from agreement import check_served, check_training, check_update
    from peers import Fbgemm, FbgemmServed

    if ours.setup.variant not in FORMATS:
        trained = Fbgemm(ours, device)
        queues: dict[str, Queue] = {
            "forward": partial(trained.queue, step=False),
            "step": partial(trained.queue, step=True),
        }
        return Peer(queues, check_training(ours, trained))
    served = FbgemmServed(ours, device, ROW_ALIGNMENT)
    difference = check_served(ours, served)
    if updates:
        served.load_updates(ours)
        check_update(ours, served)
    return Peer({"lookup": served.run, "update": served.run_update}, difference)


def our_passes(ours: Ours, updates: bool) -> dict[str, tuple[Queue, float]]:
    """Each pass's call, and the bytes that any implementation must move for it. A row counts once, however hot."""
    if updates:
        return {"update": (ours.backward, 2 * ours.update_size * ours.row_bytes(0))}
    indices, offsets = ours.batch(0)
    ends = offsets[np.cumsum([feature.batch_size for feature in ours.features])]
    ids_by_table = np.split(indices, ends[:-1])
    rows = sum(len(np.unique(ids)) * ours.row_bytes(table) for table, ids in enumerate(ids_by_table))
    served = ours.setup.variant in FORMATS
    streams = 4 * ours.output_size_of(0) + (4 if served else 8) * (len(indices) + len(offsets))
    if served:
        return {"lookup": (ours.forward, rows + streams)}

    def step(batch: int) -> None:
        ours.forward(batch)
        ours.backward(batch)

    forward, backward = rows + streams, 2 * rows * (3 if ours.setup.has("adam") else 1) + streams
    if any(map(ours.setup.has, WHOLE_STEPS)):
        return {"step": (step, forward + backward)}
    return {
        "forward": (ours.forward, forward),
        "backward": (ours.backward, backward),
        "step": (step, forward + backward),
    }


def describe(ours: Ours) -> str:
    def span(member: str) -> str:
        values = [getattr(feature, member) for feature in ours.features]
        return f"{min(values):,}" + (f" to {max(values):,}" if max(values) != min(values) else "")

    tables = f"{len(ours.features)} x {span('rows')} rows of width {span('dim')}"
    return f"{tables}; batch {span('batch_size')}; bags of {span('bag_length')}"


def row_divisor(setup: Setup, options: Options) -> int:
    """Both sides' tables must fit their memory together, with room left for batches, outputs and workspaces."""
    weight_bytes = next((own for word, own in WEIGHT_BYTES.items() if setup.has(word)), 4)
    needed = weight_count(options.library, setup.workload) * weight_bytes * (2 if options.peer_device else 1)
    host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    room = 0.7 * (host_bytes if any(map(setup.has, ON_HOST)) else Card(options.library).free_bytes())
    divisor = 1
    while needed / divisor > room and "/" not in setup.workload:
        divisor *= 2
    return divisor


def time_side(queue: Queue, options: Options) -> Times:
    times = Card(options.library).time(queue, options.rounds)
    if options.peer_device:
        from kernel_times import time_by_kernel

        times["kernels"] = time_by_kernel(queue, options.peer_device)
    return times


def bytes_to_caches(ours: Ours) -> float:
    """Its calls wait, and so report any fault of the timed ones."""
    before = ours.totals().bytes_to_caches
    for batch in range(BATCH_COUNT):
        ours.run(batch, step=ours.setup.variant not in FORMATS)
    return float(ours.totals().bytes_to_caches - before) / BATCH_COUNT


def measure(case: str, options: Options) -> Measurement:
    workload, variant, updates = parse(case)
    divisor = row_divisor(Setup(workload, variant), options)
    with closing(Ours(options.library, Setup(workload + (f"/{divisor}" if divisor > 1 else ""), variant))) as ours:
        device = None if any(map(ours.setup.has, WITHOUT_PEER)) else options.peer_device
        peer = open_peer(ours, updates, device) if device else Peer()
        passes = {
            name: Pass(
                ours=time_side(queue, options),
                peer=time_side(peer.queues[name], options) if name in peer.queues else None,
                least_bytes=least_bytes,
            )
            for name, (queue, least_bytes) in our_passes(ours, updates).items()
        }
        return Measurement(
            shape=describe(ours),
            row_divisor=divisor,
            difference=peer.difference,
            bytes_to_caches=bytes_to_caches(ours),
            passes=passes,
        )


def describe_machine(options: Options) -> Machine:
    peer = ""
    if options.peer_device:
        import peers
        import torch

        peer = f"FBGEMM {peers.version()} on `{options.peer_device}`, with PyTorch {torch.__version__}"
    card = Card(options.library)
    return Machine(card=card.name(), copy_rate=card.copy_rate(), bus_rate=card.bus_rate(), peer=peer)


def free_peer_memory() -> None:
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--rounds", type=int, required=True)
    parser.add_argument("--peer-device")
    parser.add_argument("items", nargs="+", help="cases, or 'machine'")
    arguments = parser.parse_intermixed_args()
    options = Options(arguments.library, arguments.rounds, arguments.peer_device)
    for item in arguments.items:
        result = describe_machine(options) if item == "machine" else measure(item, options)
        print(f"\n{RESULT}{json.dumps(result)}", flush=True)
        if options.peer_device:
            free_peer_memory()


if __name__ == "__main__":
    main()
