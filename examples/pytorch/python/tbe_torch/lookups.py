"""One batch on one engine: its output and its gradients."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from . import native
from .batch import Batch
from .engine import Engine
from .gradients import BufferPool, Gradient
from .interface import LookupCall
from .internals import writes_to
from .kinds import OPTIMIZERS
from .options import Keys, Optimizer, Table
from .owner import Owner
from .spec import POOLINGS, Spec

_LEAST_STAGED_ROWS = 256


class Stage:
    """Small keyed tables in which new keys have their first values, until a step admits them to the real ones.

    Those values depend only on the seed, the table and the key, so one stage serves many batches, as a cache does.
    """

    def __init__(self, engine: Engine, counts: list[int]) -> None:
        """It has room for this many keys of each table, and to spare, so that victims are easy to find."""
        real, spec, seed = engine.owner(), engine.spec, engine.arrays["seed"]
        before = engine.stage._rows if engine.stage else [_LEAST_STAGED_ROWS] * len(counts)
        rows = [max(3 * count, least) for count, least in zip(counts, before, strict=True)]
        tables = tuple(
            Table(count, own.dim, own.name, keys=Keys(), id=own.id) if own.keys else Table(1, own.dim, own.name)
            for count, own in zip(rows, spec.tables, strict=True)
        )
        own = replace(spec, tables=tables, optimizers=(Optimizer("sgd"),) * len(tables), track_changes=False)
        self._memory = [engine.tables[0].new_empty(table.rows, table.dim, device=real.device) for table in tables]
        for array in own.arrays:
            zeros = torch.zeros(array.shape, dtype=array.dtype, device=real.device)
            self._memory.append(seed if array.name == "seed" else zeros)
        self.owner = Owner(own, self._memory, real.device, like=real)
        self._plan = BufferPool("plan", real.device).lend()
        self._rows, self._origin = rows, (real, writes_to(seed))

    def serves(self, engine: Engine, counts: list[int]) -> bool:
        has_room = all(2 * count <= rows for count, rows in zip(counts, self._rows, strict=True))
        return has_room and self._origin == (engine.owner(), writes_to(engine.arrays["seed"]))

    def admit(self, call: LookupCall) -> None:
        call.plan, call.on = self._plan.address, native.on(self.owner.device)
        self.owner.call("prefetch", call)


def _staged_features(spec: Spec, trained: frozenset[int]) -> list[int]:
    """For each feature, the table whose new keys need a stage, or -1. A sum shows those that start at zeros anyway."""

    def needs_stage(table: int, pooling: int) -> bool:
        if (keys := spec.tables[table].keys) is None or table not in trained:
            return False
        is_zero = keys.start() == (0, 0) or (keys.start() is None and spec.optimizers[table].kind == OPTIMIZERS["ftrl"])
        return pooling == POOLINGS["max"] or not is_zero

    return [pair[0] if needs_stage(*pair) else -1 for pair in zip(spec.features, spec.poolings, strict=True)]


class Lookup:
    """A batch with new keys is split in two. The stage looks those up, and the real tables the rest."""

    def __init__(self, engine: Engine, batch: Batch, new_keys_of: frozenset[int] = frozenset()) -> None:
        """The new keys of the tables in `new_keys_of` show their first values."""
        self.engine, self.call, self.plan = engine, batch.call(engine.device), engine.plan_of(batch)
        self.shape = batch.output_shape(engine.spec.dims, engine.spec.pools)
        self._whole = self.call
        self.staged: tuple[Stage, LookupCall] | None = None
        if self.plan is not None:
            self.call.plan = self.plan.address
        elif new_keys_of and engine.spec.keyed:
            with engine.turn:
                self._split(batch, new_keys_of)

    def forward(self) -> Tensor:
        output = self.engine.owner().forward(self.call, self.shape)
        if self.staged is None:
            return output
        with self._on_stage() as (owner, call):
            return output.add_(owner.forward(call, self.shape))

    def weight_gradient(self, gradient: Tensor) -> Tensor:
        result = self.engine.owner().weight_gradient(self.call, gradient)
        if self.staged is None:
            return result
        with self._on_stage() as (owner, call):
            return result.add_(owner.weight_gradient(call, gradient))

    def gradients(self, gradient: Tensor, trained: frozenset[int]) -> list[Gradient]:
        owner = self.engine.owner()
        owner.train_only(trained)
        parts = [owner.sparse_backward(self.call, gradient, trained)]
        parts[0].plan = self.plan
        self.finish()
        if self.staged is not None:
            with self._on_stage() as (owner, call):
                entries = owner.sparse_backward(call, gradient, trained).entries
            # Without marks, a step both admits and trains every key.
            parts.append(Gradient(self.engine.spec, trained, entries._replace(marks=entries.marks[:0])))
        return parts

    def step(self, gradient: Tensor) -> None:
        """One fused call. New keys are admitted just before it, and so get the values that the stage has shown."""
        try:
            if self.staged is not None:
                self.plan = self.engine.admit(self._whole)
            self.engine.owner().call_on_gradient("backward", self._whole, gradient)
        finally:
            self.finish()

    def finish(self) -> None:
        """Lets go of a prefetched plan, and so of its rows."""
        if self.plan is not None:
            self.engine.drop_plan(self.plan)
            self.plan = self._whole.plan = None

    @contextlib.contextmanager
    def _on_stage(self) -> Iterator[tuple[Owner, LookupCall]]:
        assert self.staged is not None
        stage, call = self.staged
        with self.engine.turn:
            stage.admit(call)
            yield stage.owner, call

    def _split(self, batch: Batch, trained: frozenset[int]) -> None:
        engine, spec = self.engine, self.engine.spec
        features = _staged_features(spec, trained)
        if max(features) < 0:
            return
        ids, starts = batch.indices.long(), batch.feature_starts(len(features))
        edges = starts.tolist()
        tables, rows = (
            torch.full_like(ids, -1, dtype=torch.int32),
            torch.empty(len(ids), dtype=ids.dtype, device=ids.device),
        )
        for feature, table in enumerate(features):
            tables[edges[feature] : edges[feature + 1]] = table
        engine.owner().call_on_rows("find_keys", (tables, ids), rows)
        staged = (rows < 0) & (tables >= 0) & (ids != -1)
        if not staged.any():
            return
        # Maxima do not add up, so the stage takes all keys of such a feature, with copies of the rows that they have.
        maxima = [own for own, table in enumerate(features) if table >= 0 and spec.poolings[own] == POOLINGS["max"]]
        for feature in maxima:
            staged[edges[feature] : edges[feature + 1]] = True
        counts = [0] * len(spec.tables)
        before = torch.nn.functional.pad(staged.cumsum(0), (1, 0))[starts]
        for table, count in zip(spec.features, before.diff().tolist(), strict=True):
            counts[table] += count
        stage = engine.stage if not maxima and engine.stage and engine.stage.serves(engine, counts) else None
        stage = stage or Stage(engine, counts)
        if maxima:
            is_held = staged & (rows >= 0)
            held = tables[is_held], ids[is_held]
            floats = ids.new_tensor([table.dim for table in spec.tables])[held[0].long()].sum()
            values = ids.new_empty(int(floats), dtype=torch.float32)
            engine.owner().call_on_rows("gather_rows", held, values)
            stage.owner.call_on_rows("update_rows", held, values)
        else:
            engine.stage = stage
        self.call = batch._replace(indices=ids.masked_fill(staged, -1)).call(engine.device)
        self.staged = stage, batch._replace(indices=ids.where(staged, -1)).call(engine.device)
