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
    dist.barrier()
    dist.destroy_process_group()


def run_on_ranks(ranks, body):
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_start, (ranks, folder, body), ranks)
