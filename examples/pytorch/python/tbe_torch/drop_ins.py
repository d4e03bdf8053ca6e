"""Replacements for nn.EmbeddingBag and nn.Embedding. They use our kernels where those pay, and PyTorch's elsewhere."""

import contextlib
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from . import internals, native
from .batch import Batch
from .interface import LookupCall
from .operators import NoSecondDerivative
from .options import ELEMENTS, Table
from .owner import Owner, forms_of
from .spec import layout_of

# With fewer ids our kernels save less than a call from Python costs. They save least on a sparse gradient and on
# an Embedding.
_LEAST_IDS, _LEAST_IDS_FOR_LITTLE_GAIN = 2048, 32768
_FIRST = frozenset([0])
# The owners of each weight's memory, by their pooling and their padding row.
_OWNERS: "weakref.WeakKeyDictionary[torch.UntypedStorage, dict[Any, Owner]]" = weakref.WeakKeyDictionary()


def _is_large(ids: Tensor, little_gain: bool) -> bool:
    """A tracer is not asked for the size, which would become part of its graph."""
    least = _LEAST_IDS_FOR_LITTLE_GAIN if little_gain else _LEAST_IDS
    return type(ids) is Tensor and not internals.is_tracing() and ids.numel() >= least


def _fits(weight: Tensor, ids: Tensor) -> bool:
    """Whether our kernels give what PyTorch's would, and nothing needs to see PyTorch's."""
    if internals.is_watched(ids) or internals.is_transformed() or torch.overrides.has_torch_function((weight, ids)):
        return False
    if type(weight) not in (Tensor, nn.Parameter) or not weight.is_cpu or not ids.is_cpu or ids.is_nested:
        return False
    if weight.dtype not in ELEMENTS or weight.layout != torch.strided or weight.dim() != 2 or not weight.numel():
        return False
    # We would take -1 for no row.
    has_rows = weight.stride(1) == 1 and weight.stride(0) >= weight.shape[1] and weight.shape[1] <= 2**20
    return has_rows and ids.dtype in (torch.int32, torch.int64) and int(ids.min()) >= 0


def _owner_of(weight: Tensor, pooling: str, padding_idx: int | None = None) -> Owner:
    owners, key = _OWNERS.setdefault(weight.untyped_storage(), {}), (weight.storage_offset(), pooling, padding_idx)
    if key not in owners or owners[key].forms != forms_of([weight]):
        rows, dim = weight.shape
        table = Table(rows, dim, "weight", None if padding_idx is None else padding_idx % rows)
        owners[key] = Owner(layout_of((table,), None, pooling), [weight], native.CPU)
    return owners[key]


def _weight_gradient(owner: Owner, call: LookupCall, gradient: Tensor, sparse: bool) -> Tensor:
    total = owner.sparse_backward(call, gradient.float(), _FIRST)
    return total.sparse(0) if sparse else owner.to_dense([total]).view(owner.spec.tables[0].rows, -1)


class _Bags(NamedTuple):
    owner: Owner
    batch: Batch
    sparse: bool


class _Pooled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bags: _Bags, weight: Tensor, weights: Tensor | None) -> Tensor:
        ctx.bags, batch = bags, bags.batch
        ctx.save_for_backward(batch.indices, batch.offsets, weights, weight if ctx.needs_input_grad[2] else None)
        return bags.owner.forward(batch.call(native.CPU), (len(batch.offsets) - 1, weight.shape[1]))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (owner, batch, sparse), (_, _, weights, weight) = ctx.bags, ctx.saved_tensors
        call, plain = batch.call(native.CPU), gradient.detach()
        results = [_weight_gradient(owner, call, plain, sparse) if ctx.needs_input_grad[1] else None, None]
        if weight is not None:
            padding_idx = owner.spec.tables[0].padding_idx
            results[1] = _owner_of(weight, "sum", padding_idx).weight_gradient(call, plain)
        if torch.is_grad_enabled():
            results = [
                own if own is None else NoSecondDerivative.apply(own, gradient, weights, weight) for own in results
            ]
        return None, *results


def bags_of(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, Tensor]:
    """The flat ids, and offsets that end with the end of the last bag."""
    if input.dim() == 2 and offsets is None:
        return input.reshape(-1), torch.arange(input.shape[0] + 1, device=input.device) * input.shape[1]
    if input.dim() != 1 or offsets is None or offsets.dim() != 1:
        raise ValueError("input must have two dimensions and no offsets, or one dimension and offsets of one dimension")
    return input, offsets if include_last_offset else torch.cat([offsets, offsets.new_full((1,), input.shape[0])])


class EmbeddingBag(nn.EmbeddingBag):
    """It has the arguments, the `weight` and the results of nn.EmbeddingBag."""

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        weight = self.weight
        if not internals.is_scripting():  # noqa: SIM102
            if _is_large(input, self.sparse):
                output = self._by_our_kernels(weight, input, offsets, per_sample_weights)
                if output is not None:
                    return output
        return nn.functional.embedding_bag(
            input,
            weight,
            offsets,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.mode,
            self.sparse,
            per_sample_weights,
            # With a matrix of ids, PyTorch 2.6 would drop the last bag.
            self.include_last_offset and offsets is not None,
            self.padding_idx,
        )

    @torch.jit.unused
    def _by_our_kernels(
        self, weight: Tensor, input: Tensor, offsets: Tensor | None, weights: Tensor | None
    ) -> Tensor | None:
        """None for whatever PyTorch is to do. That includes bad input, so the errors are its own."""
        trains = torch.is_grad_enabled() and (weight.requires_grad or (weights is not None and weights.requires_grad))
        # PyTorch's lookup of plain sums and means is as fast as ours.
        pays = trains or self.mode == "max" or self.padding_idx is not None
        if not pays or self.max_norm is not None or self.scale_grad_by_freq or not _fits(weight, input):
            return None
        # Our gradient of a maximum reads the rows again, and PyTorch lets those change before backward.
        if self.mode not in (("sum", "mean") if trains or self.sparse else ("sum", "mean", "max")):
            return None
        if weights is not None and (
            self.mode != "sum" or (weights.shape, weights.dtype) != (input.shape, weight.dtype)
        ):
            return None
        if any(own is not None and internals.is_watched(own.data) for own in (offsets, weights)):
            return None
        try:
            ids, edges = bags_of(input, offsets, self.include_last_offset)
            if len(edges) < 2 or int(edges[0]) != 0 or int(edges[-1]) != len(ids):
                return None
            batch = Batch(ids, edges, None if weights is None else weights.reshape(-1))
            owner = _owner_of(weight, self.mode, self.padding_idx)
            if trains:
                output: Tensor = _Pooled.apply(_Bags(owner, batch, self.sparse), weight, batch.weights)
            else:
                output = owner.forward(batch.call(native.CPU), (len(edges) - 1, weight.shape[1]))
        except (RuntimeError, ValueError):
            return None
        return output.to(weight.dtype)


class _Rows(torch.autograd.Function):
    """PyTorch's own lookup, with our gradient."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, ids: Tensor, padding_idx: int | None) -> Tensor:
        ctx.owner = _owner_of(weight, "sequence", padding_idx)
        ctx.save_for_backward(ids)
        return torch.embedding(weight, ids)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (ids,), table = ctx.saved_tensors, ctx.owner.spec.tables[0]
        if torch.is_grad_enabled() or internals.is_watched(gradient) or internals.is_transformed():
            padding_idx = -1 if table.padding_idx is None else table.padding_idx
            return torch.ops.aten.embedding_backward(gradient, ids, table.rows, padding_idx, False, False), None, None
        call = Batch(ids.reshape(-1), ids.new_tensor([0, ids.numel()])).call(native.CPU)
        return _weight_gradient(ctx.owner, call, gradient.reshape(-1, table.dim), False), None, None


class Embedding(nn.Embedding):
    """It has the arguments, the `weight` and the results of nn.Embedding."""

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if not internals.is_scripting():  # noqa: SIM102
            if _is_large(input, True):
                output = self._by_our_kernels(weight, input)
                if output is not None:
                    return output
        return nn.functional.embedding(
            input, weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )

    @torch.jit.unused
    def _by_our_kernels(self, weight: Tensor, input: Tensor) -> Tensor | None:
        is_plain = self.max_norm is None and not self.scale_grad_by_freq and not self.sparse
        if not is_plain or not (torch.is_grad_enabled() and weight.requires_grad) or not _fits(weight, input):
            return None
        output: Tensor = _Rows.apply(weight, input, self.padding_idx)
        return output


class _ForPyTorchsQuantizer:
    """PyTorch's quantizer takes only its own exact types."""

    @staticmethod
    def from_float(module: nn.Module, **options: Any) -> Any:
        kind = nn.EmbeddingBag if isinstance(module, nn.EmbeddingBag) else nn.Embedding
        plain = kind.__new__(kind)
        vars(plain).update(vars(module))
        return quantization_mappings.DEFAULT_DYNAMIC_QUANT_MODULE_MAPPINGS[kind].from_float(plain, **options)


# PyTorch plans to remove its quantizer.
with contextlib.suppress(ImportError):
    from torch.ao.quantization import quantization_mappings

    _OURS: dict[Any, Any] = dict.fromkeys([EmbeddingBag, Embedding], _ForPyTorchsQuantizer)
    quantization_mappings.DEFAULT_DYNAMIC_QUANT_MODULE_MAPPINGS.update(_OURS)
    quantization_mappings.DEFAULT_STATIC_QUANT_MODULE_MAPPINGS.update(_OURS)
