"""Time by kernel, from PyTorch's profiler, which sees the kernels of every library in the process."""

import traceback
from collections import defaultdict
from collections.abc import Callable

import torch
from ours import BATCH_COUNT
from report import kernel_name


def time_by_kernel(queue: Callable[[int], None], device: str) -> dict[str, float]:
    """Microseconds a call. It is empty where the profiler cannot run, which must not cost the other figures."""
    kind = device.upper()
    times: dict[str, float] = defaultdict(float)
    try:
        with torch.profiler.profile(activities=[getattr(torch.profiler.ProfilerActivity, kind)]) as profile:
            for batch in range(BATCH_COUNT):
                queue(batch)
            if device == "cuda":
                torch.cuda.synchronize()
        for event in profile.events() or []:
            # The others are the host's calls to the CUDA runtime.
            if event.device_type.name == kind:
                times[kernel_name(event.name)] += event.time_range.elapsed_us() / BATCH_COUNT
    except RuntimeError:
        traceback.print_exc()
        return {}
    return dict(times)
