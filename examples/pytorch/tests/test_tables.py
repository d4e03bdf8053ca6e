"""Optimizers for each table, sequences, keys, quantized tables, files and graphs."""

import copy
import io
import pickle
from pathlib import Path

import pytest
import tbe_torch
import torch
from reference import FEATURES, TABLES, random_batch, singles
from tbe_torch import EmbeddingBags, Keys, Optimizer, QuantizedEmbeddingBags, Table
from tbe_torch.kinds import OPTIMIZERS
from torch.testing import assert_close

SAMPLES = Path(__file__).parent
SCALED_SGD = """
struct Scaled {
  float lr = 0.01F;
  float gain = 1;

  template <class Row>
  TBE_HOST_DEVICE void operator()(const tbe::Step& step, Row& weights, Row& gradient) const {
    tbe::for_each([&](auto& w, auto g) { w = w - g * (step.lr * gain); }, weights, gradient);
  }
};
"""


def test_each_table_has_its_optimizer_and_each_feature_its_pooling(device):
    optimizers = [
        Optimizer.from_cpp("Scaled", SCALED_SGD, gain=4),
        Optimizer("adagrad", 0.25, initial_accumulator=3, eps=0),
    ]
    options = {"features": [0, 1, 0], "pooling": ["max", "sum", 2], "output_dtype": torch.bfloat16, "device": device}
    bags = EmbeddingBags([(2, 1), (1, 2)], optimizers, 0.5, **options)
    bags.table_0.detach().copy_(torch.tensor([[1], [2]]))
    bags.table_1.detach().fill_(1)
    output = bags(torch.tensor([0, 1, 0, 1], device=device), torch.tensor([0, 2, 3, 4], device=device))
    assert (output.tolist(), output.dtype) == ([[2, 1, 1, 2, 0]], torch.bfloat16)
    output.sum().backward()
    assert [table.tolist() for table in bags.tables()] == [[[1], [-2]], [[0.875, 0.875]]]
    assert bags.optimizer_state(1)["accumulator"].tolist() == [[4, 4]]


def test_every_optimizer_names_its_state():
    slots = {name: list(EmbeddingBags([(2, 2)], name).optimizer_state(0)) for name in OPTIMIZERS}
    assert len(slots) == 13
    assert slots["ftrl"] == ["linear", "accumulator"]
    assert slots["cowclip_adagrad"] == ["accumulator", "last_step", "counter"]


def keyed_bags(device, **options):
    return EmbeddingBags([Table(3, 2, keys=Keys(low=0, high=0), cache_rows=2)], lr=1, device=device, **options)


def test_keys_are_admitted_evicted_and_saved(device):
    bags = keyed_bags(device)
    for keys in ([2**62, -5, 2**62], [7, -5], [8]):
        bags(*singles(keys, device)).sum().backward()
    assert bags.key_counts(0) == (3, 4, 1, 0, 0)
    file = io.BytesIO()
    torch.save(bags.state_dict(), file)
    resumed = keyed_bags("meta").to_empty(device=device)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for module in (resumed, copy.deepcopy(bags), pickle.loads(pickle.dumps(bags)), bags):
        module.erase(0, torch.tensor([7], device=device))
        module(*singles([9], device)).sum().backward()
        rows = module.gather_rows(0, torch.tensor([2**62, -5, 7, 8, 9], device=device))
        assert rows[:, 0].tolist() == [0, -2, 0, -1, -1]
    with pytest.raises(RuntimeError, match="not the key state"):
        resumed.load_state_dict(bags.state_dict() | {"table_0_keys": torch.arange(20)})


def test_a_server_follows_checkpoints_and_deltas(device, tmp_path):
    trainer = keyed_bags(device, track_changes=True)
    server = QuantizedEmbeddingBags([Table(3, 2, keys=Keys())], "int8", device=device)
    trainer(*singles([10, 11, 12], device)).sum().backward()
    trainer.save(tmp_path / "model")
    assert server.load(tmp_path / "model") == []
    for number, keys in enumerate([[12, 11], [13]]):
        trainer(*singles(keys, device)).sum().backward()
        trainer.save_delta(tmp_path / f"delta{number}", "int8")
        server.load_delta(tmp_path / f"delta{number}")
    batch = singles([10, 11, 12, 13], device)
    for served in (server, QuantizedEmbeddingBags.from_float(trainer, "fp16")):
        assert served(*batch)[:, 1].tolist() == [0, -2, -2, -1]
    with pytest.raises(RuntimeError, match="already"):
        server.load_delta(tmp_path / "delta1")
    resumed = keyed_bags(device, track_changes=True)
    resumed.load(tmp_path / "model")
    assert (resumed.step, resumed.seed) == (1, trainer.seed)


def test_what_version_1_stored_still_loads():
    saved = torch.load(SAMPLES / "version_1/state_dict.pt")
    bags = EmbeddingBags([(3, 2), (4, 1)], "rowwise_adagrad")
    bags.load_state_dict(saved)
    assert saved.pop("anchor").numel() == 0
    assert_close(bags.state_dict(), saved, rtol=0, atol=0)
    bags(*singles([1, 2], "cpu")).sum().backward()
    assert bags.step == saved["step"] + 1


def test_what_version_2_stored_still_loads(device):
    """In the sample, key 10 has been evicted, 77 has been seen once, and 2**62 is the least recently used."""
    saved = torch.load(SAMPLES / "version_2/state_dict.pt")
    bags = EmbeddingBags([Table(3, 2, keys=Keys(admit_after=2, low=0, high=0)), (4, 1)], device=device)
    bags.load_state_dict(saved)
    words, loaded = saved.pop("table_0_keys"), bags.state_dict()
    del saved["anchor"], loaded["table_0_keys"]
    assert_close(loaded, saved, rtol=0, atol=0, check_device=False)
    assert bags._owner().read_keys(0).tolist() == words.tolist() + [0] * 5
    bags(*singles([77, 1], device)).sum().backward()
    assert bags.key_counts(0) == (3, 5, 2, 0, 0)
    rows = bags.gather_rows(0, torch.tensor([10, 11, 2**62, -5, 77], device=device))
    assert rows[:, 0].tolist() == [0, -4, 0, -1, -1]


def decaying(device, **options):
    bags = EmbeddingBags([(3, 1), (2, 1)], "global_decay_adagrad", 0.5, weight_decay=1, device=device, **options)
    for table in bags.tables():
        table.detach().fill_(1)
    return bags


def step_without_gradient(bags, rows, device):
    (0 * bags(*singles(rows, device))).sum().backward()


def test_global_decay_at_changing_rates_survives_every_copy(device):
    bags = decaying(device)
    step_without_gradient(bags, [0, 0], device)
    batch = singles([0, 0], device)
    expected = bags(*batch).detach()
    for lr in (0.5, 0.25, 0, 0.75):
        bags.set_learning_rate(lr)
        step_without_gradient(bags, [1, 1], device)
        expected *= 1 - lr
    resumed = decaying("meta").to_empty(device=device)
    resumed.load_state_dict(bags.state_dict())
    served = QuantizedEmbeddingBags.from_float(resumed, "fp32")
    for module in (resumed, copy.deepcopy(bags), pickle.loads(pickle.dumps(bags)), served, bags):
        assert_close(module.gather_rows(1, batch[0][:1]), expected[:, 1:])
        assert_close(module(*batch), expected)


@pytest.mark.parametrize("step", [7, 2**24 + 2])
def test_global_decay_of_version_2_goes_on(step):
    """That version had no clocks, and its marks wrapped."""
    saved = decaying("cpu").state_dict()
    del saved["decay_clocks"]
    saved["step"].fill_(step)
    saved["table_0_last_step"][0] = (step - 4 - 1) % 2**24 + 1
    bags = decaying("cpu")
    bags.load_state_dict(saved)
    assert_close(bags(*singles([0, 0], "cpu")), torch.tensor([[0.5**4, 1]]))


def test_new_keys_start_at_zero_under_ftrl_unless_told_otherwise(device):
    tables = [Table(4, 2, keys=Keys()), Table(4, 2, keys=Keys(low=1, high=1))]
    bags = EmbeddingBags(tables, "ftrl", device=device)
    step_without_gradient(bags, [9, 9], device)
    assert bags(*singles([9, 9], device)).tolist() == [[0, 0, 1, 1]]


def test_a_trainer_that_has_no_keys_yet_quantizes(device):
    served = QuantizedEmbeddingBags.from_float(keyed_bags(device))
    assert served(*singles([5], device)).tolist() == [[0, 0]]


def test_values_that_are_not_finite_can_be_allowed(device):
    bags = EmbeddingBags([(2, 1)], allow_not_finite=True, device=device)
    (bags(*singles([1], device)) * torch.nan).sum().backward()
    assert bags.tables()[0].isnan().flatten().tolist() == [False, True]


def test_an_index_that_another_release_pickled_is_refused():
    state = keyed_bags("cpu").__getstate__()
    state["_engine"] = state["_engine"][1]
    with pytest.raises(RuntimeError, match="move its state_dict"):
        EmbeddingBags.__new__(EmbeddingBags).__setstate__(state)


def by_state_dict(bags):
    other = copy.deepcopy(bags)
    other.reset_parameters()
    other.load_state_dict(bags.state_dict())
    return other


def after_tables(bags):
    bags.tables()
    return bags


@pytest.mark.parametrize("carry", [by_state_dict, copy.deepcopy, EmbeddingBags.float, after_tables])
def test_the_counts_of_a_large_batch_are_kept(device, carry):
    """The index has room for 4096 pending counts. Those of a larger batch last for one step."""
    bags = EmbeddingBags([Table(8000, 1, keys=Keys(admit_after=2), cache_rows=8000)], device=device)
    for keys in (range(6000), range(10000, 16000)):
        bags(*singles(list(keys), device)).sum().backward()
    bags = carry(bags)
    assert bags.key_counts(0)._asdict() == {"held": 0, "admitted": 0, "evicted": 0, "refused": 0, "forgotten": 6000}
    bags(*singles(list(range(10000, 16000)), device)).sum().backward()
    assert bags.key_counts(0).held == 6000


MODULES = {
    "fused": lambda: EmbeddingBags(TABLES, "adam", features=FEATURES),
    "parameters": lambda: EmbeddingBags(TABLES, None, features=FEATURES, pooling="mean"),
    "keyed": lambda: EmbeddingBags([Table(200, dim, keys=Keys()) for _, dim in TABLES], features=FEATURES),
    "quantized": lambda: QuantizedEmbeddingBags.from_float(EmbeddingBags(TABLES, features=FEATURES), "int4"),
}
TRACERS = {
    "dynamo": lambda module, batch: torch.compile(module, fullgraph=True, backend="aot_eager"),
    "export": lambda module, batch: torch.export.export(module, batch).module(),
    "fx": lambda module, batch: torch.fx.symbolic_trace(module),
    "trace": lambda module, batch: torch.jit.trace(module, batch, check_trace=False),
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("kind", MODULES)
def test_graphs_compute_what_the_module_does(kind, tracer):
    module, batch = MODULES[kind](), random_batch(5, "cpu")
    eager = copy.deepcopy(module)
    traced = TRACERS[tracer](module, batch)
    results = []
    for side in (traced, eager):
        if kind != "quantized":
            side(*batch).square().sum().backward()
        results.append([side(*batch), *(own.grad for own in side.parameters() if own.numel())])
    assert results[0][0].any()
    assert_close(*results)


@pytest.mark.parametrize("kind", ["keyed", "quantized"])
def test_an_exported_program_can_be_saved(kind):
    module, batch, file = MODULES[kind](), random_batch(5, "cpu"), io.BytesIO()
    if kind == "keyed":
        module(*batch).sum().backward()
    torch.export.save(torch.export.export(module.eval(), batch), file)
    assert_close(torch.export.load(io.BytesIO(file.getvalue())).module()(*batch), module(*batch))


@pytest.mark.skipif(torch.__version__ < "2.7", reason="its Inductor fails on a constant that is passed to an operator")
def test_compiled_ahead_by_aot_inductor(tmp_path):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bags = torch.nn.ModuleList(make() for make in MODULES.values())

        def forward(self, indices, offsets):
            return sum(bags(indices, offsets) for bags in self.bags)

    model, batch = Model(), random_batch(5, "cpu")
    model(*batch).sum().backward()
    with torch.no_grad():
        program = torch.export.export(model.eval(), batch)
        package = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2"))
        assert_close(torch._inductor.aoti_load_package(package)(*batch), model(*batch))


def test_what_version_3_stored_still_loads():
    """The sample's run took one more step, on the same batch, which gave `next_table`."""
    saved = torch.load(SAMPLES / "version_3/state_dict.pt")
    bags = EmbeddingBags([Table(3, 2, keys=Keys(admit_after=2, low=0, high=0))], "rowwise_adagrad")
    optimizer = tbe_torch.FusedOptimizer(bags)
    bags.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    bags(*singles([10, 77])).sum().backward()
    optimizer.step()
    assert_close(bags.table_0, saved["next_table"], rtol=0, atol=0)


def test_pretrained_weights_come_without_their_rate_or_state(device):
    tables = [Table(4, 2, keys=Keys()), (3, 2)]
    trained, batch = EmbeddingBags(tables, "adam", 0.5, device=device), singles([2**40, 1], device)
    trained(*batch).sum().backward()
    bags = EmbeddingBags(tables, "adagrad", 0.25, initial_accumulator=2, device=device)
    bags(*singles([5, 1], device)).sum().backward()
    bags.load_weights({f"old.{name}": own for name, own in trained.state_dict().items()}, "old.")
    assert_close(bags.eval()(*batch), trained.eval()(*batch), rtol=0, atol=0)
    assert (bags.lr, bags.step, bags.table_1_accumulator.unique().tolist()) == (0.25, 0, [2])
    with pytest.raises(KeyError, match="table_0_keys"):
        bags.load_weights(EmbeddingBags([(4, 2), (3, 2)]).state_dict())
