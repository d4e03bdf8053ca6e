"""Tables for serving."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from . import native
from .embedding_bags import EmbeddingBags, formats_of
from .engine import changed
from .interface import FileCall, TableCall, view_of
from .options import Table, tables_of
from .spec import POOLINGS, layout_of, row_bytes
from .tables import Path, Tables

_FLOATS_AT_ONCE = 1 << 22


class QuantizedEmbeddingBags(Tables):
    """Lookups as in EmbeddingBags, in tables of bytes that start as zeros. `formats` is one for all, or a list."""

    def __init__(
        self,
        tables: Sequence[tuple[int, int] | Table],
        formats: str | Sequence[str] = "int8",
        *,
        features: Sequence[int] | None = None,
        pooling: str | Sequence[str | int] = "sum",
        bounds: str = "fail",
        output_dtype: torch.dtype = torch.float32,
        device: torch.device | str | None = None,
    ) -> None:
        spec = layout_of(tables_of(tables), features, pooling)
        spec = replace(spec, formats=formats_of(formats, len(spec.tables)))
        super().__init__(spec, bounds, output_dtype)
        place = torch.empty(0, device=device).device
        for number, (table, row_format) in enumerate(zip(spec.tables, spec.formats, strict=True)):
            shape = table.rows, row_bytes(row_format, table.dim)
            self._add_buffer(
                f"table_{number}", torch.zeros(shape, dtype=torch.uint8, **self._device_of(number, place)), number
            )
        self._add_records(place)

    @classmethod
    def from_float(cls, bags: EmbeddingBags, formats: str | Sequence[str] = "int8") -> "QuantizedEmbeddingBags":
        """Quantizes a copy of the tables, with their keys. To follow deltas, `load` a checkpoint instead."""
        spec, names = bags._engine.spec, {number: name for name, number in POOLINGS.items()}
        pooling = [names.get(own, own) for own in spec.poolings] if spec.pools else "sequence"
        device, dtype = bags.get_buffer("_place").device, spec.output_dtype
        served = cls(
            spec.tables,
            formats,
            features=spec.features,
            pooling=pooling,
            bounds=bags.bounds,
            output_dtype=dtype,
            device=device,
        )
        keys = {name: words for name, words in bags.state_dict().items() if name.endswith("_keys")}
        served.load_state_dict(keys, strict=False)
        trainer, server = bags._owner(), served._owner()
        scalars = trainer.scalars(*bags._memory()[1:])
        for number, table in enumerate(spec.tables):
            rows = max(_FLOATS_AT_ONCE // table.dim, 1)
            for first in range(0, table.rows, rows):
                part = torch.empty(min(rows, table.rows - first), table.dim, dtype=torch.float32, device="cpu")
                trainer.call("read_rows", TableCall(number, first, view_of(part), native.on(device), scalars))
                part = part.to(device)
                server.call("quantize", TableCall(number, first, view_of(part), native.on(device)))
        served.synchronize()
        return served

    def load_delta(self, path: Path) -> None:
        """Applies the next delta. No lookup may run meanwhile."""
        self._call_on_files("load_delta", [path], FileCall())
        changed(self._memory())
