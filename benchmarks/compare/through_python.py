"""Times tbe_torch beside our C++, and beside the modules that it replaces. tbe_torch must be installed."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple

import torch
from ours import BATCH_COUNT, Ours, Setup
from peers import Fbgemm, tensors_of
from timing import Options, median_ms

SMALL_CALL = "8x100000x64x32x10"
ROWS, DIM = 1_000_000, 64
Contender = Callable[[int], object]


class Module:
    def __init__(self, ours: Ours, peer: Fbgemm) -> None:
        import tbe_torch

        self._bags = tbe_torch.from_fbgemm(peer.module)
        self._bags.bounds = "fail"
        self._batches = tensors_of(ours, "cpu")
        self._gradient = torch.tensor(ours.gradient())

    def run(self, batch: int, step: bool) -> None:
        with torch.set_grad_enabled(step):
            output = self._bags(*self._batches[batch])
        if step:
            output.backward(self._gradient.view_as(output))


def compare_through_python(workloads: list[str], options: Options) -> None:
    columns = f" |{'tbe_torch':>10}{'over C++':>10}{'speed-up':>10}"
    print(f"{'median ms':20} |{'forward':^30} |{'step':^30}\n{'':20}{columns}{columns}")
    for workload in workloads:
        with closing(Ours(options.library, Setup(workload))) as ours:
            peer = Fbgemm(ours)
            sides = Module(ours, peer).run, ours.run, peer.run
            print(f"{workload:20}", end="")
            for step in (False, True):
                module_ms, our_ms, peer_ms = median_ms([partial(run, step=step) for run in sides], options.rounds)
                print(f" |{module_ms:10.3f}{module_ms / our_ms:10.2f}{peer_ms / module_ms:10.2f}", end="", flush=True)
            print()
    for name, make in REPLACEMENTS.items():
        compare_replacement(name, make, options.rounds)


class Batches(NamedTuple):
    """Uniform ids, in bags whose offsets end with the end of the last."""

    inputs: list[tuple[torch.Tensor, ...]]
    gradient: torch.Tensor

    @staticmethod
    def of(size: str, rows: int) -> "Batches":
        """A small batch has 32 bags of 3 to 10 ids, and a large one 4,096 of 10 to 30."""
        bags, least, most = (32, 3, 10) if size == "small" else (4096, 10, 30)
        lengths = [torch.randint(least, most + 1, (bags,)) for _ in range(BATCH_COUNT)]
        offsets = [torch.nn.functional.pad(own.cumsum(0), (1, 0)) for own in lengths]
        return Batches([(torch.randint(rows, (int(own[-1]),)), own) for own in offsets], torch.randn(bags, DIM) / 100)

    def forward(self, *modules: torch.nn.Module) -> Contender:
        def run(batch: int) -> None:
            with torch.no_grad():
                for module in modules:
                    module(*self.inputs[batch])

        return run

    def step(self, module: Callable[..., torch.Tensor], optimizer: torch.optim.Optimizer | None = None) -> Contender:
        def run(batch: int) -> None:
            module(*self.inputs[batch]).backward(self.gradient)
            if optimizer is not None:
                optimizer.step()
                optimizer.zero_grad()

        return run


def embedding_bags(size: str, rows: int, count: int = 0, **options: bool) -> list[Contender]:
    """The forward of `count` modules of different sizes, or else a step of SGD on one."""
    import tbe_torch

    batches, contenders = Batches.of(size, rows), []
    for kind in (tbe_torch.EmbeddingBag, torch.nn.EmbeddingBag):
        bags = [kind(rows + own, DIM, mode="sum", include_last_offset=True, **options) for own in range(count or 1)]
        optimizer = torch.optim.SGD(bags[0].parameters(), 0.01)
        contenders.append(batches.forward(*bags) if count else batches.step(bags[0], optimizer))
    return contenders


def embeddings(rows: int) -> list[Contender]:
    import tbe_torch

    inputs: list[tuple[torch.Tensor, ...]] = [(torch.randint(rows, (80_000,)),) for _ in range(BATCH_COUNT)]
    batches = Batches(inputs, torch.randn(80_000, DIM) / 100)
    modules = [kind(rows, DIM) for kind in (tbe_torch.Embedding, torch.nn.Embedding)]
    return [batches.step(module, torch.optim.SGD(module.parameters(), 0.01)) for module in modules]


def fused_optimizers(size: str) -> list[Contender]:
    import tbe_torch
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

    table = ROWS, DIM, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU
    theirs = fbgemm.SplitTableBatchedEmbeddingBagsCodegen([table], optimizer=fbgemm.OptimType.EXACT_ROWWISE_ADAGRAD)
    theirs.init_embedding_weights_uniform(-1, 1)
    ours, batches = tbe_torch.from_fbgemm(theirs), Batches.of(size, ROWS)
    return [batches.step(ours, tbe_torch.FusedOptimizer(ours)), batches.step(theirs)]


def compiled_and_eager(size: str, rows: int) -> list[Contender]:
    import tbe_torch

    torch.compiler.reset()
    compiled, eager = (tbe_torch.EmbeddingBags([(rows, DIM)], "rowwise_adagrad") for _ in range(2))
    batches = Batches.of(size, rows)
    return [batches.step(torch.compile(compiled, fullgraph=True, dynamic=True)), batches.step(eager)]


# Each makes our contender, and then the one that it replaces.
REPLACEMENTS: dict[str, Callable[[], list[Contender]]] = {
    "EmbeddingBag, small forward": partial(embedding_bags, "small", ROWS, 1),
    "EmbeddingBag, small sparse step": partial(embedding_bags, "small", ROWS, sparse=True),
    "EmbeddingBag, small dense step": partial(embedding_bags, "small", 1000),
    "EmbeddingBag, small forward of 40": partial(embedding_bags, "small", 10_000, 40),
    "EmbeddingBag, small step by frequency": partial(embedding_bags, "small", 10_000, scale_grad_by_freq=True),
    "EmbeddingBag, large dense step": partial(embedding_bags, "large", 10_000),
    "EmbeddingBag, large sparse, 10,000 rows": partial(embedding_bags, "large", 10_000, sparse=True),
    "EmbeddingBag, large sparse step": partial(embedding_bags, "large", ROWS, sparse=True),
    "Embedding, large dense step": partial(embeddings, 50_000),
    "FusedOptimizer, small step": partial(fused_optimizers, "small"),
    "FusedOptimizer, large step": partial(fused_optimizers, "large"),
    "Compiled, small step, 10,000 rows": partial(compiled_and_eager, "small", 10_000),
    "Compiled, small step": partial(compiled_and_eager, "small", ROWS),
    "Compiled, large step, 10,000 rows": partial(compiled_and_eager, "large", 10_000),
    "Compiled, large step": partial(compiled_and_eager, "large", ROWS),
}


def compare_replacement(name: str, make: Callable[[], list[Contender]], rounds: int) -> None:
    torch.manual_seed(0)
    our_ms, their_ms = median_ms(make(), rounds * (20 if "small" in name else 1))
    print(f"{name:40}{our_ms:9.3f} ms against{their_ms:9.3f}: {their_ms / our_ms:.2f} times the speed", flush=True)
