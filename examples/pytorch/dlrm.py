"""Trains TorchRec's DLRM on a Criteo click log: torchrun --standalone --nproc-per-node 2 dlrm.py FILE"""

import argparse
import csv
import math
import os
import statistics
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
import torchrec
from tbe_torch.torchrec import EmbeddingBagCollectionSharder
from torch import Tensor
from torch.distributed.elastic.multiprocessing.errors import record
from torchrec.distributed import DistributedModelParallel, embeddingbag
from torchrec.models.dlrm import DLRM
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward
from torchrec.optim.optimizers import in_backward_optimizer_filter

COUNTS, CATEGORIES, ROWS = 13, [f"C{number}" for number in range(1, 27)], 100_000
SHARDERS = {"tbe": EmbeddingBagCollectionSharder, "torchrec": embeddingbag.EmbeddingBagCollectionSharder}


class Log(NamedTuple):
    labels: Tensor
    counts: Tensor
    rows: Tensor


def read_log(path: Path) -> Log:
    """It takes the published form: no header, and on each line a label, 13 counts and 26 categories between tabs."""
    labels, counts, rows = [], [], []
    with path.open(encoding="utf-8-sig", newline="") as file:
        for line, fields in enumerate(csv.reader(file, delimiter="\t"), 1):
            if not fields:
                continue
            try:
                if len(fields) != 1 + COUNTS + len(CATEGORIES) or fields[0] not in ("0", "1"):
                    raise ValueError("a line must be a label of 0 or 1 and 39 more fields, between tabs")
                labels.append(float(fields[0]))
                counts.append([math.log1p(max(int(field or 0), 0)) for field in fields[1 : 1 + COUNTS]])
                rows.append([int(field or "0", 16) % ROWS for field in fields[1 + COUNTS :]])
            except ValueError as error:
                raise SystemExit(f"{path}:{line}: {error}") from None
    return Log(torch.tensor(labels), torch.tensor(counts), torch.tensor(rows))


def losses(model: torch.nn.Module, log: Log, batch_size: int) -> Iterator[Tensor]:
    """Each rank takes its own slice of every batch. Lines that do not fill a slice on every rank are left out."""
    ranks = dist.get_world_size()
    size = min(batch_size, len(log.labels) // ranks)
    for first in range(0, len(log.labels) - size * ranks + 1, size * ranks):
        labels, counts, rows = (column[first + dist.get_rank() * size :][:size] for column in log)
        ids = rows.t().flatten()
        logits = model(counts, torchrec.KeyedJaggedTensor(CATEGORIES, ids, lengths=torch.ones_like(ids)))
        yield torch.nn.functional.binary_cross_entropy_with_logits(logits.flatten(), labels)


def make_model(dim: int, sharder: str, device: torch.device) -> torch.nn.Module:
    configs = [torchrec.EmbeddingBagConfig(ROWS, dim, name, feature_names=[name]) for name in CATEGORIES]
    tables = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    apply_optimizer_in_backward(torchrec.optim.RowWiseAdagrad, tables.parameters(), {"lr": 0.01})
    dlrm = DLRM(tables, COUNTS, [64, dim], [64, 1], dense_device=device)
    model: torch.nn.Module = DistributedModelParallel(dlrm, device=device, sharders=[SHARDERS[sharder]()])
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--sharder", choices=SHARDERS, default="tbe")
    parser.add_argument("--dim", type=int, choices=range(4, 257, 4), default=16, metavar="N")
    parser.add_argument("--batch-size", type=int, choices=range(1, 16385), default=64, metavar="N", help="on each rank")
    arguments = parser.parse_args()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.manual_seed(1)
    log = Log(*(column.to(device) for column in read_log(arguments.log)))
    held_out = len(log.labels) // 5
    if held_out < dist.get_world_size():
        raise SystemExit(f"{arguments.log} needs at least five lines for each rank")

    model = make_model(arguments.dim, arguments.sharder, device)
    dense = torch.optim.Adam(dict(in_backward_optimizer_filter(model.named_parameters())).values(), 0.01)
    ends = [time.perf_counter()]
    for loss in losses(model, Log(*(column[:-held_out] for column in log)), arguments.batch_size):
        dense.zero_grad()
        torch.autograd.backward(loss)
        dense.step()
        ends.append(time.perf_counter())
    with torch.no_grad():
        total = torch.stack(list(losses(model, Log(*(column[-held_out:] for column in log)), held_out))).mean()
    dist.all_reduce(total)
    if dist.get_rank() == 0:
        print(f"median step: {1000 * statistics.median(end - start for start, end in pairwise(ends)):.2f} ms")
        print(f"held-out log loss: {total / dist.get_world_size():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    # torchrun then names the first rank that failed, and its cause.
    record(main)()
