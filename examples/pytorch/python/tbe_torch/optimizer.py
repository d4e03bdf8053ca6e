"""The torch.optim.Optimizer of fused tables."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from . import internals
from .embedding_bags import EmbeddingBags
from .lazy import LazyGradient
from .training import Trainer


def _fused_modules(model: nn.Module) -> list[EmbeddingBags]:
    return [own for own in model.modules() if isinstance(own, EmbeddingBags) and own._engine.spec.optimizers]


def _trainer(module: EmbeddingBags) -> Trainer:
    return cast(Trainer, module._engine)


def dense_parameters(model: nn.Module) -> Iterator[nn.Parameter]:
    """The parameters that have no fused optimizer."""
    tables = {id(table) for module in _fused_modules(model) for table in module._weights()}
    return (parameter for parameter in model.parameters() if id(parameter) not in tables)


def _refuse_tables(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    for group in () if isinstance(optimizer, TableOptimizer) else optimizer.param_groups:
        if any(type(own.grad) is LazyGradient for own in group["params"]):
            raise _given_tables(optimizer)


def _given_tables(optimizer: torch.optim.Optimizer) -> ValueError:
    return ValueError(
        f"{type(optimizer).__name__} was given tables that a FusedOptimizer steps."
        " Give it tbe_torch.dense_parameters(model) in place of model.parameters()"
    )


@functools.cache
def _watch_other_optimizers() -> None:
    register_optimizer_step_pre_hook(_refuse_tables)


def _state_of(module: EmbeddingBags, table: int) -> dict[str, str]:
    """The names of a table's state, and of the buffers that hold it. Each table has what all of them share."""
    arrays = [own for own in module._engine.spec.arrays if own.is_saved and own.table in (None, table)]
    return {array.name.removeprefix(f"table_{table}_"): array.name for array in arrays if array.name != "lr"}


class TableOptimizer(torch.optim.Optimizer):
    """The rates and the state of fused tables, which go on stepping in backward. Each module has a parameter group."""

    def __init__(self, model: nn.Module, defaults: Mapping[str, Any] | None = None) -> None:
        """With `defaults`, the modules get new groups, whose momentum goes by the name that it has there."""
        self._fused = _fused_modules(model)
        if not self._fused:
            raise ValueError("model has no tables with a fused optimizer")
        # Schedulers such as OneCycleLR insist on a momentum. -1 stands for each table's own.
        momentum = {"betas": (-1.0, -1.0)} if "betas" in (defaults or {}) else {"momentum": -1.0}
        for module in self._fused:
            trainer = cast(Trainer, module._bind())
            if trainer.group is None or defaults is not None:
                # The shortest decimal of each fp32 rate, so that 0.1 reads as 0.1.
                first = trainer.spec.first_lr if module.lr.is_meta else float(f"{float(module.lr):.7g}")
                lr = first if trainer.group is None else trainer.group["lr"]
                trainer.group = {"params": trainer.own_tables(), "lr": lr, **momentum}
        groups = [cast(dict[str, Any], _trainer(module).group) for module in self._fused]
        super().__init__(groups, {name: groups[0][name] for name in ("betas", "momentum") if name in groups[0]})
        self._show_state()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            return closure() if closure else None

    def state_dict(self) -> dict[str, Any]:
        self._show_state(always=True)
        try:
            return super().state_dict()
        finally:
            self._show_state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The state is copied into the modules' own tensors. If any of it does not fit, none is."""
        self._take(self._copies_from(state_dict), state_dict["param_groups"][: len(self._fused)])

    def _copies_from(self, state_dict: dict[str, Any]) -> list[tuple[Tensor, Tensor]]:
        groups, copies = state_dict["param_groups"], []
        if len(groups) != len(self.param_groups):
            raise ValueError(f"state_dict has {len(groups)} parameter groups, not {len(self.param_groups)}")
        for place, module in enumerate(self._fused):
            module.tables()
            if "fused" in state_dict:
                saved = self._migrated(module, state_dict["fused"][place])
            else:
                saved = self._saved_buffers(module, [state_dict["state"].get(own) for own in groups[place]["params"]])
            copies += [(module.get_buffer(name), value) for name, value in saved.items()]
        if any(own.shape != value.shape for own, value in copies):
            raise ValueError("state_dict is that of other tables or optimizers")
        return copies

    @staticmethod
    def _saved_buffers(module: EmbeddingBags, states: list[dict[str, Tensor] | None]) -> dict[str, Tensor]:
        numbers = list(_trainer(module).homes.values())
        saved: dict[str, Tensor] = {}
        if len(states) != len(numbers):
            raise ValueError(f"state_dict has {len(states)} tables for a module that has {len(numbers)}")
        for number, state in zip(numbers, states, strict=True):
            names = _state_of(module, number)
            # PyTorch's distributed checkpoints leave out the state of a frozen parameter.
            if state is None and not module._weights()[number].requires_grad:
                continue
            if state is None or state.keys() != names.keys():
                raise ValueError("state_dict is that of other tables or optimizers")
            saved |= {names[name]: value for name, value in state.items()}
        return saved

    @staticmethod
    def _migrated(module: EmbeddingBags, buffers: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Up to format version 3, "fused" had the buffers of each collection, and nothing for other modules."""
        saved = {name: value for name, value in buffers.items() if name != "_place" and not name.endswith("_changed")}
        module._migrate(saved)
        wanted = {array.name for array in module._engine.spec.arrays if array.is_saved and not module._saves_state}
        if saved.keys() != wanted:
            raise ValueError("state_dict is that of other tables or optimizers")
        return saved

    def _take(self, copies: list[tuple[Tensor, Tensor]], groups: list[dict[str, Any]]) -> None:
        for own, value in copies:
            own.copy_(value)
        for module, group, saved in zip(self._fused, self.param_groups, groups, strict=False):
            group.update({name: value for name, value in saved.items() if name not in ("params", "param_names")})
            module.lr.fill_(group["lr"])

    def _show_state(self, always: bool = False) -> None:
        self.state.clear()
        for module in self._fused:
            trainer = cast(Trainer, module._bind())
            trainer.flush()
            for number in trainer.homes.values():
                names = _state_of(module, number)
                self.state[trainer.tables[number]] = {name: module.get_buffer(own) for name, own in names.items()}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_fused": self._fused}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for module, group in zip(self._fused, self.param_groups, strict=False):
            _trainer(module).group = group


class FusedOptimizer(TableOptimizer):
    """Takes the steps of all fused tables in a model, which then no longer step in backward.

    Backward leaves each table a `grad`, where scaling, clipping and `zero_grad` find it. `dense` is an optimizer of the
    model's other parameters. This one then steps, saves and loads it too, and lists its parameter groups.
    """

    def __init__(self, model: nn.Module, lr: float | None = None, dense: torch.optim.Optimizer | None = None) -> None:
        self.dense, self._has_stepped = dense, False
        tables = {id(table) for module in _fused_modules(model) for table in module._weights()}
        if dense is not None and any(id(own) in tables for group in dense.param_groups for own in group["params"]):
            raise _given_tables(dense)
        super().__init__(model, dense.defaults if dense is not None else {})
        for module in self._fused:
            _trainer(module).defers = True
            if lr is not None:
                module.set_learning_rate(lr)
        self._list_dense_groups()
        _watch_other_optimizers()

    @functools.partial(internals.unobserved, _refuse_tables)
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        errors = []
        for module in self._fused:
            try:
                _trainer(module).step_on_gradient()
            except RuntimeError as error:
                errors.append(error)
        if self.dense is not None:
            self.dense.step()
            if not self._has_stepped:
                self._has_stepped = True
                self._show_state()
            self.state.update(self.dense.state)
        if errors:
            raise errors[0]
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """It always drops the tables' gradients, since rows whose gradient is zero would still take a step."""
        for module in self._fused:
            _trainer(module).clear_gradient()
        if self.dense is not None:
            self.dense.zero_grad(set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """A new group goes to the optimizer of the dense parameters."""
        if any(param_group is _trainer(module).group for module in self._fused):
            return super().add_param_group(param_group)
        if self.dense is None:
            raise ValueError("a FusedOptimizer takes other parameters only if it was given a `dense` optimizer")
        self.dense.add_param_group(param_group)
        return self._list_dense_groups()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        copies, groups, count = self._copies_from(state_dict), state_dict["param_groups"], len(self._fused)
        if self.dense is not None:
            keys = {key for group in groups[count:] for key in group["params"]}
            state = {key: own for key, own in state_dict["state"].items() if key in keys}
            self.dense.load_state_dict({"state": state, "param_groups": groups[count:]})
        self._take(copies, groups[:count])
        self._list_dense_groups()

    def _list_dense_groups(self) -> None:
        if self.dense is not None:
            self.param_groups[len(self._fused) :] = self.dense.param_groups
            self._show_state()

    def _show_state(self, always: bool = False) -> None:
        super()._show_state()
        if self.dense is not None:
            self.state.update(self.dense.state)
            # PyTorch's distributed checkpoints make a new optimizer create its state only if it has none at all.
            if not (always or self._has_stepped or self.dense.state):
                self.state.clear()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"dense": self.dense, "_has_stepped": self._has_stepped}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for module in self._fused:
            _trainer(module).defers = True
