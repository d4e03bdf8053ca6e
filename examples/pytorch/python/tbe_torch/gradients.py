"""Sparse gradients: making, adding, averaging over ranks and applying them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from . import interface, native
from .interface import GradientsCall, list_of, view_of
from .owner import Owner


class Gradient(NamedTuple):
    """A compact tbe::SparseGradient. On a GPU the arrays have room for the worst case, and end in zeros."""

    tables: Tensor
    rows: Tensor
    starts: Tensor
    values: Tensor
    # Which entries are keys that the lookup read, and so are trained. It is empty if no table has keys.
    marks: Tensor
    used: Tensor

    def view(self) -> interface.Gradient:
        return interface.Gradient(*map(view_of, self[:-1]), self.used.data_ptr())


def result_of(owner: Owner) -> Gradient:
    """A copy of what the owner's last `sparse_backward` or `merge` wrote."""
    call = GradientsCall(on=native.on(owner.device))
    owner.call("measure_result", call)
    entries, floats = call.result.rows.cols, call.result.values.cols
    forms = (
        (entries, torch.int32),
        (entries, torch.int64),
        (entries, torch.int64),
        (floats, torch.float32),
        (call.result.marks.cols, torch.uint8),
        (1, torch.int32),
    )
    result = Gradient(*(torch.empty(size, dtype=dtype, device=owner.device) for size, dtype in forms))
    call.result = result.view()
    owner.call("copy_result", call)
    return result


def call_on(owner: Owner, name: str, gradients: Sequence[Gradient], scalars: interface.Scalars | None = None) -> None:
    views = list_of(interface.Gradient, [gradient.view() for gradient in gradients])
    owner.call(name, GradientsCall(views, on=native.on(owner.device), scalars=scalars or interface.Scalars()))


def merged(owner: Owner, gradients: Sequence[Gradient]) -> Gradient:
    if len(gradients) == 1:
        return gradients[0]
    call_on(owner, "merge", gradients)
    return result_of(owner)


def shares_of_mean(gradient: Gradient, group: "dist.ProcessGroup") -> list[Gradient]:
    """Every rank's gradient over the number of ranks, in their order. So all ranks add them up to the same bits."""

    def gathered(tensor: Tensor, sizes: Sequence[int]) -> list[Tensor]:
        if not any(sizes):
            return [tensor] * len(sizes)
        padded = torch.nn.functional.pad(tensor, (0, max(sizes) - len(tensor)))
        parts = [torch.empty_like(padded) for _ in sizes]
        dist.all_gather(parts, padded, group)
        return [part[:size] for part, size in zip(parts, sizes, strict=True)]

    ranks = group.size()
    own = gradient._replace(values=gradient.values / ranks)
    sizes = torch.stack(gathered(own.rows.new_tensor([len(array) for array in own]), [len(own)] * ranks)).t().tolist()
    return [Gradient(*arrays) for arrays in zip(*map(gathered, own, sizes), strict=True)]
