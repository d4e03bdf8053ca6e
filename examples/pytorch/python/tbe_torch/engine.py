"""Runs one module's calls on its tensors, and keeps what lasts between them."""

import ctypes
import functools
import threading
import uuid
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from . import gradients, native
from .batch import Batch, flat, with_contiguous_rows
from .interface import GradientsCall, LookupCall, RowsCall, view_of
from .options import ELEMENTS
from .owner import Owner
from .spec import Spec, parse

_ENGINES: "weakref.WeakValueDictionary[str, Engine]" = weakref.WeakValueDictionary()
_NO_HISTORY = (0, 0, -1)
_MOST_OWNERS = 128


class Memory(NamedTuple):
    """A module's tensors. Spec gives the order of the arrays."""

    arrays: Sequence[Tensor]
    step: Tensor | None = None
    seed: Tensor | None = None
    lr: Tensor | None = None


class Prepared(NamedTuple):
    """A batch that has been checked, for the tensors that `owner` was made for."""

    memory: Memory
    batch: Batch
    owner: Owner
    call: LookupCall


def _after_backward(work: Callable[[], None]) -> None:
    """Runs it when the backward pass ends, after DDP's own last step."""
    queue = torch.autograd.Variable._execution_engine.queue_callback
    if torch._C._current_graph_task_id() == -1:
        work()
    else:
        queue(lambda: queue(work))


class Engine:
    def __init__(self, spec: Spec, module: nn.Module | None = None) -> None:
        self.spec = spec
        self.history = (ctypes.c_int64 * 3)(*_NO_HISTORY)
        self._module = weakref.ref(module) if module is not None else lambda: None
        self._owner: Owner | None = None
        # With no module, an engine serves all tables of its shape. It finds their owners by address.
        self._owners: dict[int, Owner] | None = {} if module is None else None
        # An owner has one workspace for its gradients, so threads take turns with it.
        self._turn = threading.RLock()
        self._ddp: Callable[[], DistributedDataParallel | None] = lambda: None
        self._seen_ddp: Callable[[], DistributedDataParallel | None] = lambda: None
        self._collected: list[gradients.Gradient] = []
        self._shown: gradients.Gradient | None = None
        self._take_name()

    def defer(self) -> None:
        """The name changes too, so that graphs are compiled again."""
        self.spec = replace(self.spec, defers=True)
        self._take_name()

    def owner(self, memory: Memory, device: torch.device) -> Owner:
        owner = self._owner if self._owners is None else self._owners.get(memory.arrays[0].data_ptr())
        if owner is None or owner.device != device or not owner.fits(memory.arrays):
            self.release()
            owner = Owner(self.spec, memory.arrays, device)
            if self._owners is not None:
                if len(self._owners) >= _MOST_OWNERS:
                    self._owners.clear()
                self._owners[memory.arrays[0].data_ptr()] = owner
        self._owner = owner
        return owner

    def has_owner(self) -> bool:
        return self._owner is not None

    def flush(self) -> None:
        if self._owner:
            self._owner.flush()

    def release(self) -> None:
        """Call it before the tensors move, or a cached one is written."""
        self.flush()
        # Only the owner knows which keys have gone since the last delta, so no delta can follow that one.
        if self._owner and self.spec.track_changes and any(table.keys for table in self.spec.tables):
            self.leave_history()
        self._owner = None

    def leave_history(self) -> None:
        self.history[:] = list(_NO_HISTORY)

    def prepare(self, memory: Memory, batch: Batch) -> Prepared:
        owner = self.owner(memory, self._device(memory, batch))
        call = batch.call(owner.device)
        call.scalars = owner.scalars(memory.step, memory.seed, memory.lr)
        return Prepared(memory, batch, owner, call)

    def forward(self, prepared: Prepared) -> Tensor:
        if (ddp := DistributedDataParallel._active_ddp_module) is not None and ddp is not self._seen_ddp():
            self._seen_ddp = weakref.ref(ddp)
            self._join(ddp)
        _, batch, owner, call = prepared
        shape = batch.output_shape(self.spec.dims, self.spec.pools)
        output = torch.empty(shape, dtype=self.spec.output_dtype, device=owner.device)
        call.values, call.on = view_of(output), native.on(owner.device)
        owner.call("forward", call)
        return output

    def weight_gradient(self, prepared: Prepared, gradient: Tensor) -> Tensor:
        _, batch, owner, call = self._with_gradient(prepared, gradient)
        result = torch.empty(batch.indices.shape, dtype=torch.float32, device=owner.device)
        call.weight_gradient = result.data_ptr()
        owner.call("weight_gradient", call)
        return result

    def backward(self, prepared: Prepared, gradient: Tensor, anchor_gets_gradient: bool = True) -> None:
        """Takes a step, or keeps the gradient for a FusedOptimizer."""
        with self._turn:
            self._backward(prepared, gradient, anchor_gets_gradient)

    def _backward(self, prepared: Prepared, gradient: Tensor, anchor_gets_gradient: bool) -> None:
        memory, _, owner, call = self._with_gradient(prepared, gradient)
        ddp = self._ddp()
        if self.spec.defers:
            owner.call("sparse_backward", call)
            self._collected += [*self.take_gradient(), gradients.result_of(owner)]
            _after_backward(lambda: self._show_gradient(owner))
            return
        if ddp is None:
            owner.call("backward", call)
            changed(memory)
        else:
            owner.call("sparse_backward", call)
            self.apply(memory, gradients.shares_of_mean(gradients.result_of(owner), ddp.process_group))
        # Some functions, such as the infinity norm, refuse the anchor's empty gradient.
        if anchor_gets_gradient and (module := self._module()) is not None:
            _after_backward(lambda: setattr(module.anchor, "grad", None))

    def anchor_needs_gradient(self) -> bool:
        """DDP waits for one, and `torch.autograd.grad` returns one. A plain `backward` does without."""
        return self._ddp() is not None or not torch.autograd._is_checkpoint_valid()

    def apply(self, memory: Memory, parts: Sequence[gradients.Gradient]) -> None:
        owner = self.owner(memory, parts[0].values.device)
        gradients.call_on(owner, "apply", parts, owner.scalars(*memory[1:]))
        changed(memory)

    def take_gradient(self, keep: bool = False) -> list[gradients.Gradient]:
        """What the last backward pass left in the anchor's `grad`, as the caller has since scaled or cleared it."""
        anchor, shown = self._anchor(), self._shown
        if anchor.grad is None or shown is None:
            return []
        values = anchor.grad.contiguous()
        if not keep:
            anchor.grad = self._shown = None
        return [shown._replace(values=values)] if values.shape == shown.values.shape else []

    def table_gradients(self, prepared: Prepared, gradient: Tensor, sparse: bool = False) -> list[Tensor]:
        """For tables that are parameters."""
        with self._turn:
            return self._table_gradients(prepared, gradient, sparse)

    def _table_gradients(self, prepared: Prepared, gradient: Tensor, sparse: bool) -> list[Tensor]:
        memory, _, owner, call = self._with_gradient(prepared, gradient)
        owner.call("sparse_backward", call)
        tables = memory.arrays[: len(self.spec.tables)]
        if sparse:
            return _sparse_tensors(gradients.result_of(owner), tables)
        dense = torch.empty(sum(table.numel() for table in tables), dtype=torch.float32, device=owner.device)
        owner.call("result_to_dense", GradientsCall(dense=view_of(dense), on=call.on))
        parts = zip(dense.split([table.numel() for table in tables]), tables, strict=True)
        return [part.view(table.shape).to(table.dtype, copy=len(tables) > 1) for part, table in parts]

    def call_on_rows(self, name: str, memory: Memory, lists: Sequence[Tensor], reset_state: bool = False) -> None:
        """`lists` are the table numbers, the rows and the values."""
        owner = self.owner(memory, lists[1].device if memory.arrays[0].is_pinned() else memory.arrays[0].device)
        kept = (
            flat("table_numbers", lists[0], owner.device, torch.int32),
            flat("rows", lists[1], owner.device, torch.int32, torch.int64).long(),
            flat("values", lists[2], owner.device, torch.float32),
        )
        owner.call(
            name, RowsCall(*map(view_of, kept), reset_state, native.on(owner.device), owner.scalars(*memory[1:]))
        )

    def _take_name(self) -> None:
        """Operators are given this. It finds the engine, and describes one for a process that has none."""
        self.name = f"{uuid.uuid4().hex} {self.spec.text()}"
        _ENGINES[self.name] = self

    def _device(self, memory: Memory, batch: Batch) -> torch.device:
        """A cached table is on the host, wherever it is looked up."""
        return batch.indices.device if self.spec.tables[0].cache_rows else memory.arrays[0].device

    def _anchor(self) -> Tensor:
        module: Any = self._module()
        anchor: Tensor = module.anchor
        return anchor

    def _with_gradient(self, prepared: Prepared, gradient: Tensor) -> Prepared:
        memory, batch, owner, call = prepared
        if owner is not self._owner or not owner.is_at(memory.arrays):
            memory, batch, owner, call = prepared = self.prepare(memory, batch)
        if gradient.dtype != self.spec.output_dtype or gradient.device != owner.device:
            raise RuntimeError(f"the gradient must be {ELEMENTS[self.spec.output_dtype]}, on {owner.device}")
        call.gradient = with_contiguous_rows(gradient)
        call.values, call.on = view_of(call.gradient), native.on(owner.device)
        call.scalars = owner.scalars(memory.step, memory.seed, memory.lr)
        return prepared

    def _show_gradient(self, owner: Owner) -> None:
        if not self._collected:
            return
        total, self._collected = gradients.merged(owner, self._collected), []
        if (ddp := self._ddp()) is not None and ddp.require_backward_grad_sync:
            total = gradients.merged(owner, gradients.shares_of_mean(total, ddp.process_group))
        anchor = self._anchor()
        anchor.grad = None
        if len(total.values):
            # Assigning to `data` is the one way to give a parameter a gradient of another size.
            shown = torch.empty_like(anchor)
            anchor.grad, self._shown = shown, total
            shown.data = total.values

    def _join(self, ddp: DistributedDataParallel) -> None:
        """From now on all ranks take the same steps, so DDP need not broadcast the tables before each."""
        module: Any = self._module()
        if module is None or not self.spec.optimizers or not any(own is module for own in ddp.module.modules()):
            return
        # Whoever tells DDP to ignore the anchor, as TorchRec does, has other rows on each rank.
        if not any(own is module.anchor for own in ddp._module_parameters):
            return
        self._ddp = weakref.ref(ddp)
        # The seed is left to DDP, which fails if it has no buffer to send.
        ours = {id(tensor) for tensor in (*module._weights(), *module.buffers()) if tensor is not module.seed}
        ddp.parameters_to_ignore |= {name for name, buffer in ddp.module.named_buffers() if id(buffer) in ours}


def changed(memory: Memory) -> None:
    """Tells autograd, which then refuses a gradient that needs the old values."""
    torch.autograd.graph.increment_version(memory.arrays)


def _sparse_tensors(gradient: gradients.Gradient, tables: Sequence[Tensor]) -> list[Tensor]:
    entries = gradient.tables[: max(int(gradient.used), 0)]
    counts = torch.bincount(entries, minlength=len(tables)).tolist()
    floats = [count * table.shape[1] for count, table in zip(counts, tables, strict=True)]
    parts = zip(
        gradient.rows[: len(entries)].split(counts), gradient.values[: sum(floats)].split(floats), tables, strict=True
    )
    return [
        torch.sparse_coo_tensor(
            rows[None],
            values.view(len(rows), table.shape[1]).to(table.dtype),
            table.shape,
            is_coalesced=True,
            check_invariants=False,
        )
        for rows, values, table in parts
    ]


@functools.lru_cache(maxsize=32)
def engine_for(spec: Spec) -> Engine:
    """For calls that have no module."""
    return Engine(spec)


def engine_named(name: str) -> Engine:
    return _ENGINES.get(name) or engine_for(replace(spec_in(name), defers=False))


def spec_in(name: str) -> Spec:
    return parse(name.partition(" ")[2])
