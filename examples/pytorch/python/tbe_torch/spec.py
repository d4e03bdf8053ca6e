"""All that is fixed about a module. Operators take it as text, so that an exported graph needs nothing else."""

import functools
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch

from .kinds import OPTIMIZERS, OptimizerKind, OwnerKind
from .options import ELEMENTS, Keys, Optimizer, Slot, Table, one_of, slots_of, whole

# As csrc/interface.hpp numbers them. A positive number is the length of a padded sequence.
POOLINGS = {"sum": 0, "mean": -1, "max": -2, "sequence": -3}
_SGD = Optimizer("sgd")


@dataclass(frozen=True)
class Spec:
    """An operator's `tables` are the weights, and its other arrays follow them or are its `state`, in this order:

    each table's slots; the index of each keyed table; each table's bits of changed rows; the largest counter; and the
    clocks of global decay.
    """

    tables: tuple[Table, ...]
    features: tuple[int, ...]
    poolings: tuple[int, ...]
    # One for each table, or none if the tables are parameters or quantized.
    optimizers: tuple[Optimizer, ...] = ()
    rate_factors: tuple[float, ...] = ()
    formats: tuple[str, ...] = ()
    output: str = "fp32"
    stochastic_rounding: bool = True
    max_gradient: float = 0
    allow_not_finite: bool = False
    track_changes: bool = False
    sparse: bool = False
    # A FusedOptimizer takes the steps.
    defers: bool = False

    @functools.cached_property
    def dims(self) -> list[int]:
        """The output columns of each feature."""
        return [self.tables[table].dim * max(own, 1) for table, own in zip(self.features, self.poolings, strict=True)]

    @functools.cached_property
    def pools(self) -> bool:
        return POOLINGS["sequence"] not in self.poolings

    @functools.cached_property
    def output_dtype(self) -> torch.dtype:
        return next(dtype for dtype, name in ELEMENTS.items() if name == self.output)

    def optimizer(self, table: int) -> Optimizer:
        return self.optimizers[table] if self.optimizers else _SGD

    def slots(self, table: int) -> tuple[Slot, ...]:
        return slots_of(self.optimizers[table]) if self.optimizers else ()

    def counts_rows(self) -> bool:
        return any(optimizer.kind == OPTIMIZERS["counter_adagrad"] for optimizer in self.optimizers)

    def decay_marks(self) -> list[str]:
        """The names of the buffers in which global decay marks when each row last stepped."""
        tables = range(len(self.tables))
        return [f"table_{table}_{slot.name}" for table in tables for slot in self.slots(table) if slot.marks_decay]

    def owner_kind(self, element: str) -> OwnerKind:
        optimizers = self.optimizers or (_SGD,)
        kinds = tuple(sorted({optimizer.kind for optimizer in optimizers}, key=repr))
        per_table = len({(optimizer.kind, optimizer.settings) for optimizer in optimizers}) > 1
        pooled = "SumOrMean" if set(self.poolings) <= {POOLINGS["sum"], POOLINGS["mean"]} else "AnyPooling"
        return OwnerKind(element, kinds, per_table, pooled if self.pools else "tbe::Sequence", self.output)

    def text(self) -> str:
        return json.dumps(asdict(self))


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
