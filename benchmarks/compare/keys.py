"""Times a step of keyed tables beside a plain one, and beside TorchRec's managed collision in front of FBGEMM."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from ours import BATCH_COUNT, Ours, Setup
from peers import Fbgemm, tensors_of
from timing import Options, median_ms

WORKLOADS = ["default", "skewed", "mlperf"]
VARIANTS = ["keyed", "keyed_two_calls", "keyed_evicting", "keyed_high", "keyed_low", "keyed_same"]


class ManagedCollision:
    """It admits and evicts in one step of eight, which a median leaves out. Every key is present in the others."""

    def __init__(self, ours: Ours) -> None:
        # FBGEMM must be loaded first, as peers.py does it.
        from torchrec.modules.mc_modules import LRU_EvictionPolicy, MCHManagedCollisionModule
        from torchrec.sparse.jagged_tensor import JaggedTensor

        self._lookup = Fbgemm(ours)
        self._modules = [
            MCHManagedCollisionModule(max(feature.rows, 2), torch.device("cpu"), LRU_EvictionPolicy(), BATCH_COUNT)
            for feature in ours.features
        ]
        self._batches = []
        for indices, offsets in tensors_of(ours, "cpu"):
            keys = (indices * 0x1E3779B97F4A7C15) & (2**62 - 1)
            lengths = offsets.diff().split([feature.batch_size for feature in ours.features])
            parts = zip(keys.split([int(own.sum()) for own in lengths]), lengths, strict=True)
            self._batches.append([{"ids": JaggedTensor(values, lengths=own)} for values, own in parts])

    def step(self, batch: int) -> None:
        features = zip(self._modules, self._batches[batch], strict=True)
        self._lookup.replace_ids(batch, torch.cat([module(ids)["ids"].values() for module, ids in features]))
        self._lookup.run(batch, step=True)


def compare_workload(setup: Setup, options: Options) -> None:
    with closing(Ours(options.library, setup)) as plain:
        ids = np.mean([len(plain.batch(number)[0]) for number in range(BATCH_COUNT)])
        for variant in VARIANTS:
            with closing(Ours(options.library, replace(setup, variant=variant))) as keyed:
                contenders: list[Callable[[int], None]] = [partial(side.run, step=True) for side in (plain, keyed)]
                if variant == "keyed" and setup.threads == 1:
                    contenders.append(ManagedCollision(plain).step)
                before = keyed.totals().admitted_keys
                plain_ms, keyed_ms, *peer_ms = median_ms(contenders, options.rounds)
                new = (keyed.totals().admitted_keys - before) / ids / BATCH_COUNT / (options.rounds + 1)
            peer = "".join(f"{ms:10.2f}{ms / keyed_ms:10.2f}" for ms in peer_ms)
            name = f"{setup.workload}:{variant}"
            print(f"{name:26}{plain_ms:8.2f}{keyed_ms:8.2f}{keyed_ms / plain_ms:8.2f}{new:10.1%}{peer}", flush=True)


def compare_keys(workloads: list[str], threads: int, options: Options) -> None:
    print(f"{'median ms of a step':26}{'plain':>8}{'keyed':>8}{'ratio':>8}{'admitted':>10}{'TorchRec':>10}  speed-up")
    for workload in workloads or WORKLOADS:
        compare_workload(Setup(workload, threads=threads, isa=options.isa), options)
