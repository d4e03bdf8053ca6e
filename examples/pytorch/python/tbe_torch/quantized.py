"""Tables for serving."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from . import native
from .drop_ins import bags_of
from .embedding_bags import EmbeddingBags, formats_of
from .interface import FileCall, TableCall
from .native import view_of
from .options import Table, tables_of
from .spec import POOLINGS, layout_of, row_bytes
from .tables import Path, Tables

Self = TypeVar("Self", bound="QuantizedEmbeddingBags")
Formats = str | Sequence[str]
_FLOATS_AT_ONCE = 1 << 22


class QuantizedEmbeddingBags(Tables):
    """Lookups as in EmbeddingBags, in tables of bytes that start as zeros. `formats` is one for all, or a list."""

    def __init__(
        self,
        tables: Sequence[tuple[int, int] | Table],
        formats: Formats = "int8",
        *,
        features: Sequence[int] | None = None,
        pooling: str | Sequence[str | int] = "sum",
        bounds: str = "fail",
        output_dtype: torch.dtype = torch.float32,
        device: torch.device | str | None = None,
    ) -> None:
        spec = layout_of(tables_of(tables), features, pooling)
        spec = replace(spec, formats=formats_of(formats, len(spec.tables)))
        super().__init__(spec, bounds, output_dtype, device)
        for number, (table, row_format) in enumerate(zip(spec.tables, spec.formats, strict=True)):
            shape = table.rows, row_bytes(row_format, table.dim)
            self.register_buffer(f"table_{number}", torch.zeros(shape, dtype=torch.uint8, **self._place_of(number)))
        self._hold()

    @classmethod
    def from_float(cls, bags: nn.Module, formats: Formats = "int8") -> "QuantizedEmbeddingBags":
        """Quantizes a copy of the tables, with their keys. The result takes the same inputs as the module does.

        To follow deltas, `load` a checkpoint instead.
        """
        if isinstance(bags, EmbeddingBags):
            return cls._copy_of([bags], formats)
        if isinstance(bags, nn.EmbeddingBag | nn.Embedding):
            return _ServedEmbedding.of(bags, formats)
        if hasattr(type(bags), "_served"):
            served: QuantizedEmbeddingBags = bags._served(formats)  # type: ignore[operator]
            return served
        raise ValueError(f"from_float takes a module of tbe_torch that has tables, not {type(bags).__name__}")

    def load_delta(self, path: Path) -> None:
        """Applies the next delta. No lookup may run meanwhile."""
        self._call_on_files("load_delta", [path], FileCall())
        self._engine.note_change()

    @classmethod
    def _copy_of(cls: type[Self], sources: Sequence[EmbeddingBags], formats: Formats) -> Self:
        """One module with the tables of all."""
        names = {number: name for name, number in POOLINGS.items()}
        tables: list[Table] = []
        features, poolings = [], []
        for spec in (source._engine.spec for source in sources):
            features += [len(tables) + table for table in spec.features]
            poolings += [names.get(own, own) for own in spec.poolings]
            tables += spec.tables
        first = sources[0]
        options: dict[str, Any] = {"bounds": first.bounds, "output_dtype": first.output_dtype}
        options["pooling"] = poolings if first._engine.spec.pools else "sequence"
        served = cls(tables, formats, features=features, device=first._handle.device, **options)
        places = [(source, number) for source in sources for number in range(len(source._table_names))]
        for table, (source, number) in enumerate(places):
            served._quantize(table, source, number)
        served.synchronize()
        return served

    def _quantize(self, table: int, source: EmbeddingBags, number: int) -> None:
        trainer, server, described = source._owner(), self._owner(), self._engine.spec.tables[table]
        if described.keys:
            self._engine.take_keys(table, trainer.read_keys(number))
        rows, device = max(_FLOATS_AT_ONCE // described.dim, 1), server.device
        for first in range(0, described.rows, rows):
            part = torch.empty(min(rows, described.rows - first), described.dim, dtype=torch.float32, device="cpu")
            trainer.call("read_rows", TableCall(number, view_of(part), native.on(device), first))
            part = part.to(device)
            server.call("quantize", TableCall(table, view_of(part), native.on(device), first))


class _ServedEmbedding(QuantizedEmbeddingBags):
    """It takes the inputs of an EmbeddingBag or of an Embedding."""

    include_last_offset: bool | None

    @classmethod
    def of(cls, module: nn.EmbeddingBag | nn.Embedding, formats: Formats) -> "_ServedEmbedding":
        weight = module.weight.detach().float().contiguous()
        if module.max_norm is not None:
            weight = weight.renorm(module.norm_type, 0, module.max_norm)
        # An Embedding gives its padding row as it is.
        pooling, padding_idx = (
            (module.mode, module.padding_idx) if isinstance(module, nn.EmbeddingBag) else ("sequence", None)
        )
        table = Table(weight.shape[0], weight.shape[1], padding_idx=padding_idx)
        dtype = module.weight.dtype if module.weight.element_size() == 2 else torch.float32
        source = EmbeddingBags([table], None, pooling=pooling, output_dtype=dtype, device="meta")
        source.load_state_dict({"table_0": weight}, assign=True)
        served = cls._copy_of([source], formats)
        served.include_last_offset = getattr(module, "include_last_offset", None)
        return served

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:  # type: ignore[override]
        if self.include_last_offset is None:
            rows = super().forward(*bags_of(input.reshape(1, input.numel()), None, False))
            return rows.view(*input.shape, rows.shape[1])
        weights = None if per_sample_weights is None else per_sample_weights.reshape(-1)
        return super().forward(*bags_of(input, offsets, self.include_last_offset), weights)
