"""Keeps tables equal across the ranks of DistributedDataParallel, which exchange only the rows of their batches.

DDP has no hook for this. It reads its list of ignored tensors from the root module alone, so importing this file wraps
its constructor. A model without such tables passes straight through.
"""

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.join import JoinHook
from torch.nn.parallel import DistributedDataParallel

from . import internals
from .gradients import DTYPES, Entries, Gradient, aligned
from .tables import Tables
from .training import Trainer, home_of, join_pass

_REPLICAS: "weakref.WeakKeyDictionary[DistributedDataParallel, Replicas]" = weakref.WeakKeyDictionary()
_ORDER = itertools.count()
_ELEMENTS_AT_ONCE = 1 << 24


class _StandIn(internals.Module):
    """DDP needs a parameter to reduce. This one is empty, is never used, and is in no state_dict."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(0, device=device))
        internals.hide_from_checkpoints(self, "weight")

    def _amend_saved(self, state: dict[str, Any], prefix: str) -> None:
        del state[f"{prefix}weight"]

    def _load(self, loading: internals.Loading) -> None:
        pass


class Replicas:
    """The modules of one DDP whose gradients it leaves to us."""

    def __init__(self, ddp: DistributedDataParallel, modules: list[Tables]) -> None:
        self.order, self._ddp, self._members = next(_ORDER), weakref.ref(ddp), modules
        self._group, self._device = ddp.process_group, ddp.device
        _REPLICAS[ddp] = self
        weak = weakref.ref(self)
        for trainer in self.trainers:
            trainer.ranks = weak

        def take_part(_: Tensor) -> None:
            if (own := weak()) is not None:
                join_pass(lambda current: current.add_ranks(own))

        # A rank that has looked nothing up must still take part.
        parameters = [own for own in ddp.module.parameters() if own.is_floating_point() and home_of(own) is None]
        handles = [internals.watch(own, take_part) for own in parameters] if self.trainers else []
        weakref.finalize(self, lambda: [handle.remove() for handle in handles]).atexit = False

    @property
    def trainers(self) -> list[Trainer]:
        return [module._engine for module in self._members if isinstance(module._engine, Trainer)]

    def broadcast(self, source: int) -> None:
        """Gives every rank the tables and the state of one."""
        for module in self._members:
            engine, history = module._engine, list(module._engine.history)
            for tensor in module._to_copy():
                for part in tensor.split(max(_ELEMENTS_AT_ONCE // max(tensor[:1].numel(), 1), 1)):
                    staged = part.to(self._device).contiguous()
                    dist.broadcast(staged.view(torch.uint8), dist.get_global_rank(self._group, source), self._group)
                    part.copy_(staged)
            # The source takes its own keys too, since they may have lost some sightings on their way.
            engine.settle()
            if self._group.rank() == source:
                engine.history[:] = history
            else:
                engine.leave_history()

    def exchange(self, has_joined: bool = False) -> None:
        """All ranks add up the same shares in the same order, so they get the same bits."""
        ddp = self._ddp()
        assert ddp is not None
        syncs = ddp.require_forward_param_sync or (ddp.require_backward_grad_sync and not internals.is_joining(ddp))
        # Tables that step in backward cannot wait for the end of `no_sync`.
        trainers = [own for own in self.trainers if syncs or (own.spec.optimizers and not own.defers)]
        if not trainers:
            return
        sums = [None if has_joined else _sum_of(trainer) for trainer in trainers]
        header = [not has_joined, *(word for pair in zip(trainers, sums, strict=True) for word in _header_of(*pair))]
        headers = [own.tolist() for own in self._gathered(torch.tensor(header, device=self._device))]
        arrays = [_padded(array) for total in sums if total is not None for array in total.entries]
        sizes = [sum(_bytes_of(trainers, own[1:])) for own in headers]
        payload = torch.zeros(max(*sizes, 1), dtype=torch.uint8, device=self._device)
        if arrays:
            torch.cat(arrays, out=payload[: sizes[self._group.rank()]])
        payloads = self._gathered(payload)
        if has_joined:
            return
        ranks = len(headers) if internals.divides_by_all_ranks(ddp) else sum(own[0] for own in headers)
        shares = [_unpacked(trainers, own[1:], data) for own, data in zip(headers, payloads, strict=True)]
        for trainer, parts in zip(trainers, zip(*shares, strict=True), strict=True):
            for part in parts:
                part.entries.values.div_(ranks)
            trainer.show_gradient(aligned(parts))

    def _gathered(self, tensor: Tensor) -> list[Tensor]:
        parts = [torch.empty_like(tensor) for _ in range(self._group.size())]
        dist.all_gather(parts, tensor, self._group)
        return parts


def _sum_of(trainer: Trainer) -> Gradient | None:
    parts = trainer.take_gradient()
    return trainer.owner().merge(parts) if parts else None


def _header_of(trainer: Trainer, total: Gradient | None) -> list[int]:
    """The length of each array, whether the keys are counted, and whether each table is trained."""
    tables = range(len(trainer.tables))
    if total is None:
        return [0] * (len(DTYPES) + 1 + len(tables))
    return [*map(len, total.entries), total.is_counted, *(number in total.trained for number in tables)]


def _headers_in(trainers: Sequence[Trainer], words: list[int]) -> list[list[int]]:
    remaining = iter(words)
    return [list(itertools.islice(remaining, len(DTYPES) + 1 + len(own.tables))) for own in trainers]


def _bytes_of(trainers: Sequence[Trainer], words: list[int]) -> list[int]:
    """Those that each array takes in a payload."""
    pairs = (pair for header in _headers_in(trainers, words) for pair in zip(header, DTYPES, strict=False))
    return [-(-length * dtype.itemsize // 8) * 8 for length, dtype in pairs]


def _padded(array: Tensor) -> Tensor:
    raw = array.contiguous().view(torch.uint8) if len(array) else array.new_empty(0, dtype=torch.uint8)
    return nn.functional.pad(raw, (0, -len(raw) % 8)) if len(raw) % 8 else raw


def _unpacked(trainers: Sequence[Trainer], words: list[int], payload: Tensor) -> list[Gradient]:
    sizes = _bytes_of(trainers, words)
    pieces, gradients = iter(payload[: sum(sizes)].split(sizes)), []
    for trainer, header in zip(trainers, _headers_in(trainers, words), strict=True):
        arrays = (next(pieces).view(dtype)[:length] for length, dtype in zip(header, DTYPES, strict=False))
        is_counted, *flags = header[len(DTYPES) :]
        trained = frozenset(number for number, flag in enumerate(flags) if flag)
        gradients.append(Gradient(trainer.spec, trained, Entries(*arrays), bool(is_counted)))
    return gradients


class _Join(JoinHook):
    """For a rank that has run out of batches."""

    def __init__(self, ddp: DistributedDataParallel, theirs: JoinHook) -> None:
        self._ddp, self._theirs = ddp, theirs

    def main_hook(self) -> None:
        reduces = not any(isinstance(own, _StandIn) for own in self._ddp.modules())
        self._theirs.main_hook() if reduces else internals.shadow_forward(self._ddp)
        _REPLICAS[self._ddp].exchange(has_joined=True)

    def post_hook(self, is_last_joiner: bool) -> None:
        self._theirs.post_hook(is_last_joiner)
        _REPLICAS[self._ddp].broadcast(internals.last_joiner(self._ddp))


def _modules_in(root: nn.Module) -> list[Tables]:
    """`replicate` gives DDP a bare list of parameters, so those lead to their modules too."""
    homes = [home.module() for home in map(home_of, root.parameters()) if home is not None]
    return [own for own in dict.fromkeys([*root.modules(), *homes]) if isinstance(own, Tables)]


def _construct(original: Callable[..., None], ddp: Any, module: nn.Module, *others: Any, **options: Any) -> None:
    modules = _modules_in(module)
    if not modules:
        return original(ddp, module, *others, **options)
    named = dict(module.named_parameters(remove_duplicate=False))
    ignored = {id(named[name]) for name in internals.ignored_by_ddp(module) if name in named}
    ours: set[int] = set()
    replicated = []
    for own in modules:
        own._bind()
        tables = set(map(id, own._weights()))
        ours.update(map(id, own.buffers()), tables if isinstance(own._engine, Trainer) else ())
        # Whoever tells DDP to ignore a module's tables has other rows on each rank.
        if tables.isdisjoint(ignored):
            replicated.append(own)
        elif not tables <= ignored and isinstance(own._engine, Trainer):
            raise ValueError("DistributedDataParallel must ignore all the tables of a module, or none")
    trained = [own for own in module.parameters() if own.requires_grad and id(own) not in ignored]
    if trained and all(id(own) in ours for own in trained):
        holder = next(own for own in module.modules() if any(p is trained[0] for p in own.parameters(recurse=False)))
        holder.add_module("_stand_in", _StandIn(modules[0]._engine.device))
    tensors = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    with internals.ddp_ignoring(module, [name for name, tensor in tensors if id(tensor) in ours]):
        original(ddp, module, *others, **options)
    # A copy of the DDP finds them here.
    ddp._tbe_modules = replicated
    replicas = Replicas(ddp, replicated)
    return replicas.broadcast(0) if options.get("init_sync", True) else None


def _restore(original: Callable[..., None], ddp: Any, state: dict[str, Any]) -> None:
    original(ddp, state)
    if "_tbe_modules" in state:
        Replicas(ddp, state["_tbe_modules"])


def _join_hook(original: Callable[..., JoinHook], ddp: Any, **options: Any) -> JoinHook:
    theirs = original(ddp, **options)
    return _Join(ddp, theirs) if ddp in _REPLICAS else theirs


def _wrap(name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(DistributedDataParallel, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    setattr(DistributedDataParallel, name, wrapped)


_wrap("__init__", _construct)
_wrap("__setstate__", _restore)
_wrap("join_hook", _join_hook)
