"""Sharders that run TorchRec's sharded modules over our kernels. They are tested with TorchRec 1.9.2."""

import itertools
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any
from unittest import mock

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch import Tensor, nn
from torchrec.distributed import batched_embedding_kernel as kernels
from torchrec.distributed import embedding, embedding_lookup, embeddingbag
from torchrec.optim.fused import EmptyFusedOptimizer, FusedOptimizerModule

from .embedding_bags import EmbeddingBags
from .fbgemm import DTYPES, bounds_of, optimizer_of
from .kinds import OPTIMIZERS
from .options import Table, one_of

_STATE_KEYS = {
    "accumulator": "sum",
    "mean_square": "sum",
    "first_moment": "exp_avg",
    "second_moment": "exp_avg_sq",
    "last_step": "prev_iter",
    "counter": "row_counter",
    "updates": "row_counter",
    "velocity": "momentum_buffer",
}
_SETTINGS = {setting for kind in OPTIMIZERS.values() for setting in kind.settings} | {"use_rowwise_bias_correction"}
# These tune FBGEMM's kernels, and change no result.
_UNUSED = {"cache_precision", "cache_algorithm", "cache_load_factor", "prefetch_pipeline", "enforce_hbm"}


def _options(fused_params: dict[str, Any]) -> dict[str, Any]:
    """The arguments of EmbeddingBags for those of FBGEMM's module."""
    left = {name: value for name, value in fused_params.items() if name not in _UNUSED}
    clips, limit = left.pop("gradient_clipping", False), left.pop("max_gradient", 1.0)
    options = {
        "lr": left.pop("learning_rate", 0.01),
        "stochastic_rounding": left.pop("stochastic_rounding", True),
        "max_gradient": limit if clips else 0,
        "bounds": bounds_of(left.pop("bounds_check_mode", 0)),
    }
    if "output_dtype" in left:
        options["output_dtype"] = DTYPES[one_of("output_dtype", left.pop("output_dtype").name, list(DTYPES))]
    kind, mode = left.pop("optimizer", EmbOptimType.EXACT_SGD), int(left.pop("weight_decay_mode", 0))
    arguments = {"regularization_mode": mode, "weight_decay_mode": mode if mode < 3 else 0}
    for name in ("counter_based_regularization", "cowclip_regularization"):
        if definition := left.pop(name, None):
            own = asdict(definition)
            tail = own.pop("tail_id_threshold", {"val": 0, "is_ratio": False})
            own.update(tail_id_threshold=tail["val"], is_tail_id_thresh_ratio=tail["is_ratio"])
            arguments |= own | {"weight_decay_mode": own["counter_weight_decay_mode"]}
    if decay := left.pop("global_weight_decay", None):
        arguments |= {"gwd_start_iter": decay.start_iter, "gwd_lower_bound": decay.lower_bound}
    if unknown := sorted(left.keys() - _SETTINGS):
        raise ValueError(f"fused_params has {unknown[0]!r}, which tbe_torch does not take")
    return options | {"optimizer": optimizer_of(kind, left | arguments)}


def _table(config: Any, cached_share: float) -> Table:
    first_row = config.local_metadata.shard_offsets[0] if config.local_metadata else 0
    on_host = config.compute_kernel.name in ("FUSED_UVM", "FUSED_UVM_CACHING")
    cache_rows = max(int(cached_share * config.local_rows), 1) if on_host else 0
    return Table(config.local_rows, config.local_cols, config.name, cache_rows=cache_rows, first_row=first_row)


class _Shards(EmbeddingBags):
    """One rank's shards, with the methods that TorchRec calls on FBGEMM's module."""

    def split_embedding_weights(self) -> list[Tensor]:
        return self.tables()

    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        states = [self.optimizer_state(number) for number in range(len(self._table_names))]
        counts = dict(self._engine.spec.optimizers[0].settings).get("rowwise_bias_correction")
        return [
            {_STATE_KEYS[name]: slot for name, slot in own.items() if name != "updates" or counts} for own in states
        ]

    def set_learning_rate(self, lr: float) -> None:
        super().set_learning_rate(lr)
        # FBGEMM's state has no place for the clocks, so here, as there, the current rate stands for those of all steps.
        self._reset_decay_clocks()

    def get_learning_rate(self) -> float:
        return self._first_lr

    def set_optimizer_step(self, step: int) -> None:
        self.step.fill_(step)

    def update_hyper_parameters(self, settings: dict[str, float]) -> None:
        for name, value in settings.items():
            one_of("a setting that can change", name, ["lr"])
            self.set_learning_rate(value)


class _Kernel(FusedOptimizerModule):
    """What stands for TorchRec's fused kernels, whose base classes supply the members that are used here."""

    def _build(self: Any, pooling: str, device: torch.device | None) -> None:
        config, fused_params = self._config, self._config.fused_params or {}
        tables = [_table(own, fused_params.get("cache_load_factor", 0.2)) for own in config.embedding_tables]
        dtype = DTYPES[one_of("data_type", config.data_type.name, list(DTYPES))]
        options: dict[str, Any] = _options(fused_params) | {"features": self._feature_table_map, "pooling": pooling}
        self._emb_module = shards = _Shards(tables, dtype=dtype, device=device, **options)
        self._param_per_table = {}
        # TorchRec takes the column shards of a table that are on one rank as one parameter.
        for name, run in itertools.groupby(range(len(tables)), lambda number: tables[number].name):
            numbers = list(run)
            joined = (
                torch.cat([shards.tables()[own] for own in numbers]) if numbers[1:] else shards.tables()[numbers[0]]
            )
            for number, part in zip(numbers, joined.split([tables[own].rows for own in numbers]), strict=True):
                shards.tables()[number].data = part
            self._param_per_table[name] = nn.Parameter(joined)
        for name, parameter in self._param_per_table.items():
            parameter._in_backward_optimizers = [
                kernels.EmbeddingFusedOptimizer(config, shards, self._pg, name, parameter)
            ]
        self._optim = kernels.EmbeddingFusedOptimizer(config, shards, self._pg)
        self.init_parameters()

    @property
    def emb_module(self) -> _Shards:
        shards: _Shards = self._emb_module
        return shards

    @property
    def fused_optimizer(self) -> Any:
        return self._optim

    def flush(self) -> None:
        self.emb_module.tables()

    def named_buffers(self, *_: Any, **__: Any) -> Iterator[tuple[str, Tensor]]:
        yield from ()

    def named_parameters(self, prefix: str = "", *_: Any, **__: Any) -> Iterator[tuple[str, nn.Parameter]]:
        for name, tensor in self.named_split_embedding_weights(prefix):
            parameter: Any = nn.Parameter(tensor)
            parameter._in_backward_optimizers = [EmptyFusedOptimizer()]
            yield name, parameter


class _PooledKernel(_Kernel, kernels.BaseBatchedEmbeddingBag):
    def __init__(
        self, config: Any, pg: Any = None, device: Any = None, sharding_type: Any = None, env: Any = None
    ) -> None:
        kernels.BaseBatchedEmbeddingBag.__init__(self, config, pg, device, sharding_type)
        self._build(self._pooling.name.lower(), device)

    def forward(
        self, features: Any, vbe_output: Tensor | None = None, vbe_output_offsets: Tensor | None = None
    ) -> Tensor:
        weights = features.weights_or_none()
        weights = weights if weights is not None and weights.is_floating_point() else None
        sizes = features.stride_per_key_per_rank() if features.variable_stride_per_key() else None
        output: Tensor = self.emb_module(features.values(), features.offsets(), weights, sizes)
        if vbe_output is None or vbe_output_offsets is None or sizes is None:
            return output
        # Several kernels share one output, in which each block has its place.
        dims = self.emb_module._engine.spec.dims
        lengths = vbe_output_offsets.new_tensor(
            [own[rank] * dim for rank in range(len(sizes[0])) for own, dim in zip(sizes, dims, strict=True)]
        )
        shifts = (vbe_output_offsets.flatten() - lengths.cumsum(0) + lengths).repeat_interleave(
            lengths, output_size=len(output)
        )
        return vbe_output.to(output.dtype).index_copy(
            0, shifts + torch.arange(len(output), device=output.device), output
        )


class _SequenceKernel(_Kernel, kernels.BaseBatchedEmbedding):
    def __init__(self, config: Any, pg: Any = None, device: Any = None, env: Any = None) -> None:
        kernels.BaseBatchedEmbedding.__init__(self, config, pg, device)
        self._build("sequence", device)

    def forward(self, features: Any) -> Tensor:
        sizes = features.stride_per_key_per_rank() if features.variable_stride_per_key() else None
        output: Tensor = self.emb_module(features.values(), features.offsets(), None, sizes)
        return output


# TorchRec has no hook for the class of a kernel, so a sharder replaces it for as long as it builds a module.


class EmbeddingBagCollectionSharder(embeddingbag.EmbeddingBagCollectionSharder):
    def shard(self, *arguments: Any, **keywords: Any) -> Any:
        with mock.patch.object(embedding_lookup, "BatchedFusedEmbeddingBag", _PooledKernel):
            return super().shard(*arguments, **keywords)


class EmbeddingCollectionSharder(embedding.EmbeddingCollectionSharder):
    def shard(self, *arguments: Any, **keywords: Any) -> Any:
        with mock.patch.object(embedding_lookup, "BatchedFusedEmbedding", _SequenceKernel):
            return super().shard(*arguments, **keywords)
