"""The torch.optim.Optimizer of fused tables."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .embedding_bags import EmbeddingBags


def _fused_modules(model: nn.Module) -> list[EmbeddingBags]:
    return [module for module in model.modules() if isinstance(module, EmbeddingBags) and module._fused]


def dense_parameters(model: nn.Module) -> Iterator[nn.Parameter]:
    """The parameters that a FusedOptimizer leaves to another optimizer."""
    anchors = {id(module.anchor) for module in _fused_modules(model)}
    return (parameter for parameter in model.parameters() if id(parameter) not in anchors)


def _refuse_anchors(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    for group in () if isinstance(optimizer, FusedOptimizer) else optimizer.param_groups:
        if any(own.grad is not None and own.numel() == 0 < own.grad.numel() for own in group["params"]):
            raise ValueError(
                f"{type(optimizer).__name__} was given tables that a FusedOptimizer steps."
                " Give it tbe_torch.dense_parameters(model) in place of model.parameters()"
            )


@functools.cache
def _watch_other_optimizers() -> None:
    register_optimizer_step_pre_hook(_refuse_anchors)


class FusedOptimizer(torch.optim.Optimizer):
    """Takes the steps of all fused tables in a model, which then no longer step in backward.

    Backward leaves the values of each module's sparse gradient in the `grad` of its anchor, where scaling, clipping and
    `zero_grad` find them. Each module has a parameter group, whose `lr` it follows.
    """

    def __init__(self, model: nn.Module, lr: float | None = None) -> None:
        self._modules = _fused_modules(model)
        if not self._modules:
            raise ValueError("model has no tables with a fused optimizer")
        for module in self._modules:
            if lr is not None:
                module.set_learning_rate(lr)
            module._engine.defer()
            module._model = module._engine.name
        # The shortest decimal of each fp32 rate, so that 0.1 reads as 0.1.
        groups = [{"params": [own.anchor], "lr": float(f"{float(own.lr):.7g}")} for own in self._modules]
        super().__init__(groups, {})
        _watch_other_optimizers()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for module, group in zip(self._modules, self.param_groups, strict=True):
            module.set_learning_rate(group["lr"])
            if parts := module._engine.take_gradient(keep=True):
                module._engine.apply(module._memory(), parts)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """It always drops the gradient, since rows whose gradient is zero would still take a step."""
        super().zero_grad(set_to_none=True)

    def state_dict(self) -> dict[str, Any]:
        """It has the state that the modules' own state_dict leaves out, which is that of the collections."""
        return super().state_dict() | {"fused": [module._unsaved_state() for module in self._modules]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        listed = zip(self._modules, state_dict["fused"], strict=True)
        pairs = [(own._unsaved_state(), dict(saved)) for own, saved in listed]
        for module, (own, saved) in zip(self._modules, pairs, strict=True):
            module._migrate(saved)
            if {name: value.shape for name, value in own.items()} != {
                name: value.shape for name, value in saved.items()
            }:
                raise ValueError("state_dict is that of other tables or optimizers")
        super().load_state_dict({name: value for name, value in state_dict.items() if name != "fused"})
        for own, saved in pairs:
            for name, value in own.items():
                value.copy_(saved[name])
