"""FBGEMM at its best, and PyTorch's own lookup, on the tables and batches of our side."""

import ctypes
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from ours import BATCH_COUNT, Ours

# FBGEMM's wheel reads a copy of cpuinfo that nothing initialises, and then runs scalar kernels up to 50 times slower.
# Making PyTorch's symbols global before it loads gives it PyTorch's copy.
ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch.so"), mode=ctypes.RTLD_GLOBAL)

import fbgemm_gpu  # noqa: E402
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference  # noqa: E402
from fbgemm_gpu import split_table_batched_embeddings_ops_training as training  # noqa: E402
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType  # noqa: E402
from fbgemm_gpu.split_table_batched_embeddings_ops_common import (  # noqa: E402
    BoundsCheckMode,
    EmbeddingLocation,
    PoolingMode,
)

OPTIMIZERS = {"sgd": EmbOptimType.EXACT_SGD, "adam": EmbOptimType.ADAM}
LOCATIONS = {
    "managed": EmbeddingLocation.MANAGED,
    "cached": EmbeddingLocation.MANAGED_CACHING,
    "prefetch": EmbeddingLocation.MANAGED_CACHING,
}


def version() -> str:
    return str(fbgemm_gpu.__version__)


def require_device(device: str) -> None:
    """Raises unless both PyTorch and FBGEMM have kernels for it. FBGEMM's CPU wheel loads beside a GPU too."""
    torch.ops.fbgemm.asynchronous_complete_cumsum(torch.ones(1, dtype=torch.int64, device=device)).cpu()


def tensors_of(ours: Ours, device: str, dtype: torch.dtype = torch.int64) -> list[list[torch.Tensor]]:
    return [[torch.tensor(array).to(device, dtype) for array in ours.batch(number)] for number in range(BATCH_COUNT)]


def location_of(ours: Ours, device: str) -> EmbeddingLocation:
    if device == "cpu":
        return EmbeddingLocation.HOST
    return next((own for word, own in LOCATIONS.items() if ours.setup.has(word)), EmbeddingLocation.DEVICE)


def copy_table(ours: Ours, number: int, target: torch.Tensor) -> torch.Tensor:
    """Fills a contiguous tensor. On a GPU the rows never pass through the host."""
    ours.copy_table(number, target.data_ptr(), target.nbytes)
    return target


class Fbgemm:
    """It takes only multiples of 4, so other widths are padded with zeros, as its users must."""

    def __init__(self, ours: Ours, device: str = "cpu") -> None:
        self._on_gpu = device == "cuda"
        optimizers = (own for word, own in OPTIMIZERS.items() if ours.setup.has(word))
        first = ours.features[0]
        place = location_of(ours, device), training.ComputeDevice.CUDA if self._on_gpu else training.ComputeDevice.CPU
        self.module = training.SplitTableBatchedEmbeddingBagsCodegen(
            [(feature.rows, feature.dim + -feature.dim % 4, *place) for feature in ours.features],
            optimizer=next(optimizers, EmbOptimType.EXACT_ROWWISE_ADAGRAD),
            weights_precision=SparseType.FP16 if ours.setup.has("fp16") else SparseType.FP32,
            pooling_mode=PoolingMode.SUM if ours.pools else PoolingMode.NONE,
            bounds_check_mode=BoundsCheckMode.NONE,
            cache_load_factor=min(first.cache_rows / first.rows, 1) or 0.1,
        )
        for number, table in enumerate(self.module.split_embedding_weights()):
            if ours.features[number].dim == table.shape[1]:
                copy_table(ours, number, table)
            else:
                table.zero_()[:, : ours.features[number].dim] = torch.from_numpy(ours.table(number))
        self._batches = tensors_of(ours, device)
        sizes = [feature.batch_size for feature in ours.features]
        self._sizes = [[size] for size in sizes] if len(set(sizes)) > 1 else None
        columns = [np.arange(feature.dim + -feature.dim % 4) < feature.dim for feature in ours.features]
        self.padded = not np.concatenate(columns).all()
        self._own = np.tile(np.concatenate(columns), sizes[0]) if self.padded else None
        gradient = ours.gradient()
        if self._own is not None:
            gradient, unpadded = np.zeros(len(self._own), np.float32), gradient
            gradient[self._own] = unpadded
        whole = torch.tensor(gradient, device=device)
        self._gradients = [whole if ours.pools else whole[: ours.output_size_of(n)] for n in range(BATCH_COUNT)]
        self._output = torch.empty(0)

    def replace_ids(self, batch: int, indices: torch.Tensor) -> None:
        self._batches[batch][0] = indices

    def queue(self, batch: int, step: bool) -> None:
        with torch.set_grad_enabled(step):
            self._output = self.module(*self._batches[batch % BATCH_COUNT], batch_size_per_feature_per_rank=self._sizes)
        if step:
            self._output.backward(self._gradients[batch % BATCH_COUNT].view_as(self._output))

    def run(self, batch: int, step: bool) -> None:
        self.queue(batch, step)
        if self._on_gpu:
            torch.cuda.synchronize()

    def output(self) -> NDArray[np.float32]:
        output = np.asarray(self._output.detach().cpu().flatten())
        return output if self._own is None else output[self._own]


class FbgemmServed:
    """It loads our tables byte for byte."""

    def __init__(self, ours: Ours, device: str = "cpu", row_alignment: int = 1) -> None:
        self._format = SparseType(ours.setup.variant)
        self._device = device
        self._module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
            [("", feature.rows, feature.dim, self._format, location_of(ours, device)) for feature in ours.features],
            device="cpu" if device == "cpu" else torch.device("cuda", torch.cuda.current_device()),
            row_alignment=row_alignment,
            output_dtype=SparseType.FP32,
            bounds_check_mode=BoundsCheckMode.NONE,
        )
        self._module.initialize_weights()
        for number in range(len(ours.features)):
            copy_table(ours, number, self.table(number))
        self._batches = tensors_of(ours, device, torch.int64 if device == "cpu" else torch.int32)
        self._updates: list[list[torch.Tensor]] = []
        self._output = torch.empty(0)

    def table(self, number: int) -> torch.Tensor:
        rows: torch.Tensor = self._module.split_embedding_weights(split_scale_shifts=False)[number][0]
        return rows

    def encoded_table(self, number: int) -> NDArray[np.uint8]:
        return np.asarray(self.table(number))

    def encode(self, values: NDArray[np.float32]) -> NDArray[np.uint8]:
        floats = torch.from_numpy(values)
        if self._format == SparseType.FP8:
            return np.asarray(torch.ops.fbgemm.FloatToHFP8Quantized(floats, 4, 7, 240.0))
        if self._format == SparseType.INT8:
            fused = torch.ops.fbgemm.FloatToFused8BitRowwiseQuantized(floats)
            header = fused[:, -8:].contiguous().view(torch.float32).half().view(torch.uint8)
            return np.asarray(torch.cat([header, fused[:, :-8]], 1))
        fused = torch.ops.fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(floats, self._format.bit_rate())
        return np.asarray(fused.roll(4, 1))

    def load_updates(self, ours: Ours) -> None:
        """Makes the updates of `TypedServer`, for tables of one width."""
        offsets = torch.arange(ours.update_size + 1, device=self._device) * ours.row_bytes(0)
        positions = torch.arange(ours.update_size * ours.row_bytes(0), device=self._device)
        for batch in range(BATCH_COUNT):
            tables, rows = (torch.tensor(array, device=self._device) for array in ours.update(batch))
            self._updates.append([((positions + batch) % 59).to(torch.uint8), tables, rows, offsets])

    def rows_that_differ(self, ours: Ours, batch: int) -> int:
        """After that one update. FBGEMM's copies of a repeated row race on a GPU, so those rows are left out."""
        _, tables, rows, _ = self._updates[batch]
        count = 0
        for number, feature in enumerate(ours.features):
            own = self.table(number)
            used = inference.unpadded_row_size_in_bytes(feature.dim, self._format)
            differs = (own != copy_table(ours, number, torch.empty_like(own)))[:, :used].any(1)
            count += int((differs & (torch.bincount(rows[tables == number], minlength=len(own)) < 2)).sum())
        return count

    def run(self, batch: int) -> None:
        self._output = self._module(*self._batches[batch % BATCH_COUNT])

    def run_update(self, batch: int) -> None:
        """The bare operator: the module's own method loops over the rows in Python."""
        own = self._module
        weights = own.weights_host if self._device == "cpu" else own.weights_dev
        tables = (weights, own.weights_uvm, own.weights_placements, own.weights_offsets, own.weights_tys)
        torch.ops.fbgemm.emb_inplace_update(
            *tables, own.D_offsets, *self._updates[batch % BATCH_COUNT], own.row_alignment
        )

    def output(self) -> NDArray[np.float32]:
        return np.asarray(self._output.cpu().flatten())


class TorchLookup:
    """`embedding_bag`, table by table. Unlike FBGEMM's wheel it uses threads."""

    def __init__(self, ours: Ours) -> None:
        self._tables = [torch.tensor(ours.table(number)) for number in range(len(ours.features))]
        self._batches = []
        size = ours.features[0].batch_size
        for indices, offsets in tensors_of(ours, "cpu"):
            bags = [offsets[table * size : (table + 1) * size + 1] for table in range(len(self._tables))]
            self._batches.append([(indices[own[0] : own[-1]], own - own[0]) for own in bags])

    def run(self, batch: int) -> list[torch.Tensor]:
        return [
            torch.nn.functional.embedding_bag(indices, table, offsets, mode="sum", include_last_offset=True)
            for table, (indices, offsets) in zip(self._tables, self._batches[batch % BATCH_COUNT], strict=True)
        ]


class ZentorchLookup(TorchLookup):
    """All tables in one call. It leaves each table's output apart."""

    def __init__(self, ours: Ours) -> None:
        import zentorch  # noqa: F401

        super().__init__(ours)
        zeros, count = [0] * len(self._tables), len(self._tables)
        # Sums with no weights, offsets that include the last, and no padding row.
        self._settings = zeros, zeros, zeros, [None] * count, [1] * count, [-1] * count
        self._lists = [[list(own) for own in zip(*batch, strict=True)] for batch in self._batches]

    def run(self, batch: int) -> list[torch.Tensor]:
        group = torch.ops.zentorch.zentorch_horizontal_embedding_bag_group
        return list(group(self._tables, *self._lists[batch % BATCH_COUNT], *self._settings))
