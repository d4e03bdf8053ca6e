"""What is compared, and what a measurement of it holds. A case is a workload of ../workloads.cpp and a variant."""

from typing import TypedDict

TRAINING = [
    "default",
    "gpu-uniform",
    "gpu-skewed",
    "dlrm",
    "gpu-mlperf",
    "gpu-narrow",
    "gpu-onehot",
    "gpu-wide",
    "gpu-d256",
    "gpu-vbe",
    "gpu-long:sequence",
    "gpu-hot",
    "gpu-small",
    "gpu-widths",
    "gpu-uniform:sgd",
    "gpu-uniform:adam",
    "gpu-uniform:fp16",
    "gpu-mlperf:fp16",
]
QUANTIZED = [
    "gpu-uniform:int8",
    "gpu-uniform:int4",
    "gpu-uniform:int2",
    "gpu-skewed:int8",
    "gpu-skewed:int4",
    "gpu-narrow:int8",
    "gpu-mlperf:int4",
]
# The training cases whose ids are uniform and whose rows come from memory, not from the card's cache.
UNIFORM = [case for case in TRAINING if case.partition(":")[0] in ("default", "gpu-uniform", "dlrm", "gpu-d256")]
# No target rests on these.
OTHERS = ["gpu-uniform:int4:update", "gpu-uniform:overlap", "gpu-mlperf:overlap", "gpu-host:managed"]
STANDARD = TRAINING + QUANTIZED + OTHERS

FORMATS = ["int8", "int4", "int2", "fp8"]
# The bytes that a weight and its optimizer state take, in each variant. The formats' are upper bounds.
WEIGHT_BYTES = {
    **dict.fromkeys(["adagrad", "sgd", "sequence", "managed", "overlap"], 4),
    "adam": 12,
    "fp16": 2,
    **dict.fromkeys(FORMATS, 1),
}


class Times(TypedDict):
    """One side's microseconds for one call."""

    device: float
    wall: float
    # The calls waited for the device, so events could not time them alone.
    host_waited: bool
    kernels: dict[str, float]


class Pass(TypedDict):
    ours: Times
    peer: Times | None
    least_bytes: float


class Measurement(TypedDict):
    shape: str
    # The tables were given this many times fewer rows, to fit the card.
    row_divisor: int
    difference: float | None
    # Of a training case: forward, backward and step. Otherwise lookup, or update.
    passes: dict[str, Pass]


class Machine(TypedDict):
    card: str
    copy_rate: float
    peer: str


def parse(case: str) -> tuple[str, str, bool]:
    """The workload, the variant, and whether an in-place update is timed instead of a lookup."""
    workload, _, variant = case.removesuffix(":update").partition(":")
    updates = case.endswith(":update")
    if (variant or "adagrad") not in (allowed := FORMATS if updates else list(WEIGHT_BYTES)):
        raise ValueError(f"{case}: the variant must be one of {', '.join(allowed)}")
    return workload, variant or "adagrad", updates
