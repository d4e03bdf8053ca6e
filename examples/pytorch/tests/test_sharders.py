"""Our sharders beside TorchRec's own."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from ranks import assert_ranks_agree, run_on_ranks
from torch import nn
from torch.testing import assert_close

torchrec = pytest.importorskip("torchrec")

from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm  # noqa: E402
from recsys import bag_configs, features, sequence_configs, train  # noqa: E402
from tbe_torch import torchrec as sharders  # noqa: E402
from torchrec.distributed import DistributedModelParallel, sharding_plan  # noqa: E402
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder  # noqa: E402
from torchrec.distributed.model_parallel import DMPCollection  # noqa: E402
from torchrec.distributed.model_tracker.model_delta_tracker import ModelDeltaTrackerTrec, TrackingMode  # noqa: E402
from torchrec.distributed.types import ShardingPlan  # noqa: E402
from torchrec.modules import mc_modules  # noqa: E402
from torchrec.modules.mc_embedding_modules import ManagedCollisionEmbeddingBagCollection  # noqa: E402
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward  # noqa: E402


def sharded(library, pooled, how, optimizer, fused_params=None, **settings):
    ranks, cpu = torch.distributed.get_world_size(), torch.device("cpu")
    kind = torchrec.EmbeddingBagCollection if pooled else torchrec.EmbeddingCollection
    tables = kind(bag_configs() if pooled else sequence_configs(), device=torch.device("meta"))
    apply_optimizer_in_backward(optimizer, tables.parameters(), {"lr": 0.1, **settings})
    sharder = (library[0].EmbeddingBagCollectionSharder if pooled else library[1].EmbeddingCollectionSharder)(
        fused_params
    )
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


def both_sides(*arguments, **settings):
    """Ours starts as a copy of TorchRec's own."""
    theirs = sharded((torchrec.distributed.embeddingbag,), True, *arguments, **settings)
    ours = sharded((sharders,), True, *arguments, **settings)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def use_torchrecs_tools(rank, ranks):
    torch.manual_seed(rank)
    sides, batches = both_sides("row", torchrec.optim.RowWiseAdagrad), [features() for _ in range(3)]
    results = []
    for model in sides:
        tracker = ModelDeltaTrackerTrec(model, mode=TrackingMode.MOMENTUM_DIFF)
        train(model, batches[0])
        changed = {name: [own.ids, own.states] for name, own in tracker.get_unique().items()}
        results.append([changed, tracker.get_latest(), train(model, batches[1]), train(model, batches[2])])
    assert results[0][0]
    assert_close(*results)

    ours = sides[0]
    ours.module[0].embedding_bags["first"].requires_grad_(False)
    before = train(ours, batches[0])
    after = train(ours, batches[0])
    assert (torch.equal(before["b"], after["b"]), torch.equal(before["c"], after["c"])) == (True, False)

    for name, value in (("cache_sets", 4), ("uvm_host_mapped", True), ("ensemble_mode", None)):
        sharded((sharders,), True, "table", torch.optim.SGD, {name: value})
    with pytest.raises(ValueError, match="is_qr_tbe"):
        sharded((sharders,), True, "table", torch.optim.SGD, {"is_qr_tbe": True})
    evict_managed_collisions(ranks)


class AlmostCpu:
    """The constructor of DMPCollection begins by insisting on a GPU, although nothing in it needs one."""

    def __init__(self):
        self._types = iter(["cuda"])

    @property
    def type(self):
        return next(self._types, "cpu")


def replicate_in_two_dimensions(rank, ranks):
    def average(tensors):
        for tensor in tensors:
            torch.distributed.all_reduce(tensor.div_(ranks))

    def on_the_cpu(self, module, env, _, plan, *others, construct=DistributedModelParallel.__init__):
        for shard in (shard for table in plan.plan["0"].values() for shard in table.sharding_spec.shards):
            shard.placement = type(shard.placement)(f"rank:{shard.placement.rank()}/cpu")
        construct(self, module, env, torch.device("cpu"), plan, *others)

    results = []
    for library in (sharders, torchrec.distributed.embeddingbag):
        tables, sharder = (
            torchrec.EmbeddingBagCollection(bag_configs(), device=torch.device("meta")),
            library.EmbeddingBagCollectionSharder(),
        )
        apply_optimizer_in_backward(torchrec.optim.RowWiseAdagrad, tables.parameters(), {"lr": 0.1})
        places = dict.fromkeys(["first", "second"], sharding_plan.table_wise(0))
        plan = ShardingPlan({"0": sharding_plan.construct_module_sharding_plan(tables, places, sharder, 1, 1, "cpu")})
        with mock.patch.object(DistributedModelParallel, "__init__", on_the_cpu):
            arguments = nn.Sequential(tables), AlmostCpu(), plan, ranks, 1, torch.distributed.group.WORLD
            model = DMPCollection(*arguments, sharders=[sharder], custom_all_reduce=average)
        torch.manual_seed(rank)
        for table in model.module[0].embedding_bags.values():
            nn.init.normal_(table.weight)
        for _ in range(3):
            train(model, features())
            model.sync()
            assert_ranks_agree(*model.module[0].embedding_bags.parameters())
        results.append(train(model, features()))
    assert_close(*results)


def test_2d_parallelism_averages_our_tables():
    run_on_ranks(2, replicate_in_two_dimensions)


def evict_managed_collisions(ranks):
    meta, policy = torch.device("meta"), mc_modules.DistanceLFU_EvictionPolicy()
    configs = [torchrec.EmbeddingBagConfig(12, 8, "a", feature_names=["a"], init_fn=nn.init.ones_)]
    remaps = mc_modules.ManagedCollisionCollection(
        {"a": mc_modules.MCHManagedCollisionModule(12, meta, policy, 2, 4000)}, configs
    )
    module = ManagedCollisionEmbeddingBagCollection(torchrec.EmbeddingBagCollection(configs, device=meta), remaps)
    apply_optimizer_in_backward(torchrec.optim.RowWiseAdagrad, module.parameters(), {"lr": 0.1})
    sharder = ManagedCollisionEmbeddingBagCollectionSharder(sharders.EmbeddingBagCollectionSharder())
    plan = sharding_plan.construct_module_sharding_plan(
        module, {"a": sharding_plan.row_wise()}, sharder, ranks, ranks, "cpu"
    )
    model = DistributedModelParallel(
        nn.Sequential(module), device=torch.device("cpu"), sharders=[sharder], plan=ShardingPlan({"0": plan})
    )
    shards = model.module[0]._table_to_tbe_and_index["a"][0]
    (table,), ((state,),) = shards.split_embedding_weights(), shards.split_optimizer_states()
    table.fill_(7)
    state.fill_(7)
    for _ in range(2):
        model(torchrec.KeyedJaggedTensor(["a"], torch.randint(4000, (8,)), lengths=torch.tensor([4, 4])))
    assert set(zip(table[:, 0].tolist(), state.tolist(), strict=True)) == {(1, 0), (7, 7)}


def test_torchrecs_tools_on_two_ranks():
    run_on_ranks(2, use_torchrecs_tools)


def resume_global_decay(rank, ranks):
    decay = {"weight_decay": 0.5, "weight_decay_mode": fbgemm.WeightDecayMode.DECOUPLE_GLOBAL}
    decay["global_weight_decay"] = fbgemm.GlobalWeightDecayDefinition()
    (first, theirs), (second, _) = (both_sides("table", torchrec.optim.RowWiseAdagrad, **decay) for _ in range(2))
    names = [[list(own) for own in side.fused_optimizer.state_dict()["state"].values()] for side in (first, theirs)]
    assert names[0] == names[1]
    for _ in range(9):
        train(first, features())
    second.load_state_dict(first.state_dict())
    second.fused_optimizer.load_state_dict(first.fused_optimizer.state_dict())
    for batch in (features(), features()):
        assert_close(train(first, batch), train(second, batch), rtol=0, atol=0)


def test_the_count_of_steps_is_saved_with_global_decay():
    run_on_ranks(2, resume_global_decay)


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
