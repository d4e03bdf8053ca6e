"""Runs a function on several ranks, over gloo."""

import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.multiprocessing


def _start(rank, ranks, folder, body):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(seconds=300), ranks, rank)
    body(rank, ranks)
    # The process ends without destroying its group, which can deadlock in PyTorch 2.6.
    dist.barrier()


def assert_ranks_agree(*tensors):
    for tensor in tensors:
        each = [torch.empty_like(tensor.detach()) for _ in range(dist.get_world_size())]
        dist.all_gather(each, tensor.detach())
        assert all(torch.equal(each[0], own) for own in each)


def run_on_ranks(ranks, body):
    with tempfile.TemporaryDirectory() as folder:
        # One process imports these for all ranks of all tests.
        torch.multiprocessing.set_forkserver_preload(
            ["torch._dynamo", "tbe_torch", "tbe_torch.collections", "tbe_torch.torchrec"]
        )
        torch.multiprocessing.start_processes(_start, (ranks, folder, body), ranks, start_method="forkserver")
