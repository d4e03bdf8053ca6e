"""Times forward beside AMD's zentorch, a table-batched lookup that uses threads."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from unittest import mock

import numpy as np
import torch
from ours import Ours, Setup
from peers import ZentorchLookup
from timing import Options, median_ms


def speedup(workload: str, threads: int, options: Options) -> float:
    with closing(Ours(options.library, Setup(workload, threads=threads, isa=options.isa))) as ours:
        peer = ZentorchLookup(ours)
        ours.run(0, step=False)
        np.testing.assert_allclose(ours.output(), torch.cat(peer.run(0), dim=1).flatten(), rtol=1e-4, atol=1e-4)
        our_ms, peer_ms = median_ms([partial(ours.run, step=False), peer.run], options.rounds)
    return peer_ms / our_ms


def compare_zentorch(workloads: list[str], options: Options) -> None:
    print(f"{'speed-up of forward':20}", *(f"{workload:>10}" for workload in workloads))
    for threads in (1, 2):
        # zentorch takes its threads from this variable alone, so each number of them needs a process.
        with (
            mock.patch.dict(os.environ, OMP_NUM_THREADS=str(threads)),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            speedups = list(process.map(partial(speedup, threads=threads, options=options), workloads))
        print(f"{f'threads: {threads}':20}", *(f"{own:10.2f}" for own in speedups), flush=True)
