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
KEYED = ["gpu-uniform:keyed", "gpu-skewed:keyed", "gpu-mlperf:keyed"]
CACHED = ["gpu-host:cached", "gpu-host:prefetch"]
# Its ids are uniform, so most of them miss the cache.
MISSING = "8x1000000x128x2048x20:prefetch"
# No target rests on these.
OTHERS = [
    "gpu-uniform:int4:update",
    "gpu-uniform:overlap",
    "gpu-mlperf:overlap",
    "gpu-host:managed",
    "gpu-skewed:keyed_evicting",
]
STANDARD = [*TRAINING, *QUANTIZED, *KEYED, *CACHED, MISSING, *OTHERS]

FORMATS = ["int8", "int4", "int2", "fp8"]
# In these variants forward does some of backward's work, so only their sum compares.
WHOLE_STEPS = ["overlap", "prefetch", "keyed", "keyed_evicting"]
# The bytes that a weight and its optimizer state take, in each variant. The formats' are upper bounds.
WEIGHT_BYTES = {
    **dict.fromkeys(["adagrad", "sgd", "sequence", "managed", "cached", *WHOLE_STEPS], 4),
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
    # What a step brings from the host into the caches.
    bytes_to_caches: float
    # Of a training case: forward, backward and step. Otherwise lookup, or update.
    passes: dict[str, Pass]


class Machine(TypedDict):
    card: str
    copy_rate: float
    bus_rate: float
    peer: str


def parse(case: str) -> tuple[str, str, bool]:
    """The workload, the variant, and whether an in-place update is timed instead of a lookup."""
    workload, _, variant = case.removesuffix(":update").partition(":")
    updates = case.endswith(":update")
    if (variant or "adagrad") not in (allowed := FORMATS if updates else list(WEIGHT_BYTES)):
        raise ValueError(f"{case}: the variant must be one of {', '.join(allowed)}")
    return workload, variant or "adagrad", updates
