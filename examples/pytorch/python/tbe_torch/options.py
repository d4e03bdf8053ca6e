"""What users describe tables and optimizers with. A bad value is a ValueError that names it."""

import ctypes
import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from . import native
from .interface import OptimizerChoice, SlotsCall
from .kinds import OPTIMIZERS, OptimizerKind, slots_unit

ELEMENTS = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
# These are in the order of their C++ enumerations.
BOUNDS = ("fail", "skip", "trust")
EVICTIONS = ("lru", "lfu")
FORMATS = ("fp32", "fp16", "bf16", "fp8", "int8", "int4", "int2")
_NAMED_VALUES = {
    "decay": ("l2", "decoupled", "adagradw"),
    "learning_rate_mode": ("equal", "tail_increase", "tail_decrease", "counter_sgd"),
}


def one_of(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")
    return value


def whole(name: str, value: Any, least: int, most: int = 2**32 - 1) -> int:
    if not hasattr(value, "__index__") or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)


def rate(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real | torch.Tensor) or not 0 <= float(value) <= torch.finfo().max:
        raise ValueError(f"{name} must be finite and not negative, not {value!r}")
    return float(value)


@dataclass(frozen=True)
class Keys:
    """Makes a table's ids raw 64-bit keys, and its rows a capacity.

    A new row is uniform between `low` and `high`, which are -0.05 and 0.05. If neither is given, FTRL's start at zero.
    """

    admit_after: int = 1
    eviction: str = "lru"
    evict_after: int = 0
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        whole("admit_after", self.admit_after, 1, 2**31 - 1)
        whole("evict_after", self.evict_after, 0, 2**31 - 1)
        one_of("eviction", self.eviction, EVICTIONS)
        if (start := self.start()) and not -math.inf < start[0] <= start[1] < math.inf:
            raise ValueError(f"low and high must be finite and in order, not {start[0]} and {start[1]}")

    def start(self) -> tuple[float, float] | None:
        """The range of a new row's values, unless the library is to choose it."""
        if self.low is None and self.high is None:
            return None
        return -0.05 if self.low is None else self.low, 0.05 if self.high is None else self.high


def keys_by_name(given: Mapping[str, Keys] | None, tables: Sequence[str]) -> dict[str, Keys]:
    if not isinstance(given, Mapping | None) or not all(isinstance(own, Keys) for own in (given or {}).values()):
        raise ValueError(f"keys must be a dict from the names of tables to tbe_torch.Keys, not {given!r}")
    return {one_of("a name in keys", name, tables): keys for name, keys in (given or {}).items()}


@dataclass(frozen=True)
class Table:
    """Stands wherever `(rows, dim)` does. With `cache_rows`, a GPU keeps only that many rows, and the host has all."""

    rows: int
    dim: int
    name: str | None = None
    padding_idx: int | None = None
    keys: Keys | None = None
    cache_rows: int = 0
    # Of a shard: what identifies the whole table, and where in it this starts.
    id: int = -1
    first_row: int = 0

    def __post_init__(self) -> None:
        for name, least, most in (("rows", 0, 2**32 - 1), ("dim", 1, 2**20), ("cache_rows", 0, 2**30)):
            object.__setattr__(self, name, whole(name, getattr(self, name), least, most))
        whole("id", self.id, -1, 2**62)
        whole("first_row", self.first_row, 0, 2**62)
        if self.padding_idx is not None:
            whole("padding_idx", self.padding_idx, 0, self.rows - 1)
        if not isinstance(self.keys, Keys | None):
            raise ValueError(f"keys must be a tbe_torch.Keys, not {self.keys!r}")
        if self.keys and (self.padding_idx is not None or self.first_row):
            raise ValueError("a table with keys can have neither a padding_idx nor a first_row")


def tables_of(given: Sequence[Table | tuple[int, int]]) -> tuple[Table, ...]:
    tables = []
    for number, entry in enumerate(given):
        try:
            table = entry if isinstance(entry, Table) else Table(*entry)
        except (TypeError, ValueError) as error:
            raise ValueError(f"tables: table {number} is {entry!r}: {error}") from None
        tables.append(table if table.name else replace(table, name=f"table_{number}"))
    return tuple(tables)


@dataclass(frozen=True)
class Slot:
    name: str
    initial: float
    per_weight: bool
    marks_decay: bool


@dataclass(frozen=True, init=False)
class Optimizer:
    """One table's optimizer, such as `Optimizer("adam", lr=0.001, eps=1e-6)`. Without `lr` it has the module's."""

    kind: OptimizerKind
    lr: float | None
    settings: tuple[tuple[str, float], ...]

    def __init__(self, name: str | OptimizerKind, lr: float | None = None, **settings: float | str) -> None:
        kind = name if isinstance(name, OptimizerKind) else OPTIMIZERS[one_of("optimizer", name, list(OPTIMIZERS))]
        if "decoupled" in settings and "decay" in kind.settings:
            settings["decay"] = "decoupled" if settings.pop("decoupled") else "l2"
        values = {}
        for setting, value in settings.items():
            if setting not in kind.settings:
                raise ValueError(f"{kind.name} has no setting {setting!r}; it has {', '.join(['lr', *kind.settings])}")
            if setting in _NAMED_VALUES and not kind.source:
                names = _NAMED_VALUES[setting][: None if kind.name == "counter_adagrad" else 2]
                values[setting] = names.index(one_of(setting, value, names)) if isinstance(value, str) else value
                one_of(setting, values[setting], range(len(names)))
            elif isinstance(value, numbers.Real | torch.Tensor) and math.isfinite(value):
                values[setting] = value
            else:
                raise ValueError(f"{setting} must be a finite number, not {value!r}")
        object.__setattr__(self, "kind", kind)
        object.__setattr__(self, "lr", None if lr is None else rate("lr", lr))
        object.__setattr__(self, "settings", tuple(sorted((key, float(value)) for key, value in values.items())))

    @staticmethod
    def from_cpp(type: str, source: str, lr: float | None = None, **settings: float) -> "Optimizer":
        """An optimizer of your own. `source` defines the C++ `type`, and each setting is one of its members."""
        return Optimizer(OptimizerKind(type, f"::{type}", tuple(settings), source), lr, **settings)

    def with_settings(self, **settings: float) -> "Optimizer":
        """It leaves out those that this kind lacks."""
        known = {name: value for name, value in settings.items() if name in self.kind.settings}
        return Optimizer(self.kind, self.lr, **dict(self.settings) | known)

    def values(self) -> "ctypes.Array[ctypes.c_double]":
        given = dict(self.settings)
        return (ctypes.c_double * len(self.kind.settings))(*(given.get(name, math.nan) for name in self.kind.settings))


@functools.lru_cache(maxsize=1024)
def slots_of(optimizer: Optimizer) -> tuple[Slot, ...]:
    """The arrays of state that it needs. This also checks its settings."""
    query, values = native.function(slots_unit(optimizer.kind), "slots", native.CPU), optimizer.values()
    call = SlotsCall(OptimizerChoice(0, ctypes.addressof(values)))
    try:
        query(None, call)
    except RuntimeError as error:
        raise ValueError(str(error)) from None
    slots = call.slots[: call.count]
    return tuple(Slot(own.name.decode(), own.initial, bool(own.per_weight), bool(own.marks_decay)) for own in slots)
