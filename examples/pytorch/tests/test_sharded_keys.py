"""Keyed tables under TorchRec's sharding, beside one unsharded collection that takes the batches of all ranks."""

import functools
import warnings

import pytest
import tbe_torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import run_on_ranks
from torch import nn
from torch.testing import assert_close

torchrec = pytest.importorskip("torchrec")

from recsys import train, values_of  # noqa: E402
from tbe_torch import torchrec as sharders  # noqa: E402
from torchrec.distributed import DistributedModelParallel, sharding_plan  # noqa: E402
from torchrec.distributed.sharding.dynamic_sharding import output_sharding_plan_delta_single  # noqa: E402
from torchrec.distributed.types import ShardingPlan  # noqa: E402
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward  # noqa: E402

KEYS = {"user": tbe_torch.Keys(admit_after=2), "item": tbe_torch.Keys(low=-1, high=1)}
FEATURES, SAMPLES, CPU = ["user", "plain", "item", "seen"], 6, torch.device("cpu")


def tables(package, pooled, rows=200, **options):
    readers = {"user": ["user"], "plain": ["plain"], "item": ["item", "seen"]}
    if not pooled:
        configs = [torchrec.EmbeddingConfig(rows, 4, name, feature_names=own) for name, own in readers.items()]
        return package.EmbeddingCollection(configs, **options)
    configs = [torchrec.EmbeddingBagConfig(rows, 4, name, feature_names=own) for name, own in readers.items()]
    configs[2].pooling = torchrec.PoolingType.MEAN
    return package.EmbeddingBagCollection(configs, **options)


def plan_of(how, module, sharder):
    ranks = dist.get_world_size()
    places = {
        "row": [sharding_plan.row_wise()] * 3,
        "table": [sharding_plan.table_wise(own) for own in (0, 0, ranks - 1)],
        "swapped": [sharding_plan.table_wise(own) for own in (ranks - 1, 0, ranks - 1)],
        "column": [sharding_plan.column_wise([0])] * 3,
    }[how]
    by_name = dict(zip(["user", "plain", "item"], places, strict=True))
    return sharding_plan.construct_module_sharding_plan(module, by_name, sharder, ranks, ranks, "cpu")


def sharded(how, pooled=True, rows=200):
    module = tables(torchrec, pooled, rows, device=torch.device("meta"))
    apply_optimizer_in_backward(torchrec.optim.RowWiseAdagrad, module.parameters(), {"lr": 0.1, "eps": 0.1})
    sharder = (sharders.EmbeddingBagCollectionSharder if pooled else sharders.EmbeddingCollectionSharder)(keys=KEYS)
    plan = ShardingPlan({"0": plan_of(how, module, sharder)}) if how != "planned" else None
    model = DistributedModelParallel(nn.Sequential(module, Scale()), device=CPU, sharders=[sharder], plan=plan)
    model.plan_of = functools.partial(plan_of, module=module, sharder=sharder)
    return model


class Scale(nn.Module):
    """Resharding needs a dense parameter."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.ones(1))

    def forward(self, output):
        return output


def unsharded(pooled=True):
    torch.manual_seed(0)
    return nn.Sequential(tables(tbe_torch, pooled, optimizer="rowwise_adagrad", lr=0.1, eps=0.1, keys=KEYS))


def batch_of(step, rank, variable=False):
    generator = torch.Generator().manual_seed(10 * step + rank)
    sizes = [2, 3, 6, 1] if variable else [SAMPLES] * len(FEATURES)
    lengths = torch.randint(4, (sum(sizes),), generator=generator)
    counts = [int(own.sum()) for own in lengths.split(sizes)]
    ids = [torch.randint(30, (count,), generator=generator) for count in counts]
    values = torch.cat(
        [own if name == "plain" else (own - 9) * (2**57 + 1) for name, own in zip(FEATURES, ids, strict=True)]
    )
    inverse = FEATURES, torch.stack([torch.arange(SAMPLES) % size for size in sizes])
    options = {"stride_per_key_per_rank": [[size] for size in sizes], "inverse_indices": inverse} if variable else {}
    return torchrec.KeyedJaggedTensor(FEATURES, values, lengths=lengths, **options)


def step_whole(whole, step, ranks, variable=False):
    outputs = [values_of(whole(batch_of(step, rank, variable))) for rank in range(ranks)]
    (sum(own.square().sum() for output in outputs for own in output.values()) / 10 / ranks).backward()
    return outputs


def compare(model, whole, steps, variable=False):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    for step in steps:
        assert_close(train(model, batch_of(step, rank, variable)), step_whole(whole, step, ranks, variable)[rank])
    batch = batch_of(99, rank, variable)
    assert_close(values_of(model.eval()(batch)), values_of(whole.eval()(batch)))
    for own in (model, whole):
        own.train()


def train_like_one_owner(rank, ranks):
    cases = [
        ("row", True, False),
        ("row", True, True),
        ("row", False, False),
        ("table", True, False),
        ("planned", False, False),
    ]
    for how, pooled, variable in cases:
        model, whole = sharded(how, pooled), unsharded(pooled)
        model.load_state_dict(whole.state_dict(), strict=False)
        compare(model, whole, range(4), variable)
        if how == "table":
            model.reshard(
                {"0": output_sharding_plan_delta_single(model.plan_of(how), model.plan_of("swapped"), True)}, "0"
            )
            compare(model, whole, range(4, 7))
            assert {type(own).__module__ for lookup in model.module[0]._lookups for own in lookup._emb_modules} <= {
                sharders.__name__
            }
    with pytest.raises(ValueError, match="sharding of keyed table 'user' must be one of table_wise, row_wise"):
        sharded("column")


def test_on_two_ranks():
    run_on_ranks(2, train_like_one_owner)


def test_on_three_ranks():
    run_on_ranks(3, train_like_one_owner)


def state_of(model):
    return {"model": model.state_dict(), "optimizer": model.fused_optimizer.state_dict()}


def train_and_save(folder, rank, ranks):
    model = sharded("row")
    model.load_state_dict(unsharded().state_dict(), strict=False)
    for step in range(3):
        train(model, batch_of(step, rank))
    dcp.save(state_of(model), checkpoint_id=folder)


def load_and_go_on(folder, saved_ranks, rank, ranks):
    for how, is_late in (("row", False), ("row", True), ("table", False)):
        model, whole = sharded(how), unsharded()
        for step in range(3):
            step_whole(whole, step, saved_ranks)
        for name, target in (("model", model), ("optimizer", model.fused_optimizer)):
            state = {name: target.state_dict()}
            dcp.load(state, checkpoint_id=folder)
            target.load_state_dict(state[name])
            if is_late:
                compare(model, whole, [])
        compare(model, whole, range(3, 6))


@pytest.mark.parametrize(
    ("saved", "loaded"),
    [(2, 2), (2, 1), (1, 2), pytest.param(2, 3, id="to_three_ranks"), pytest.param(3, 2, id="from_three_ranks")],
)
def test_a_checkpoint_loads_on_any_ranks(saved, loaded, tmp_path):
    run_on_ranks(saved, functools.partial(train_and_save, tmp_path))
    run_on_ranks(loaded, functools.partial(load_and_go_on, tmp_path, saved))
    whole, expected = unsharded(), unsharded()
    for step in range(3):
        step_whole(expected, step, saved)
    state = {"model": whole.state_dict()}
    dcp.load(state, checkpoint_id=tmp_path, no_dist=True)
    whole.load_state_dict(state["model"])
    assert_close(values_of(whole(batch_of(0, 0))), values_of(expected(batch_of(0, 0))))
    assert whole[0].lookups[0].key_counts(0) == expected[0].lookups[0].key_counts(0)


def load_a_full_table(rank, ranks):
    whole = nn.Sequential(tables(tbe_torch, True, 8, optimizer="sgd", keys=KEYS))
    keys = torch.arange(100)[tbe_torch.keys.ranks_of(torch.arange(100), ranks) == 0][:6]

    def only_items(ids):
        return torchrec.KeyedJaggedTensor(FEATURES, ids, lengths=torch.tensor([0, 0, 1, 0]).repeat_interleave(len(ids)))

    for key in keys:
        train(whole, only_items(key[None]))
    for tensor in whole.state_dict().values():
        dist.broadcast(tensor.detach(), 0)
    model = sharded("row", rows=8).eval()
    model.load_state_dict(whole.state_dict(), strict=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rows = values_of(model(only_items(keys)))["item"]
    assert any("evicted 2 keys" in str(own.message) for own in caught) == (rank == 0)
    assert not rows[:2].any()
    assert_close(rows[2:], values_of(whole.eval()(only_items(keys)))["item"][2:])


def test_a_rank_with_too_many_keys_evicts_the_oldest():
    run_on_ranks(2, load_a_full_table)
