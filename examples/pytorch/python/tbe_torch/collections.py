"""Subclasses of TorchRec's EmbeddingBagCollection and EmbeddingCollection that look up with our kernels."""

import contextlib
import types
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
import torch.fx
import torch.quantization
import torchrec
import torchrec.inference.modules
import torchrec.quant.embedding_modules
from torch import Tensor, nn
from torch.ao.quantization.quantize import quantize_dynamic
from torchrec.modules.embedding_modules import get_embedding_names_by_table
from torchrec.sparse.jagged_tensor import JaggedTensor, KeyedTensor
from torchrec.sparse.tensor_dict import maybe_td_to_kjt

from . import internals
from .embedding_bags import EmbeddingBags
from .fbgemm import DTYPES
from .keys import KeyState
from .operators import look_up
from .optimizer import TableOptimizer
from .options import ELEMENTS, Keys, Optimizer, Table, keys_by_name, one_of
from .quantized import Formats, QuantizedEmbeddingBags
from .tables import Tables, cast_of

ByName = str | Optimizer | Mapping[str, str | Optimizer] | None


class _Group(EmbeddingBags):
    """Tables that one call looks up. Each is the `weight` of a module of the collection, and is saved there."""

    _saves_state = False
    _may_be_sharded = True

    def __init__(self, holders: tuple[str, nn.ModuleDict], tables: list[Table], *others: Any, **options: Any) -> None:
        """`holders` are the collection's modules, with their name in it. In a tuple they are not children of this."""
        self._holders, self._names = holders, [str(table.name) for table in tables]
        self._arriving_keys: Mapping[int, KeyState | Tensor] = {}
        super().__init__(tables, *others, **options)

    def _add_tables(self, dtype: torch.dtype) -> None:
        for name in self._names:
            self._holders[1][name].to(dtype)

    def _draw_tables(self) -> None:
        """The collection's configs say how."""

    def _weights(self) -> list[Tensor]:
        return internals.weights_of(self._holders[1], self._names)

    def _place_of_keys(self, table: int) -> tuple[nn.Module, str]:
        return self._holders[1][self._names[table]], "keys"

    def _key_names(self, prefix: str) -> dict[int, str]:
        """`prefix` is the collection's."""
        return {own: f"{prefix}{self._holders[0]}.{self._names[own]}.keys" for own in self._engine.spec.keyed}

    def _take_dtype(self, dtype: torch.dtype) -> None:
        """As in TorchRec, the output stays as it is."""

    def _amend_saved(self, state: dict[str, Any], prefix: str) -> None:
        super()._amend_saved(state, prefix.rpartition("lookups.")[0])

    def _before_load(self, loading: internals.Loading) -> None:
        """Its turn to load comes after that of its tables."""
        names, state = self._key_names(loading.prefix), loading.state
        weights = {number: state.get(f"{name.removesuffix('keys')}weight") for number, name in names.items()}
        fits = all(own is None or own.shape == self._weights()[number].shape for number, own in weights.items())
        keys = self._read_keys(state, names if fits else {})
        self._arriving_keys = keys if loading.assigns else {}
        self._write_keys({} if loading.assigns else keys)

    def _load(self, loading: internals.Loading) -> None:
        self._engine.release()
        self._engine.leave_history()
        self._follow_tables()
        keys, self._arriving_keys = self._arriving_keys, {}
        self._write_keys(keys)


class _Columns(NamedTuple):
    """The features that one module looks up, and their widths."""

    names: list[str]
    dims: list[int]


def _in_order(features: Any, names: list[str]) -> Any:
    keys = features.keys()
    if keys == names:
        return features
    if missing := [name for name in names if name not in keys]:
        raise KeyError(f"the KeyedJaggedTensor has no feature {missing[0]!r}; it has {keys}")
    return features.permute([keys.index(name) for name in names])


def _pool(source: Sequence[Any], features: Any, columns: Sequence[Any], weighted: bool) -> Tensor:
    (names, dims), own = columns, _in_order(features, columns[0])
    weights = own.weights() if weighted else None
    if not own.variable_stride_per_key():
        return look_up(source, (own.values(), own.offsets(), weights, None))
    sizes = own.stride_per_key()
    flat = look_up(source, (own.values(), own.offsets(), weights, sizes))
    blocks = flat.split([size * dim for size, dim in zip(sizes, dims, strict=True)])
    blocks = [block.view(size, dim) for block, size, dim in zip(blocks, sizes, dims, strict=True)]
    if features.inverse_indices_or_none() is not None:
        keys, inverse = features.inverse_indices()
        blocks = [block.index_select(0, inverse[keys.index(name)]) for block, name in zip(blocks, names, strict=True)]
    return torch.cat(blocks, 1)


def _keyed_tensor(parts: list[Tensor], keys: list[str], dims: list[int]) -> Any:
    return KeyedTensor(keys=keys, length_per_key=dims, values=parts[0] if len(parts) == 1 else torch.cat(parts, 1))


def _sequences(source: Sequence[Any], features: Any, names: list[str], need_indices: bool) -> list[Any]:
    own = _in_order(features, names)
    sizes = own.stride_per_key()
    rows = look_up(source, (own.values(), own.offsets(), None, sizes if own.variable_stride_per_key() else None))
    counts = own.length_per_key()
    parts = zip(rows.split(counts), own.lengths().split(sizes), own.values().split(counts), strict=True)
    return [
        JaggedTensor(values, lengths=lengths, weights=ids if need_indices else None) for values, lengths, ids in parts
    ]


torch.fx.wrap("_pool")
torch.fx.wrap("_keyed_tensor")
torch.fx.wrap("_sequences")


torch.fx.wrap("maybe_td_to_kjt")


def _pooled(owner: Any, modules: Sequence[Tables], features: Any) -> Any:
    features = maybe_td_to_kjt(features, None)
    pairs = zip(modules, owner._columns, strict=True)
    parts = [_pool(module._source(features), features, tuple(columns), owner._weighs) for module, columns in pairs]
    return _keyed_tensor(parts, owner._keys, [dim for columns in owner._columns for dim in columns.dims])


def _unpooled(owner: Any, modules: Sequence[Tables], features: Any) -> dict[str, Any]:
    features = maybe_td_to_kjt(features, None)
    outputs: list[Any] = []
    for module, columns in zip(modules, owner._columns, strict=True):
        sequences = _sequences(module._source(features), features, columns.names, owner._gives_ids)
        outputs += [sequences[number] for number in range(len(columns.names))]
    return dict(zip(owner._keys, outputs, strict=True))


class _ServedCollection(QuantizedEmbeddingBags):
    """It takes a KeyedJaggedTensor, and returns what its collection does."""

    def forward(self, features: Any) -> Any:  # type: ignore[override]
        return (_pooled if self._engine.spec.pools else _unpooled)(self, [self], features)


class _Collection(internals.Module):
    """It comes before TorchRec's class among the bases, and takes its tables from that."""

    def _build(self, holders: str, tables: Sequence[Any], optimizer: ByName, options: dict[str, Any]) -> None:
        """Neighbours of one dtype share a lookup."""
        names, keys = [config.name for config in tables], options.pop("keys", None)
        if isinstance(optimizer, Mapping) and set(optimizer) != set(names):
            raise ValueError(f"optimizer must have an entry for each of the tables {names}")
        keyed = keys_by_name(keys, names)
        self._configs = list(tables)
        self._keys = [name for own in get_embedding_names_by_table(list(tables)) for name in own]
        self._columns: list[_Columns] = []
        self._is_fused, self._optimizer = optimizer is not None, None
        self.lookups = nn.ModuleList()
        for data_type, run in groupby(tables, lambda config: config.data_type.name):
            configs = list(run)
            readers = [(number, name) for number, config in enumerate(configs) for name in config.feature_names]
            self._columns.append(
                _Columns([name for _, name in readers], [configs[n].embedding_dim for n, _ in readers])
            )
            poolings = (
                [configs[n].pooling.name.lower() for n, _ in readers] if holders == "embedding_bags" else "sequence"
            )
            group = _Group(
                (holders, self.get_submodule(holders)),  # type: ignore[arg-type]
                [_table(config, names.index(config.name), keyed.get(config.name)) for config in configs],
                [optimizer[config.name] for config in configs] if isinstance(optimizer, Mapping) else optimizer,
                features=[number for number, _ in readers],
                pooling=poolings,
                # TorchRec keeps a table in fp16 until it is quantized to any other type.
                dtype=DTYPES.get(data_type, torch.float16),
                device=self.device,
                **options,
            )
            self.lookups.append(group)

    @property
    def device(self) -> torch.device:
        return next((own.device for own in self.parameters()), None) or torch.device(super().device)  # type: ignore[misc]

    @property
    def fused_optimizer(self) -> torch.optim.Optimizer:
        """The rates and the state of the tables, for schedulers and checkpoints. They go on stepping as they did."""
        if not self._is_fused:
            raise AttributeError("a collection has a fused_optimizer only if it was given an optimizer")
        groups = [group._engine.group for group in self._groups()]
        if self._optimizer is None or any(
            a is not b for a, b in zip(groups, self._optimizer.param_groups, strict=True)
        ):
            self._optimizer = TableOptimizer(self)  # type: ignore[assignment]
        return self._optimizer  # type: ignore[return-value]

    def reset_parameters(self) -> None:
        """Draws new tables, and restarts the optimizer."""
        for group in self._groups() if "lookups" in dict(self.named_children()) else ():
            group.reset_parameters()
        is_pooled = hasattr(self, "embedding_bags")
        holders: Any = self.embedding_bags if is_pooled else self.embeddings
        for config in self.embedding_bag_configs() if is_pooled else self.embedding_configs():  # type: ignore[operator]
            if not holders[config.name].weight.is_meta:
                config.init_fn(holders[config.name].weight)

    def _groups(self) -> list[Any]:
        return list(self.lookups)

    def _suits_our_kernels(self) -> bool:
        """TorchRec's own lookup can take ordinary tables of any types."""
        if self._is_fused:
            return bool(self._columns)
        dtypes = [{table.dtype for table in group._weights()} for group in self._groups()]
        return bool(dtypes) and all(len(own) == 1 and own <= ELEMENTS.keys() for own in dtypes)

    def _served(self, formats: Formats) -> QuantizedEmbeddingBags:
        if not self._columns:
            raise ValueError("this collection has no tables to quantize")
        served = _ServedCollection._copy_of(self._groups(), formats)
        columns = _Columns(*([entry for own in lists for entry in own] for lists in zip(*self._columns, strict=True)))
        served.__dict__.update(_columns=[columns], _keys=self._keys, _weighs=self._weighs, _gives_ids=self._gives_ids)
        return served

    def _convert(self, convert: Callable[[Tensor], Tensor], proceed: Callable[..., Any]) -> None:
        """The tables are converted before the groups that look them up."""
        with contextlib.ExitStack() as stack:
            for group in self._groups():
                if self._is_fused and (dtype := cast_of(convert, group._handle)) is not None:
                    one_of("a table's dtype", dtype, list(ELEMENTS))
                stack.enter_context(group._converting(convert(group._handle.new_empty(0)).device))
            proceed(convert)

    def _load(self, loading: internals.Loading) -> None:
        for group in self._groups():
            group._before_load(loading)
        loading.proceed()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_optimizer": None}


def _table(config: Any, place: int, keys: Keys | None) -> Table:
    return Table(config.num_embeddings, config.embedding_dim, config.name, keys=keys, id=place)


class EmbeddingBagCollection(_Collection, torchrec.EmbeddingBagCollection):
    """`optimizer` may be one for each name, `keys` are Keys by name, and other `options` go to EmbeddingBags."""

    def __init__(
        self,
        tables: Sequence[Any],
        is_weighted: bool = False,
        device: Any = None,
        optimizer: ByName = None,
        **options: Any,
    ) -> None:
        super().__init__(tables, is_weighted, device)
        self._weighs, self._gives_ids = is_weighted, False
        self._build("embedding_bags", tables, optimizer, options)

    def forward(self, features: Any) -> Any:
        """Takes a KeyedJaggedTensor, with its keys in any order, and returns a KeyedTensor."""
        return _pooled(self, self._groups(), features) if self._suits_our_kernels() else super().forward(features)


class EmbeddingCollection(_Collection, torchrec.EmbeddingCollection):
    """`optimizer` may be one for each name, `keys` are Keys by name, and other `options` go to EmbeddingBags."""

    def __init__(
        self,
        tables: Sequence[Any],
        device: Any = None,
        need_indices: bool = False,
        optimizer: ByName = None,
        **options: Any,
    ) -> None:
        theirs = {name: options.pop(name) for name in list(options) if name.startswith("use_gather_select")}
        super().__init__(tables, device, need_indices, **theirs)
        self._weighs, self._gives_ids = False, need_indices
        self._build("embeddings", tables, optimizer, options)

    def forward(self, features: Any) -> Any:
        """Takes a KeyedJaggedTensor, with its keys in any order, and returns a JaggedTensor for each feature."""
        return _unpooled(self, self._groups(), features) if self._suits_our_kernels() else super().forward(features)


class _ForTorchRecsQuantizer:
    """What `quantize_dynamic` is to make of our collections: TorchRec's quantized ones."""

    @staticmethod
    def from_float(module: Any, **options: Any) -> Any:
        if any(group._engine.spec.keyed for group in module._groups()):
            raise ValueError("TorchRec's quantized tables have no keys. Use QuantizedEmbeddingBags.from_float")
        if hasattr(module, "embedding_bags"):
            plain = torchrec.EmbeddingBagCollection(module._configs, module.is_weighted(), torch.device("meta"))
            quantized = torchrec.quant.embedding_modules.EmbeddingBagCollection
        else:
            plain = torchrec.EmbeddingCollection(module._configs, torch.device("meta"), module.need_indices())
            quantized = torchrec.quant.embedding_modules.EmbeddingCollection
        tables = [_as_looked_up(group, n) for group in module._groups() for n in range(len(group._names))]
        plain.load_state_dict(dict(zip(plain.state_dict(), tables, strict=True)), assign=True)
        # TorchRec leaves its settings on the module, under such names.
        settings = {name: own for name, own in vars(module).items() if name == "qconfig" or name.startswith("__")}
        vars(plain).update(settings)
        return quantized.from_float(plain, **options)


def _as_looked_up(group: _Group, number: int) -> Tensor:
    table = group.tables()[number].detach()
    if group._engine.spec.decay_marks() and not table.is_meta:
        return group.gather_rows(number, torch.arange(len(table), device=table.device))
    return table.float() if table.dtype == torch.bfloat16 else table


def _quantize_dynamic(model: nn.Module, qconfig_spec: dict[Any, Any], mapping: dict[Any, Any], **options: Any) -> Any:
    for ours in (EmbeddingBagCollection, EmbeddingCollection):
        if (theirs := ours.__bases__[1]) in qconfig_spec:
            qconfig_spec, mapping = (
                {ours: qconfig_spec[theirs]} | qconfig_spec,
                {ours: _ForTorchRecsQuantizer} | mapping,
            )
    return quantize_dynamic(model, qconfig_spec, mapping=mapping, **options)


# TorchRec's quantizers go by exact types, and would pass over a subclass in silence.
torchrec.inference.modules.DEFAULT_QUANT_MAPPING.update(
    {f"{__name__}.{own.__name__}": _ForTorchRecsQuantizer for own in (EmbeddingBagCollection, EmbeddingCollection)}
)
torchrec.inference.modules.quant = types.SimpleNamespace(
    **vars(torch.quantization) | {"quantize_dynamic": _quantize_dynamic}
)
