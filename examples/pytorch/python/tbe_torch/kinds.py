"""The C++ types that the package can compile, and the text that exports their functions. It needs no PyTorch."""

import hashlib
from dataclasses import dataclass


@dataclass(frozen=True)
class OptimizerKind:
    name: str
    type: str
    # The members that Python may set, beside `lr`.
    settings: tuple[str, ...] = ()
    # The definition of a user's own type.
    source: str = ""

    def configured(self) -> str:
        return f"Configured<{', '.join([self.type, *(f'&{self.type}::{name}' for name in self.settings)])}>"


_ADAM = "beta1 beta2 eps weight_decay"
_COUNTER = "eps weight_decay decay counter_halflife"
OPTIMIZERS = {
    name: OptimizerKind(name, f"tbe::{name.title().replace('_', '').replace('clip', 'Clip')}", tuple(settings.split()))
    for name, settings in {
        "sgd": "",
        "adagrad": "eps initial_accumulator",
        "rowwise_adagrad": "eps weight_decay max_norm decay",
        "adam": f"{_ADAM} rowwise_bias_correction",
        "partial_rowwise_adam": _ADAM,
        "lamb": _ADAM,
        "partial_rowwise_lamb": _ADAM,
        "lars_sgd": "momentum eta weight_decay",
        "rowwise_rmsprop_ar": "eps ema_beta ar_alpha min_shrinkage",
        "ftrl": "beta l1 l2",
        "counter_adagrad": f"{_COUNTER} adjustment_iter learning_rate_mode adjustment_ub tail_id_threshold"
        " threshold_is_ratio max_counter_update_freq",
        "cowclip_adagrad": f"{_COUNTER} weight_norm_coefficient lower_bound",
        "global_decay_adagrad": "eps weight_decay start_iter lower_bound",
    }.items()
}
ELEMENTS = {"fp32": "float", "fp16": "tbe::Half", "bf16": "tbe::BFloat16"}


@dataclass(frozen=True)
class Unit:
    """Functions that are compiled together: the static members of one C++ type."""

    header: str
    type: str
    functions: tuple[str, ...]
    source: str = ""

    def symbol(self, function: str) -> str:
        return f"{function}_{hashlib.sha256((self.source + self.type).encode()).hexdigest()[:16]}"

    def text(self) -> str:
        exports = [f"TBE_TORCH_EXPORT({self.symbol(name)}, &{self.type}::{name})" for name in self.functions]
        return "\n".join([f'#include "{self.header}"', self.source, "namespace tbe_torch {", *exports, "}\n"])


@dataclass(frozen=True)
class OwnerKind:
    """Ids are always int64. An `element` of "quantized" makes a server."""

    element: str = "fp32"
    optimizers: tuple[OptimizerKind, ...] = (OPTIMIZERS["sgd"],)
    # Tables differ in their optimizer or its settings.
    per_table: bool = False
    pooling: str = "SumOrMean"
    output: str = "fp32"

    def units(self) -> list[Unit]:
        """The first has what every user needs."""
        output, source = ELEMENTS[self.output], "\n".join(kind.source for kind in self.optimizers if kind.source)
        shared = "create destroy forward update_rows gather_rows key_counts read_keys write_keys flush synchronize"
        if self.element == "quantized":
            header, owner = "server.hpp", f"Server<{self.pooling}, {output}>"
            parts = {owner: [f"{shared} quantize"], f"Files<{owner}>": ["save load load_delta"]}
        else:
            listed = ", ".join(kind.configured() for kind in self.optimizers)
            optimizers = f"{'Mixed' if self.per_table else 'Same'}<{listed}>"
            header, owner = "trainer.hpp", f"Trainer<{ELEMENTS[self.element]}, {optimizers}, {self.pooling}, {output}>"
            sparse = "sparse_backward merge apply measure_result copy_result result_to_dense"
            parts = {
                owner: [f"{shared} read_rows weight_gradient backward {sparse}"],
                f"Files<{owner}>": ["save load save_delta"],
            }
        parts[owner].append("erase")
        return [
            Unit(header if name == owner else "files.hpp", name, tuple(names.split()), source)
            for name, lists in parts.items()
            for names in lists
        ]


def slots_unit(kind: OptimizerKind) -> Unit:
    return Unit("optimizers.hpp", kind.configured(), ("slots",), kind.source)


def permute_unit(element: str) -> Unit:
    return Unit("permute.hpp", f"Permuter<{ELEMENTS[element]}>", ("permute",))


INDEX_UNIT = Unit("tables.hpp", "Indexes", ("index_bytes",))


def units_built_ahead() -> list[list[Unit]]:
    """One list for each library. The types in a list share most of their kernels."""

    def owner(element: str, optimizer: str = "rowwise_adagrad") -> Unit:
        return OwnerKind(element, (OPTIMIZERS[optimizer],)).units()[0]

    small = [INDEX_UNIT, *map(slots_unit, OPTIMIZERS.values()), *map(permute_unit, ELEMENTS)]
    fp32 = [owner("fp32", optimizer) for optimizer in ("sgd", "adagrad", "rowwise_adagrad", "adam")]
    return [fp32, [owner("fp16"), owner("bf16"), *small]]
