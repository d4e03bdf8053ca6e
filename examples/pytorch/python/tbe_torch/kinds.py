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
# Any mix of these is one type, which the wheel has.
COMMON_OPTIMIZERS = tuple(OPTIMIZERS[name] for name in ("sgd", "adagrad", "rowwise_adagrad", "adam"))
ELEMENTS = {"fp32": "float", "fp16": "tbe::Half", "bf16": "tbe::BFloat16"}


@dataclass(frozen=True)
class Unit:
    """Functions that are compiled together: the static members of one C++ type."""

    headers: tuple[str, ...]
    type: str
    functions: tuple[str, ...]
    source: str = ""

    def symbol(self, function: str) -> str:
        return f"{function}_{hashlib.sha256((self.source + self.type).encode()).hexdigest()[:16]}"

    def text(self) -> str:
        exports = [f"TBE_TORCH_EXPORT({self.symbol(name)}, &{self.type}::{name})" for name in self.functions]
        includes = [f'#include "{header}"' for header in self.headers]
        return "\n".join([*includes, self.source, "namespace tbe_torch {", *exports, "}\n"])


@dataclass(frozen=True)
class OwnerKind:
    """Ids are always int64, and outputs fp32. An `element` of "quantized" makes a server."""

    element: str
    pools: bool
    optimizers: tuple[OptimizerKind, ...] = COMMON_OPTIMIZERS

    def units(self) -> list[Unit]:
        """The owner's own functions, and those on files."""
        pooling = "AnyPooling" if self.pools else "tbe::Sequence"
        own = "create destroy forward prefetch update_rows gather_rows erase key_counts read_keys write_keys flush"
        if self.element == "quantized":
            header, owner, source = "server.hpp", f"Server<{pooling}>", ""
            own, on_files = f"{own} synchronize quantize", "save load load_delta"
        else:
            listed = ", ".join(kind.configured() for kind in self.optimizers)
            header, owner = "trainer.hpp", f"Trainer<{ELEMENTS[self.element]}, OneOf<{listed}>, {pooling}>"
            source = "\n".join(dict.fromkeys(kind.source for kind in self.optimizers if kind.source))
            own += " synchronize retune set_frozen read_rows find_keys weight_gradient backward sparse_backward"
            own, on_files = f"{own} apply merge to_dense", "save load save_delta"
        return [
            Unit((header,), owner, tuple(own.split()), source),
            Unit((header, "files.hpp"), f"Files<{owner}>", tuple(on_files.split()), source),
        ]


def slots_unit(kind: OptimizerKind) -> Unit:
    return Unit(("optimizers.hpp",), kind.configured(), ("slots",), kind.source)


def permute_unit(element: str) -> Unit:
    return Unit(("permute.hpp",), f"Permuter<{ELEMENTS[element]}>", ("permute",))


_COMMON = "index_bytes new_plan delete_plan clear_plan new_gradient delete_gradient view_gradient ranks_of_keys"
COMMON_UNIT = Unit(("common.hpp",), "Common", tuple(_COMMON.split()))


def units_built_ahead(jobs: int) -> list[list[Unit]]:
    """One list for each library. Types share much of their code, so one job compiles them all together."""

    def owners(*elements: str) -> list[Unit]:
        return [unit for own in elements for pools in (True, False) for unit in OwnerKind(own, pools).units()]

    small = [COMMON_UNIT, *map(slots_unit, OPTIMIZERS.values()), *map(permute_unit, ELEMENTS)]
    halves = [[*owners("fp32", "quantized"), *small], owners("fp16", "bf16")]
    return halves if jobs > 1 else [halves[0] + halves[1]]
