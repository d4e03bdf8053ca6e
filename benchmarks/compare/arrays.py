"""The functions of interface.cpp that take a list of arrays, called on tensors."""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor


class ArrayCalls:
    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))

    def bind(self, function: str, tensors: Sequence[Tensor]) -> Callable[[], None]:
        fields = [field for t in tensors for field in (t.data_ptr(), t.numel(), t.element_size())]
        arrays = (ctypes.c_int64 * len(fields))(*fields)
        entry = self._library[f"tbe_{function}"]

        def call(_kept_alive: Sequence[Tensor] = tensors) -> None:
            entry(arrays)

        return call

    def prepare(self, rows: int, dims: list[int], largest: Sequence[int] = (0, 0, 0, 1)) -> None:
        """Sets the tables for the calls that follow, and routing's most features, bags, indices and ranks."""
        self.bind("prepare", [torch.tensor(values) for values in ([rows] * len(dims), dims, largest)])()
