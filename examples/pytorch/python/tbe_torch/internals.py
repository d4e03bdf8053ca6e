"""All that the package needs of PyTorch's private names."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch._higher_order_ops import effects
from torch.autograd import forward_ad
from torch.autograd.graph import Node, get_gradient_edge
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

Self = TypeVar("Self", bound="Module")
aten = torch.ops.aten

# Tensors and operators.

# Operators whose first argument, a list, they scale or bound in place.
SCALING_LISTS = {aten._foreach_mul_, aten._foreach_div_}
UNSCALE = aten._amp_foreach_non_finite_check_and_unscale_
CLAMP_LIST_MIN, CLAMP_LIST_MAX = aten._foreach_clamp_min_, aten._foreach_clamp_max_
NORM_OF_LIST, ZERO_LIST = aten._foreach_norm, aten._foreach_zero_
is_scripting = torch._jit_internal.is_scripting
no_torch_function = torch._C.DisableTorchFunctionSubclass


class Wrapper(Tensor):
    """A tensor with no memory, whose `__torch_dispatch__` does all."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]


make_wrapper: Callable[..., Any] = Tensor._make_wrapper_subclass


def writes_to(tensor: Tensor) -> int:
    """How often PyTorch has changed it in place."""
    return 0 if tensor.is_inference() else int(tensor._version)


def require(condition: bool, message: str, *values: int) -> None:
    """It takes a symbolic condition too."""
    if condition is not True:
        torch._check(condition, lambda: message.format(*values))


def has_effect(operator: Any) -> None:
    """Tells compilers that calls of it must not be dropped, merged or reordered."""
    effects._register_effectful_op(operator, effects._EffectType.ORDERED)


def is_tracing() -> bool:
    return torch.compiler.is_compiling() or torch._C._is_tracing()


def is_watched(tensor: Tensor) -> bool:
    """Whether something needs to see the operators that are called on it."""
    return is_tracing() or type(tensor) is not Tensor or tensor.is_meta or torch._C._len_torch_dispatch_stack() > 0


def is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work."""
    return bool(torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0)


# The backward pass.

backward_pass_id: Callable[[], int] = torch._C._current_graph_task_id  # It is -1 outside any.
at_end_of_pass: Callable[[Callable[[], None]], None] = torch.autograd.Variable._execution_engine.queue_callback
# False under `torch.autograd.grad` and `backward(inputs=...)`.
reaches_every_leaf: Callable[[], bool] = torch.autograd._is_checkpoint_valid
running_node: Callable[[], Node | None] = torch._C._current_autograd_node


def plain_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Its `apply` without the part that serves torch.func, which takes as long as a small lookup."""
    return super(torch.autograd.Function, function).apply  # type: ignore[no-any-return, misc]


def watch(parameter: Tensor, hook: Callable[[Tensor], None]) -> Any:
    """Calls it after autograd has added to its `grad`, even if it is frozen for now."""
    was_trained = parameter.requires_grad
    handle = parameter.requires_grad_().register_post_accumulate_grad_hook(hook)
    # A parameter that has been through `swap_tensors` runs no hooks until they are set anew.
    parameter._post_accumulate_grad_hooks = parameter._post_accumulate_grad_hooks
    parameter.requires_grad_(was_trained)
    return handle


def is_within_autograd() -> bool:
    """Whether this runs in the `forward` of an autograd.Function, or in a backward pass.

    Compiled and checkpointed training look up there, and recompute there, with gradients turned off.
    """
    return (not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()) or backward_pass_id() != -1


def accumulates(leaf: Tensor) -> bool | None:
    """Whether this backward pass adds to its `grad`. None means that `torch.autograd.grad` is to return that."""
    try:
        return bool(torch._C._will_engine_execute_node(get_gradient_edge(leaf).node))
    except RuntimeError:
        return None


# Optimizers.


def unobserved(own_hook: Callable[..., Any], step: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps an optimizer's `step` as PyTorch would, but goes round that while no profiler or hook is there to tell."""
    observed = torch.optim.Optimizer.profile_hook_step(step)

    @functools.wraps(step)
    def wrapper(self: Any, *arguments: Any, **options: Any) -> Any:
        has_hooks = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks or _global_optimizer_post_hooks
        is_observed = has_hooks or any(hook is not own_hook for hook in _global_optimizer_pre_hooks.values())
        return (observed if is_observed or torch._C._autograd._profiler_enabled() else step)(
            self, *arguments, **options
        )

    wrapper.hooked = True  # type: ignore[attr-defined]
    return wrapper


# Modules.


def tensors_of(module: nn.Module, names: Sequence[str]) -> list[Tensor]:
    """As `getattr` would give them, in a fraction of its time."""
    buffers: dict[str, Any] = module._buffers
    parameters: dict[str, Any] = module._parameters
    return [
        buffers[name] if name in buffers else parameters[name] if name in parameters else getattr(module, name)
        for name in names
    ]


def watch_for_unfreezing(module: nn.Module) -> list[bool]:
    """PyTorch 2.6 does not compile again for a new `requires_grad` of a parameter that it first met by name."""
    return [own.requires_grad for own in module.parameters()] if torch.compiler.is_dynamo_compiling() else []


def weights_of(holders: nn.ModuleDict, names: Sequence[str]) -> list[Tensor]:
    """The `weight` of each of these children."""
    children: dict[str, Any] = holders._modules
    listed = [children[name] for name in names]
    return [own._parameters["weight"] if "weight" in own._parameters else own.weight for own in listed]  # noqa: SIM401


def hide_from_checkpoints(module: nn.Module, parameter: str) -> None:
    """PyTorch's distributed checkpoints would otherwise insist on finding it."""
    module._non_persistent_buffers_set.add(parameter)


def is_under_fsdp(module: nn.Module) -> bool:
    return bool(module.__dict__.get("_is_fsdp_managed_module"))


class Loading(NamedTuple):
    """One module's part of `load_state_dict`."""

    state: dict[str, Any]
    prefix: str
    assigns: bool
    errors: list[str]
    # Does what PyTorch would have done.
    proceed: Callable[[], None]


class Module(nn.Module):
    """A module that has a say in how it is converted, saved and loaded."""

    # The format of a state_dict, which PyTorch puts in its metadata.
    _version = FORMAT = 4

    def _convert(self, convert: Callable[[Tensor], Tensor], proceed: Callable[..., Any]) -> None:
        """`proceed(function)` replaces each tensor by what the function makes of it."""
        proceed(convert)

    def _amend_saved(self, state: dict[str, Any], prefix: str) -> None:
        """`state` has what PyTorch saves of this module."""

    def _load(self, loading: Loading) -> None:
        loading.proceed()

    def _apply(self: Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._convert(fn, lambda own: nn.Module._apply(self, own, recurse))
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        self._amend_saved(destination, prefix)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, metadata: Any, *others: Any) -> None:
        def proceed() -> None:
            nn.Module._load_from_state_dict(self, state_dict, prefix, metadata, *others)

        self._load(Loading(state_dict, prefix, metadata.get("assign_to_params_buffers", False), others[-1], proceed))


def sharded_tensor(shards: Any, metadata: Any, group: Any) -> Any:
    """Makes a ShardedTensor with no exchange."""
    from torch.distributed._shard.sharded_tensor.api import ShardedTensor

    return ShardedTensor._init_from_local_shards_and_global_metadata(shards, metadata, group)


# DistributedDataParallel.

_IGNORED = "_ddp_params_and_buffers_to_ignore"


def ignored_by_ddp(module: nn.Module) -> list[str]:
    return list(getattr(module, _IGNORED, ()))


@contextlib.contextmanager
def ddp_ignoring(module: nn.Module, names: list[str]) -> Iterator[None]:
    """A DDP that is made meanwhile neither reduces nor broadcasts these tensors."""
    before = ignored_by_ddp(module)
    # DDP spells a parameter of the root in two ways.
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(
        module, [*before, *names, *(f".{name}" for name in names)]
    )
    try:
        yield
    finally:
        setattr(module, _IGNORED, before) if before else delattr(module, _IGNORED)


def is_joining(ddp: DistributedDataParallel) -> bool:
    return bool(ddp._join_config.enable)


def divides_by_all_ranks(ddp: DistributedDataParallel) -> bool:
    """Whether ranks that have joined still count in a mean."""
    return bool(getattr(ddp, "_divide_by_initial_world_size", True))


def shadow_forward(ddp: DistributedDataParallel) -> None:
    """For a rank that has joined: the collectives of the others' forward, and none of those that reduce gradients."""
    ddp._check_and_sync_module_buffers()
    ddp.require_forward_param_sync = ddp._check_global_requires_backward_grad_sync(is_joined_rank=True)


def last_joiner(ddp: DistributedDataParallel) -> int:
    return int(ddp._authoritative_rank)
