"""Replacements for TorchRec's EmbeddingBagCollection and EmbeddingCollection. Only their `forward` needs TorchRec."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import torch
import torch.fx
from torch import Tensor, nn

from .embedding_bags import EmbeddingBags
from .lookup import look_up
from .options import Optimizer, Table, one_of

_DTYPES = {"FP32": torch.float32, "FP16": torch.float16, "BF16": torch.bfloat16}
ByName = str | Optimizer | Mapping[str, str | Optimizer] | None


class _Group(EmbeddingBags):
    """Tables that one call looks up. Each lives in a module of the collection, which gives it TorchRec's name."""

    def __init__(self, holders: list[nn.Module], *arguments: Any, **options: Any) -> None:
        object.__setattr__(self, "_holders", holders)
        super().__init__(*arguments, **options)

    def _add_table(self, number: int, table: Tensor) -> None:
        holder: nn.Module = self.__dict__["_holders"][number]
        holder.register_buffer("weight", table) if self._fused else holder.register_parameter(
            "weight", nn.Parameter(table)
        )

    def _weights(self) -> list[Tensor]:
        return [holder.weight for holder in self._holders]  # type: ignore[union-attr]

    def _unsaved_state(self) -> dict[str, Tensor]:
        return dict(self.named_buffers())

    def _save_to_state_dict(self, *_: Any) -> None:
        """The optimizer's state is not among TorchRec's keys. A FusedOptimizer saves it."""

    def _load_from_state_dict(self, *_: Any) -> None:
        self._engine.leave_history()


def _in_order(features: Any, names: list[str]) -> Any:
    keys = features.keys()
    if keys == names:
        return features
    if missing := [name for name in names if name not in keys]:
        raise KeyError(f"the KeyedJaggedTensor has no feature {missing[0]!r}; it has {keys}")
    return features.permute([keys.index(name) for name in names])


def _pool(call: tuple[Any, Any], features: Any, columns: tuple[list[str], list[int]], weighted: bool) -> Tensor:
    (names, dims), own = columns, _in_order(features, columns[0])
    weights = own.weights() if weighted else None
    if not own.variable_stride_per_key():
        return look_up(*call, (own.values(), own.offsets(), weights, None))
    sizes = own.stride_per_key()
    flat = look_up(*call, (own.values(), own.offsets(), weights, sizes))
    blocks = flat.split([size * dim for size, dim in zip(sizes, dims, strict=True)])
    blocks = [block.view(size, dim) for block, size, dim in zip(blocks, sizes, dims, strict=True)]
    if features.inverse_indices_or_none() is not None:
        keys, inverse = features.inverse_indices()
        blocks = [block.index_select(0, inverse[keys.index(name)]) for block, name in zip(blocks, names, strict=True)]
    return torch.cat(blocks, 1)


def _keyed_tensor(parts: list[Tensor], keys: list[str], dims: list[int]) -> Any:
    from torchrec.sparse.jagged_tensor import KeyedTensor

    return KeyedTensor(keys=keys, length_per_key=dims, values=parts[0] if len(parts) == 1 else torch.cat(parts, 1))


def _sequences(call: tuple[Any, Any], features: Any, names: list[str], need_indices: bool) -> list[Any]:
    from torchrec.sparse.jagged_tensor import JaggedTensor

    own = _in_order(features, names)
    sizes = own.stride_per_key()
    rows = look_up(*call, (own.values(), own.offsets(), None, sizes if own.variable_stride_per_key() else None))
    counts = own.length_per_key()
    parts = zip(rows.split(counts), own.lengths().split(sizes), own.values().split(counts), strict=True)
    return [
        JaggedTensor(values, lengths=lengths, weights=ids if need_indices else None) for values, lengths, ids in parts
    ]


torch.fx.wrap("_pool")
torch.fx.wrap("_keyed_tensor")
torch.fx.wrap("_sequences")


class _Collection(nn.Module):
    def _build(self, tables: Sequence[Any], optimizer: ByName, options: dict[str, Any]) -> nn.ModuleDict:
        """Returns the modules that hold the tables. Neighbours of one dtype share a lookup."""
        self._configs = list(tables)
        names = [config.name for config in tables]
        if not names or len(set(names)) != len(names):
            raise ValueError(f"tables must have names of their own, and not be empty: {names}")
        if isinstance(optimizer, Mapping) and set(optimizer) != set(names):
            raise ValueError(f"optimizer must have an entry for each of the tables {names}")
        holders = nn.ModuleDict({name: nn.Module() for name in names})
        features = {config.name: config.feature_names or [config.name] for config in tables}
        uses = Counter(name for own in features.values() for name in own)
        self._keys = [name if uses[name] == 1 else f"{name}@{table}" for table, own in features.items() for name in own]
        self._columns: list[tuple[list[str], list[int]]] = []
        self.lookups = nn.ModuleList()
        for data_type, run in groupby(tables, lambda config: config.data_type.name):
            configs = list(run)
            readers = [(number, name) for number, config in enumerate(configs) for name in features[config.name]]
            self._columns.append(([name for _, name in readers], [configs[own].embedding_dim for own, _ in readers]))
            group = _Group(
                [holders[config.name] for config in configs],
                [Table(config.num_embeddings, config.embedding_dim, config.name) for config in configs],
                [optimizer[config.name] for config in configs] if isinstance(optimizer, Mapping) else optimizer,
                features=[number for number, _ in readers],
                pooling=self._pooling([configs[number] for number, _ in readers]),
                dtype=_DTYPES[one_of("data_type", data_type, list(_DTYPES))],
                **options,
            )
            self.lookups.append(group)
        self._draw_tables()
        return holders

    def reset_parameters(self) -> None:
        for group in self._groups():
            group.reset_parameters()
        self._draw_tables()

    def _pooling(self, readers: list[Any]) -> str | list[str]:
        return "sequence"

    def _groups(self) -> list[Any]:
        return list(self.lookups)

    def _draw_tables(self) -> None:
        with torch.no_grad():
            for config, table in zip(
                self._configs, (own for group in self._groups() for own in group.tables()), strict=True
            ):
                config.init_fn(table)


def _call_of(group: EmbeddingBags) -> tuple[Any, Any]:
    return (group._model, group.bounds), group._tensors()


class EmbeddingBagCollection(_Collection):
    """`tables` are EmbeddingBagConfigs. `optimizer` may be one for each name, and `options` go to EmbeddingBags."""

    def __init__(
        self,
        tables: Sequence[Any],
        is_weighted: bool = False,
        device: Any = None,
        optimizer: ByName = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._is_weighted = is_weighted
        self.embedding_bags = self._build(tables, optimizer, options | {"device": device})

    def forward(self, features: Any) -> Any:
        """Takes a KeyedJaggedTensor, with its keys in any order, and returns a KeyedTensor."""
        groups = zip(self._groups(), self._columns, strict=True)
        parts = [_pool(_call_of(group), features, columns, self._is_weighted) for group, columns in groups]
        return _keyed_tensor(parts, self._keys, [dim for _, dims in self._columns for dim in dims])

    def embedding_bag_configs(self) -> list[Any]:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    def _pooling(self, readers: list[Any]) -> list[str]:
        return [config.pooling.name.lower() for config in readers]


class EmbeddingCollection(_Collection):
    """`tables` are EmbeddingConfigs. `optimizer` may be one for each name, and `options` go to EmbeddingBags."""

    def __init__(
        self,
        tables: Sequence[Any],
        device: Any = None,
        need_indices: bool = False,
        optimizer: ByName = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if len({config.embedding_dim for config in tables}) > 1:
            raise ValueError("all tables must have the same embedding_dim")
        self._need_indices = need_indices
        self.embeddings = self._build(tables, optimizer, options | {"device": device})

    def forward(self, features: Any) -> dict[str, Any]:
        """Takes a KeyedJaggedTensor, with its keys in any order, and returns a JaggedTensor for each feature."""
        outputs: list[Any] = []
        for group, (names, _) in zip(self._groups(), self._columns, strict=True):
            sequences = _sequences(_call_of(group), features, names, self._need_indices)
            outputs += [sequences[number] for number in range(len(names))]
        return dict(zip(self._keys, outputs, strict=True))

    def embedding_configs(self) -> list[Any]:
        return self._configs

    def embedding_dim(self) -> int:
        return int(self._configs[0].embedding_dim)

    def need_indices(self) -> bool:
        return self._need_indices
