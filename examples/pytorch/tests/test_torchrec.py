"""The collections, the sharders and from_fbgemm, beside TorchRec's and FBGEMM's own."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tbe_torch
import torch
from ranks import run_on_ranks
from torch import nn
from torch.testing import assert_close

torchrec = pytest.importorskip("torchrec")

from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm  # noqa: E402
from tbe_torch import torchrec as sharders  # noqa: E402
from torchrec.distributed import DistributedModelParallel, sharding_plan  # noqa: E402
from torchrec.distributed.types import ShardingPlan  # noqa: E402
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward  # noqa: E402

KEYS = ["c", "unused", "a", "b"]


def bag_configs():
    return [
        torchrec.EmbeddingBagConfig(30, 24, "first", feature_names=["a", "b"]),
        torchrec.EmbeddingBagConfig(20, 24, "second", feature_names=["c", "a"], pooling=torchrec.PoolingType.MEAN),
    ]


def sequence_configs():
    return [
        torchrec.EmbeddingConfig(30, 24, name, feature_names=own)
        for name, own in (("first", ["a", "b"]), ("second", ["c"]))
    ]


def features(variable=False):
    sizes = [2, 1, 3, 4] if variable else [5] * 4
    lengths = torch.randint(4, (sum(sizes),))
    options = {}
    if variable:
        inverse = torch.stack([torch.arange(5) % size for size in sizes])
        options = {"stride_per_key_per_rank": [[size] for size in sizes], "inverse_indices": (KEYS, inverse)}
    return torchrec.KeyedJaggedTensor(KEYS, torch.randint(20, (int(lengths.sum()),)), lengths=lengths, **options)


def values_of(output):
    output = output.wait() if hasattr(output, "wait") else output
    return {
        name: own if isinstance(own, torch.Tensor) else own.values()
        for name, own in (output if isinstance(output, dict) else output.to_dict()).items()
    }


def train(module, batch):
    values = values_of(module(batch))
    (sum(own.square().sum() for own in values.values()) / 10).backward()
    return values


@pytest.mark.parametrize("form", ["parameters", "fused", "fx"])
@pytest.mark.parametrize("variable", [False, True])
@pytest.mark.parametrize("name", ["EmbeddingBagCollection", "EmbeddingCollection"])
def test_collections_match(name, variable, form):
    configs = bag_configs if "Bag" in name else sequence_configs
    theirs = getattr(torchrec, name)(configs())
    ours = getattr(tbe_torch, name)(configs(), **({"optimizer": "sgd", "lr": 0.1} if form == "fused" else {}))
    ours.load_state_dict(theirs.state_dict())
    ours = torch.fx.symbolic_trace(ours) if form == "fx" else copy.deepcopy(ours)
    batch = features(variable)
    assert_close(train(ours, batch), train(theirs, batch))
    for module in (ours, theirs):
        torch.optim.SGD(module.parameters(), 0.1).step()
    assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("tracer", ["dynamo", "export"])
def test_a_collection_is_one_graph(tracer):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.bags = tbe_torch.EmbeddingBagCollection(bag_configs()[:1], optimizer="sgd")

        def forward(self, values, lengths):
            return self.bags(torchrec.KeyedJaggedTensor(["a", "b"], values, lengths=lengths)).values()

    model, batch = Model(), (torch.tensor([3, 4, 5]), torch.tensor([1, 0, 0, 2]))
    traced = (
        torch.export.export(model, batch).module()
        if tracer == "export"
        else torch.compile(model, fullgraph=True, backend="aot_eager")
    )
    assert_close(traced(*batch), model(*batch))


def test_a_fused_optimizer_saves_a_collections_state():
    first, second = (tbe_torch.EmbeddingBagCollection(bag_configs(), optimizer="adagrad") for _ in range(2))
    optimizers, batch = [tbe_torch.FusedOptimizer(module) for module in (first, second)], features()
    train(first, batch)
    optimizers[0].step()
    second.load_state_dict(first.state_dict())
    optimizers[1].load_state_dict(optimizers[0].state_dict())
    for module, optimizer in zip((first, second), optimizers, strict=True):
        optimizer.zero_grad()
        train(module, batch)
        optimizer.step()
    assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    with pytest.raises(KeyError, match="no feature 'b'"):
        first(batch.permute([0, 2]))


@pytest.mark.parametrize("optimizer", ["EXACT_SGD", "EXACT_ADAGRAD", "EXACT_ROWWISE_ADAGRAD"])
def test_from_fbgemm_goes_on_where_it_stopped(optimizer):
    specs = [(rows, 8, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU) for rows in (20, 30)]
    options = {"optimizer": fbgemm.OptimType[optimizer], "learning_rate": 0.1, "eps": 0.5}
    theirs = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(specs, [0, 1, 1], **options)
    theirs.init_embedding_weights_uniform(-1, 1)
    batch = torch.randint(20, (12,)), torch.arange(0, 13, 2)
    theirs(*batch).square().sum().backward()
    ours = tbe_torch.from_fbgemm(theirs)
    for module in (ours, theirs):
        module(*batch).square().sum().backward()
    assert_close(ours.tables(), theirs.split_embedding_weights())


def sharded(library, pooled, how, optimizer):
    ranks, cpu = torch.distributed.get_world_size(), torch.device("cpu")
    kind = torchrec.EmbeddingBagCollection if pooled else torchrec.EmbeddingCollection
    tables = kind(bag_configs() if pooled else sequence_configs(), device=torch.device("meta"))
    apply_optimizer_in_backward(optimizer, tables.parameters(), {"lr": 0.1})
    sharder = (library[0].EmbeddingBagCollectionSharder if pooled else library[1].EmbeddingCollectionSharder)()
    choices = {
        "table": [sharding_plan.table_wise(rank=0), sharding_plan.table_wise(rank=ranks - 1)],
        "column": [sharding_plan.column_wise(ranks=list(range(ranks))), sharding_plan.column_wise(ranks=[1, 1])],
        "row": [sharding_plan.row_wise()] * 2,
    }
    plan = None
    if how in choices:
        by_name = dict(zip(["first", "second"], choices[how], strict=True))
        own = sharding_plan.construct_module_sharding_plan(tables, by_name, sharder, ranks, ranks, "cpu")
        plan = ShardingPlan({"0": own})
    return DistributedModelParallel(nn.Sequential(tables), device=cpu, sharders=[sharder], plan=plan)


def compare_sharders(rank, ranks):
    torch.manual_seed(rank)
    sgd, adagrad = torch.optim.SGD, torchrec.optim.RowWiseAdagrad
    cases = [(True, how, adagrad) for how in ("planned", "table", "column", "row")]
    for case in cases + [(False, how, sgd) for how in ("table", "row")]:
        theirs = sharded((torchrec.distributed.embeddingbag, torchrec.distributed.embedding), *case)
        ours = sharded((sharders, sharders), *case)
        kernels = [
            type(own).__module__ for lookup in ours.module[0]._lookups for own in getattr(lookup, "_emb_modules", [])
        ]
        assert set(kernels) <= {"tbe_torch.torchrec"}
        assert kernels or case[1] in ("table", "planned")
        for source, target in ((theirs, ours), (ours, theirs)):
            train(source, features())
            target.load_state_dict(source.state_dict())
            if case[2] is not torch.optim.SGD:
                target.fused_optimizer.load_state_dict(source.fused_optimizer.state_dict())
            for _ in range(3):
                batch = features()
                assert_close(train(ours, batch), train(theirs, batch), msg=lambda text, case=case: f"{case}: {text}")
    compare_variable_batches()


def compare_variable_batches():
    """FBGEMM has none on the CPU for several kernels, so the peer is the unsharded module."""
    ours, whole = (
        sharded((sharders, sharders), True, "column", torch.optim.SGD),
        torchrec.EmbeddingBagCollection(bag_configs()),
    )
    for parameter in whole.parameters():
        torch.distributed.broadcast(parameter.data, 0)
    for name, table in ours.module[0].state_dict().items():
        for shard in table.local_shards():
            first, width = shard.metadata.shard_offsets[1], shard.metadata.shard_sizes[1]
            shard.tensor.copy_(whole.state_dict()[name][:, first : first + width])
    for _ in range(3):
        batch = features(variable=True)
        whole.zero_grad()
        assert_close(train(ours, batch), train(whole, batch))
        for parameter in whole.parameters():
            torch.distributed.all_reduce(parameter.grad)
        torch.optim.SGD(whole.parameters(), 0.1 / torch.distributed.get_world_size()).step()


def test_sharders_on_two_ranks():
    run_on_ranks(2, compare_sharders)


def test_sharders_on_three_ranks():
    run_on_ranks(3, compare_sharders)


def look_up_a_bad_id(rank, ranks):
    model = sharded((sharders, sharders), True, "table", torch.optim.SGD)
    batch = features()
    batch.values().fill_(25)
    train(model, batch)


def test_an_error_ends_the_job_on_three_ranks():
    with pytest.raises(Exception, match="id 25 is outside the table's 20 rows"):
        run_on_ranks(3, look_up_a_bad_id)


def test_the_dlrm_learns_on_three_ranks():
    log = Path(os.environ.get("TBE_DATA_DIR", ""), "criteo/kaggle_head_10000.tsv")
    if not log.exists():
        pytest.skip("TBE_DATA_DIR has no Criteo file")
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=3",
    ]
    words = subprocess.check_output([*torchrun, Path(__file__).parents[1] / "dlrm.py", log], text=True).split()
    assert float(words[-1]) < 0.52  # A constant gives 0.536.
