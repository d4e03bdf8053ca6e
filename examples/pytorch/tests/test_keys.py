"""Keyed tables: what a lookup shows, what a step admits, and how the keys travel."""

import copy
import io
import threading

import pytest
import torch
import torch.distributed.checkpoint as dcp
from reference import singles
from tbe_torch import EmbeddingBags, FusedOptimizer, Keys, Table
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def keyed(device="cpu", rows=8, optimizer="sgd", **keys):
    return EmbeddingBags([Table(rows, 2, keys=Keys(**keys))], optimizer, 1, device=device)


def train(bags, keys):
    bags(*singles(keys, bags.lr.device)).sum().backward()


def rows_of(bags, keys):
    return bags.gather_rows(0, torch.tensor(keys, device=bags.lr.device))


def test_only_a_training_lookup_shows_a_new_key_and_only_a_step_admits_it(device):
    bags, batch = keyed(device), singles([2**50, -7], device)
    shown = bags(*batch).detach()
    assert shown.all()
    one = torch.ones((), device=device, requires_grad=True)
    assert_close(checkpoint(lambda one: one * bags(*batch), one, use_reentrant=True), shown)
    with torch.no_grad():
        assert not bags(*batch).any()
    assert not bags.eval()(*batch).any()
    assert not bags.train().requires_grad_(False)(*batch).any()
    assert bags.key_counts(0).held == 0
    bags.requires_grad_()(*batch).sum().backward()
    assert_close(rows_of(bags, [2**50, -7]), shown - 1)


def test_a_graph_recomputes_a_new_key_as_it_showed_it(device):
    def loss(bags, *batch):
        return checkpoint(lambda: bags(*batch).square().sum(), use_reentrant=False)

    bags = keyed(device, low=1, high=1)
    torch.compile(loss, backend="aot_eager", fullgraph=True)(bags, *singles([9], device)).backward()
    assert rows_of(bags, [9]).tolist() == [[-1, -1]]


@pytest.mark.parametrize("defers", [False, True])
def test_all_lookups_of_a_step_count_as_one_sighting(device, defers):
    bags, batch = keyed(device, admit_after=2, low=3, high=3), singles([5], device)
    optimizer = FusedOptimizer(bags) if defers else None
    for expected in (0, 1, -1):
        (bags(*batch) + bags(*batch)).sum().backward()
        if optimizer:
            optimizer.step()
            optimizer.zero_grad()
        assert rows_of(bags, [5])[0, 0] == expected


@pytest.mark.parametrize("pooling", ["mean", "max", "sequence"])
def test_a_step_in_backward_is_that_of_an_optimizer(device, pooling):
    tables = [Table(64, 3, keys=Keys(admit_after=2)), Table(64, 3, keys=Keys(low=0, high=0)), (20, 3)]
    direct = EmbeddingBags(tables, "rowwise_adagrad", pooling=pooling, device=device)
    deferred, ids = copy.deepcopy(direct), torch.arange(20, device=device)
    optimizer = FusedOptimizer(deferred)
    for _ in range(6):
        batch = torch.randint(-1, 20, (18,), device=device), torch.arange(0, 19, 3, device=device)
        for bags in (direct, deferred):
            bags(*batch).sub(1).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert_close(*([bags.gather_rows(table, ids) for table in range(3)] for bags in (direct, deferred)))
    assert direct.key_counts(0) == deferred.key_counts(0)


def test_a_step_that_is_dropped_admits_nothing(device):
    bags = keyed(device)
    optimizer = FusedOptimizer(bags)
    train(bags, [5])
    optimizer.zero_grad()
    optimizer.step()
    assert bags.key_counts(0) == (0, 0, 0, 0, 0)


def test_a_key_that_evaluation_showed_as_absent_is_not_trained(device):
    """Weight decay shows a step even where the gradient is zero."""
    table = Table(4, 1, keys=Keys(low=1, high=1))
    bags = EmbeddingBags([table], "rowwise_adagrad", 0.5, weight_decay=1, decay="decoupled", device=device).eval()
    train(bags, [7])
    assert rows_of(bags, [7]).item() == 1


def test_more_new_keys_than_the_table_holds_are_all_shown(device):
    bags = keyed(device, rows=4)
    for first in (0, 10**6, 500):
        batch = singles(list(range(first, first + 1000)), device)
        assert_close(bags(*batch), copy.deepcopy(bags)(*batch), rtol=0, atol=0)
        assert bags(*batch).any(1).all()


@pytest.mark.parametrize("compiled", [False, True])
def test_a_prefetched_batch_is_admitted_at_once_and_counted_once(device, compiled):
    bags, batches = keyed(device, admit_after=2), [singles(own, device) for own in ([1, 2], [2, 3], [3, 4])]
    run = torch.compile(bags, backend="aot_eager", disable=not compiled)
    loader = threading.Thread(target=lambda: [bags.prefetch(*batch) for batch in batches[:2]])
    loader.start()
    loader.join()
    assert bags.key_counts(0).held == 1
    first = rows_of(bags, [2])
    for batch in batches[:2]:
        run(*batch).sum().backward()
    assert_close(rows_of(bags, [2]), first - 1)
    assert bags.key_counts(0).held == 1
    bags.prefetch(*batches[2])
    assert bags.key_counts(0).held == 2


def test_prefetched_rows_stay_until_their_step(device):
    bags, batch = keyed(device, rows=2), singles([1, 2], device)
    bags.prefetch(*batch)
    train(bags, [3])
    assert bags.key_counts(0).refused == 1
    output = bags(*batch)
    output.sum().backward()
    train(bags, [3])
    assert bags.key_counts(0).evicted == 1


def test_a_table_grows_between_backward_and_its_step(device):
    sides = [keyed(device, rows, "adagrad") for rows in (3, 9)]
    sides[1].seed.copy_(sides[0].seed)
    for bags in sides:
        optimizer = FusedOptimizer(bags)
        for keys in ([1, 2, 3], [3, 4, 5, 6]):
            optimizer.zero_grad()
            train(bags, keys)
            if 6 in keys:
                bags.grow(0, 9)
            optimizer.step()
        assert optimizer.state_dict()["state"][0]["accumulator"].shape == (9, 2)
    assert_close(*(bags.state_dict() for bags in sides), rtol=0, atol=0)
    with pytest.raises(ValueError, match="rows must be a whole number from 9"):
        sides[0].grow(0, 8)


def by_assignment(source, target, _):
    target.to("meta").load_state_dict(copy.deepcopy(source.state_dict()), assign=True)


def by_copying_in_place(source, target, _):
    for own, given in zip(target.state_dict().values(), source.state_dict().values(), strict=True):
        own.copy_(given)


def by_copying_data(source, target, _):
    for own, given in zip(target.state_dict().values(), source.state_dict().values(), strict=True):
        own.data.copy_(given.data)


def by_distributed_checkpoint(source, target, folder):
    dcp.save(source.state_dict(), checkpoint_id=folder)
    dcp.load(target.state_dict(), checkpoint_id=folder)


@pytest.mark.parametrize("carry", [by_assignment, by_copying_in_place, by_copying_data, by_distributed_checkpoint])
def test_keys_travel_with_their_rows(device, carry, tmp_path):
    source, target = (keyed(device, 3, "adagrad", admit_after=2) for _ in range(2))
    for keys in ([1, 2, 3], [1, 2, 3, 4], [4, 2, 9]):
        train(source, keys)
        train(target, [key + 50 for key in keys])
    carry(source, target, tmp_path)
    for bags in (source, target):
        train(bags, [9, 4, 52])
    assert source.key_counts(0)[:3] == (3, 5, 2)
    assert_close(source.state_dict(), target.state_dict(), rtol=0, atol=0)


def test_the_keys_of_a_state_dict_stay_as_current_as_its_rows(device):
    bags, other, file = keyed(device), keyed(device), io.BytesIO()
    state = bags.state_dict()
    train(bags, [11, 12])
    torch.save(state, file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_close(rows_of(other, [11, 12]), rows_of(bags, [11, 12]))
    assert other.key_counts(0).held == 2


def test_averaged_keys_are_refused(device):
    bags = keyed(device)
    train(bags, [2**40 + 1])
    average = AveragedModel(bags, avg_fn=lambda old, new, _: 0.9 * old + 0.1 * new, use_buffers=True)
    for _ in range(2):
        average.update_parameters(bags)
    with pytest.raises(RuntimeError, match="use_buffers=False"):
        average(*singles([1], device))
    average.module.load_state_dict(bags.state_dict())
    assert_close(rows_of(average.module, [2**40 + 1]), rows_of(bags, [2**40 + 1]))
    keys = bags.state_dict()["table_0_keys"]
    keys.copy_(0.5 * keys + 0.5 * keys)
    with pytest.raises(RuntimeError, match="not averaged"):
        bags(*singles([1], device))


def test_damaged_keys_of_one_table_leave_all_as_they_were(device):
    source, bags = (EmbeddingBags([Table(4, 2, keys=Keys())] * 2, device=device) for _ in range(2))
    train(source, [1, 2, 3, 4])
    train(bags, [5, 6])
    saved, before = copy.deepcopy(source.state_dict()), copy.deepcopy(bags.state_dict())
    saved["table_1_keys"][:2, 0] = 3
    with pytest.raises(RuntimeError, match="would hold key 3 twice"):
        bags.load_state_dict(saved)
    assert_close(bags.state_dict(), before, rtol=0, atol=0)
