"""What is compared, and what a measurement of it holds. A case is a workload of ../workloads.cpp and a variant."""

from typing import NamedTuple, TypedDict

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
# The most that a step may take, as a multiple of its workload's plain step. A clipped one moves its distinct rows eight
# times, where a plain one moves them three times.
BESIDE_PLAIN = {
    **dict.fromkeys(["gpu-uniform:keyed", "gpu-skewed:keyed", "gpu-mlperf:keyed"], 1.15),
    "gpu-million:keyed_churning": 1.5,
    **dict.fromkeys(["gpu-uniform:clipped", "gpu-mlperf:clipped"], 3.0),
}
# Each cached case, and the case in which FBGEMM's step is timed. FBGEMM has no keys.
CACHED = {
    **{case: case for case in ("gpu-host:cached", "gpu-host:prefetch", "gpu-million:prefetch")},
    "gpu-million:keyed_churning+cached": "gpu-million:prefetch",
}


class Published(NamedTuple):
    """Milliseconds for a step on an H100: our aim, and what NVIDIA's recsys-examples give for a peer."""

    aim: float
    peer: str
    peer_ms: float


PUBLIC = {
    "gpu-public:sequence+sgd": Published(0.8, "FBGEMM", 0.96),
    "gpu-public:sequence+adam": Published(1.1, "FBGEMM", 1.35),
    "gpu-public:sequence+sgd+keyed": Published(1.0, "DynamicEmb", 1.92),
}
# These take hundreds of gigabytes on the host, so they are measured only when named.
PUBLIC_ON_HOST = {
    "gpu-public-host:sequence+sgd+prefetch": Published(2.1, "FBGEMM", 4.15),
    "gpu-public-host:sequence+adam+prefetch": Published(6.0, "FBGEMM", 14.37),
}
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
STANDARD = [*TRAINING, *QUANTIZED, "gpu-million", *BESIDE_PLAIN, *CACHED, *PUBLIC, MISSING, *OTHERS]

FORMATS = ["int8", "int4", "int2", "fp8"]
KEYS = ["keyed", "keyed_evicting", "keyed_churning"]
ON_HOST = ["managed", "cached", "prefetch"]
# Under these words forward does some of backward's work, so only their sum compares.
WHOLE_STEPS = ["overlap", "prefetch", *KEYS]
# FBGEMM has no rows for keys that it has never seen, and cannot clip by the norm of all tables.
WITHOUT_PEER = ["keyed_evicting", "keyed_churning", "clipped"]
# The bytes that a weight and its optimizer state take, where they are not 4. The formats' are upper bounds.
WEIGHT_BYTES = {"adam": 12, "fp16": 2, **dict.fromkeys(FORMATS, 1)}
WORDS = ["adagrad", "sgd", "adam", "fp16", "sequence", "overlap", "clipped", *ON_HOST, *KEYS, *FORMATS]
JOINED = [
    *(f"sequence+{optimizer}{rest}" for optimizer in ("sgd", "adam") for rest in ("", "+keyed", "+prefetch")),
    *(f"{keys}+cached" for keys in KEYS),
]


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
    # The tables were given this many times fewer rows, to fit their memory.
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
    if (variant or "adagrad") not in (allowed := FORMATS if updates else WORDS + JOINED):
        raise ValueError(f"{case}: the variant must be one of {', '.join(allowed)}")
    return workload, variant or "adagrad", updates
