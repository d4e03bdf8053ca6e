"""Draws a model and a way of training it from a seed, and runs it with our tables and with PyTorch's."""

import contextlib
import copy
import io
import random
import tempfile
from dataclasses import dataclass

import tbe_torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

ROWS, DIM, FEATURES, STEPS = 12, 4, [0, 1, 0], 4
# In a keyed table, id i is this key times i + 1.
KEY = 2**40 + 7


@dataclass
class Habits:
    optimizer: str
    poolings: list[str]
    is_keyed: bool
    # The second module's table 1 is the first module's, and the head scores with that table too.
    shares: bool
    ties: bool
    lookups: list[int]
    weighs: bool
    frozen_steps: set[int]
    defers: bool
    micro_batches: int
    clips: bool
    autocast: torch.dtype | None
    reentrant: bool | None
    compiles: bool
    resume: str

    @staticmethod
    def draw(seed, compiles):
        own = random.Random(seed)
        defers, weighs = own.random() < 0.5, own.random() < 0.4
        return Habits(
            optimizer=own.choice(["sgd", "adagrad"]),
            poolings=[own.choice(["sum"] if weighs else ["sum", "mean", "max"]) for _ in FEATURES],
            is_keyed=own.random() < 0.5,
            shares=own.random() < 0.4,
            ties=own.random() < 0.4,
            lookups=[0, 1, *own.choices([0, 1], k=own.randrange(3))],
            weighs=weighs,
            frozen_steps=set(own.sample(range(STEPS), 0 if dist.is_initialized() else own.randrange(3))),
            defers=defers,
            micro_batches=own.choice([1, 2, 3]) if defers else 1,
            clips=defers and own.random() < 0.5,
            autocast=own.choice([None, torch.bfloat16, torch.float16 if defers else None]),
            reentrant=own.choice([None, False, None if dist.is_initialized() or compiles else True]),
            compiles=compiles,
            resume=own.choice(["load", "assign", "to_empty", "deepcopy", "distributed"]),
        )


class TheirBags(nn.Module):
    def __init__(self, poolings):
        super().__init__()
        self.poolings = poolings
        self.table_0, self.table_1 = (nn.Parameter(torch.empty(ROWS, DIM)) for _ in range(2))

    def forward(self, ids, offsets, weights):
        parts = zip(
            FEATURES,
            self.poolings,
            ids.view(3, -1, 2),
            [None] * 3 if weights is None else weights.view(3, -1, 2),
            strict=True,
        )
        return torch.cat(
            [
                nn.functional.embedding_bag(own, getattr(self, f"table_{table}"), mode=mode, per_sample_weights=factors)
                for table, mode, own, factors in parts
            ],
            1,
        )


class Model(nn.Module):
    def __init__(self, habits, is_ours):
        super().__init__()
        self.habits, self.is_keyed = habits, is_ours and habits.is_keyed
        tables = [
            tbe_torch.Table(ROWS, DIM, keys=tbe_torch.Keys(low=-1, high=1) if habits.is_keyed else None),
            (ROWS, DIM),
        ]
        settings = {"features": FEATURES, "pooling": habits.poolings} | (
            {"eps": 0.1} if habits.optimizer == "adagrad" else {}
        )
        self.bags = nn.ModuleList(
            tbe_torch.EmbeddingBags(tables, habits.optimizer, 0.1, **settings)
            if is_ours
            else TheirBags(habits.poolings)
            for _ in range(2)
        )
        self.head, self.scale = nn.Linear(3 * DIM, DIM), nn.Parameter(torch.ones(()))
        self.tie()

    def tie(self):
        if self.habits.shares:
            self.bags[0].table_1 = self.bags[1].table_1

    def look_up(self, scale, module, ids):
        """Each bag has two ids."""
        weights = scale * (ids.flatten() + 1) / ROWS if self.habits.weighs else None
        ids = torch.stack([(ids[0] + 1) * KEY, ids[1], (ids[2] + 1) * KEY]) if self.is_keyed else ids
        with torch.autocast("cpu", self.habits.autocast, self.habits.autocast is not None):
            return scale * self.bags[module](ids.flatten(), torch.arange(0, ids.numel() + 1, 2), weights)

    def forward(self, batches):
        total = 0
        for module, ids in zip(self.habits.lookups, batches, strict=True):
            arguments, reentrant = (self.scale, module, ids), self.habits.reentrant
            pooled = (
                self.look_up(*arguments)
                if reentrant is None
                else checkpoint(self.look_up, *arguments, use_reentrant=reentrant)
            )
            total = total + nn.functional.normalize(pooled)
        hidden = self.head(total)
        return (hidden @ self.bags[1].table_1.t() if self.habits.ties else hidden).logsumexp(1).mean()

    def rows(self):
        """As training sees them, in the order of their ids."""
        ids = torch.arange(ROWS).repeat_interleave(2).expand(3, -1)
        plain = copy.deepcopy(self).train().requires_grad_()
        plain.habits = copy.copy(self.habits)
        plain.habits.weighs = False
        doubles = torch.tensor([2 if own == "sum" else 1 for own in self.habits.poolings]).repeat_interleave(DIM)
        plain.habits.autocast = None
        return [(plain.look_up(1, module, ids) / doubles).detach() for module in range(2)]


@contextlib.contextmanager
def shared_folder():
    with tempfile.TemporaryDirectory() as own:
        folders = [own]
        if dist.is_initialized():
            dist.broadcast_object_list(folders)
        yield folders[0]
        if dist.is_initialized():
            dist.barrier()


class Run:
    def __init__(self, model, is_ours):
        habits, self.model, self.is_ours = model.habits, model, is_ours
        dense = torch.optim.SGD([model.scale, *model.head.parameters()], 0.05, momentum=0.5)
        if is_ours:
            self.optimizers = [tbe_torch.FusedOptimizer(model, dense=dense) if habits.defers else dense]
        else:
            kind, settings = (torch.optim.SGD, {}) if habits.optimizer == "sgd" else (torch.optim.Adagrad, {"eps": 0.1})
            self.optimizers = [dense, kind(model.bags.parameters(), 0.1, **settings)]
        self.wrap()

    def wrap(self):
        self.scaler = torch.amp.GradScaler("cpu", 1024, enabled=self.model.habits.autocast == torch.float16)
        self.wrapped = DistributedDataParallel(self.model) if dist.is_initialized() else self.model
        compiles = self.is_ours and self.model.habits.compiles
        self.forward = torch.compile(self.wrapped, backend="aot_eager") if compiles else self.wrapped

    def step(self, number, micro_batches):
        # A keyed table that is frozen shows no new keys, which PyTorch's table cannot follow.
        table = self.model.bags[0].table_1 if self.model.habits.is_keyed else self.model.bags[0].table_0
        table.requires_grad_(number not in self.model.habits.frozen_steps)
        for batches in micro_batches:
            waits = dist.is_initialized() and batches is not micro_batches[-1]
            with self.wrapped.no_sync() if waits else contextlib.nullcontext():
                self.scaler.scale(self.forward(batches)).backward()
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        if self.model.habits.clips:
            nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()
        self.model.zero_grad()

    def resumed(self):
        how, habits = self.model.habits.resume, self.model.habits
        self.model.requires_grad_()
        if how == "deepcopy":
            other = copy.copy(self)
            other.model, other.optimizers = copy.deepcopy((self.model, self.optimizers))
            other.wrap()
            return other
        if how == "distributed":
            other = Run(Model(habits, True), True)
            saved, loaded = (
                dict(zip("mo", get_state_dict(own.wrapped, own.optimizers), strict=True)) for own in (self, other)
            )
            with shared_folder() as folder:
                dcp.save(saved, checkpoint_id=folder)
                dcp.load(loaded, checkpoint_id=folder)
            set_state_dict(other.wrapped, other.optimizers, model_state_dict=loaded["m"], optim_state_dict=loaded["o"])
            return other
        file = io.BytesIO()
        torch.save([self.model.state_dict(), self.optimizers[0].state_dict()], file)
        weights, state = torch.load(io.BytesIO(file.getvalue()))
        with torch.device("cpu" if how == "load" else "meta"):
            model = Model(habits, True)
        (model.to_empty(device="cpu") if how == "to_empty" else model).load_state_dict(weights, assign=how == "assign")
        model.tie()
        other = Run(model, True)
        other.optimizers[0].load_state_dict(state)
        return other


def check_habits(seed, compiles=False):
    habits, rank = Habits.draw(seed, compiles), dist.get_rank() if dist.is_initialized() else 0
    torch.compiler.reset()
    torch.manual_seed(1000 * seed + rank)
    ours = Run(Model(habits, True), True)
    reference = Model(habits, False)
    reference.head.load_state_dict(ours.model.head.state_dict())
    for bags, rows in zip(reference.bags, ours.model.rows(), strict=True):
        bags.load_state_dict({"table_0": rows[:, :DIM], "table_1": rows[:, DIM : 2 * DIM]})
    theirs = Run(reference, False)
    averages = [AveragedModel(own.model, multi_avg_fn=get_ema_multi_avg_fn(0.5)) for own in (ours, theirs)]
    for step in range(STEPS):
        batches = [
            [torch.randint(ROWS, (3, 2 * (2 + rank))) for _ in habits.lookups] for _ in range(habits.micro_batches)
        ]
        for run, average in zip((ours, theirs), averages, strict=True):
            run.step(step, batches)
            average.update_parameters(run.model)
        results = [[*own.model.rows(), own.model.scale, own.model.head.weight] for own in (ours, theirs)]
        assert_close(*results, msg=lambda text, step=step: f"seed {seed}, step {step}, {habits}: {text}")
        ours = ours.resumed() if step == 1 else ours
    # The average of a key that is new starts from an empty row.
    first_column = DIM if habits.is_keyed else 0
    assert_close(*([rows[:, first_column : 2 * DIM] for rows in own.module.rows()] for own in averages))
    return ours.model
