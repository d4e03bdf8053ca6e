"""The operators in the dispatcher, and what they refuse."""

import copy

import pytest
import tbe_torch
import torch
from reference import DIMS, FEATURES, TABLES, random_batch
from tbe_torch.operators import Call
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

OPERATORS = ["backward", "forward", "permute_pooled", "permute_pooled_backward", "update_rows", "weight_gradient"]


def sample_arguments(name, device, variable):
    sizes = [2, 1, 0, 4, 3, 2, 1, 5] if variable else None
    indices, offsets = random_batch([3, 4, 5, 6] if variable else 5, device, torch.int32 if variable else torch.int64)
    optimizer = None if name == "forward" else "rowwise_adagrad"
    bags = tbe_torch.EmbeddingBags(TABLES, optimizer, features=FEATURES, device=device)
    memory = bags._memory() if name == "forward" else [own.detach() for own in bags._memory()]
    weights = torch.rand(len(indices), device=device, requires_grad=name == "forward")
    call = Call(indices, offsets, weights, sizes, 2 if variable else 1, "fail", bags._handle, bags._model, True)
    gradient = torch.randn(239 if variable else (5, sum(DIMS)), device=device)
    rows = [torch.tensor(ids, dtype=torch.int32, device=device) for ids in ([1, 0], [6, 2])]
    permutation = ([2, 1, 3], [2, 1], [0, 2, 0], [2, 1])

    def matrices(*widths):
        return [torch.randn(4, width, device=device, requires_grad=True) for width in widths]

    return {
        "forward": (memory, *call),
        "weight_gradient": (gradient, memory[:3], *call),
        "backward": (gradient, [], [0, 2], *call),
        "update_rows": (memory, *rows, torch.randn(11, device=device), True, bags._handle, bags._model),
        "permute_pooled": (matrices(3, 3), *permutation),
        "permute_pooled_backward": (matrices(5, 2), *permutation),
    }[name]


CASES = [(name, False) for name in OPERATORS] + [(name, True) for name in ("forward", "weight_gradient", "backward")]


@pytest.mark.parametrize(("name", "variable"), [own for own in CASES if own[0] not in ("backward", "weight_gradient")])
def test_opcheck(device, name, variable):
    """That of `forward` runs the operators of its gradient, which must follow one."""
    torch.library.opcheck(getattr(torch.ops.tbe, name).default, sample_arguments(name, device, variable))


@pytest.mark.parametrize(("name", "variable"), CASES)
def test_meta_tensors_give_the_same_shapes(name, variable):
    arguments = sample_arguments(name, "cpu", variable)
    operator = getattr(torch.ops.tbe, name)
    results = [operator(*arguments), operator(*tree_map_only(torch.Tensor, lambda t: t.to("meta"), arguments))]
    real, meta = ([(t.shape, t.dtype) for t in tree_leaves(result) if t is not None] for result in results)
    assert real == meta


def test_a_gradient_must_follow_its_lookup():
    arguments = tree_map_only(torch.Tensor, torch.clone, sample_arguments("backward", "cpu", False))
    with pytest.raises(RuntimeError, match="must follow a `forward`"):
        torch.ops.tbe.backward(*arguments)


def test_every_operator_has_its_kernels():
    names = sorted(name for name in torch._C._dispatch_get_all_op_names() if name.startswith("tbe::"))
    assert names == [f"tbe::{name}" for name in OPERATORS]
    for name in names:
        for key in ["CompositeImplicitAutograd"] if name == "tbe::forward" else ["CPU", "CUDA", "Meta"]:
            assert torch._C._dispatch_has_kernel_for_dispatch_key(name, key), f"{name} has no {key} kernel"


def test_autograd_goes_through_the_dispatcher(device):
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace.startswith("tbe"):
                calls.append(operator.name().partition("::")[2])
            return operator(*args, **kwargs or {})

    bags = tbe_torch.EmbeddingBags(TABLES, features=FEATURES, device=device)
    indices, offsets = random_batch(3, device)
    weights = torch.ones(len(indices), device=device, requires_grad=True)
    with Recorder():
        tbe_torch.permute_pooled(bags(indices, offsets, weights), DIMS, [1, 0]).sum().backward()
    assert calls == ["look_up", "permute_pooled", "permute_pooled_backward", "weight_gradient", "backward"]


def test_strided_tables_are_updated_where_they_are(device):
    memory = torch.ones(3, 5, device=device)
    bags = tbe_torch.EmbeddingBags([(3, 2)], lr=0.5, device=device)
    bags.table_0 = torch.nn.Parameter(memory[:, 1:3])
    every_other = torch.tensor([2, 9, 2, 9], device=device)[::2]
    bags(every_other, torch.tensor([0, 2], device=device)).sum().backward()
    assert memory.tolist() == [[1] * 5, [1] * 5, [1, 0, 0, 1, 1]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_regroup_and_its_gradient(device, dtype):
    wide = torch.randint(50, (6, 10), device=device).to(dtype).requires_grad_()
    inputs = [wide[:, :3], wide[:, 4:]]
    blocks = [*inputs[0].split([2, 1], 1), *inputs[1].split([2, 4], 1)]
    groups = [[3, 0], [0, 1, 0]]
    outputs = tbe_torch.regroup(inputs, [[2, 1], [2, 4]], groups)
    expected = [torch.cat([blocks[block] for block in group], 1) for group in groups]
    assert_close(outputs, expected, rtol=0, atol=0)
    gradients = [torch.randint_like(output, 50) for output in outputs]
    assert_close(*(torch.autograd.grad(result, wide, gradients) for result in (outputs, expected)), rtol=0, atol=0)


def test_update_rows(device):
    bags = tbe_torch.EmbeddingBags([(3, 2), (4, 1)], "adagrad", initial_accumulator=0.5, device=device)
    bags.table_1_accumulator.fill_(9)
    expected = copy.deepcopy(bags.state_dict())

    def update(tables, rows, values, **options):
        bags.update_rows(*(torch.tensor(entries, device=device) for entries in (tables, rows, values)), **options)

    update([0, 1, 0, 0], [1, 3, -1, 1], [1.0, 2, 3, 4, 5, 6, 7])
    expected["table_0"][1] = torch.tensor([6, 7])
    expected["table_1"][3] = 3
    update([1], [0], [8.0], reset_state=True)
    expected["table_1"][0] = 8
    expected["table_1_accumulator"][0] = 0.5
    with pytest.raises(RuntimeError, match="table 1 has no row 4"):
        update([1, 1], [2, 4], [1.0, 1])
    with pytest.raises(RuntimeError, match="there is no table"):
        update([2**32], [0], [1.0, 1])
    assert_close(bags.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"indices": [0, 4]}, "feature 1, bag 1, position 1: id 4 is outside the table's 4 rows"),
        ({"offsets": [0, 3, 2]}, "bad offsets"),
        ({"offsets": [0, 2]}, "2 features cannot share equally"),
        ({"indices": [0.0, 1.0]}, "indices must be int32 or int64, not fp32"),
        ({"indices": [[0, 1]]}, "indices must have one dimension"),
        ({"weights": []}, "0 per-sample weights, but 2 indices"),
        ({"weights": [1, 1]}, "weights must be fp32, not int64"),
        ({"batch_sizes": [2, 1]}, "add up to 3 bags, but the offsets make 2"),
        ({"batch_sizes": [2**32 + 1, 1]}, "past 32 bits"),
    ],
)
def test_a_bad_batch_raises(device, change, words):
    bags = tbe_torch.EmbeddingBags([(3, 2), (4, 1)], device=device)
    batch = {"indices": [0, 1], "offsets": [0, 1, 2]} | change
    with pytest.raises(RuntimeError, match=words):
        bags(**{name: torch.tensor(values, device=device) for name, values in batch.items()})


def test_skipped_ids_and_empty_batches(device):
    bags = tbe_torch.EmbeddingBags([(3, 2)], bounds="skip", device=device)
    indices, offsets = torch.tensor([7, 1], device=device), torch.tensor([0, 2], device=device)
    assert_close(bags(indices, offsets), bags.tables()[0][1:2])
    nothing = bags(indices[:0], offsets[:1])
    assert nothing.shape == (0, 2)
    nothing.sum().backward()
    assert bags.step == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"optimizer": "lion"}, "optimizer must be one of sgd, .* not 'lion'"),
        ({"dtype": torch.float64}, "dtype must be one of .*float64"),
        ({"eps": 1}, "sgd has no setting 'eps'"),
        ({"optimizer": "adam", "beta1": 1}, "beta1 must be less than 1"),
        ({"lr": -1}, "lr must be finite"),
        ({"lr": "fast"}, "lr must be finite"),
        ({"optimizer": "adam", "eps": float("nan")}, "eps must be a finite number"),
        ({"optimizer": ["sgd", "adam"]}, "optimizer has 2 entries"),
        ({"optimizer": "rowwise_adagrad", "decay": "adagradw"}, "decay must be one of l2, decoupled"),
        ({"pooling": "median"}, "pooling must be one of"),
        ({"pooling": [0]}, "pooling must be a whole number"),
        ({"bounds": "wrap"}, "bounds must be one of"),
        ({"output_dtype": torch.int8}, "output_dtype must be one of"),
        ({"device": "abacus"}, "device 'abacus'"),
        ({"sparse": True}, "sparse needs optimizer=None"),
        ({"tables": [(2.5, 2)]}, "tables: table 0 .* rows must be a whole number"),
        ({"features": [1]}, "feature 0 reads table 1"),
    ],
)
def test_bad_options_raise(options, words):
    with pytest.raises(ValueError, match=words):
        tbe_torch.EmbeddingBags(**{"tables": [(3, 2)]} | options)


def test_a_bad_permutation_raises(device):
    pooled = torch.zeros(2, 3, device=device)
    with pytest.raises(RuntimeError, match="names block 2, but there are 2 blocks"):
        tbe_torch.permute_pooled(pooled, [1, 2], [2])
    with pytest.raises(RuntimeError, match="is 2 by 3, but the permutation needs 2 by 4"):
        tbe_torch.permute_pooled(pooled, [2, 2], [0])
    with pytest.raises(RuntimeError, match=r"not torch\.float64"):
        tbe_torch.permute_pooled(pooled.double(), [1, 2], [0])
