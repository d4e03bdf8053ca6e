"""Wrappers that replicate or shard a model. Each check runs on all ranks."""

import copy
import functools

import pytest
import torch
from ranks import assert_ranks_agree, run_on_ranks
from reference import singles
from tbe_torch import EmbeddingBag, EmbeddingBags, FusedOptimizer, Keys, Table
from torch import nn
from torch.distributed._composable import replicate
from torch.distributed.checkpoint.state_dict import set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel


def zeros(optimizer="sgd", **options):
    bags = EmbeddingBags([(3, 1)], optimizer, 1, **options)
    bags.table_0.detach().zero_()
    return bags


class Model(nn.Module):
    def __init__(self, make=zeros):
        super().__init__()
        self.bags, self.bias = nn.ModuleDict({name: make() for name in "ab"}), nn.Parameter(torch.zeros(1))

    def forward(self, row, used="ab"):
        return self.bias.sum() + sum(self.bags[name](*singles([row])).sum() for name in used)

    def rows(self):
        return [bags.table_0.flatten().tolist() for bags in self.bags.values()]


def tables_alone(rank):
    for options in ({}, {"static_graph": True}, {"find_unused_parameters": True}):
        bags = zeros()
        model = DistributedDataParallel(bags, **options)
        for step in range(3):
            own = copy.deepcopy(model) if step == 2 and not options else model
            own(*singles([rank])).sum().backward()
        assert own.module.table_0.flatten().tolist() == [-1.5, -1.5, 0]
        zeros().load_state_dict(bags.state_dict())
        set_model_state_dict(model, zeros().state_dict())
        assert not bags.table_0.any()


def no_table_is_reduced_or_broadcast_in_a_step(rank):
    model = DistributedDataParallel(Model())
    assert model._get_ddp_logging_data()["num_parameter_tensors"] == 1
    assert not model.modules_buffers


def ranks_use_different_modules(rank):
    model = DistributedDataParallel(Model(), find_unused_parameters=True)
    for used in ("ab"[rank], "a" * rank, ""):
        model(rank, used).backward()
    assert model.module.rows() == [[-0.5, -0.5, 0], [0, -0.5, 0]]
    assert [int(bags.step) for bags in model.module.bags.values()] == [2, 1]


def ranks_have_different_numbers_of_batches(rank):
    for defers, is_alone, by_all in ((False, False, True), (True, False, False), (True, True, True)):
        keyed = EmbeddingBags([Table(3, 1, keys=Keys(low=0, high=0))], lr=1)
        module = keyed if is_alone else Model(lambda keyed=keyed: keyed)
        model, optimizer = DistributedDataParallel(module), FusedOptimizer(module) if defers else None
        with model.join(divide_by_initial_world_size=by_all):
            for step in range(1 + 2 * rank):
                model(*(singles([70 + min(step, 1)]) if is_alone else (70 + min(step, 1), "a"))).sum().backward()
                if optimizer:
                    optimizer.step()
                    optimizer.zero_grad()
        assert keyed.gather_rows(0, torch.tensor([70, 71])).flatten().tolist() == [-1, -1 if by_all else -2]
        assert_ranks_agree(*keyed.state_dict().values())


def gradients_without_an_optimizer(rank):
    for sparse in (False, True):
        model = DistributedDataParallel(Model(lambda sparse=sparse: zeros(None, sparse=sparse)))
        with model.no_sync():
            model(rank).backward()
        model(2).backward()
        gradient = model.module.bags["a"].table_0.grad
        assert (gradient.is_sparse, gradient.to_dense().flatten().tolist()) == (sparse, [0.5, 0.5, 1])


def large_sparse_embedding_bags(rank):
    results, ids = [], torch.randint(500, (2, 4096, 8), generator=torch.Generator().manual_seed(rank))
    for kind in (nn.EmbeddingBag, EmbeddingBag):
        model = DistributedDataParallel(kind.from_pretrained(torch.zeros(500, 2), False, mode="sum", sparse=True))
        optimizer = torch.optim.SparseAdam(model.parameters())
        for _ in range(2):
            with model.no_sync():
                model(ids[0]).sum().backward()
            model(ids[1]).sum().backward()
            results.append(model.module.weight.grad.to_dense())
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
    assert all(torch.equal(results[0], own) for own in results)


def other_wrappers(rank):
    model = replicate(Model())
    model(rank).backward()
    assert model.rows() == [[-0.5, -0.5, 0]] * 2
    if torch.__version__ < "2.7":
        return  # Its FSDP needs a GPU.
    mesh, cpu = init_device_mesh("cpu", (2,)), torch.device("cpu")
    for wrap in (lambda own: fully_shard(own, mesh=mesh), lambda own: FullyShardedDataParallel(own, device_id=cpu)):
        with pytest.raises(RuntimeError, match="FSDP and fully_shard cannot"):
            wrap(Model())(rank)
    model = fully_shard(Model(lambda: zeros(None)), mesh=mesh)
    model(rank).backward()
    assert model.bags["a"].table_0.grad.full_tensor().flatten().tolist() == [0.5, 0.5, 0]


def tables_that_the_user_keeps_apart(rank):
    module = Model()
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(module, ["bags.a.table_0"])
    model = DistributedDataParallel(module)
    model(rank).backward()
    assert module.rows() == [[rank - 1, -rank, 0], [-0.5, -0.5, 0]]


def prefetching_keys(rank):
    model = DistributedDataParallel(EmbeddingBags([Table(3, 1, keys=Keys())]))
    with pytest.raises(RuntimeError, match="prefetch would give each rank other keys"):
        model.module.prefetch(*singles([rank]))


CHECKS = [
    tables_alone,
    no_table_is_reduced_or_broadcast_in_a_step,
    ranks_use_different_modules,
    ranks_have_different_numbers_of_batches,
    gradients_without_an_optimizer,
    large_sparse_embedding_bags,
    other_wrappers,
    tables_that_the_user_keeps_apart,
    prefetching_keys,
]


@pytest.mark.parametrize("check", CHECKS)
def test_on_two_ranks(check):
    run_on_ranks(2, functools.partial(with_rank, check))


def with_rank(check, rank, _):
    check(rank)
