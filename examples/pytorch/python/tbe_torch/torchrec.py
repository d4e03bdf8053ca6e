"""Sharders that run TorchRec's sharded modules over our kernels.

Only this file uses TorchRec's private names, which are those of its release 1.9.2.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_training import SplitTableBatchedEmbeddingBagsCodegen
from torch import Tensor, nn
from torchrec.distributed import batched_embedding_kernel as kernels
from torchrec.distributed import embedding, embedding_lookup, embeddingbag
from torchrec.distributed.embedding_sharding import bucketize_kjt_before_all2all
from torchrec.distributed.sharding.rw_sharding import RwSparseFeaturesDist
from torchrec.distributed.types import Shard, ShardedTensorMetadata, ShardingEnv2D, ShardMetadata, TensorProperties
from torchrec.optim.fused import EmptyFusedOptimizer
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor

from . import internals
from .embedding_bags import EmbeddingBags
from .fbgemm import DTYPES, bounds_of, optimizer_of
from .keys import notes_for, ranks_of
from .kinds import OPTIMIZERS
from .options import Keys, Table, keys_by_name, one_of
from .sharded_keys import KeyedShard, Part, parts_of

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
_UNUSED = {
    *("cache_precision", "cache_algorithm", "cache_load_factor", "cache_sets", "cache_reserved_memory", "enforce_hbm"),
    *("prefetch_pipeline", "multipass_prefetch_config", "uvm_non_rowwise_momentum", "uvm_host_mapped"),
    *("record_cache_metrics", "gather_uvm_cache_stats", "stats_reporter_config", "tbe_input_multiplexer_config"),
    *("embedding_table_index_type", "embedding_table_offset_type", "use_experimental_tbe"),
}
# These ask for nothing while they are None or False.
_OFF = {
    *("ensemble_mode", "emainplace_mode", "optimizer_state_dtypes", "extra_optimizer_config"),
    *("enable_raw_embedding_streaming", "res_params", "is_qr_tbe", "preallocated_host_buffers"),
}
_KEYED_SHARDINGS = ["table_wise", "row_wise"]


def _options(fused_params: dict[str, Any]) -> dict[str, Any]:
    """The arguments of EmbeddingBags for those of FBGEMM's module."""
    left = {name: value for name, value in fused_params.items() if name not in _UNUSED and (value or name not in _OFF)}
    clips, limit = left.pop("gradient_clipping", False), left.pop("max_gradient", 1.0)
    options = {
        "lr": left.pop("learning_rate", 0.01),
        "stochastic_rounding": left.pop("stochastic_rounding", True),
        "max_gradient": limit if clips else 0,
        "bounds": bounds_of(left.pop("bounds_check_mode", 0)),
    }
    if "output_dtype" in left:
        options["output_dtype"] = DTYPES[one_of("output_dtype", left.pop("output_dtype").name, list(DTYPES))]
    if extra := left.pop("extra_optimizer_config", None):
        left["use_rowwise_bias_correction"] = extra.use_rowwise_bias_correction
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


class _Keyed(NamedTuple):
    """A keyed table of a sharded collection."""

    keys: Keys
    # Its place in the collection, on which the first values of its keys depend.
    place: int
    # One for each rank that has a share, in order.
    parts: list[Part]


def _table(config: Any, cached_share: float, keyed: _Keyed | None) -> Table:
    first_row = config.local_metadata.shard_offsets[0] if config.local_metadata else 0
    on_host = config.compute_kernel.name in ("FUSED_UVM", "FUSED_UVM_CACHING")
    cache_rows = max(int(cached_share * config.local_rows), 1) if on_host else 0
    identity: dict[str, Any] = {"keys": keyed.keys, "id": keyed.place} if keyed else {"first_row": first_row}
    return Table(config.local_rows, config.local_cols, config.name, cache_rows=cache_rows, **identity)


class _Shards(SplitTableBatchedEmbeddingBagsCodegen):
    """One rank's shards. It has only the type of FBGEMM's module, by which TorchRec's tools find tables."""

    prefetch_pipeline = True

    def __init__(self, bags: EmbeddingBags, config: Any) -> None:
        nn.Module.__init__(self)
        self.bags, self._is_weighted, self._lr = bags, config.is_weighted, bags._engine.spec.first_lr
        self.optimizer = (config.fused_params or {}).get("optimizer", EmbOptimType.EXACT_SGD)
        self._clocks = [array for array in bags._engine.spec.arrays if array.name == "decay_clocks"]
        self.table_names = [table.name for table in bags._engine.spec.tables]

    def __repr__(self) -> str:
        return f"Shards({self.bags!r})"

    def prefetch(self, indices: Tensor, offsets: Tensor, batch_size_per_feature_per_rank: Any = None, **_: Any) -> None:
        """TorchRec gives it no weights, without which a plan would not be that of the lookup."""
        if not self._is_weighted and not self.bags._engine.spec.keyed:
            self.bags.prefetch(indices, offsets, None, batch_size_per_feature_per_rank)

    def split_embedding_weights(self) -> list[Tensor]:
        return [table.detach() for table in self.bags.tables()]

    def split_optimizer_states(self) -> list[list[Tensor]]:
        return [[own for name, own in state.items() if name != "iter"] for state in self.get_optimizer_state()]

    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        optimizer = self.bags._engine.spec.optimizers[0]
        settings = dict(optimizer.settings)
        states = [self.bags.optimizer_state(number) for number in range(len(self.table_names))]
        counts = settings.get("rowwise_bias_correction")
        is_adagradw = optimizer.kind.name == "counter_adagrad" and settings.get("decay") == 2
        has_step = is_adagradw or optimizer.kind.name in ("global_decay_adagrad", "rowwise_rmsprop_ar")
        step = {"iter": self.bags.step.view(1)} if has_step else {}
        named = [
            {_STATE_KEYS[name]: own for name, own in state.items() if name != "updates" or counts} for state in states
        ]
        return [state | step for state in named if state]

    def reset_embedding_weight_momentum(
        self, pruned_indices: Tensor, pruned_indices_offsets: Tensor, logical_table_ids: Tensor, buffer_ids: Tensor
    ) -> None:
        """Sets rows to zeros, with fresh state."""
        edges = pruned_indices_offsets.tolist()
        for table, part in zip(logical_table_ids.tolist(), buffer_ids.tolist(), strict=True):
            rows = pruned_indices[edges[part] : edges[part + 1]]
            zeros = rows.new_zeros(len(rows), self.bags._engine.spec.tables[table].dim, dtype=torch.float32)
            self.bags.update_rows(torch.full_like(rows, table), rows, zeros, reset_state=True)

    def set_learning_rate(self, lr: float) -> None:
        self.bags.set_learning_rate(lr)
        self._lr = lr
        # FBGEMM's state has no place for the clocks, so here, as there, the current rate stands for those of all steps.
        for array in self._clocks:
            array.reset(self.bags.get_buffer(array.name))

    def get_learning_rate(self) -> float:
        return self._lr

    def set_optimizer_step(self, step: int) -> None:
        self.bags.step.fill_(step)

    def update_hyper_parameters(self, params_dict: dict[str, float]) -> None:
        for name, value in params_dict.items():
            one_of("a setting that can change", name, ["lr"])
            self.set_learning_rate(value)

    def flush(self) -> None:
        self.bags.tables()

    def reset_cache_states(self) -> None:
        self.bags.tables()


class _Kernel:
    """What stands for TorchRec's fused kernels, whose base classes supply the members that are used here."""

    def _build(self: Any, pooling: str, device: torch.device | None, keyed: Mapping[str, _Keyed]) -> None:
        config, fused_params = self._config, self._config.fused_params or {}
        share = fused_params.get("cache_load_factor", 0.2)
        tables = [_table(own, share, keyed.get(own.name)) for own in config.embedding_tables]
        dtype = DTYPES[one_of("data_type", config.data_type.name, list(DTYPES))]
        options: dict[str, Any] = _options(fused_params) | {"features": self._feature_table_map, "pooling": pooling}
        bags = EmbeddingBags(tables, dtype=dtype, device=device, **options)
        self._emb_module = shards = _Shards(bags, config)
        self._parameters_by_table = {}
        # TorchRec takes the column shards of a table that are on one rank as one parameter.
        for name, run in itertools.groupby(enumerate(bags.tables()), lambda pair: tables[pair[0]].name):
            parts = [table for _, table in run]
            joined = torch.cat(parts).data if parts[1:] else parts[0].data
            for table, part in zip(parts, joined.split([len(own) for own in parts]), strict=True):
                table.data = part
            self._parameters_by_table[name] = nn.Parameter(joined), parts
        for name, (parameter, _) in self._parameters_by_table.items():
            parameter._in_backward_optimizers = [
                kernels.EmbeddingFusedOptimizer(config, shards, self._pg, name, parameter)
            ]
        self._optim = kernels.EmbeddingFusedOptimizer(config, shards, self._pg)
        self.keyed_shards = {
            table.name: KeyedShard(bags, number, keyed[table.name].parts, self._pg)
            for number, table in enumerate(config.embedding_tables)
            if table.name in keyed
        }
        self.init_parameters()

    def init_raw_id_tracker(self, *_: Any) -> None:
        """It serves FBGEMM's streaming of raw ids, which `fused_params` cannot turn on here."""

    def named_parameters_by_table(self: Any) -> Iterator[tuple[str, nn.Parameter]]:
        yield from ((name, parameter) for name, (parameter, _) in self._parameters_by_table.items())

    def named_parameters(self: Any, prefix: str = "", *_: Any, **__: Any) -> Iterator[tuple[str, nn.Parameter]]:
        for name, tensor in self.named_split_embedding_weights(prefix):
            parameter: Any = nn.Parameter(tensor)
            parameter._in_backward_optimizers = [EmptyFusedOptimizer()]
            yield name, parameter

    def _look_up(self: Any, features: Any, weights: Tensor | None) -> Tensor:
        for parameter, tables in self._parameters_by_table.values():
            for table in tables if parameter.requires_grad != tables[0].requires_grad else ():
                table.requires_grad_(parameter.requires_grad)
        for shard in self.keyed_shards.values():
            shard.settle()
        sizes = features.stride_per_key_per_rank() if features.variable_stride_per_key() else None
        output: Tensor = self._emb_module.bags(features.values(), features.offsets(), weights, sizes)
        return output


class _PooledKernel(_Kernel, kernels.BatchedFusedEmbeddingBag):
    def __init__(self, keyed: Mapping[str, _Keyed], config: Any, pg: Any, device: Any, **options: Any) -> None:
        kernels.BaseBatchedEmbeddingBag.__init__(self, config, pg, device, options.get("sharding_type"))
        self._build(self._pooling.name.lower(), device, keyed)

    def forward(
        self, features: Any, vbe_output: Tensor | None = None, vbe_output_offsets: Tensor | None = None
    ) -> Tensor:
        weights = features.weights_or_none()
        output = self._look_up(features, weights if weights is not None and weights.is_floating_point() else None)
        if vbe_output is None or vbe_output_offsets is None or not features.variable_stride_per_key():
            return output
        # Several kernels share one output, in which each block has its place.
        sizes, dims = features.stride_per_key_per_rank(), self._emb_module.bags._engine.spec.dims
        lengths = vbe_output_offsets.new_tensor(
            [own[rank] * dim for rank in range(len(sizes[0])) for own, dim in zip(sizes, dims, strict=True)]
        )
        shifts = (vbe_output_offsets.flatten() - lengths.cumsum(0) + lengths).repeat_interleave(
            lengths, output_size=len(output)
        )
        return vbe_output.to(output.dtype).index_copy(
            0, shifts + torch.arange(len(output), device=output.device), output
        )


class _SequenceKernel(_Kernel, kernels.BatchedFusedEmbedding):
    def __init__(self, keyed: Mapping[str, _Keyed], config: Any, pg: Any, device: Any, **_: Any) -> None:
        kernels.BaseBatchedEmbedding.__init__(self, config, pg, device)
        self._build("sequence", device, keyed)

    def forward(self, features: Any) -> Tensor:
        return self._look_up(features, None)


class _RoutedByHash(RwSparseFeaturesDist):
    """Sends each key, unchanged, to the rank `tbe::rank_of_key`. The ids of other features go as they did."""

    is_keyed: list[bool]

    def forward(self, sparse_features: Any) -> Any:
        given, ids, blocks = sparse_features, sparse_features.values(), self._feature_block_sizes_tensor
        counts = blocks.new_tensor(given.length_per_key())
        is_key, block = (
            own.repeat_interleave(counts, output_size=len(ids)) for own in (blocks.new_tensor(self.is_keyed), blocks)
        )
        # TorchRec routes the first row of the right rank's block, which then gives its place to the key.
        stand_ins = torch.where(is_key != 0, ranks_of(ids, self._world_size) * block, ids)
        sizes = given.stride_per_key_per_rank() if given.variable_stride_per_key() else None
        features = KeyedJaggedTensor(
            given.keys(), stand_ins, given.weights_or_none(), given.lengths().long(), stride_per_key_per_rank=sizes
        )
        has_positions = self._has_feature_processor if given.weights_or_none() is None else self._need_pos
        routed, places = bucketize_kjt_before_all2all(
            features, self._world_size, blocks, output_permute=True, bucketize_pos=has_positions
        )
        routed.values()[places] = torch.where(is_key != 0, ids, routed.values()[places])
        self.unbucketize_permute_tensor = places if self._is_sequence else None
        return self._dist(routed)


def _refuse_fully_sharded(*_: Any, **__: Any) -> None:
    raise ValueError("tbe_torch has no kernels for ShardingStrategy.FULLY_SHARDED. Use the default strategy")


class _Sharded:
    """What comes before TorchRec's sharded collections among the bases of ours."""

    _holders: str
    # TorchRec's name for the class of a fused kernel, and ours.
    _kernel: tuple[str, type]

    def __init__(self: Any, keys: Mapping[str, Keys], configs: list[Any], *arguments: Any, **options: Any) -> None:
        self._keys_of, self._configs, self._hides_keys = keys, {config.name: config for config in configs}, False
        super().__init__(*arguments, **options)
        if keys:
            self._share_seed()
            self.register_state_dict_post_hook(_Sharded._save_keys)
            self.register_load_state_dict_pre_hook(_Sharded._load_keys)

    def _create_lookups(self: Any) -> None:
        """TorchRec has no hook for the class of a kernel, so that is replaced for as long as it builds some."""
        self._keyed = {name: self._describe(name, self.module_sharding_plan[name]) for name in self._keys_of}
        name, kernel = self._kernel
        classes: dict[str, Any] = {
            name: functools.partial(kernel, self._keyed),
            f"Sharded{name}": _refuse_fully_sharded,
        }
        with mock.patch.multiple(embedding_lookup, **classes):
            super()._create_lookups()  # type: ignore[misc]

    def _create_input_dist(self: Any, *arguments: Any, **options: Any) -> None:
        super()._create_input_dist(*arguments, **options)  # type: ignore[misc]
        for routing, lookup in zip(self._input_dists, self._lookups, strict=True):
            tables = [own for kernel in _kernels_in([lookup]) for own in kernel.config.embedding_tables]
            is_keyed = [table.name in self._keyed for table in tables for _ in table.feature_names]
            if isinstance(routing, RwSparseFeaturesDist) and any(is_keyed):
                routing.__class__, routing.is_keyed = _RoutedByHash, is_keyed

    @property
    def _unlisted_tables(self: Any) -> list[EmbeddingBags]:
        return [kernel.emb_module.bags for kernel in _kernels_in(self._lookups)]

    def train(self: Any, mode: bool = True) -> Any:
        for kernel in _kernels_in(self._lookups):
            kernel.train(mode)
        return super().train(mode)  # type: ignore[misc]

    def _describe(self: Any, name: str, sharding: Any) -> _Keyed:
        one_of(f"the sharding of keyed table {name!r}", sharding.sharding_type, _KEYED_SHARDINGS)
        if isinstance(self._env, ShardingEnv2D):
            raise ValueError(
                "2D parallelism averages rows, but replicas of a keyed table would have other keys in them"
            )
        config, keys = self._configs[name], self._keys_of[name]
        notes = notes_for(Table(config.num_embeddings, 1, keys=keys), may_be_sharded=True)
        parts = parts_of([shard.shard_sizes[0] for shard in sharding.sharding_spec.shards], notes)
        return _Keyed(keys, list(self._configs).index(name), parts)

    def _local_shards(self: Any) -> dict[str, KeyedShard]:
        return {name: own for kernel in _kernels_in(self._lookups) for name, own in kernel.keyed_shards.items()}

    def _share_seed(self: Any) -> None:
        """A key then starts from the same values on whichever rank it lands."""
        seed, group = torch.randint(2**62, (), device=self._device), self._env.process_group
        if not seed.is_meta:
            dist.broadcast(seed, dist.get_global_rank(group, 0), group)
        for shard in self._local_shards().values():
            shard.bags.seed.copy_(seed)

    def _save_keys(self: Any, state: dict[str, Any], prefix: str, _: Any) -> None:
        local = self._local_shards()
        for name, keyed in {} if self._hides_keys else self._keyed.items():
            places = [shard.placement for shard in self.module_sharding_plan[name].sharding_spec.shards]
            described = [
                [ShardMetadata([own.start, 0], [own.stop - own.start, 3], place) for own in part]
                for part, place in zip(keyed.parts, places, strict=True)
            ]
            size, properties = torch.Size([keyed.parts[-1].notes.stop, 3]), TensorProperties(dtype=torch.int64)
            whole = ShardedTensorMetadata([own for pair in described for own in pair], size, properties)
            shards = list(map(Shard, local[name].saved(), described[local[name].rank])) if name in local else []
            tensor = internals.sharded_tensor(shards, whole, self._env.process_group)
            state[f"{prefix}{self._holders}.{name}.keys"] = tensor

    def _load_keys(self: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
        local = self._local_shards()
        for name, keyed in {} if self._hides_keys else self._keyed.items():
            table = f"{prefix}{self._holders}.{name}"
            if (saved := state.pop(f"{table}.keys", None)) is None:
                if f"{table}.weight" in state:
                    raise RuntimeError(f"state_dict has the rows of keyed table {name!r}, but not its keys")
            elif list(saved.size()) != [keyed.parts[-1].notes.stop, 3]:
                raise RuntimeError(f"{table}.keys are those of a table with another capacity or admit_after")
            elif name in local and hasattr(saved, "local_shards"):
                local[name].load([shard.tensor for shard in saved.local_shards()])
            elif name in local:
                local[name].load([saved[own] for own in keyed.parts[local[name].rank]])


def _kernels_in(lookups: list[Any]) -> list[Any]:
    return [own for lookup in lookups for own in getattr(lookup, "_emb_modules", ()) if isinstance(own, _Kernel)]


class _ShardedBags(_Sharded, embeddingbag.ShardedEmbeddingBagCollection):
    _holders, _kernel = "embedding_bags", ("BatchedFusedEmbeddingBag", _PooledKernel)

    def update_shards(self, changed_sharding_params: dict[str, Any], env: Any, device: torch.device | None) -> None:
        """TorchRec moves the rows and their state. This also moves the keys, the counts of steps and the rates."""
        for name in self._keys_of.keys() & changed_sharding_params.keys():
            kinds = {own[name].sharding_type for own in (self.module_sharding_plan, changed_sharding_params)}
            if kinds != {"table_wise"}:
                raise ValueError(f"keyed table {name!r} can be resharded only as a whole. Load a checkpoint instead")
        sources = {name: self.module_sharding_plan[name].ranks[0] for name in self._keys_of}
        for shard in self._local_shards().values():
            shard.settle()
        keys = {name: [own.clone() for own in shard.saved()] for name, shard in self._local_shards().items()}
        progress = self._progress()
        with mock.patch.object(self, "_hides_keys", True):
            super().update_shards(changed_sharding_params, env, device)
        for name, keyed in self._keyed.items():
            if name in changed_sharding_params:
                sizes = [own.stop - own.start for own in keyed.parts[0]]
                keys.setdefault(name, [torch.empty(size, 3, dtype=torch.int64, device=device) for size in sizes])
                for tensor in keys[name]:
                    dist.broadcast(tensor, dist.get_global_rank(env.process_group, sources[name]), env.process_group)
        for name, shard in self._local_shards().items():
            shard.load(keys[name])
        for kernel in _kernels_in(self._lookups):
            steps, rates, _ = zip(*(progress[name] for name in kernel.emb_module.table_names), strict=True)
            kernel.emb_module.set_optimizer_step(max(steps))
            kernel.fused_optimizer.param_groups[0]["lr"] = rates[0]
            kernel.emb_module.set_learning_rate(rates[0])
            for name, parameter in kernel.named_parameters_by_table():
                self.embedding_bags[name].weight = parameter.requires_grad_(progress[name][2])
        self.train(self.training)
        # TorchRec would go on skipping the permutation of features if its first plan needed none.
        self._has_features_permute = True

    def _progress(self) -> dict[str, tuple[int, float, bool]]:
        """For each table on any rank: its count of steps, its rate, and whether it is trained."""
        own = {
            name: (int(kernel.emb_module.bags.step), kernel.emb_module.get_learning_rate(), parameter.requires_grad)
            for kernel in _kernels_in(self._lookups)
            for name, parameter in kernel.named_parameters_by_table()
        }
        gathered: list[Any] = [None] * self._env.world_size
        dist.all_gather_object(gathered, own, self._env.process_group)
        return {name: value for each in gathered for name, value in each.items()}


class _ShardedSequences(_Sharded, embedding.ShardedEmbeddingCollection):
    _holders, _kernel = "embeddings", ("BatchedFusedEmbedding", _SequenceKernel)


class _Sharder:
    def __init__(self, *arguments: Any, keys: Mapping[str, Keys] | None = None, **options: Any) -> None:
        """`keys` makes the tables of these names keyed, and their `num_embeddings` a capacity over all ranks."""
        super().__init__(*arguments, **options)
        self._keys = keys_by_name(keys, list(keys or ()))

    def sharding_types(self, compute_device_type: str) -> list[str]:
        """The planner asks for all tables at once."""
        return _KEYED_SHARDINGS if self._keys else list(super().sharding_types(compute_device_type))  # type: ignore[misc]

    def _keys_in(self, configs: list[Any]) -> dict[str, Keys]:
        """One sharder may serve several collections."""
        return {config.name: self._keys[config.name] for config in configs if config.name in self._keys}


class EmbeddingBagCollectionSharder(_Sharder, embeddingbag.EmbeddingBagCollectionSharder):
    def shard(self, module: Any, params: Any, env: Any, device: Any = None, module_fqn: str | None = None) -> Any:
        configs = module.embedding_bag_configs()
        theirs = module, params, env, self.fused_params, device, self.qcomm_codecs_registry, module_fqn
        return _ShardedBags(self._keys_in(configs), configs, *theirs, self._sharded_module_order_overwrite)


class EmbeddingCollectionSharder(_Sharder, embedding.EmbeddingCollectionSharder):
    def shard(self, module: Any, params: Any, env: Any, device: Any = None, module_fqn: str | None = None) -> Any:
        configs = module.embedding_configs()
        if self._keys_in(configs) and (self._use_index_dedup or embedding.get_ec_index_dedup()):
            raise ValueError("use_index_dedup takes ids for row numbers, so it cannot be used with keyed tables")
        theirs = module, params, env, self.fused_params, device, self.qcomm_codecs_registry, self._use_index_dedup
        return _ShardedSequences(self._keys_in(configs), configs, *theirs, module_fqn=module_fqn)
