"""FBGEMM's settings in our terms. It does not import FBGEMM, and goes by the names of its enumerations."""

from collections.abc import Mapping
from typing import Any

import torch

from .embedding_bags import EmbeddingBags
from .kinds import OPTIMIZERS
from .options import Optimizer, Table, one_of

_NAMES = {
    "EXACT_SGD": "sgd",
    "SGD": "sgd",
    "EXACT_ADAGRAD": "adagrad",
    "EXACT_ROWWISE_ADAGRAD": "rowwise_adagrad",
    **{name.upper(): name for name in OPTIMIZERS if name.endswith(("adam", "lamb", "lars_sgd", "_ar"))},
}
# By the values of FBGEMM's WeightDecayMode and BoundsCheckMode.
_BY_DECAY_MODE = {3: "counter_adagrad", 4: "cowclip_adagrad", 5: "global_decay_adagrad"}
_BOUNDS = {0: "fail", 3: "trust"}
DTYPES = {"FP32": torch.float32, "FP16": torch.float16, "BF16": torch.bfloat16}


def bounds_of(mode: int) -> str:
    return _BOUNDS.get(mode, "skip")


def optimizer_of(kind: Any, arguments: Mapping[str, Any]) -> Optimizer:
    """`arguments` have the names of FBGEMM's OptimizerArgs, and `gwd_start_iter` and `gwd_lower_bound`."""
    name = _NAMES[one_of("optimizer", kind.name, list(_NAMES))]
    given: dict[str, Any] = dict(arguments, rowwise_bias_correction=arguments.get("use_rowwise_bias_correction"))
    if name == "rowwise_adagrad":
        name = _BY_DECAY_MODE.get(given.get("regularization_mode", 0), name)
        mode = given.get("weight_decay_mode", 0)
        if name == "global_decay_adagrad":
            given.update(start_iter=given.get("gwd_start_iter"), lower_bound=given.get("gwd_lower_bound"))
        elif mode == 0:
            given["weight_decay"] = 0
        else:
            given["decay"] = mode - 1
        # FBGEMM's modes are -1 for equal rates, and then 0, 1 and 2.
        given["learning_rate_mode"] = given.get("learning_rate_mode", -1) + 1
        given["threshold_is_ratio"] = given.get("is_tail_id_thresh_ratio")
    settings = {setting: given[setting] for setting in OPTIMIZERS[name].settings if given.get(setting) is not None}
    return Optimizer(name, **settings)


def from_fbgemm(module: Any) -> EmbeddingBags:
    """A module with a copy of the weights, optimizer and state of a SplitTableBatchedEmbeddingBagsCodegen."""
    if not hasattr(module, "optimizer_args"):
        raise ValueError(f"module must be FBGEMM's SplitTableBatchedEmbeddingBagsCodegen, not {type(module).__name__}")
    module.flush()
    arguments = module.optimizer_args._asdict() | {
        "gwd_start_iter": module.gwd_start_iter,
        "gwd_lower_bound": module.gwd_lower_bound,
        "max_counter_update_freq": max(module._max_counter_update_freq, 1),
    }
    on_host = ("MANAGED", "MANAGED_CACHING")
    names = module.table_names or [None] * len(module.embedding_specs)
    bags = EmbeddingBags(
        [
            Table(rows, dim, name, cache_rows=max(rows // 5, 1) if place.name in on_host else 0)
            for (rows, dim, place, _), name in zip(module.embedding_specs, names, strict=True)
        ],
        optimizer_of(module.optimizer, arguments),
        module.get_learning_rate(),
        features=module.feature_table_map,
        pooling=module.pooling_mode.name.lower().replace("none", "sequence"),
        bounds=bounds_of(module.bounds_check_mode_int),
        dtype=DTYPES[one_of("weights_precision", module.weights_precision.name, list(DTYPES))],
        output_dtype={0: torch.float32, 1: torch.float16, 5: torch.bfloat16}[module.output_dtype],
        device=module.current_device,
        stochastic_rounding=arguments["stochastic_rounding"],
        max_gradient=arguments["max_gradient"] if arguments["gradient_clipping"] else 0,
    )
    states = module.split_optimizer_states() if bags.optimizer_state(0) else [()] * len(names)
    for number, (table, weights) in enumerate(zip(bags.tables(), module.split_embedding_weights(), strict=True)):
        table.detach().copy_(weights)
        # The slots are in the same order, though FBGEMM has Adam's count of updates only where it is used.
        for slot, saved in zip(bags.optimizer_state(number).values(), states[number], strict=False):
            slot.copy_(saved.view_as(slot))
    bags.step.fill_(max(int(module.iter), int(module.iter_cpu)))
    if hasattr(bags, "max_counter"):
        bags.get_buffer("max_counter").fill_(float(module.max_counter))
    return bags
