"""Finds the compiled functions, and calls them."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch

from . import build
from .interface import On
from .kinds import Unit

Function = Callable[[int | None, Any], None]


@functools.cache
def _built_ahead(device_type: str) -> list[ctypes.CDLL]:
    return [ctypes.CDLL(str(path)) for path in sorted(build.PACKAGE.glob(f"kernels/{device_type}_*.so"))]


@functools.cache
def _library(unit: Unit, device: torch.device) -> ctypes.CDLL:
    for library in _built_ahead(device.type):
        if hasattr(library, unit.symbol(unit.functions[0])):
            return library
    if device.type not in ("cpu", "cuda"):
        raise RuntimeError(f"tbe_torch has kernels for cpu and cuda, not for {device.type}")
    architectures = ["{}.{}".format(*torch.cuda.get_device_capability(device))] if device.type == "cuda" else []
    # The headers of an owner come first, since the other units take it as an argument.
    text = '#include "server.hpp"\n#include "trainer.hpp"\n' + unit.text()
    return ctypes.CDLL(str(build.cached_library(text, unit.type, architectures)))


@functools.cache
def function(unit: Unit, name: str, device: torch.device) -> Function:
    """Returns `call(owner, arguments)`, which raises a RuntimeError with the library's message."""
    raw = _library(unit, device)[unit.symbol(name)]
    raw.argtypes, raw.restype = (ctypes.c_void_p, ctypes.c_void_p), ctypes.c_char_p

    def call(owner: int | None, arguments: Any) -> None:
        if error := raw(owner, ctypes.byref(arguments)):
            raise RuntimeError(error.decode(errors="replace"))

    def call_on_gpu(owner: int | None, arguments: Any) -> None:
        with torch.cuda.device(device):
            call(owner, arguments)

    return call_on_gpu if device.type == "cuda" else call


def on(device: torch.device) -> On:
    """PyTorch's threads, or its current stream."""
    if device.type == "cpu":
        return On(None, torch.get_num_threads(), 0)
    return On(torch.cuda.current_stream(device).cuda_stream, 0, not torch.cuda.is_current_stream_capturing())
