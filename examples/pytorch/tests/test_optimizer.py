"""Fused tables among PyTorch's own tools: schedulers, scalers, clipping, checkpointing and conversions."""

import copy
import math

import pytest
import tbe_torch
import torch
from reference import DIMS, FEATURES, TABLES, ReferenceBags, random_batch, singles
from torch import nn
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


@pytest.mark.parametrize("defers", [False, True])
@pytest.mark.parametrize("looks_up", [False, True])
def test_a_dense_gradient_joins_the_step(device, defers, looks_up):
    bags, batch = (
        copy.deepcopy(tbe_torch.EmbeddingBags(TABLES, "adagrad", 0.1, features=FEATURES)).to(device),
        random_batch(5, device),
    )
    reference, query = ReferenceBags(bags), torch.randn(2, 8, device=device)
    ours = [tbe_torch.FusedOptimizer(bags)] if defers else []
    sides = (
        (bags, bags.table_0, ours),
        (reference, reference.bags[0].weight, [torch.optim.Adagrad(reference.parameters(), 0.1, eps=1e-8)]),
    )
    for module, table, optimizers in sides * 2:
        ((query @ table.t()).logsumexp(1).sum() + (loss_of(module, batch) if looks_up else 0)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_close(bags.tables(), reference.tables())
    assert bags.step == 2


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


def test_the_output_follows_the_models_type(device):
    bags, batch = tbe_torch.EmbeddingBags(TABLES, features=FEATURES, device=device), random_batch(2, device)
    served = tbe_torch.QuantizedEmbeddingBags.from_float(bags)
    for module in (bags, served):
        assert module.bfloat16()(*batch).dtype == module.to(device)(*batch).dtype == torch.bfloat16
        assert module.float()(*batch).dtype == torch.float32
        module.output_dtype = torch.float16
        assert module(*batch).dtype == torch.float16


@pytest.mark.parametrize("compiled", [False, True])
def test_fp16_autocast_needs_a_fused_optimizer(device, compiled):
    bags, batch = tbe_torch.EmbeddingBags([(4, 2)], lr=0.5, dtype=torch.half, device=device), singles([1], device)
    bags.table_0.detach().zero_()
    run, scaler = torch.compile(bags, backend="aot_eager", disable=not compiled), torch.amp.GradScaler(device, 256)
    with torch.autocast(device, torch.float16):
        with pytest.raises(RuntimeError, match="FusedOptimizer"):
            run(*batch)
        optimizer = tbe_torch.FusedOptimizer(bags)
        loss = run(*batch).sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    assert bags.table_0[:, 0].tolist() == [0, -0.5, 0, 0]


def test_a_gradient_is_written_out_only_for_a_reader_and_costs_by_its_rows(device):
    bags = tbe_torch.EmbeddingBags([(10**6, 16)], device=device)
    optimizer = tbe_torch.FusedOptimizer(bags)
    (3 * bags(*singles([5, 9], device))).sum().backward()
    gradient = bags.table_0.grad
    assert "entries" not in vars(gradient.own.pending.parts[0])
    assert nn.utils.clip_grad_norm_(bags.parameters(), 100) == pytest.approx(3 * 32**0.5)
    nn.utils.clip_grad_value_(bags.parameters(), 2)
    assert gradient.data.norm(math.inf) == 2
    assert not gradient.own.added
    # Any other use sees a dense tensor, and the step sees what is written to that.
    gradient[9] = 0
    gradient[7] += 1
    assert gradient.sum(1).nonzero().flatten().tolist() == [5, 7]
    before = bags.table_0[5:10, 0].tolist()
    optimizer.step()
    assert_close(torch.tensor(before) - bags.table_0[5:10, 0].cpu(), torch.tensor([0.02, 0, 0.01, 0, 0]))


@pytest.mark.parametrize("set_to_none", [False, True])
def test_one_tables_gradient_can_be_cleared(device, set_to_none):
    (bags, optimizer), (reference, theirs) = pair(device)
    batches = [random_batch(5, device) for _ in range(2)]
    for module, table, own in ((bags, bags.table_2, optimizer), (reference, reference.bags[2].weight, theirs)):
        loss_of(module, batches[0]).backward()
        table.grad = None if set_to_none else table.grad.zero_()
        loss_of(module, batches[1]).backward()
        own.step()
    assert_close(bags.tables(), reference.tables())


def test_the_rate_is_one_for_the_module_and_its_optimizer(device):
    bags = tbe_torch.EmbeddingBags([(2, 1)], lr=0.5, device=device)
    bags.table_0.detach().zero_()
    optimizer = tbe_torch.FusedOptimizer(bags)
    bags.set_learning_rate(0.25)
    bags(*singles([0], device)).sum().backward()
    optimizer.step()
    assert (optimizer.param_groups[0]["lr"], bags.table_0[0].item()) == (0.25, -0.25)


@pytest.mark.parametrize("with_dense", [False, True])
def test_one_cycle_moves_the_rate_and_the_momentum(device, with_dense):
    bags, head = tbe_torch.EmbeddingBags([(1, 4)], "adam", device=device), nn.Linear(4, 1, device=device)
    table, their_head = nn.Parameter(bags.table_0.detach().clone()), copy.deepcopy(head)
    ours = tbe_torch.FusedOptimizer(bags, dense=torch.optim.Adam(head.parameters()) if with_dense else None)
    theirs = torch.optim.Adam([table, *(their_head.parameters() if with_dense else ())])
    for optimizer, run in ((ours, lambda: head(bags(*singles([0], device)))), (theirs, lambda: their_head(table))):
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=8)
        for _ in range(6):
            optimizer.zero_grad()
            optimizer.step(lambda run=run: run().square().sum().backward())
            schedule.step()
    assert_close([bags.table_0, head.weight], [table, their_head.weight])


def test_one_optimizer_refuses_tables_twice_and_runs_hooks():
    model = nn.ModuleList([tbe_torch.EmbeddingBags([(2, 2)]), nn.Linear(2, 2)])
    with pytest.raises(ValueError, match="dense_parameters"):
        tbe_torch.FusedOptimizer(model, dense=torch.optim.SGD(model.parameters()))
    optimizer, calls = tbe_torch.FusedOptimizer(model, dense=torch.optim.SGD(model[1].parameters(), 1)), []
    extra = nn.Parameter(torch.zeros(()))
    optimizer.add_param_group({"params": [extra]})
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    extra.backward()
    optimizer.step()
    assert (extra.item(), calls) == (-1, [1])


@pytest.mark.parametrize("swaps", [False, True])
def test_a_gradient_and_the_hooks_outlast_a_conversion(device, swaps, request):
    request.addfinalizer(lambda: torch.__future__.set_swap_module_params_on_conversion(False))
    torch.__future__.set_swap_module_params_on_conversion(swaps)
    bags = tbe_torch.EmbeddingBags([tbe_torch.Table(1, 1, keys=tbe_torch.Keys(low=4, high=4))], lr=1, device=device)
    optimizer = tbe_torch.FusedOptimizer(bags)
    bags(*singles([77], device)).sum().backward()
    bags.half()
    optimizer.step()
    bags = copy.deepcopy(bags).float()
    bags.load_state_dict(copy.deepcopy(bags.state_dict()))
    bags.table_0.sum().backward()
    assert bags.gather_rows(0, torch.tensor([77], device=device)).item() == 2
