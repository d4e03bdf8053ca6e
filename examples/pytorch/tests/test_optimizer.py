"""Fused tables among PyTorch's own tools: schedulers, scalers, clipping, checkpointing, conversions and DDP."""

import copy
import math

import pytest
import tbe_torch
import torch
from ranks import run_on_ranks
from reference import DIMS, FEATURES, TABLES, ReferenceBags, random_batch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def pair(device):
    """Our module and PyTorch's, each with its optimizer."""
    bags = tbe_torch.EmbeddingBags(TABLES, lr=0.1, features=FEATURES, device=device)
    reference = ReferenceBags(bags)
    return (bags, tbe_torch.FusedOptimizer(bags)), (reference, torch.optim.SGD(reference.parameters(), 0.1))


def loss_of(module, batch):
    return module(*batch).square().mean()


@pytest.mark.parametrize("norm_type", [2, math.inf])
@pytest.mark.parametrize("compiled", [False, True])
def test_accumulation_clipping_and_a_schedule(device, norm_type, compiled):
    sides, batches, norms = pair(device), [random_batch(5, device) for _ in range(9)], []
    for module, optimizer in sides:
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        ours = module is sides[0][0]
        loss = torch.compile(
            loss_of, fullgraph=True, dynamic=True, backend="aot_eager", disable=not (compiled and ours)
        )
        for first in range(0, 9, 3):
            optimizer.zero_grad()
            (loss(module, batches[first]) + loss(module, batches[first + 1])).backward()
            loss(module, batches[first + 2]).backward()
            norms.append(nn.utils.clip_grad_norm_(module.parameters(), 0.05, norm_type))
            optimizer.step()
            schedule.step()
    assert_close(norms[:3], norms[3:])
    assert min(norms) > 0.05
    assert_close(sides[0][0].tables(), sides[1][0].tables())
    assert sides[0][0].step == 3


def test_a_scaler_unscales_and_skips_an_overflow(device):
    sides, batch = pair(device), random_batch(5, device)
    for module, optimizer in sides:
        scaler = torch.amp.GradScaler(device, 65536)
        for factor in (1, math.inf, 1):
            optimizer.zero_grad()
            scaler.scale(loss_of(module, batch) * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 32768
    assert_close(sides[0][0].tables(), sides[1][0].tables())
    assert sides[0][0].step == 2


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_lookups_see_the_rows_of_their_forward(device, reentrant):
    sides, batches = pair(device), [random_batch(5, device) for _ in range(2)]
    for module, optimizer in sides:
        one = torch.ones((), device=device, requires_grad=True)

        def scaled(factor, batch, module=module):
            return factor * loss_of(module, batch)

        sum(checkpoint(scaled, one, batch, use_reentrant=reentrant) for batch in batches).backward()
        optimizer.step()
    assert_close(sides[0][0].tables(), sides[1][0].tables())


def test_a_cleared_gradient_is_not_applied_and_a_foreign_optimizer_is_refused(device):
    (bags, optimizer), _ = pair(device)
    loss_of(bags, random_batch(5, device)).backward()
    with pytest.raises(ValueError, match="dense_parameters"):
        torch.optim.Adam(bags.parameters()).step()
    bags.zero_grad()
    optimizer.step()
    assert bags.step == 0
    assert not list(tbe_torch.dense_parameters(bags))


def test_autograd_notices_a_stepped_table(device):
    bags = tbe_torch.EmbeddingBags(TABLES, features=FEATURES, device=device)
    query = torch.randn(2, 8, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        ((query @ bags.tables()[0].t()).sum() + loss_of(bags, random_batch(5, device))).backward()


def test_the_infinity_norm_needs_no_optimizer(device):
    bags, head = (
        tbe_torch.EmbeddingBags(TABLES, features=FEATURES, device=device),
        nn.Linear(sum(DIMS), 1, device=device),
    )
    head(bags(*random_batch(5, device))).sum().backward()
    largest = max(parameter.grad.abs().max() for parameter in head.parameters())
    assert nn.utils.clip_grad_norm_([*bags.parameters(), *head.parameters()], 1, math.inf) == largest


def test_reset_parameters_after_to_empty(device):
    bags = tbe_torch.EmbeddingBags(TABLES, "adagrad", 0.25, initial_accumulator=2, device="meta").to_empty(
        device=device
    )
    for buffer in bags.buffers():
        buffer.fill_(77)
    bags.reset_parameters()
    assert (bags.lr, bags.step) == (0.25, 0)
    assert (bags.table_2_accumulator == 2).all()
    assert 0.9 < bags.table_2.std() < 1.1


def test_half_and_autocast(device):
    bags = tbe_torch.EmbeddingBags(TABLES, "rowwise_adagrad", features=FEATURES, device=device).half()
    assert [own.dtype for own in (bags.table_0, bags.table_0_accumulator, bags.lr)] == [torch.half, *[torch.float] * 2]
    indices, offsets = random_batch(5, device)
    weigh = nn.Linear(1, 1, device=device)
    with torch.autocast(device, torch.bfloat16):
        bags(indices, offsets, weigh(indices[:, None] / 200)[:, 0]).sum().backward()
    assert weigh.weight.grad != 0
    assert bags.step == 1
    with pytest.raises(ValueError, match="float64"):
        bags.double()
    assert bags.table_0.dtype == torch.half


def under_ddp(rank, ranks):
    for attached in (False, True):
        bags = tbe_torch.EmbeddingBags([(2, 1)], lr=1)
        bags.table_0.zero_()
        optimizer = tbe_torch.FusedOptimizer(bags) if attached else None
        model = DistributedDataParallel(bags)
        for _ in range(3):
            model(torch.tensor([rank]), torch.tensor([0, 1])).sum().backward()
            if optimizer:
                optimizer.step()
                optimizer.zero_grad()
        assert bags.table_0.flatten().tolist() == [-1.5, -1.5]

    # No rank trains a key in the step that admits it, as weight decay would show.
    table = tbe_torch.Table(4, 1, keys=tbe_torch.Keys(low=1, high=1))
    bags = tbe_torch.EmbeddingBags([table], "rowwise_adagrad", 0.5, weight_decay=1, decay="decoupled")
    model = DistributedDataParallel(bags)
    model(torch.tensor([70 + rank]), torch.tensor([0, 1])).sum().backward()
    assert bags.gather_rows(0, torch.tensor([70, 71])).tolist() == [[1], [1]]

    torch.manual_seed(0)
    (bags, optimizer), (reference, _) = pair("cpu")
    head = nn.Linear(sum(DIMS), 1)

    class Model(nn.Module):
        def __init__(self, tables):
            super().__init__()
            self.tables, self.head = tables, copy.deepcopy(head)

        def forward(self, batch):
            return self.head(self.tables(*batch)).square().mean()

    torch.manual_seed(rank + 1)
    batches = [random_batch(2 + rank, "cpu") for _ in range(4)]
    for tables, fused in ((bags, [optimizer]), (reference, [])):
        model = DistributedDataParallel(Model(tables))
        optimizers = [torch.optim.SGD(tbe_torch.dense_parameters(model), 0.1), *fused]
        for first in (0, 2):
            with model.no_sync():
                model(batches[first]).backward()
            model(batches[first + 1]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            for own in optimizers:
                own.step()
                own.zero_grad()
    assert_close(bags.tables(), reference.tables())


def test_ddp_averages_the_ranks_gradients():
    run_on_ranks(2, under_ddp)
