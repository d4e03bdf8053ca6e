"""EmbeddingBag beside nn.EmbeddingBag."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import tbe_torch
import torch
from torch import nn
from torch.testing import assert_close

OPTIONS = [
    {},
    {"mode": "sum", "sparse": True},
    {"mode": "max", "padding_idx": -1},
    {"mode": "mean", "padding_idx": 2, "include_last_offset": True},
    {"mode": "sum", "max_norm": 1.0},
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("flat", [False, True])
def test_outputs_and_gradients(device, options, flat):
    weight, ids = torch.randn(6, 5, device=device), torch.randint(6, (4, 3), device=device)
    offsets = torch.tensor([0, 4, 4, 9, 12][: 4 + options.get("include_last_offset", 0)], device=device)
    inputs = (ids.flatten(), offsets) if flat else (ids, None)
    factors, results = torch.rand(inputs[0].shape, device=device), []
    for kind in (nn.EmbeddingBag, tbe_torch.EmbeddingBag):
        bag = kind.from_pretrained(weight.clone(), freeze=False, **options)
        weights = factors.clone().requires_grad_() if bag.mode == "sum" else None
        output = bag(*inputs, weights)
        output.square().sum().backward()
        assert bag.weight.grad.is_sparse == bag.sparse
        results.append([output, bag.weight, bag.weight.grad.to_dense(), weights if weights is None else weights.grad])
    assert_close(*results)


def test_gradients_scaled_by_frequency(device):
    bag = tbe_torch.EmbeddingBag(3, 1, mode="sum", scale_grad_by_freq=True, device=device)
    (
        bag(torch.tensor([[0, 0], [0, 1]], device=device)).flatten() * torch.tensor([3, 6], device=device)
    ).sum().backward()
    assert bag.weight.grad.flatten().tolist() == [4, 6, 0]


@pytest.mark.parametrize(
    ("inputs", "error", "words"),
    [
        (([0, 1], [1]), RuntimeError, "offsets.0. has to be 0"),
        (([0, 3], [0]), RuntimeError, "id 3 is outside"),
        (([0, -1], [0]), RuntimeError, "is outside"),
        (([0, 1],), ValueError, "offsets has to be"),
        (([[0, 1]], [0]), ValueError, "offsets has to be None"),
        (([0, 1], [0], [1.0, 1.0]), NotImplementedError, "only supported for mode='sum'"),
    ],
)
def test_bad_inputs_raise(inputs, error, words):
    with pytest.raises(error, match=words):
        tbe_torch.EmbeddingBag(3, 2)(*map(torch.tensor, inputs))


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
