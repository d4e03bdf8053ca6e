"""All that is fixed about a module. Operators take it as text, so that an exported graph needs nothing else."""

import functools
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import torch

from . import native
from .interface import TableDescription
from .kinds import COMMON_OPTIMIZERS, OPTIMIZERS, OptimizerKind, OwnerKind
from .options import ELEMENTS, EVICTIONS, Keys, Optimizer, Slot, Table, one_of, slots_of, whole

# As csrc/interface.hpp numbers them. A positive number is the length of a padded sequence.
POOLINGS = {"sum": 0, "mean": -1, "max": -2, "sequence": -3}
_CACHED = 2  # tbe::Placement
# The last word of an index. Arithmetic in floating point cannot keep it, so it shows an index that has been averaged.
INDEX_SEAL = 0x5EA1_0F1D_E85E_A101


class Array(NamedTuple):
    """A tensor that a module has beside its tables."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    # Its first value, which is repeated to fill it.
    initial: float | tuple[float, ...] = 0
    # The table of whose rows it holds the optimizer's state.
    table: int | None = None
    is_saved: bool = True

    def reset(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor.copy_(tensor.new_tensor(self.initial))
        if self.name.endswith("_index"):
            tensor[-1] = INDEX_SEAL
        return tensor.random_(2**62) if self.name == "seed" else tensor


@dataclass(frozen=True)
class Spec:
    tables: tuple[Table, ...]
    features: tuple[int, ...]
    poolings: tuple[int, ...]
    # One for each table, or none if the tables are parameters or quantized.
    optimizers: tuple[Optimizer, ...] = ()
    rate_factors: tuple[float, ...] = ()
    formats: tuple[str, ...] = ()
    stochastic_rounding: bool = True
    max_gradient: float = 0
    allow_not_finite: bool = False
    track_changes: bool = False
    sparse: bool = False
    first_lr: float = 0

    @functools.cached_property
    def dims(self) -> list[int]:
        """The output columns of each feature."""
        return [self.tables[table].dim * max(own, 1) for table, own in zip(self.features, self.poolings, strict=True)]

    @functools.cached_property
    def pools(self) -> bool:
        return POOLINGS["sequence"] not in self.poolings

    @functools.cached_property
    def has_max(self) -> bool:
        return POOLINGS["max"] in self.poolings

    @functools.cached_property
    def keyed(self) -> list[int]:
        return [number for number, table in enumerate(self.tables) if table.keys]

    @functools.cached_property
    def arrays(self) -> list[Array]:
        """In the order in which operators take them."""
        arrays = []
        for number, table in enumerate(self.tables):
            for slot in self.slots(number):
                shape = (table.rows, table.dim)[: 1 + slot.per_weight]
                arrays.append(Array(f"table_{number}_{slot.name}", shape, torch.float32, slot.initial, number))
            if table.keys:
                described = describe(table)
                native.common("index_bytes", native.CPU, described)
                words = math.ceil(described.index.cols / 8) + 1
                arrays.append(Array(f"table_{number}_index", (words,), torch.int64, is_saved=False))
            if self.track_changes:
                arrays.append(Array(f"table_{number}_changed", ((table.rows + 31) // 32,), torch.int32, is_saved=False))
        if any(optimizer.kind == OPTIMIZERS["counter_adagrad"] for optimizer in self.optimizers):
            arrays.append(Array("max_counter", (), torch.float32, 1))
        if self.decay_marks():
            arrays.append(Array("decay_clocks", (len(self.tables), 3), torch.float64, (0, 1, 0)))
        if self.optimizers:
            # The rate is a tensor, so that a new one neither recompiles nor invalidates a CUDA graph.
            arrays += [Array("step", (), torch.int64), Array("seed", (), torch.int64)]
            arrays.append(Array("lr", (), torch.float32, self.first_lr))
        return arrays

    def slots(self, table: int) -> tuple[Slot, ...]:
        return slots_of(self.optimizers[table]) if self.optimizers else ()

    def decay_marks(self) -> list[str]:
        """The names of the buffers in which global decay marks when each row last stepped."""
        tables = range(len(self.tables))
        return [f"table_{table}_{slot.name}" for table in tables for slot in self.slots(table) if slot.marks_decay]

    def owner_kind(self, dtype: torch.dtype) -> OwnerKind:
        if self.formats:
            return OwnerKind("quantized", self.pools)
        element = ELEMENTS[one_of("a table's dtype", dtype, list(ELEMENTS))]
        kinds = {optimizer.kind for optimizer in self.optimizers}
        listed = COMMON_OPTIMIZERS if kinds <= set(COMMON_OPTIMIZERS) else tuple(sorted(kinds, key=repr))
        return OwnerKind(element, self.pools, listed)

    def text(self) -> str:
        return json.dumps(asdict(self))


def describe(table: Table) -> TableDescription:
    """All but its memory and its optimizer."""
    padding = -1 if table.padding_idx is None else table.padding_idx
    described = TableDescription((table.name or "").encode(), table.dim, padding, table.id, table.first_row)
    described.weights.rows = table.rows
    if table.cache_rows:
        described.cache_rows, described.placement = table.cache_rows, _CACHED
    if keys := table.keys:
        described.admit_after, described.eviction = keys.admit_after, EVICTIONS.index(keys.eviction)
        described.evict_after = keys.evict_after
        described.low, described.high = keys.start() or (math.nan, math.nan)
    return described


@functools.lru_cache(maxsize=256)
def parse(text: str) -> Spec:
    def optimizer(kind: dict[str, Any], lr: float | None, settings: list[Any]) -> Optimizer:
        own = OptimizerKind(kind["name"], kind["type"], tuple(kind["settings"]), kind["source"])
        return Optimizer(own, lr, **dict(settings))

    fields = json.loads(text)
    fields["tables"] = [Table(**own | {"keys": own["keys"] and Keys(**own["keys"])}) for own in fields["tables"]]
    fields["optimizers"] = [optimizer(**own) for own in fields["optimizers"]]
    members: dict[str, Any] = {name: tuple(own) if isinstance(own, list) else own for name, own in fields.items()}
    return Spec(**members)


def layout_of(tables: tuple[Table, ...], features: Sequence[int] | None, pooling: str | Sequence[str | int]) -> Spec:
    """Checks the arguments that every module has."""
    listed = list(range(len(tables)) if features is None else features)
    if not tables or not listed:
        raise ValueError("tables and features must each have at least one entry")
    for feature, table in enumerate(listed):
        if table not in range(len(tables)):
            raise ValueError(f"features: feature {feature} reads table {table}, but there are {len(tables)} tables")
    if isinstance(pooling, Sequence) and not isinstance(pooling, str):
        if len(pooling) != len(listed):
            raise ValueError(f"pooling has {len(pooling)} entries, but there are {len(listed)} features")
        names = ["sum", "mean", "max"]
        poolings = [
            POOLINGS[one_of("pooling", own, names)] if isinstance(own, str) else whole("pooling", own, 1, 2**20)
            for own in pooling
        ]
    else:
        poolings = [POOLINGS[one_of("pooling", pooling, list(POOLINGS))]] * len(listed)
    if pooling == "sequence" and len({table.dim for table in tables}) > 1:
        raise ValueError("pooling='sequence' needs tables of one dim; give each feature a length to mix them")
    return Spec(tables, tuple(map(int, listed)), tuple(poolings))


def row_bytes(row_format: str, dim: int) -> int:
    bits = {"fp32": 32, "fp16": 16, "bf16": 16, "fp8": 8, "int8": 8, "int4": 4, "int2": 2}[row_format]
    return (dim * bits + 7) // 8 + (4 if row_format.startswith("int") else 0)
