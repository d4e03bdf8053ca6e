"""tbe, through the C interface of interface.cpp."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

BATCH_COUNT = 8


class Feature(ctypes.Structure):
    _fields_ = (
        ("rows", ctypes.c_int64),
        ("dim", ctypes.c_int),
        ("batch_size", ctypes.c_int),
        ("bag_length", ctypes.c_int),
        ("cache_rows", ctypes.c_int64),
    )


class Totals(ctypes.Structure):
    _fields_ = (("admitted_keys", ctypes.c_uint64), ("bytes_to_caches", ctypes.c_uint64))


@dataclass(frozen=True)
class Setup:
    workload: str
    variant: str = "adagrad"
    threads: int = 1
    isa: str = "best"

    def has(self, word: str) -> bool:
        return word in self.variant.split("+")


def pointer_to(array: NDArray[np.generic]) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def serial_share(library: Path, workload: str) -> float:
    measure = ctypes.CDLL(str(library)).tbe_serial_share
    measure.restype = ctypes.c_double
    return float(measure(workload.encode()))


def weight_count(library: Path, workload: str) -> float:
    count = ctypes.CDLL(str(library)).tbe_weight_count
    count.restype = ctypes.c_double
    if weights := float(count(workload.encode())):
        return weights
    raise SystemExit(1)


class Ours:
    def __init__(self, library: Path, setup: Setup) -> None:
        self._c = ctypes.CDLL(str(library))
        self._c.tbe_open.restype = ctypes.c_void_p
        self._c.tbe_features.restype = ctypes.POINTER(Feature)
        self._c.tbe_batch.restype = ctypes.POINTER(ctypes.c_int64)
        self._c.tbe_table_bytes.restype = ctypes.POINTER(ctypes.c_uint8)
        self._session = ctypes.c_void_p(
            self._c.tbe_open(setup.workload.encode(), setup.variant.encode(), setup.threads, setup.isa.encode())
        )
        if not self._session:
            raise SystemExit(1)
        count = ctypes.c_size_t()
        features = self._c.tbe_features(self._session, ctypes.byref(count))
        self.setup = setup
        self.features: list[Feature] = features[: count.value]
        self.pools = not setup.has("sequence")
        self.output_size = max(self.output_size_of(number) for number in range(BATCH_COUNT))
        self.update_size: int = self._c.tbe_update_size(self._session)

    def close(self) -> None:
        self._c.tbe_close(self._session)

    def batch(self, number: int) -> list[NDArray[np.int64]]:
        """The indices and the offsets."""
        count = ctypes.c_size_t()
        arrays = []
        for offsets in (False, True):
            values = self._c.tbe_batch(self._session, number, offsets, ctypes.byref(count))
            arrays.append(np.ctypeslib.as_array(values, (count.value,)) if count.value else np.empty(0, np.int64))
        return arrays

    def output_size_of(self, batch: int) -> int:
        if self.pools:
            return int(sum(feature.batch_size * feature.dim for feature in self.features))
        return int(len(self.batch(batch)[0]) * self.features[0].dim)

    def table(self, number: int) -> NDArray[np.float32]:
        values = np.empty((self.features[number].rows, self.features[number].dim), np.float32)
        self._c.tbe_read_table(self._session, number, pointer_to(values))
        return values

    def row_bytes(self, number: int) -> int:
        row_bytes = ctypes.c_size_t()
        self._c.tbe_table_bytes(self._session, number, ctypes.byref(row_bytes))
        return row_bytes.value

    def copy_table(self, number: int, address: int, size: int) -> None:
        """Copies a table as it is stored into `size` bytes of the host's or the device's memory."""
        if size != (stored := self.features[number].rows * self.row_bytes(number)):
            raise ValueError(f"table {number} takes {stored} bytes, not {size}")
        self._c.tbe_copy_table(self._session, number, ctypes.c_void_p(address))

    def encoded_table(self, number: int) -> NDArray[np.uint8]:
        row_bytes = ctypes.c_size_t()
        data = self._c.tbe_table_bytes(self._session, number, ctypes.byref(row_bytes))
        return np.ctypeslib.as_array(data, (self.features[number].rows, row_bytes.value))

    def encode(self, values: NDArray[np.float32], row_bytes: int) -> NDArray[np.uint8]:
        rows, dim = values.shape
        encoded = np.empty((rows, row_bytes), np.uint8)
        variant = self.setup.variant.encode()
        if self._c.tbe_encode(variant, dim, pointer_to(values), ctypes.c_size_t(rows), pointer_to(encoded)):
            raise ValueError("tbe refused the rows")
        return encoded

    def update(self, number: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """The tables and the rows."""
        tables, rows = np.empty(self.update_size, np.int32), np.empty(self.update_size, np.int64)
        self._c.tbe_read_update(self._session, number, pointer_to(tables), pointer_to(rows))
        return tables, rows

    def totals(self) -> Totals:
        totals = Totals()
        self._c.tbe_read_totals(self._session, ctypes.byref(totals))
        return totals

    def forward(self, batch: int) -> None:
        """Unlike `run`, it does not wait for a GPU. Nor does `backward`."""
        self._c.tbe_forward(self._session, batch)

    def backward(self, batch: int) -> None:
        """Of served tables, an in-place update."""
        self._c.tbe_backward(self._session, batch)

    def output(self) -> NDArray[np.float32]:
        values = np.empty(self.output_size, np.float32)
        self._c.tbe_read_output(self._session, pointer_to(values))
        return values

    def gradient(self) -> NDArray[np.float32]:
        values = np.empty(self.output_size, np.float32)
        self._c.tbe_read_gradient(pointer_to(values), ctypes.c_size_t(values.size))
        return values

    def run(self, batch: int, step: bool) -> None:
        self._c.tbe_run(self._session, batch, step)

    def run_limit(self, batch: int, step: bool, prefetch: tuple[int, bool]) -> None:
        """A bare loop over the rows. `prefetch` is how many rows ahead, and whether the gather adds bursts."""
        self._c.tbe_run_limit(self._session, batch, False, *prefetch)
        if step:
            self._c.tbe_run_limit(self._session, batch, True, prefetch[0], False)
