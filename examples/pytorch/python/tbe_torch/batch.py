"""A batch, and what the compiled code needs of it."""

import ctypes
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .interface import LookupCall
from .options import BOUNDS, ELEMENTS

_NAMES = {**ELEMENTS, torch.int32: "int32", torch.int64: "int64"}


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


def with_contiguous_rows(tensor: Tensor) -> Tensor:
    apart = tensor.dim() == 2 and tensor.stride(1) == 1 and tensor.stride(0) >= tensor.shape[1]
    return tensor if apart else tensor.contiguous()


def ints(name: str, values: list[int]) -> list[int]:
    for value in values:
        if not -(2**31) <= value < 2**31:
            raise RuntimeError(f"{name} has {value}, past 32 bits")
    return values


class Batch(NamedTuple):
    indices: Tensor
    offsets: Tensor
    weights: Tensor | None
    sizes: list[int] | None
    ranks: int
    bounds: str

    def call(self, device: torch.device) -> LookupCall:
        """The result keeps any copy that it points to."""
        indices = flat("indices", self.indices, device, torch.int32, torch.int64).long()
        offsets = flat("offsets", self.offsets, device, torch.int32, torch.int64)
        if self.bounds not in BOUNDS:
            raise RuntimeError(f"bounds must be fail, skip or trust, not {self.bounds}")
        call = LookupCall(indices.data_ptr(), indices.numel(), offsets.data_ptr(), offsets.numel())
        call.offsets_are_64_bit, call.bounds = offsets.dtype == torch.int64, BOUNDS.index(self.bounds)
        kept: list[Any] = [indices, offsets]
        if self.weights is not None:
            kept.append(flat("weights", self.weights, device, torch.float32))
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


def require(condition: bool, message: str, *values: int) -> None:
    if condition is not True:
        torch._check(condition, lambda: message.format(*values))
