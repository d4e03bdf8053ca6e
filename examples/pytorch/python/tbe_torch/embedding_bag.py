"""A replacement for nn.EmbeddingBag."""

import functools
from dataclasses import replace
from typing import Any

import torch
import torch.fx
from torch import Tensor, nn

from .engine import engine_for
from .lookup import look_up
from .options import ELEMENTS, Table, one_of
from .spec import Spec, layout_of


@functools.cache
def _model(rows: int, dim: int, options: tuple[Any, ...]) -> str:
    mode, padding_idx, sparse, dtype = options
    spec: Spec = layout_of((Table(rows, dim, "weight", padding_idx),), None, mode)
    return engine_for(replace(spec, sparse=sparse, output=ELEMENTS[dtype])).name


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, Tensor]:
    """The flat ids, and offsets that end with the end of the last bag."""
    if input.is_nested:
        return input.values(), input.offsets()  # type: ignore[attr-defined]
    if input.dim() == 2:
        if offsets is not None:
            raise ValueError("if input is 2D, then offsets has to be None, as input is a batch of bags of one length")
        return input.reshape(-1), torch.arange(input.shape[0] + 1, device=input.device) * input.shape[1]
    if input.dim() != 1:
        raise ValueError(f"input has to be 1D or 2D Tensor, but got Tensor of dimension {input.dim()}")
    if offsets is None or offsets.dim() != 1:
        raise ValueError("offsets has to be a 1D Tensor")
    if offsets.shape[0] > 0:
        torch._assert_async(offsets[0] == 0, "offsets[0] has to be 0: the first bag starts at the first id")
    return input, offsets if include_last_offset else torch.cat([offsets, offsets.new_full((1,), input.shape[0])])


def _embedding_bag(model: str, options: dict[str, Any], weight: Tensor, inputs: tuple[Any, ...]) -> Tensor:
    input, offsets, weights = inputs
    if weights is not None:
        if options["mode"] != "sum":
            raise NotImplementedError("per_sample_weights is only supported for mode='sum'")
        if not input.is_nested and weights.shape != input.shape:
            raise ValueError(f"per_sample_weights must have the same shape as the input, {input.shape}")
        if weights.dtype not in ELEMENTS:
            raise RuntimeError(
                f"per_sample_weights must have the same type as the weight, or be fp32, not {weights.dtype}"
            )
        weights = weights.values() if input.is_nested else weights.reshape(-1)
    indices, offsets = _bags(input, offsets, options["include_last_offset"])
    # tbe would take -1 for no row.
    indices = indices.masked_fill(indices == -1, -2)
    if options["max_norm"] is not None:
        torch.embedding_renorm_(weight.detach(), indices, options["max_norm"], options["norm_type"])
    if options["scale_grad_by_freq"]:
        ones = torch.ones_like(indices, dtype=torch.float32)
        counts = ones.new_zeros(weight.shape[0]).index_add_(0, indices, ones).clamp_(min=1)
        weight = weight.detach() + (weight - weight.detach()) / counts[:, None].to(weight.dtype)
    table = weight if weight.stride(1) == 1 and weight.stride(0) >= weight.shape[1] else weight.contiguous()
    return look_up((model, "fail"), ([table], [], [None, None, None], None), (indices, offsets, weights, None))


torch.fx.wrap("_embedding_bag")


class EmbeddingBag(nn.EmbeddingBag):
    """It has the arguments, the conventions and the `weight` of nn.EmbeddingBag, in fp32, fp16 or bf16."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        one_of("mode", self.mode, ("sum", "mean", "max"))
        if self.mode == "max" and (self.sparse or self.scale_grad_by_freq):
            raise ValueError("mode='max' takes neither sparse nor scale_grad_by_freq")
        if self.sparse and self.scale_grad_by_freq:
            raise ValueError("scale_grad_by_freq does not work with sparse")

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        names = "mode", "include_last_offset", "max_norm", "norm_type", "scale_grad_by_freq"
        options = {name: getattr(self, name) for name in names}
        return _embedding_bag(_name_of(self), options, self.weight, (input, offsets, per_sample_weights))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name_of(module: EmbeddingBag) -> str:
    """Users may change the attributes and the weight at any time, as they may in nn.EmbeddingBag."""
    # Under torch.fx the attribute would be a proxy.
    stored = module._parameters.get("weight")
    weight = module.weight if stored is None else stored
    one_of("the weight's dtype", weight.dtype, list(ELEMENTS))
    return _model(*weight.shape, (module.mode, module.padding_idx, module.sparse, weight.dtype))
