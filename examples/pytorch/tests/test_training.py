"""Models train as they do with nn.EmbeddingBag, eagerly and compiled."""

import copy
import gc
import io
import itertools
import weakref

import pytest
import tbe_torch
import torch
from reference import DIMS, FEATURES, TABLES, ReferenceBags, random_batch, singles
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.testing import assert_close


def make_bags(device, optimizer="sgd", **options):
    return tbe_torch.EmbeddingBags(TABLES, optimizer, lr=0.1, features=FEATURES, device=device, **options)


class Model(nn.Module):
    def __init__(self, bags):
        super().__init__()
        self.bags = bags
        self.head = nn.Linear(sum(DIMS), 1, device=bags.tables()[0].device)

    def forward(self, *batch):
        return self.head(self.bags(*batch)).tanh().square().mean()


def with_reference(model, sparse=False):
    reference = copy.deepcopy(model)
    reference.bags = ReferenceBags(model.bags, sparse)
    return reference


def step(model, optimizers, *batch):
    loss = model(*batch)
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
    return loss.detach()


def sgd(module):
    return torch.optim.SGD(module.parameters(), lr=0.1)


@pytest.mark.parametrize("pooling", ["sum", "mean"])
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam"])
def test_trains_as_embedding_bag_does(device, optimizer, pooling):
    # SparseAdam adds eps before its bias correction, which matters unless eps is negligible.
    settings = {"sgd": {}, "adagrad": {"eps": 1e-3}, "adam": {"eps": 1e-20}}[optimizer]
    theirs = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad, "adam": torch.optim.SparseAdam}[optimizer]
    model = Model(make_bags(device, optimizer, pooling=pooling, **settings))
    reference = with_reference(model, sparse=optimizer == "adam")
    optimizers = [sgd(reference.head), theirs(reference.bags.parameters(), lr=0.1, **settings)]
    for samples, dtype in zip([16, 1, 9, 30], itertools.cycle([torch.int64, torch.int32])):
        batch = random_batch(samples, device, dtype)
        assert_close(step(model, [sgd(model)], *batch), step(reference, optimizers, *batch))
    assert_close(model.bags.tables(), reference.bags.tables())
    assert model.bags.step == 4


@pytest.mark.parametrize(("dtype", "gap"), [(torch.float32, 1e-6), (torch.float16, 2**-10), (torch.bfloat16, 2**-7)])
def test_rowwise_adagrad_in_every_precision(device, dtype, gap):
    bags = make_bags(device, "rowwise_adagrad", dtype=dtype, eps=0.01)
    reference = ReferenceBags(bags)
    batch = random_batch(12, device)
    outputs = [module(*batch) for module in (bags, reference)]
    assert_close(*outputs)
    for output in outputs:
        output.sum().backward()  # Its gradient has strides of 0.
    for table, bag in zip(bags.tables(), reference.bags, strict=True):
        gradient = bag.weight.grad
        expected = bag.weight - 0.1 * gradient / (gradient.square().mean(1, keepdim=True).sqrt() + 0.01)
        assert_close(table.float(), expected, rtol=gap, atol=1e-6)


@pytest.mark.parametrize("sizes", [None, [[2, 1], [0, 4], [3, 0], [1, 1]]])
def test_weights_and_variable_batches(device, sizes):
    bags = make_bags(device)
    reference = ReferenceBags(bags)
    indices, offsets = random_batch(list(map(sum, sizes)) if sizes else 6, device)
    weights = [torch.rand(len(indices), device=device).requires_grad_()]
    weights.append(copy.deepcopy(weights[0]))
    outputs = [module(indices, offsets, own, sizes) for module, own in zip((bags, reference), weights, strict=True)]
    assert_close(*outputs)
    if sizes:
        assert_close(bags(indices, offsets, weights[0], torch.tensor(sizes)), outputs[0])
    for output in outputs:
        output.sin().sum().backward()
    sgd(reference).step()
    assert_close(weights[0].grad, weights[1].grad)
    assert_close(bags.tables(), reference.tables())


def test_compiled_model_trains_in_place(device):
    model = Model(make_bags(device))
    reference = with_reference(model)
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for number, samples in enumerate([16, 5, 31]):
        batch = random_batch(samples, device)
        weights = [torch.rand(len(batch[0]), device=device).requires_grad_()]
        weights.append(copy.deepcopy(weights[0]))
        model.bags.set_learning_rate(0.1 * (number + 1))
        optimizers = [sgd(reference.head), torch.optim.SGD(reference.bags.parameters(), lr=0.1 * (number + 1))]
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            loss = step(compiled, [sgd(model)], *batch, weights[0])
        assert_close(loss, step(reference, optimizers, *batch, weights[1]))
        assert_close(weights[0].grad, weights[1].grad)
    assert_close(model.bags.tables(), reference.bags.tables())
    assert model.bags.step == 3


def test_equal_modules_share_a_graph_that_never_copies_a_table(device):
    graphs = []

    def record(graph, _):
        graphs.append(graph)
        return make_boxed_func(graph)

    run = torch.compile(lambda bags, *batch: bags(*batch), backend=aot_autograd(fw_compiler=record), fullgraph=True)
    batch = random_batch(4, device)
    for bags in [make_bags(device, "adagrad") for _ in range(3)]:
        eager = copy.deepcopy(bags)
        for output in (run(bags, *batch), eager(*batch)):
            output.square().sum().backward()
        assert_close(bags.state_dict(), eager.state_dict(), rtol=0, atol=0)
    values = [node.meta["val"] for graph in graphs for node in graph.graph.nodes if node.op == "call_function"]
    assert len(graphs) == 2
    assert not {getattr(value, "shape", None) for value in values} & set(TABLES)


def test_compiled_variable_batches_and_permutation_never_recompile(device):
    order = [7, 0, 3, 3, 5, 2]

    def loss_of(bags, permute, indices, offsets, sizes):
        widths = [sizes[feature][rank] * dim for rank in range(2) for feature, dim in enumerate(DIMS)]
        permuted = permute(bags(indices, offsets, batch_sizes=sizes), widths, order)
        return (permuted * torch.arange(len(permuted), device=device).cos()).square().sum() / 100

    def permute_by_slices(flat, widths, order):
        return torch.cat([flat.split(widths)[block] for block in order])

    bags = make_bags(device)
    reference = ReferenceBags(bags)
    compiled = torch.compile(loss_of, fullgraph=True, dynamic=True)
    splits = [[[2, 2], [2, 2], [2, 2], [2, 2]], [[5, 1], [0, 7], [3, 2], [1, 1]], [[0, 0], [9, 4], [1, 12], [6, 3]]]
    for number, sizes in enumerate(splits):
        batch = random_batch(list(map(sum, sizes)), device, torch.int32)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            loss = step(compiled, [], bags, tbe_torch.permute_pooled, *batch, sizes)
        assert_close(loss, step(loss_of, [sgd(reference)], reference, permute_by_slices, *batch, sizes))
    assert_close(bags.tables(), reference.tables())


@pytest.mark.parametrize("compiled", [False, True])
def test_two_lookups_in_one_step(device, compiled):
    bags = make_bags(device)
    reference = ReferenceBags(bags)
    batches = [random_batch(4, device), random_batch(6, device)]

    def loss_of(module):
        return sum(module(*batch).square().sum() for batch in batches)

    torch.compile(loss_of, fullgraph=True, backend="aot_eager", disable=not compiled)(bags).backward()
    loss_of(reference).backward()
    sgd(reference).step()
    assert_close(bags.tables(), reference.tables())


@pytest.mark.parametrize(("optimizer", "dtype"), [("adam", torch.float32), ("rowwise_adagrad", torch.bfloat16)])
def test_state_dict_resumes_with_the_same_bits(device, optimizer, dtype):
    batches = [random_batch(10, device) for _ in range(4)]

    def train(bags, some):
        for batch in some:
            bags(*batch).square().sum().backward()

    original = make_bags(device, optimizer, dtype=dtype)
    train(original, batches[:2])
    file = io.BytesIO()
    torch.save(original.state_dict(), file)
    train(original, batches[2:])

    resumed = make_bags("meta", optimizer, dtype=dtype).to_empty(device=device)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert resumed.step == 2
    train(resumed, batches[2:])
    assert_close(resumed.state_dict(), original.state_dict(), rtol=0, atol=0)


def test_frozen_tables_still_give_the_weights_a_gradient(device):
    bags = make_bags(device).requires_grad_(False)
    before = copy.deepcopy(bags.state_dict())
    batch = random_batch(5, device)
    weights = torch.ones(len(batch[0]), device=device, requires_grad=True)
    bags(*batch, weights).sum().backward()
    assert weights.grad.all()
    assert_close(bags.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("compiled", [False, True])
def test_only_the_tables_that_a_pass_asks_for_step(device, compiled):
    bags, batch = make_bags(device), random_batch(5, device)
    before, weights = copy.deepcopy(bags.tables()), torch.ones(len(batch[0]), device=device, requires_grad=True)
    run = torch.compile(bags, backend="aot_eager", disable=not compiled)
    torch.autograd.grad(run(*batch, weights).sum(), weights)
    assert bags.step == 0
    run(*batch, weights).sum().backward(inputs=[bags.table_2])
    assert [torch.equal(*pair) for pair in zip(before, bags.tables(), strict=True)] == [True, True, False]


def test_autograd_grad_returns_a_tables_gradient_and_takes_no_step(device):
    bags, batch = make_bags(device), random_batch(5, device)
    reference = ReferenceBags(bags)
    sides = (bags, bags.table_2), (reference, reference.bags[2].weight)
    assert_close(*(torch.autograd.grad(module(*batch).square().sum(), table) for module, table in sides))
    assert bags.step == 0


def test_a_pass_that_fails_leaves_no_gradient_behind(device):
    bags = tbe_torch.EmbeddingBags([(2, 1)], lr=1, device=device)
    bags.table_0.detach().zero_()
    source = torch.ones(1, device=device, requires_grad=True)
    weights = source * 1
    weights.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        bags(*singles([0], device), weights).sum().backward()
    bags(*singles([1], device)).sum().backward()
    assert bags.table_0.flatten().tolist() == [0, -1]


def test_a_gradient_that_needs_stepped_rows_or_a_second_derivative_raises(device):
    bags, batch = make_bags(device), random_batch(5, device)
    weights = torch.ones(len(batch[0]), device=device, requires_grad=True)
    first, second = (bags(*batch, weights).sum() for _ in range(2))
    first.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        second.backward()
    (gradient,) = torch.autograd.grad(bags(*batch, weights).sum(), weights, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        gradient.square().sum().backward()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
def test_tables_without_an_optimizer_get_gradients(device, sparse, compiled):
    bags, batch = (
        tbe_torch.EmbeddingBags(TABLES, None, features=FEATURES, sparse=sparse, device=device),
        random_batch(5, device),
    )
    reference = ReferenceBags(bags)
    bags.table_1.requires_grad_(False)
    for module in (torch.compile(bags, backend="aot_eager", fullgraph=True, disable=not compiled), reference) * 2:
        module(*batch).square().sum().backward()
    assert bags.table_1.grad is None
    for number in (0, 2):
        assert bags.tables()[number].grad.is_sparse == sparse
        assert_close(bags.tables()[number].grad.to_dense(), reference.bags[number].weight.grad)


def test_a_module_and_its_gradients_are_freed(device):
    bags = make_bags(device)
    tbe_torch.FusedOptimizer(bags)
    bags(*random_batch(5, device)).sum().backward()
    table = weakref.ref(bags.table_0)
    del bags
    gc.collect()
    assert table() is None


def test_threads_do_not_change_the_bits():
    batch = random_batch(20000, "cpu")
    original = make_bags("cpu", "adagrad")
    usual, results = torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        bags = copy.deepcopy(original)
        output = bags(*batch)
        output.backward(output.detach())
        results.append([output, *bags.tables()])
    torch.set_num_threads(usual)
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_cuda_graph_replays_a_step():
    """Capture fails if an operator waits or uses another stream than PyTorch's current one."""
    captured = make_bags("cuda", bounds="skip")
    batch = random_batch(8, "cuda")
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        captured(*batch).square().sum().backward()
    torch.cuda.synchronize()
    direct = copy.deepcopy(captured)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        captured(*batch).square().sum().backward()
    for _ in range(2):
        graph.replay()
        direct(*batch).square().sum().backward()
    assert_close(captured.state_dict(), direct.state_dict(), rtol=0, atol=0)
