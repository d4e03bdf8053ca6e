"""The GPU and its clock, through the C interface of interface.cpp."""

import ctypes
from collections.abc import Callable
from pathlib import Path

from cases import Times


class Timing(ctypes.Structure):
    _fields_ = (("device_us", ctypes.c_double), ("wall_us", ctypes.c_double), ("host_waited", ctypes.c_bool))


class Card:
    def __init__(self, library: Path) -> None:
        self._c = ctypes.CDLL(str(library))
        self._c.tbe_card_name.restype = ctypes.c_char_p
        self._c.tbe_free_bytes.restype = ctypes.c_double
        self._c.tbe_copy_rate.restype = ctypes.c_double
        self._c.tbe_bus_rate.restype = ctypes.c_double

    def name(self) -> str:
        return str(self._c.tbe_card_name().decode())

    def free_bytes(self) -> float:
        return float(self._c.tbe_free_bytes())

    def copy_rate(self) -> float:
        return float(self._c.tbe_copy_rate())

    def bus_rate(self) -> float:
        return float(self._c.tbe_bus_rate())

    def time(self, queue: Callable[[int], None], rounds: int) -> Times:
        """See `time_calls` in card.hpp."""
        errors: list[Exception] = []

        # ctypes would print an exception and carry on, and the calls that failed would be timed.
        def guarded(batch: int) -> None:
            try:
                queue(batch)
            except Exception as error:
                errors.append(error)

        timing = Timing()
        self._c.tbe_time_calls(ctypes.CFUNCTYPE(None, ctypes.c_int)(guarded), rounds, ctypes.byref(timing))
        if errors:
            raise errors[0]
        return Times(device=timing.device_us, wall=timing.wall_us, host_waited=timing.host_waited, kernels={})
