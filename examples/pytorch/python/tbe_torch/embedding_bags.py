"""The module that owns tables and their optimizer."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from . import internals
from .interface import FileCall, list_of
from .options import ELEMENTS, FORMATS, Optimizer, Table, one_of, rate, tables_of
from .spec import layout_of
from .tables import Path, Tables
from .training import Trainer

Optimizers = str | Optimizer | Sequence[str | Optimizer] | None
_OPTIONS = {
    "stochastic_rounding": True,
    "max_gradient": 0.0,
    "allow_not_finite": False,
    "track_changes": False,
    "sparse": False,
}
_MARK_PERIOD = 2**24  # Before decay had clocks, its marks counted steps up to this and round again.


class EmbeddingBags(Tables):
    """Lookups in many tables. Each backward pass ends with one step of the optimizer, on the rows that it reached.

    `tables` are `(rows, dim)` or Tables, and `features` the table of each feature: by default one feature for each
    table. `optimizer` is one for all tables or a list. If it is None the tables get ordinary gradients. `settings`
    are the optimizer's own, such as `eps`, and `stochastic_rounding`, `max_gradient`, `allow_not_finite`,
    `track_changes` and `sparse`. Tables start from N(0, 1), as in `nn.EmbeddingBag`.
    """

    step: Tensor
    seed: Tensor
    lr: Tensor

    def __init__(
        self,
        tables: Sequence[tuple[int, int] | Table],
        optimizer: Optimizers = "sgd",
        lr: float | None = None,
        *,
        features: Sequence[int] | None = None,
        pooling: str | Sequence[str | int] = "sum",
        bounds: str = "fail",
        dtype: torch.dtype = torch.float32,
        output_dtype: torch.dtype = torch.float32,
        device: torch.device | str | None = None,
        **settings: Any,
    ) -> None:
        spec = layout_of(tables_of(tables), features, pooling)
        options = {name: settings.pop(name, default) for name, default in _OPTIONS.items()}
        options["max_gradient"] = rate("max_gradient", options["max_gradient"])
        optimizers = _optimizers(optimizer, len(spec.tables), settings)
        if not optimizers and (options["track_changes"] or any(own.keys or own.cache_rows for own in spec.tables)):
            raise ValueError("optimizer must not be None for keys, cache_rows or track_changes")
        if optimizers and options["sparse"]:
            raise ValueError("sparse needs optimizer=None, since a fused optimizer takes the gradient itself")
        # The module's rate is the one given, or else the first table's. Each table's is a fixed multiple of it.
        first_lr = next((own.lr for own in optimizers if own.lr), 0.01) if lr is None else rate("lr", lr)
        if first_lr == 0 and any(own.lr for own in optimizers):
            raise ValueError("lr must not be 0 if a table has a rate of its own")
        factors = tuple(1.0 if own.lr is None or first_lr == 0 else own.lr / first_lr for own in optimizers)
        spec = replace(spec, optimizers=optimizers, rate_factors=factors, first_lr=first_lr, **options)
        super().__init__(spec, bounds, output_dtype, device)
        self.pooling, self.optimizer, self.settings = pooling, optimizer, settings
        self._add_tables(one_of("dtype", dtype, list(ELEMENTS)))
        self._hold()

    def reset_parameters(self) -> None:
        """Draws new tables and a new seed, and restarts the optimizer. Call it after `to_empty`."""
        self._draw_tables()
        self._reset_arrays()

    def set_learning_rate(self, lr: float) -> None:
        if not isinstance(self._engine, Trainer) or not self._engine.spec.optimizers:
            raise ValueError("these tables have no fused optimizer, so their rate is that of your own optimizer")
        self.lr.fill_(rate("lr", lr))
        if self._engine.group is not None:
            self._engine.group["lr"] = float(lr)

    def load_weights(self, state_dict: Mapping[str, Tensor], prefix: str = "") -> None:
        """Takes only the rows and keys of a state_dict, of any optimizer. The rate stays, and the state restarts."""
        names = [*self._table_names, *self._key_names("").values()]
        if missing := [prefix + name for name in names if prefix + name not in state_dict]:
            raise KeyError(f"state_dict has no {missing[0]!r}")
        for name, table in zip(self._table_names, self._weights(), strict=True):
            if (shape := state_dict[prefix + name].shape) != table.shape:
                raise RuntimeError(f"{prefix}{name} is {list(shape)}, but this module's is {list(table.shape)}")
        self.load_state_dict({name: state_dict[prefix + name] for name in names}, strict=False)
        self._reset_arrays(lambda array: array.is_saved and array.name not in ("lr", "seed"))

    def optimizer_state(self, table: int) -> dict[str, Tensor]:
        """A table's state itself, by the name of each slot."""
        self.tables()
        slots = self._engine.spec.slots(self._number(table))
        return {slot.name: self.get_buffer(f"table_{table}_{slot.name}") for slot in slots}

    def save_delta(self, path: Path, formats: str | Sequence[str], total_rows: Sequence[int] = ()) -> None:
        """Writes the rows that have changed since the last delta, in a server's formats. It needs `track_changes`."""
        listed = list_of(ctypes.c_int, [FORMATS.index(own) for own in formats_of(formats, len(self._table_names))])
        totals = list_of(ctypes.c_int64, total_rows)
        self._call_on_files("save_delta", [path], FileCall(formats=listed, total_rows=totals))

    def extra_repr(self) -> str:
        shapes = [tuple(table.shape) for table in self._weights()]
        return f"{shapes}, optimizer={self.optimizer!r}, pooling={self.pooling!r}"

    def _add_tables(self, dtype: torch.dtype) -> None:
        for number, table in enumerate(self._engine.spec.tables):
            weights = torch.empty(table.rows, table.dim, dtype=dtype, **self._place_of(number))
            self.register_parameter(self._table_names[number], nn.Parameter(weights))
        self._draw_tables()

    def _draw_tables(self) -> None:
        with torch.no_grad():
            for table, described in zip(self.tables(), self._engine.spec.tables, strict=True):
                table.zero_() if described.keys else table.normal_()
                if described.padding_idx is not None:
                    table[described.padding_idx] = 0

    def _migrate(self, state: dict[str, Any], prefix: str = "") -> None:
        """Up to format version 3 there was an empty `anchor`. Up to 2, global decay had no clocks."""
        state.pop(f"{prefix}anchor", None)
        marked = [prefix + name for name in self._engine.spec.decay_marks() if prefix + name in state]
        if not marked or f"{prefix}decay_clocks" in state or (step := state.get(f"{prefix}step")) is None:
            return
        clocks = next(array for array in self._engine.spec.arrays if array.name == "decay_clocks")
        state[f"{prefix}decay_clocks"] = clocks.reset(step.new_empty(clocks.shape, dtype=clocks.dtype))
        for name in marked if not step.is_meta and step > _MARK_PERIOD else ():
            marks, now = state[name], int(step) + 1
            state[name] = torch.where(marks == 0, marks, (now - (now - marks.long()) % _MARK_PERIOD).float())

    def _load(self, loading: internals.Loading) -> None:
        self._migrate(loading.state, loading.prefix)
        super()._load(loading)


def formats_of(formats: str | Sequence[str], tables: int) -> tuple[str, ...]:
    listed = [formats] * tables if isinstance(formats, str) else formats
    if len(listed) != tables:
        raise ValueError(f"formats has {len(listed)} entries, but there are {tables} tables")
    return tuple(one_of("formats", own, FORMATS) for own in listed)


def _optimizers(given: Optimizers, tables: int, settings: Mapping[str, Any]) -> tuple[Optimizer, ...]:
    if settings and not isinstance(given, str):
        raise ValueError(f"{next(iter(settings))} is no option of the module; give it to the Optimizer that takes it")
    if given is None:
        return ()
    listed = given if isinstance(given, Sequence) and not isinstance(given, str) else [given] * tables
    if len(listed) != tables:
        raise ValueError(f"optimizer has {len(listed)} entries, but there are {tables} tables")
    return tuple(own if isinstance(own, Optimizer) else Optimizer(own, **settings) for own in listed)
