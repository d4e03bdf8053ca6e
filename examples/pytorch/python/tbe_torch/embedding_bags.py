"""The module that owns tables and their optimizer."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from . import _native
from .operators import Lookup, Training

_TABLE_TYPES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}

BatchSizes = Sequence[int] | Sequence[Sequence[int]] | Tensor


class EmbeddingBags(nn.Module):
    """Pooled lookups in many tables. Backward steps the optimizer on the rows that were looked up.

    `tables` are `(rows, dim)`, and `features` the table of each feature: by default one feature for each table.
    `settings` are the optimizer's own, such as `eps`. Tables start from N(0, 1), as in `nn.EmbeddingBag`.
    """

    step: Tensor
    seed: Tensor
    lr: Tensor

    def __init__(
        self,
        tables: Sequence[tuple[int, int]],
        optimizer: str = "sgd",
        lr: float = 0.01,
        *,
        features: Sequence[int] | None = None,
        pooling: str = "sum",
        bounds: str = "fail",
        dtype: torch.dtype = torch.float32,
        device: torch.device | str | None = None,
        **settings: float,
    ) -> None:
        super().__init__()
        self.features = list(range(len(tables)) if features is None else features)
        _check_layout(tables, self.features)
        self.pooling = _one_of("pooling", pooling, "sum", "mean")
        self.bounds = _one_of("bounds", bounds, "fail", "skip", "trust")
        self.optimizer = optimizer
        self.settings = {name: float(value) for name, value in settings.items()}
        slots = _native.state_slots(optimizer, _TABLE_TYPES.get(dtype, str(dtype)), self.settings)
        self._initial_state = [initial for _, initial, _ in slots]

        self._table_names = [f"table_{number}" for number in range(len(tables))]
        self._state_names = []
        for name, (rows, dim) in zip(self._table_names, tables, strict=True):
            self.register_buffer(name, torch.randn(rows, dim, dtype=dtype, device=device))
            for slot, initial, per_weight in slots:
                self._state_names.append(f"{name}_{slot}")
                state = torch.full((rows, dim) if per_weight else (rows,), initial, dtype=torch.float32, device=device)
                self.register_buffer(self._state_names[-1], state)
        self.register_buffer("step", torch.zeros((), dtype=torch.int64, device=device))
        self.register_buffer("seed", torch.randint(2**62, (), device=device))
        # A tensor, so that a new rate neither recompiles nor invalidates a CUDA graph.
        self.register_buffer("lr", torch.zeros((), dtype=torch.float32, device=device))
        self.set_learning_rate(lr)
        # Tables have no gradient, so this is what makes autograd visit the lookup.
        self.anchor = nn.Parameter(torch.empty(0, device=device))

    def tables(self) -> list[Tensor]:
        """The `[rows, dim]` tables themselves, not copies."""
        return [getattr(self, name) for name in self._table_names]

    def set_learning_rate(self, lr: float) -> None:
        if not 0 <= lr < math.inf:
            raise ValueError(f"lr must be finite and not negative, not {lr}")
        self.lr.fill_(lr)

    def forward(
        self, indices: Tensor, offsets: Tensor, weights: Tensor | None = None, batch_sizes: BatchSizes | None = None
    ) -> Tensor:
        """Bag j is `indices[offsets[j]:offsets[j + 1]]`, and bags are ordered by feature, then by sample.

        The result is fp32, `[samples, total dim]`. With `batch_sizes`, which are `[feature]` or `[feature][rank]`, it
        is flat: one `[size, dim]` block for each rank and feature, in that order.
        """
        sizes, ranks = (None, 1) if batch_sizes is None else _flatten(batch_sizes)
        lookup = Lookup(
            self.tables(), self.features, indices, offsets, weights, sizes, ranks, self.pooling, self.bounds
        )
        names, values = list(self.settings), list(self.settings.values())
        training = Training(self._state(), self.step, self.seed, self.lr, self.optimizer, names, values)
        output: Tensor = torch.ops.tbe.forward(*lookup, self.anchor, *training)
        return output

    def update_rows(self, tables: Tensor, rows: Tensor, values: Tensor, reset_state: bool = False) -> None:
        """Overwrites row `rows[i]` of table `tables[i]`. `values` are the new rows back to back.

        The last duplicate wins, a row of -1 is dropped, and after an error nothing has changed.
        """
        if tables.dtype == torch.int64:
            # Clamped, so that a number too large for int32 is still no table.
            tables = tables.clamp(-(2**31), 2**31 - 1).int()
        state, initial = (self._state(), self._initial_state) if reset_state else ([], [])
        torch.ops.tbe.update_rows(self.tables(), tables, rows, values.detach().reshape(-1), state, initial)

    def extra_repr(self) -> str:
        shapes = [tuple(table.shape) for table in self.tables()]
        return f"{shapes}, optimizer={self.optimizer!r}, pooling={self.pooling!r}"

    def _state(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._state_names]


def _one_of(name: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def _check_layout(tables: Sequence[tuple[int, int]], features: list[int]) -> None:
    if not tables or not features:
        raise ValueError("there must be at least one table and one feature")
    for number, (rows, dim) in enumerate(tables):
        if rows < 0 or dim < 1:
            raise ValueError(f"table {number} has {rows} rows and dim {dim}")
    for feature, table in enumerate(features):
        if not 0 <= table < len(tables):
            raise ValueError(f"feature {feature} reads table {table}, but there are {len(tables)} tables")


def _flatten(batch_sizes: BatchSizes) -> tuple[list[int], int]:
    """The sizes in one list, and the number of ranks."""
    entries = batch_sizes.tolist() if isinstance(batch_sizes, Tensor) else batch_sizes
    lists = [entry if isinstance(entry, Sequence) else [entry] for entry in entries]
    ranks = len(lists[0]) if lists else 1
    if any(len(sizes) != ranks for sizes in lists):
        raise ValueError("every feature must have a batch size for each rank")
    return [size for sizes in lists for size in sizes], ranks
