"""The module that owns tables and their optimizer."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from .interface import FileCall, list_of
from .options import ELEMENTS, FORMATS, Optimizer, Table, one_of, rate, tables_of
from .spec import layout_of
from .tables import Path, Tables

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
    """Lookups in many tables. Backward steps the optimizer on the rows that were looked up.

    `tables` are `(rows, dim)` or Tables, and `features` the table of each feature: by default one feature for each
    table. `optimizer` is one for all tables or a list. If it is None the tables are ordinary parameters. `settings`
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
            raise ValueError("sparse needs optimizer=None, since fused tables have no gradient")
        # The module's rate is the one given, or else the first table's. Each table's is a fixed multiple of it.
        first_lr = next((own.lr for own in optimizers if own.lr), 0.01) if lr is None else rate("lr", lr)
        if first_lr == 0 and any(own.lr for own in optimizers):
            raise ValueError("lr must not be 0 if a table has a rate of its own")
        factors = tuple(1.0 if own.lr is None or first_lr == 0 else own.lr / first_lr for own in optimizers)
        super().__init__(replace(spec, optimizers=optimizers, rate_factors=factors, **options), bounds, output_dtype)
        self.pooling, self.optimizer, self.settings, self._first_lr = pooling, optimizer, settings, first_lr
        self._initial_state: dict[str, float] = {}
        self._allocate(one_of("dtype", dtype, list(ELEMENTS)), _device(device))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws new tables and a new seed, and restarts the optimizer. Call it after `to_empty`."""
        self._clear_records()
        with torch.no_grad():
            for table, described in zip(self.tables(), self._engine.spec.tables, strict=True):
                table.zero_() if described.keys else table.normal_()
                if described.padding_idx is not None:
                    table[described.padding_idx] = 0
        for name, initial in self._initial_state.items():
            self.get_buffer(name).fill_(initial)
        self._reset_decay_clocks()
        if self._fused:
            self.step.zero_()
            self.seed.random_(2**62)
            self.lr.fill_(self._first_lr)

    def set_learning_rate(self, lr: float) -> None:
        if not self._fused:
            raise ValueError("these tables are parameters, so their rate is that of your own optimizer")
        self.lr.fill_(rate("lr", lr))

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

    def _unsaved_state(self) -> dict[str, Tensor]:
        return {}

    def _new_decay_clocks(self, device: torch.device) -> Tensor:
        return torch.tensor([[0, 1, 0]] * len(self._table_names), dtype=torch.float64, device=device)

    def _reset_decay_clocks(self) -> None:
        if (clocks := self._buffers.get("decay_clocks")) is not None:
            clocks.copy_(self._new_decay_clocks(clocks.device))

    def _migrate(self, state: dict[str, Any], prefix: str = "") -> None:
        """Brings the tensors of format versions 1 and 2, whose global decay had no clocks, up to date."""
        marked = [prefix + name for name in self._engine.spec.decay_marks() if prefix + name in state]
        if not marked or f"{prefix}decay_clocks" in state or (step := state.get(f"{prefix}step")) is None:
            return
        state[f"{prefix}decay_clocks"] = self._new_decay_clocks(step.device)
        for name in marked if not step.is_meta and step > _MARK_PERIOD else ():
            marks, now = state[name], int(step) + 1
            state[name] = torch.where(marks == 0, marks, (now - (now - marks.long()) % _MARK_PERIOD).float())

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        self._migrate(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *others)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._migrate(self._buffers)
        if "decay_clocks" in self._buffers and "decay_clocks" not in self._state_names:
            self._state_names.append("decay_clocks")

    def _add_table(self, number: int, table: Tensor) -> None:
        if self._fused:
            self._add_buffer(self._table_names[number], table, number)
        else:
            self.register_parameter(self._table_names[number], nn.Parameter(table))

    def _allocate(self, dtype: torch.dtype, device: torch.device) -> None:
        spec = self._engine.spec
        for number, table in enumerate(spec.tables):
            place = self._device_of(number, device)
            self._add_table(number, torch.empty(table.rows, table.dim, dtype=dtype, **place))
            for slot in spec.slots(number):
                name, shape = f"table_{number}_{slot.name}", (table.rows, table.dim)[: 1 + slot.per_weight]
                self._state_names.append(name)
                self._initial_state[name] = slot.initial
                self._add_buffer(name, torch.empty(shape, dtype=torch.float32, **place), number)
        self._add_records(device)
        if spec.counts_rows():
            self._state_names.append("max_counter")
            self._initial_state["max_counter"] = 1
            self.register_buffer("max_counter", torch.empty((), dtype=torch.float32, device=device))
        if spec.decay_marks():
            self._state_names.append("decay_clocks")
            self.register_buffer("decay_clocks", self._new_decay_clocks(device))
        if self._fused:
            # The rate is a tensor, so that a new one neither recompiles nor invalidates a CUDA graph.
            for name, own in (("step", torch.int64), ("seed", torch.int64), ("lr", torch.float32)):
                self.register_buffer(name, torch.empty((), dtype=own, device=device))
            # Tables have no gradient, so this is what makes autograd visit the lookup.
            self.anchor = nn.Parameter(torch.empty(0, dtype=torch.float32, device=device))


def formats_of(formats: str | Sequence[str], tables: int) -> tuple[str, ...]:
    listed = [formats] * tables if isinstance(formats, str) else formats
    if len(listed) != tables:
        raise ValueError(f"formats has {len(listed)} entries, but there are {tables} tables")
    return tuple(one_of("formats", own, FORMATS) for own in listed)


def _device(device: torch.device | str | None) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, TypeError, AssertionError) as error:
        raise ValueError(f"device {device!r} cannot be used: {error}") from None


def _optimizers(given: Optimizers, tables: int, settings: Mapping[str, Any]) -> tuple[Optimizer, ...]:
    if settings and not isinstance(given, str):
        raise ValueError(f"{next(iter(settings))} is no option of the module; give it to the Optimizer that takes it")
    if given is None:
        return ()
    listed = given if isinstance(given, Sequence) and not isinstance(given, str) else [given] * tables
    if len(listed) != tables:
        raise ValueError(f"optimizer has {len(listed)} entries, but there are {tables} tables")
    return tuple(own if isinstance(own, Optimizer) else Optimizer(own, **settings) for own in listed)
