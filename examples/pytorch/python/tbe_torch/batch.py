"""A batch, and what the compiled code needs of it."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .interface import LookupCall
from .internals import require
from .options import BOUNDS, ELEMENTS

_NAMES = {**ELEMENTS, torch.int32: "int32", torch.int64: "int64"}
_BOUNDS = {name: number for number, name in enumerate(BOUNDS)}
BatchSizes = Sequence[int] | Sequence[Sequence[int]] | Tensor


def flat(name: str, tensor: Tensor, device: torch.device, *dtypes: torch.dtype) -> Tensor:
    """Checks a list, and makes it contiguous."""
    if tensor.dtype not in dtypes:
        allowed = " or ".join(_NAMES[dtype] for dtype in dtypes)
        raise RuntimeError(f"{name} must be {allowed}, not {_NAMES.get(tensor.dtype, tensor.dtype)}")
    if tensor.dim() != 1:
        raise RuntimeError(f"{name} must have one dimension, but has shape {list(tensor.shape)}")
    if tensor.device != device:
        raise RuntimeError(f"{name} is on {tensor.device}, but the other arguments are on {device}")
    return tensor.contiguous()


def _is_plain(ids: Tensor, device: torch.device) -> bool:
    return ids.dtype is torch.int64 and ids.stride() == (1,) and ids.device == device


def with_contiguous_rows(tensor: Tensor) -> Tensor:
    if tensor.is_contiguous():
        return tensor
    apart = tensor.dim() == 2 and tensor.stride(1) == 1 and tensor.stride(0) >= tensor.shape[1]
    return tensor if apart else tensor.contiguous()


def ints(name: str, values: list[int]) -> list[int]:
    for value in values:
        if not -(2**31) <= value < 2**31:
            raise RuntimeError(f"{name} has {value}, past 32 bits")
    return values


def flatten(batch_sizes: BatchSizes) -> tuple[list[int], int]:
    """The sizes in one list, and the number of ranks."""
    entries = batch_sizes.tolist() if isinstance(batch_sizes, Tensor) else batch_sizes
    lists = [entry if isinstance(entry, Sequence) else [entry] for entry in entries]
    ranks = len(lists[0]) if lists else 1
    if any(len(sizes) != ranks for sizes in lists):
        raise ValueError("batch_sizes: every feature must have a batch size for each rank")
    return [size for sizes in lists for size in sizes], ranks


class Batch(NamedTuple):
    indices: Tensor
    offsets: Tensor
    weights: Tensor | None = None
    sizes: list[int] | None = None
    ranks: int = 1
    bounds: str = "fail"

    def call(self, device: torch.device) -> LookupCall:
        """The result keeps all that it points to."""
        indices, offsets = self.indices, self.offsets
        if not _is_plain(indices, device):
            indices = flat("indices", indices, device, torch.int32, torch.int64).long()
        if not _is_plain(offsets, device):
            offsets = flat("offsets", offsets, device, torch.int32, torch.int64)
        if self.bounds not in _BOUNDS:
            raise RuntimeError(f"bounds must be fail, skip or trust, not {self.bounds}")
        is_wide, bounds = offsets.dtype == torch.int64, _BOUNDS[self.bounds]
        call = LookupCall(indices.data_ptr(), indices.numel(), offsets.data_ptr(), offsets.numel(), is_wide, bounds)
        kept: list[Any] = [indices, offsets]
        if self.weights is not None:
            is_short = self.weights.dtype in (torch.float16, torch.bfloat16)
            kept.append(flat("weights", self.weights.float() if is_short else self.weights, device, torch.float32))
            if len(self.weights) != len(indices):
                raise RuntimeError(f"there are {len(self.weights)} per-sample weights, but {len(indices)} indices")
            call.weights = kept[-1].data_ptr()
        if self.sizes is not None:
            if self.ranks < 1:
                raise RuntimeError(f"ranks must be at least 1, not {self.ranks}")
            kept.append((ctypes.c_int32 * len(self.sizes))(*ints("batch_sizes", self.sizes)))
            call.sizes, call.size_count, call.ranks = ctypes.addressof(kept[-1]), len(self.sizes), self.ranks
        call.kept = kept
        return call

    def feature_starts(self, features: int) -> Tensor:
        """Where each feature's ids start, and where the last one's end. Bad offsets give places within the ids."""
        samples = (len(self.offsets) - 1) // features
        sizes = torch.tensor(self.sizes or [samples] * features, device=self.offsets.device).view(features, -1)
        bags = torch.nn.functional.pad(sizes.sum(1).cumsum(0), (1, 0)).clamp_(0, len(self.offsets) - 1)
        return self.offsets[bags].long().clamp_(0, len(self.indices)).cummax(0).values

    def output_shape(self, dims: list[int], pools: bool) -> list[int]:
        """It takes symbolic sizes too."""
        bags = self.offsets.shape[0] - 1 if self.offsets.dim() else 0
        require(bags >= 0, "there are no offsets: an empty batch still has one")
        if self.sizes is None:
            require(
                bags % len(dims) == 0,
                "the offsets make {} bags, which {} features cannot share equally",
                bags,
                len(dims),
            )
        else:
            require(len(self.sizes) == len(dims) * self.ranks, "batch sizes must match the features and ranks")
            total = sum(self.sizes)
            require(total == bags, "the batch sizes add up to {} bags, but the offsets make {}", total, bags)
        if not pools:
            return [self.indices.numel(), dims[0]]
        if self.sizes is None:
            return [bags // len(dims), sum(dims)]
        return [sum(size * dims[block // self.ranks] for block, size in enumerate(self.sizes))]
