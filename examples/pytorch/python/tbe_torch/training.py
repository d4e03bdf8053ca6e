"""When tables step, and on what: one backward pass is one step, over every gradient that reaches a table in it."""

import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from . import internals
from .engine import Engine
from .gradients import Gradient, aligned, trained_in
from .keys import KeyState
from .lazy import LazyGradient, Pending, TableGradient
from .lookups import Lookup
from .options import rate
from .owner import Owner
from .spec import Spec

# By the id of each table: the trainer that has its optimizer's state. Any other that looks it up has it as a guest.
_HOMES: "weakref.WeakValueDictionary[int, Trainer]" = weakref.WeakValueDictionary()
# A pass lasts as long as autograd holds its callback, so one that fails leaves nothing behind.
_PASSES: "weakref.WeakValueDictionary[int, Pass]" = weakref.WeakValueDictionary()


class Ranks(Protocol):
    """The replicas of some trainers in other processes."""

    order: int

    @property
    def trainers(self) -> list["Trainer"]: ...

    def exchange(self) -> None:
        """Replaces each table's `grad` by the mean over the ranks."""


class Kept(NamedTuple):
    """A lookup whose output has got its gradient."""

    lookup: Lookup
    gradient: Tensor
    trained: frozenset[int]


def home_of(table: Tensor) -> "Trainer | None":
    home = _HOMES.get(id(table))
    return home if home is not None and id(table) in home.homes else None


def _note_other_gradient(table: Tensor) -> None:
    if table.grad is not None and (home := home_of(table)) is not None:
        join_pass(lambda current: current.add(home))


class Trainer(Engine):
    """An engine whose tables have an optimizer, or get sparse gradients."""

    def __init__(self, spec: Spec, module: nn.Module | None = None) -> None:
        super().__init__(spec, module)
        # Whether a FusedOptimizer takes the steps, and the parameter group that has the rate.
        self.defers = False
        self.group: dict[str, Any] | None = None
        self.ranks: Callable[[], Ranks | None] = lambda: None
        # The number of each table that steps here, by its id, and the numbers of the others.
        self.homes: dict[int, int] = {}
        self.guests: frozenset[int] = frozenset()
        # The tables whose `grad` is this trainer's business.
        self._numbers: list[int] = []
        self._written_rate: tuple[object, ...] = ()
        self._hooks: list[Any] = []
        self._refusal = ""
        self._tuned: tuple[Callable[[], Owner | None], float] = lambda: None, -1

    def hold(self, memory: list[Tensor], device: torch.device) -> None:
        before, self._written_rate = self.tables, ()
        super().hold(memory, device)
        # A guest stays one in a copy of the model, whichever module is copied first.
        self._adopt([own for own in self.guests if not before or before[own] is self.tables[own]])
        module, self._refusal = self.module(), ""
        is_sharded = any(type(table).__name__ == "DTensor" for table in self.tables)
        if self.spec.optimizers and (is_sharded or (module is not None and internals.is_under_fsdp(module))):
            self._refusal = (
                "FSDP and fully_shard cannot keep tables with a fused optimizer equal across ranks. Use"
                " DistributedDataParallel or the sharders of tbe_torch.torchrec, or pass optimizer=None"
            )
        elif self.spec.optimizers and not all(table.is_leaf for table in self.tables):
            self._refusal = "a fused optimizer cannot step a table that is computed from others. Pass optimizer=None"

    def _adopt(self, guests: Collection[int]) -> None:
        before, self.homes = self.homes, {}
        for number, table in enumerate(self.tables if self.spec.optimizers else ()):
            home, key = home_of(table), id(table)
            was_elsewhere = before.get(key, number) != number and self.tables[before[key]] is table
            is_plain = type(table) in (Tensor, nn.Parameter) and table.is_leaf and not table.is_inference()
            if home is None and is_plain and number not in guests and not was_elsewhere:
                self.homes[key], _HOMES[key] = number, self
        self.guests = frozenset(range(len(self.tables))).difference(self.homes.values())
        self._numbers = list(self.homes.values() if self.spec.optimizers else range(len(self.tables)))
        for handle in self._hooks:
            handle.remove()
        self._hooks = [internals.watch(table, _note_other_gradient) for table in self.own_tables()]
        if self.group is not None:
            self.group["params"][:] = self.own_tables()

    def own_tables(self) -> list[Tensor]:
        return [self.tables[number] for number in self.homes.values()]

    def check_training(self, under_fp16_autocast: bool) -> None:
        if self._refusal:
            raise RuntimeError(self._refusal)
        if under_fp16_autocast and self.spec.optimizers and not self.defers:
            raise RuntimeError(
                "these tables step in backward, where GradScaler cannot unscale their gradient. Under fp16 autocast,"
                " step them with a tbe_torch.FusedOptimizer. Autocast to bfloat16 needs no scaler"
            )
        if self.guests and not self.guests.isdisjoint(self.spec.keyed):
            raise RuntimeError("a keyed table cannot be shared, since its keys would not be. Share its module instead")

    def keep(self, kept: Kept) -> None:
        """The tables stay as they are until the backward pass ends."""
        if kept.trained and kept.lookup.call.offset_count > 1:
            join_pass(lambda current: current.add(self).append(kept))

    # Gradients. Between a backward pass and its step, the tables' `grad` holds all that there is of them.

    def take_gradient(self) -> list[Gradient]:
        """What `grad` now stands for, in aligned parts."""
        listed: dict[Pending, list[int]] = {}
        parts = []
        for number in self._numbers:
            gradient = self.tables[number].grad
            if gradient is None:
                continue
            others = [gradient]
            if type(gradient) is LazyGradient:
                own, pending = gradient.own, gradient.own.pending
                if pending is not None and pending.engine() is self and own.table == number:
                    listed.setdefault(pending, []).append(number)
                    others = own.added
                else:
                    others = own.added if pending is None else [own.dense()]
            for other in others:
                parts += self._parts_of(number, other)
        for pending, numbers in listed.items():
            parts += pending.parts_for(numbers)
        return aligned(parts) if parts else parts

    def show_gradient(self, parts: list[Gradient]) -> None:
        """Makes `grad` stand for these aligned parts."""
        pending = Pending(self, parts)
        for number in self._numbers:
            table = self.tables[number]
            if number not in pending.trained:
                table.grad = None
            elif self.spec.optimizers:
                table.grad = LazyGradient(TableGradient(pending, number, table))
            else:
                table.grad = pending.merged().sparse(number).to(table.dtype)

    def add_gradient(self, parts: list[Gradient]) -> None:
        self.show_gradient(aligned(self.take_gradient() + parts))

    def clear_gradient(self) -> None:
        for number in self._numbers:
            self.tables[number].grad = None

    def gradients_of(self, lookups: Sequence[Kept]) -> list[Gradient]:
        """Those of guests go to their `grad`, where their own trainer or optimizer finds them."""
        with self.turn:
            parts = [part for own in lookups for part in own.lookup.gradients(own.gradient, own.trained)]
        if not self.guests:
            return parts
        lodged = [own for own in self.guests if home_of(self.tables[own]) is not None]
        if self.spec.optimizers and len(lodged) < len(self.guests):
            self._adopt(lodged)
        for part in parts:
            for number in part.trained & self.guests:
                table = self.tables[number]
                sparse = part.sparse(number).to(table.device, table.dtype, copy=True)
                table.grad = sparse if table.grad is None else table.grad.add_(sparse)
        return [part.only(part.trained - self.guests) for part in parts]

    def _parts_of(self, number: int, gradient: Tensor) -> list[Gradient]:
        """A dense gradient steps the rows in which it is not zero."""
        described, gradient = self.spec.tables[number], gradient.detach()
        if gradient.is_sparse:
            gradient = gradient.coalesce()
            rows, values = gradient.indices()[0], gradient.values()
        else:
            rows = gradient.any(1).nonzero()[:, 0]
            values = gradient[rows]
        absent = -1 if described.padding_idx is None else described.padding_idx
        if described.keys and len(rows):
            keys = KeyState.of_words(self.owner().read_keys(number), 0).rows[:, 0].to(rows.device)
            rows = torch.nn.functional.pad(keys, (0, described.rows - len(keys)), value=-1)[rows]
        if described.keys or described.padding_idx is not None:
            rows, values = rows[rows != absent], values[rows != absent]
        rows, values = rows.to(self.device), values.to(self.device)
        return [Gradient.of_rows(self.spec, number, rows, values, described.keys is not None)] if len(rows) else []

    # Steps.

    def steps_directly(self, lookups: Sequence[Kept]) -> bool:
        """Whether one fused call can do all."""
        if self.defers or self.guests or len(lookups) != 1 or self.ranks():
            return False
        # A new key may have won a maximum, and yet not be admitted.
        if self.spec.has_max and lookups[0].lookup.staged:
            return False
        return all(table.grad is None for table in self.tables)

    def step_on_lookup(self, kept: Kept) -> None:
        self._step(kept.trained, lambda _: kept.lookup.step(kept.gradient))

    def step_on_gradient(self) -> None:
        if parts := self.take_gradient():
            self._step(trained_in(parts), lambda owner: owner.apply(parts))

    def _step(self, trained: frozenset[int], update: Callable[[Owner], None]) -> None:
        with self.turn:
            owner = self.owner()
            owner.train_only(trained)
            if self.group is not None:
                self._take_settings(owner, self.group)
            try:
                update(owner)
            finally:
                self.steps += 1
                self.note_change()

    def _take_settings(self, owner: Owner, group: dict[str, Any]) -> None:
        lr, tensor = float(group["lr"]), self.arrays["lr"]
        if self._written_rate != (lr, id(tensor), internals.writes_to(tensor)):
            self._written_rate = lr, id(tensor), internals.writes_to(tensor.fill_(rate("lr", lr)))
        # Schedulers have two names for the momentum. It is negative until one has set it.
        momentum = group["betas"][0] if "betas" in group else group["momentum"]
        if momentum >= 0 and (self._tuned[0]() is not owner or self._tuned[1] != momentum):
            if momentum >= 1:
                raise ValueError(f"momentum must be less than 1, not {momentum}")
            owner.retune([own.with_settings(beta1=momentum, momentum=momentum) for own in self.spec.optimizers])
            self._tuned = weakref.ref(owner), float(momentum)


class Pass:
    """What one backward pass has brought so far."""

    def __init__(self) -> None:
        self._lookups: dict[Trainer, list[Kept]] = {}
        self._ranks: set[Ranks] = set()

    def add(self, trainer: Trainer) -> list[Kept]:
        if (ranks := trainer.ranks()) is not None:
            self.add_ranks(ranks)
        return self._lookups.setdefault(trainer, [])

    def add_ranks(self, ranks: Ranks) -> None:
        self._ranks.add(ranks)

    def end(self) -> None:
        outer = internals.running_node()
        following = [node for node, _ in outer.next_functions if node is not None] if outer is not None else []
        if following:
            self._wait_for_outer_pass(following)
        elif self._ranks:
            # DDP must finish its own reduction first.
            internals.at_end_of_pass(self.finish)
        else:
            self.finish()

    def _wait_for_outer_pass(self, nodes: list[Any]) -> None:
        """A reentrant checkpoint runs a pass within a pass. The outer one goes on with these nodes."""

        def take_over(outer: Pass) -> None:
            for handle in handles:
                handle.remove()
            outer._ranks |= self._ranks
            for trainer, lookups in self._lookups.items():
                outer.add(trainer).extend(lookups)
            self._lookups = {}

        handles = [node.register_prehook(lambda _: join_pass(take_over)) for node in nodes]

    def finish(self) -> None:
        if len(self._lookups) == 1 and not self._ranks:
            ((trainer, lookups),) = self._lookups.items()
            if trainer.steps_directly(lookups):
                return trainer.step_on_lookup(lookups.pop())
            if trainer.defers and not trainer.guests:
                return trainer.add_gradient(trainer.gradients_of(lookups))
        try:
            with torch.no_grad():
                return self._step_all(self._gather())
        finally:
            for trainer in self._lookups:
                if trainer.spec.optimizers and not trainer.defers:
                    trainer.clear_gradient()
            self._lookups = {}

    def _gather(self) -> dict[Trainer, Kept]:
        """Puts every gradient into `grad`, but for the lookups that it returns. No table has stepped yet."""
        found = {own: own.gradients_of(lookups) for own, lookups in self._lookups.items() if own.guests}
        for home in filter(None, [home_of(own.tables[number]) for own in found for number in own.guests]):
            self.add(home)
        direct = {}
        for trainer, lookups in self._lookups.items():
            if trainer.steps_directly(lookups):
                direct[trainer] = lookups[0]
            elif trainer.spec.optimizers:
                parts = found[trainer] if trainer in found else trainer.gradients_of(lookups)
                trainer.add_gradient(parts)
        for ranks in sorted(self._ranks, key=lambda own: own.order):
            for trainer in ranks.trainers:
                self.add(trainer)
            ranks.exchange()
        return direct

    def _step_all(self, direct: dict[Trainer, Kept]) -> None:
        """A row that would not stay finite stops no other module's step."""
        errors = []
        for trainer in self._lookups:
            try:
                if trainer in direct:
                    trainer.step_on_lookup(direct[trainer])
                elif trainer.spec.optimizers and not trainer.defers:
                    trainer.step_on_gradient()
            except RuntimeError as error:
                errors.append(error)
        if errors:
            raise errors[0]


def join_pass(add: Callable[[Pass], object]) -> None:
    """Calls it with the backward pass that is running. Outside any, what it adds is a pass of its own."""
    number = internals.backward_pass_id()
    current = _PASSES.get(number)
    if current is None:
        current = Pass()
        if number != -1:
            _PASSES[number] = current
            internals.at_end_of_pass(current.end)
    add(current)
    if number == -1:
        current.finish()
