"""EmbeddingBag and Embedding beside PyTorch's, on batches large enough for our kernels."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import tbe_torch
import torch
from torch import nn
from torch.testing import assert_close

OPTIONS = [
    {},
    {"mode": "sum"},
    {"mode": "sum", "sparse": True},
    {"mode": "max", "padding_idx": -1},
    {"mode": "mean", "padding_idx": 2, "include_last_offset": True},
    {"mode": "sum", "max_norm": 1.0},
    {"mode": "sum", "scale_grad_by_freq": True},
]
BAGS, LENGTH = 4096, 8


def eighths(*shape, device="cpu"):
    """Sums of these are exact in any order."""
    return torch.randint(-8, 9, shape, device=device) / 8


def is_ours(output):
    return type(output.grad_fn).__name__ in ("_PooledBackward", "_RowsBackward")


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_outputs_and_gradients(device, options, flat, dtype):
    weight, ids = eighths(3000, 5, device=device).to(dtype), torch.randint(3000, (BAGS, LENGTH), device=device)
    offsets = torch.tensor([0, 4, 4, *range(8, BAGS * LENGTH + 1, 8)], device=device)
    inputs = (ids.flatten(), offsets if options.get("include_last_offset") else offsets[:-1]) if flat else (ids, None)
    options = options if flat else options | {"include_last_offset": False}
    factors, results = eighths(*inputs[0].shape, device=device).to(dtype), []
    for kind in (nn.EmbeddingBag, tbe_torch.EmbeddingBag):
        bag = kind.from_pretrained(weight.clone(), freeze=False, **options)
        weights = factors.clone().requires_grad_() if bag.mode == "sum" else None
        output = bag(*inputs, weights)
        output.square().sum().backward()
        assert bag.weight.grad.is_sparse == bag.sparse
        with torch.no_grad():
            results.append(
                [output, bag(*inputs), bag.weight.grad.to_dense(), None if weights is None else weights.grad]
            )
    assert_close(*results)
    is_plain = bag.mode != "max" and not bag.max_norm and not bag.scale_grad_by_freq
    assert is_ours(output) == (is_plain and device == "cpu" and dtype == torch.float32)


@pytest.mark.parametrize("options", [{}, {"padding_idx": 3}, {"sparse": True}, {"max_norm": 1.0}])
def test_embedding_and_its_second_derivative(device, options):
    weight, ids, results = eighths(3000, 5, device=device), torch.randint(3000, (BAGS, LENGTH), device=device), []
    for kind in (nn.Embedding, tbe_torch.Embedding):
        table = kind.from_pretrained(weight.clone(), freeze=False, **options)
        output = table(ids)
        loss = output.square().sum()
        if not table.sparse:
            loss = loss + torch.autograd.grad(loss, table.weight, create_graph=True)[0].square().sum()
        loss.backward()
        results.append([output, table.weight.grad.to_dense()])
    assert_close(*results)
    assert is_ours(output) == (device == "cpu" and options.keys() <= {"padding_idx"})


@pytest.mark.parametrize(
    "spoil",
    [
        lambda ids, offsets: (ids, offsets + 1),
        lambda ids, offsets: (ids + 1, offsets),
        lambda ids, offsets: (ids - 1, offsets),
        lambda ids, offsets: (ids.float(), offsets),
        lambda ids, offsets: (ids,),
        lambda ids, offsets: (ids[None], offsets),
        lambda ids, offsets: (ids, offsets, ids.float()),
    ],
)
def test_bad_inputs_raise_what_pytorch_raises(spoil):
    inputs, errors = spoil(torch.arange(3000) % 3, torch.tensor([0, 5])), []
    for kind in (nn.EmbeddingBag, tbe_torch.EmbeddingBag):
        with pytest.raises((RuntimeError, ValueError, IndexError)) as error:
            kind(3, 2)(*inputs)
        errors.append(repr(error.value))
    assert errors[0] == errors[1]


def test_a_penalty_on_the_gradient_of_the_weights_raises():
    ids, weights = torch.randint(9, (BAGS, LENGTH)), torch.ones(BAGS, LENGTH, requires_grad=True)
    (gradient,) = torch.autograd.grad(
        tbe_torch.EmbeddingBag(9, 2, mode="sum")(ids, None, weights).sum(), weights, create_graph=True
    )
    with pytest.raises(RuntimeError, match="no second derivative"):
        gradient.square().sum().backward()


TOOLS = {
    "trace": torch.jit.trace,
    "script": lambda module, ids: torch.jit.script(module),
    "fx": lambda module, ids: torch.fx.symbolic_trace(nn.Sequential(module)),
    "export": lambda module, ids: torch.export.export(module, (ids,)).module(),
    "dynamo": lambda module, ids: torch.compile(module, fullgraph=True, backend="eager"),
    "pickle": lambda module, ids: pickle.loads(pickle.dumps(module)),
    "func": lambda module, ids: (
        lambda ids: torch.func.grad(lambda weight: torch.func.functional_call(module, {"weight": weight}, ids).sum())(
            module.weight
        )
    ),
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("name", ["EmbeddingBag", "Embedding"])
def test_pytorchs_tools_take_them(name, tool):
    weight, ids = eighths(50, 4), torch.randint(50, (BAGS, LENGTH))
    modules = [getattr(package, name).from_pretrained(weight, freeze=False) for package in (nn, tbe_torch)]
    modules[1](ids).sum().backward()
    assert_close(*(TOOLS[tool](module, ids)(ids) for module in modules))


@pytest.mark.parametrize(
    ("name", "options"), [("EmbeddingBag", {"mode": "sum"}), ("Embedding", {}), ("Embedding", {"padding_idx": 1})]
)
def test_they_quantize_by_our_call_and_by_pytorchs(name, options):
    weight, ids = torch.randn(50, 8), torch.randint(50, (4, 3))
    theirs, ours = (getattr(package, name).from_pretrained(weight, **options) for package in (nn, tbe_torch))
    assert_close(tbe_torch.QuantizedEmbeddingBags.from_float(ours, "fp32")(ids), theirs(ids))
    config = {"0": torch.ao.quantization.float_qparams_weight_only_qconfig}
    quantized = [torch.ao.quantization.quantize_dynamic(nn.Sequential(own), config)[0] for own in (theirs, ours)]
    assert type(quantized[0]) is type(quantized[1])
    assert_close(*(own.weight().dequantize() for own in quantized))


def test_attributes_and_weights_may_change_at_any_time():
    bag, ids = tbe_torch.EmbeddingBag(9, 2, mode="sum"), torch.randint(9, (BAGS, LENGTH))
    for change in (
        lambda: None,
        lambda: setattr(bag, "padding_idx", 1),
        lambda: setattr(bag, "mode", "mean"),
        bag.half,
    ):
        change()
        bag.weight.data = eighths(9, 2).to(bag.weight.dtype)
        expected = nn.functional.embedding_bag(ids, bag.weight.float(), mode=bag.mode, padding_idx=bag.padding_idx)
        assert_close(copy.copy(bag)(ids), expected.to(bag.weight.dtype))


def test_threads_and_bags_of_one_shape_do_not_mix():
    bags, ids = [tbe_torch.EmbeddingBag(50, 4, mode="sum") for _ in range(2)], torch.randint(50, (2000, 3))
    counts = torch.bincount(ids.flatten(), minlength=50)[:, None].expand(50, 4).float()

    def check(number):
        bag = bags[number % 2]
        output = bag(ids)
        assert_close(output, bag.weight[ids].sum(1))
        assert_close(torch.autograd.grad(number * output.sum(), bag.weight)[0], number * counts)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(100)))
