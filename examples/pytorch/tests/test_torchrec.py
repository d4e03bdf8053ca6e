"""The collections and from_fbgemm, beside TorchRec's and FBGEMM's own."""

import copy
from pathlib import Path

import pytest
import tbe_torch
import torch
from torch import nn
from torch.testing import assert_close

torchrec = pytest.importorskip("torchrec")

from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm  # noqa: E402
from recsys import bag_configs, features, sequence_configs, train, values_of  # noqa: E402
from torchrec.inference.modules import quantize_embeddings, quantize_inference_model  # noqa: E402
from torchrec.modules import mc_embedding_modules, mc_modules  # noqa: E402

NAMES = ["EmbeddingBagCollection", "EmbeddingCollection"]


def collection(package, name, **options):
    return getattr(package, name)(bag_configs() if "Bag" in name else sequence_configs(), **options)


@pytest.mark.parametrize("form", ["parameters", "fused", "fx"])
@pytest.mark.parametrize("variable", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_collections_match(name, variable, form):
    theirs = collection(torchrec, name)
    ours = collection(tbe_torch, name, **({"optimizer": "sgd", "lr": 0.1} if form == "fused" else {}))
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


@pytest.mark.parametrize("how", ["load", "to_empty", "assign"])
@pytest.mark.parametrize("name", NAMES)
def test_a_collection_resumes_from_its_state_and_that_of_its_fused_optimizer(name, how):
    options = {"optimizer": "adam", "keys": {"second": tbe_torch.Keys()}}
    first, second = (
        collection(tbe_torch, name, **options),
        collection(tbe_torch, name, device=torch.device("cpu" if how == "load" else "meta"), **options),
    )
    schedule = torch.optim.lr_scheduler.StepLR(first.fused_optimizer, 1, 0.5)
    for _ in range(2):
        train(first, features())
        first.fused_optimizer.step()
        schedule.step()
    second = second.to_empty(device="cpu") if how == "to_empty" else second
    second.load_state_dict(copy.deepcopy(first.state_dict()), assign=how == "assign")
    second.fused_optimizer.load_state_dict(first.fused_optimizer.state_dict())
    batch = features()
    for module in (first, second):
        train(module, batch)
    assert second.lookups[0].lr == 0.0025
    assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_what_version_3_stored_of_a_collection_still_loads():
    saved = torch.load(Path(__file__).parent / "version_3/collection.pt")
    bags = tbe_torch.EmbeddingBagCollection([torchrec.EmbeddingBagConfig(4, 2, "a")], optimizer="adagrad")
    optimizer = tbe_torch.FusedOptimizer(bags)
    bags.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    bags(torchrec.KeyedJaggedTensor(["a"], torch.tensor([1, 2]), lengths=torch.tensor([2]))).values().sum().backward()
    optimizer.step()
    assert_close(bags.embedding_bags["a"].weight, saved["next_table"], rtol=0, atol=0)


def test_tables_of_a_collection_can_be_frozen_tied_and_called_alone():
    def configs():
        return [torchrec.EmbeddingBagConfig(20, 4, name) for name in "abc"]

    theirs, ours = (
        torchrec.EmbeddingBagCollection(configs()),
        tbe_torch.EmbeddingBagCollection(configs(), optimizer="adagrad", lr=0.1, eps=0.1),
    )
    ours.load_state_dict(theirs.state_dict())
    for module in (theirs, ours):
        module.embedding_bags["a"].weight = module.embedding_bags["b"].weight
        module.embedding_bags["c"].requires_grad_(False)
    optimizer = torch.optim.Adagrad(theirs.parameters(), 0.1, eps=0.1)
    for _ in range(3):
        batch = features()
        for module in (theirs, ours):
            (
                module(batch).values().square().sum() + module.embedding_bags["b"](torch.tensor([[1, 2]])).sum()
            ).backward()
        optimizer.step()
        optimizer.zero_grad()
        ours = copy.deepcopy(ours)
    assert_close(ours.state_dict(), theirs.state_dict())


def test_a_collection_leaves_to_torchrec_what_our_kernels_cannot_do():
    theirs, ours, batch = collection(torchrec, NAMES[0]), collection(tbe_torch, NAMES[0]), features()
    ours.load_state_dict(theirs.state_dict())
    assert_close(train(ours.double(), batch), train(theirs.double(), batch))
    assert (tbe_torch.EmbeddingBagCollection([]).device, ours.to("meta").device) == (
        torch.device("cpu"),
        torch.device("meta"),
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_collection_quantizes_by_our_call_and_by_torchrecs(name):
    theirs, ours, batch = collection(torchrec, name), collection(tbe_torch, name, optimizer="sgd"), features()
    train(ours, batch)
    theirs.load_state_dict(ours.state_dict())
    assert_close(values_of(tbe_torch.QuantizedEmbeddingBags.from_float(ours, "fp32")(batch)), values_of(theirs(batch)))
    quantizers = [quantize_inference_model, lambda own: quantize_embeddings(own, torch.qint8, False)]
    for quantize in quantizers[: 1 + ("Bag" in name)]:
        served = [quantize(nn.Sequential(copy.deepcopy(own))) for own in (ours, theirs)]
        assert type(served[0][0]) is type(served[1][0]) is getattr(torchrec.quant.embedding_modules, name)
        assert_close(*(values_of(own(batch)) for own in served), rtol=0, atol=0)
    keyed = collection(tbe_torch, name, optimizer="sgd", keys={"first": tbe_torch.Keys()})
    train(keyed, batch)
    assert_close(values_of(tbe_torch.QuantizedEmbeddingBags.from_float(keyed, "fp32")(batch)), values_of(keyed(batch)))
    with pytest.raises(ValueError, match="have no keys"):
        quantize_inference_model(nn.Sequential(keyed))


def test_managed_collisions_take_our_collection():
    outputs, batch = [], features().permute([2, 3, 0])
    for package in (torchrec, tbe_torch):
        torch.manual_seed(0)
        configs = [torchrec.EmbeddingBagConfig(20, 4, name, feature_names=[name]) for name in "abc"]
        policy, cpu = mc_modules.DistanceLFU_EvictionPolicy(), torch.device("cpu")
        remaps = {name: mc_modules.MCHManagedCollisionModule(20, cpu, policy, 1) for name in "abc"}
        parts = package.EmbeddingBagCollection(configs), mc_modules.ManagedCollisionCollection(remaps, configs)
        outputs.append(mc_embedding_modules.ManagedCollisionEmbeddingBagCollection(*parts)(batch)[0].values())
    assert_close(*outputs)
