"""Times tbe_torch beside our C++ and beside FBGEMM's module. tbe_torch must be installed."""

from contextlib import closing
from functools import partial

import torch
from ours import Ours, Setup
from peers import Fbgemm, tensors_of
from timing import Options, median_ms

SMALL_CALL = "8x100000x64x32x10"


class Module:
    def __init__(self, ours: Ours, peer: Fbgemm) -> None:
        import tbe_torch

        self._bags = tbe_torch.from_fbgemm(peer.module)
        self._bags.bounds = "fail"
        self._batches = tensors_of(ours, "cpu")
        self._gradient = torch.tensor(ours.gradient())

    def run(self, batch: int, step: bool) -> None:
        with torch.set_grad_enabled(step):
            output = self._bags(*self._batches[batch])
        if step:
            output.backward(self._gradient.view_as(output))


def compare_through_python(workloads: list[str], options: Options) -> None:
    columns = f" |{'tbe_torch':>10}{'over C++':>10}{'speed-up':>10}"
    print(f"{'median ms':20} |{'forward':^30} |{'step':^30}\n{'':20}{columns}{columns}")
    for workload in workloads:
        with closing(Ours(options.library, Setup(workload))) as ours:
            peer = Fbgemm(ours)
            sides = Module(ours, peer).run, ours.run, peer.run
            print(f"{workload:20}", end="")
            for step in (False, True):
                module_ms, our_ms, peer_ms = median_ms([partial(run, step=step) for run in sides], options.rounds)
                print(f" |{module_ms:10.3f}{module_ms / our_ms:10.2f}{peer_ms / module_ms:10.2f}", end="", flush=True)
            print()
