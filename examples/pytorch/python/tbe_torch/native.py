"""Finds the compiled functions, and calls them."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import build, interface
from .interface import Array, On
from .kinds import COMMON_UNIT, Unit

Function = Callable[[int | None, Any], None]
CPU = torch.device("cpu")


@functools.cache
def _built_ahead(device_type: str) -> list[ctypes.CDLL]:
    return [ctypes.CDLL(str(path)) for path in sorted(build.PACKAGE.glob(f"kernels/{device_type}_*.so"))]


@functools.cache
def library(unit: Unit, device: torch.device) -> ctypes.CDLL:
    """The wheel's, or else one from the cache."""
    for built in _built_ahead(device.type):
        if hasattr(built, unit.symbol(unit.functions[0])):
            return built
    if device.type not in ("cpu", "cuda"):
        raise RuntimeError(f"tbe_torch has kernels for cpu and cuda, not for {device.type}")
    architectures = ["{}.{}".format(*torch.cuda.get_device_capability(device))] if device.type == "cuda" else []
    return ctypes.CDLL(str(build.cached_library(interface.assertions() + unit.text(), unit.type, architectures)))


@functools.cache
def function(unit: Unit, name: str, device: torch.device) -> Function:
    """Returns `call(owner, arguments)`, which raises a RuntimeError with the library's message."""
    raw = library(unit, device)[unit.symbol(name)]
    raw.argtypes, raw.restype = (ctypes.c_void_p, ctypes.c_void_p), ctypes.c_char_p

    def call(owner: int | None, arguments: Any) -> None:
        if error := raw(owner, ctypes.addressof(arguments)):
            raise RuntimeError(error.decode(errors="replace"))

    def call_on_gpu(owner: int | None, arguments: Any) -> None:
        with torch.cuda.device(device):
            call(owner, arguments)

    return call_on_gpu if device.type == "cuda" else call


def common(name: str, device: torch.device, arguments: Any) -> None:
    """Calls a function that needs no owner."""
    function(COMMON_UNIT, name, device)(None, arguments)


_on_threads = functools.cache(functools.partial(On, None))


def on(device: torch.device) -> On:
    """PyTorch's threads, or its current stream."""
    if device == CPU:
        return _on_threads(torch.get_num_threads())
    return On(torch.cuda.current_stream(device).cuda_stream, 0, not torch.cuda.is_current_stream_capturing())


def view_of(tensor: Tensor) -> Array:
    """Of a matrix with contiguous rows, or of any contiguous tensor."""
    if tensor.dim() == 2:
        rows, cols = tensor.shape
        return Array(tensor.data_ptr(), rows, cols, tensor.stride(0) if rows > 1 else cols)
    return Array(tensor.data_ptr(), 1, tensor.numel(), tensor.numel())


class _DeviceBytes:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}


def tensor_over(array: Array, dtype: torch.dtype, device: torch.device, keeper: object = None) -> Tensor:
    """A flat tensor over memory that is not PyTorch's. It keeps `keeper` alive."""
    size = array.cols * dtype.itemsize
    if size == 0:
        return torch.empty(0, dtype=dtype, device=device)
    if device == CPU:
        # Each length of array is a type that ctypes never frees, so only powers of two are asked for.
        memory: Any = (ctypes.c_char * (1 << size.bit_length())).from_address(array.data)
        memory.keeper = keeper
        return torch.frombuffer(memory, dtype=dtype, count=array.cols)
    memory = _DeviceBytes(array.data, size)
    memory.keeper = keeper
    return torch.as_tensor(memory, device=device).view(dtype)
