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

from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference  # noqa: E402
from fbgemm_gpu import split_table_batched_embeddings_ops_training as training  # noqa: E402
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType  # noqa: E402
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode, EmbeddingLocation  # noqa: E402


def tensors_of(ours: Ours, device: str) -> list[list[torch.Tensor]]:
    return [[torch.tensor(array, device=device) for array in ours.batch(number)] for number in range(BATCH_COUNT)]


class Fbgemm:
    """It takes only multiples of 4, so other widths are padded with zeros, as its users must."""

    def __init__(self, ours: Ours, device: str = "cpu") -> None:
        self._on_gpu = device == "cuda"
        variant = ours.setup.variant
        place = (
            (EmbeddingLocation.DEVICE, training.ComputeDevice.CUDA)
            if self._on_gpu
            else (EmbeddingLocation.HOST, training.ComputeDevice.CPU)
        )
        self._module = training.SplitTableBatchedEmbeddingBagsCodegen(
            [(feature.rows, feature.dim + -feature.dim % 4, *place) for feature in ours.features],
            optimizer=EmbOptimType.EXACT_SGD if variant == "sgd" else EmbOptimType.EXACT_ROWWISE_ADAGRAD,
            weights_precision=SparseType.FP16 if variant == "fp16" else SparseType.FP32,
            bounds_check_mode=BoundsCheckMode.NONE,
        )
        for number, table in enumerate(self._module.split_embedding_weights()):
            table.zero_()[:, : ours.features[number].dim] = torch.from_numpy(ours.table(number))
        self._batches = tensors_of(ours, device)
        sizes = [feature.batch_size for feature in ours.features]
        self._sizes = [[size] for size in sizes] if len(set(sizes)) > 1 else None
        columns = [np.arange(feature.dim + -feature.dim % 4) < feature.dim for feature in ours.features]
        self.padded = not np.concatenate(columns).all()
        self._own = np.tile(np.concatenate(columns), sizes[0]) if self.padded else np.full(ours.output_size, True)
        gradient = np.zeros(len(self._own), np.float32)
        gradient[self._own] = ours.gradient()
        self._gradient = torch.tensor(gradient, device=device)
        self._output = torch.empty(0)

    def run(self, batch: int, step: bool) -> None:
        with torch.set_grad_enabled(step):
            self._output = self._module(
                *self._batches[batch % BATCH_COUNT], batch_size_per_feature_per_rank=self._sizes
            )
        if step:
            self._output.backward(self._gradient.view_as(self._output))
        if self._on_gpu:
            torch.cuda.synchronize()

    def output(self) -> NDArray[np.float32]:
        return np.asarray(self._output.detach().cpu().flatten()[self._own])


class FbgemmServed:
    """It loads our tables byte for byte."""

    def __init__(self, ours: Ours) -> None:
        self._format = SparseType(ours.setup.variant)
        self._module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
            [("", feature.rows, feature.dim, self._format, EmbeddingLocation.HOST) for feature in ours.features],
            device="cpu",
            output_dtype=SparseType.FP32,
            bounds_check_mode=BoundsCheckMode.NONE,
        )
        self._module.initialize_weights()
        for number in range(len(ours.features)):
            self.encoded_table(number)[:] = ours.encoded_table(number)
        self._batches = tensors_of(ours, "cpu")
        self._updates: list[list[torch.Tensor]] = []
        self._output = torch.empty(0)

    def encoded_table(self, number: int) -> NDArray[np.uint8]:
        return np.asarray(self._module.split_embedding_weights(split_scale_shifts=False)[number][0])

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

    def add_update(self, tables: NDArray[np.int32], rows: NDArray[np.int64], encoded: NDArray[np.uint8]) -> None:
        offsets = torch.arange(len(rows) + 1) * encoded.shape[1]
        self._updates.append([torch.tensor(encoded).flatten(), torch.tensor(tables), torch.tensor(rows), offsets])

    def run(self, batch: int) -> None:
        self._output = self._module(*self._batches[batch % BATCH_COUNT])

    def run_update(self, batch: int) -> None:
        """The bare operator: the module's own method loops over the rows in Python."""
        own = self._module
        tables = (own.weights_host, own.weights_uvm, own.weights_placements, own.weights_offsets, own.weights_tys)
        torch.ops.fbgemm.emb_inplace_update(*tables, own.D_offsets, *self._updates[batch % BATCH_COUNT])

    def output(self) -> NDArray[np.float32]:
        return np.asarray(self._output.flatten())


class TorchLookup:
    """`embedding_bag`, table by table. Unlike FBGEMM's wheel it uses threads."""

    def __init__(self, ours: Ours) -> None:
        self._tables = [torch.tensor(ours.table(number)) for number in range(len(ours.features))]
        self._batches = []
        size = ours.features[0].batch_size
        for indices, offsets in tensors_of(ours, "cpu"):
            bags = [offsets[table * size : (table + 1) * size + 1] for table in range(len(self._tables))]
            self._batches.append([(indices[own[0] : own[-1]], own - own[0]) for own in bags])

    def run(self, batch: int) -> None:
        for table, (indices, offsets) in zip(self._tables, self._batches[batch % BATCH_COUNT], strict=True):
            torch.nn.functional.embedding_bag(indices, table, offsets, mode="sum", include_last_offset=True)
