"""Holds the kernels to their budgets of instructions, loads, launches and registers. Run it under ptxsim.

A budget is for a whole lookup, plan or update, so it holds whatever the kernels are called and however they divide the
work. docs/cuda-kernels.md explains the counts.

usage: check_counts.py BENCHMARKS_BUILD_DIR BUILD_LOG PTX_FILE, where nvcc wrote the log with --resource-usage
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

Launch = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """The arguments of benchmarks/count_cases.cpp."""

    model: str
    dims: tuple[int, ...]
    rows: int = 100_000
    batch_size: int = 2048
    bag_length: int = 20

    def arguments(self) -> list[str]:
        return [self.model, *map(str, (self.rows, self.batch_size, self.bag_length, *self.dims))]

    def lookups(self) -> int:
        return len(self.dims) * self.batch_size * self.bag_length


@dataclass(frozen=True)
class Phase:
    """Some launches, whose counts are given for each lookup."""

    launches: list[Launch]
    lookups: int

    def each(self, *counters: str) -> float:
        return float(sum(launch[counter] for launch in self.launches for counter in counters)) / self.lookups

    @property
    def instructions(self) -> float:
        """CUB's histogram is left out, since its grid fills the GPU however few the ids are."""
        return replace(self, launches=[own for own in self.launches if "SortHistogram" not in own["kernel"]]).each(
            "warp_instructions"
        )

    @property
    def own_launches(self) -> int:
        return sum("cub::" not in launch["kernel"] for launch in self.launches)

    @property
    def serial_instructions(self) -> int:
        """For each of 132 multiprocessors, if a launch's work is even among the blocks of its grid."""
        return sum(launch["warp_instructions"] // min(132, math.prod(launch["grid"])) for launch in self.launches)

    @property
    def sectors(self) -> float:
        return self.each("load_sectors", "store_sectors")

    @property
    def main(self) -> Launch:
        """The launch that loads the most."""
        return max(self.launches, key=lambda launch: int(launch["load_bytes"]))

    @property
    def in_flight(self) -> float:
        return float(self.main["loads_in_flight_hoisted"])


@dataclass(frozen=True)
class Step:
    forward: Phase
    plan: Phase
    update: Phase

    @property
    def backward(self) -> Phase:
        return Phase(self.plan.launches + self.update.launches, self.plan.lookups)


class Checker:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.results: list[bool] = []
        self.forward_kernels: set[str] = set()

    def check(self, name: str, value: float, least: float = 0, most: float = math.inf) -> None:
        self.results.append(least <= value <= most)
        print(f"{'ok  ' if self.results[-1] else 'FAIL'} {name}: {value:.3f}, allowed {least:g} to {most:g}")

    def step(self, case: Case) -> Step:
        phases: list[list[Launch]] = [[] for _ in range(5)]  # The first makes the tables, and the last synchronizes.
        with tempfile.NamedTemporaryFile("r") as stats:
            environment = {**os.environ, "PTXSIM_SMS": "132", "PTXSIM_STATS": stats.name}
            subprocess.run([f"{self.folder}/tbe_counts_cuda", *case.arguments()], env=environment, check=True)
            ended = 0
            for launch in map(json.loads, stats):
                if launch.get("kernel", "").startswith("end_of_phase"):
                    ended += 1
                elif "kernel" in launch:
                    phases[ended].append(launch)
        if case.model in ("keyed", "keyed-full", "cached"):  # Their plan is a prefetch, which comes first.
            return Step(*(Phase(phases[number], case.lookups()) for number in (2, 1, 3)))
        self.forward_kernels.update(re.findall(r"(\w+)<", launch["kernel"])[0] for launch in phases[1])
        return Step(*(Phase(launches, case.lookups()) for launches in phases[1:4]))

    def cpu_instructions(self, case: Case, phase: int) -> int:
        """Valgrind has no AVX-512, so this counts the AVX2 kernels."""
        valgrind = ["valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null"]
        result = subprocess.run(
            [*valgrind, f"--toggle-collect=*::phase<{phase},*", f"{self.folder}/tbe_counts_cpu", *case.arguments()],
            env={"PATH": os.environ["PATH"]},
            check=True,
            capture_output=True,
            text=True,
        )
        return int(re.findall(r"Collected : (\d+)", result.stderr)[0])


@dataclass(frozen=True)
class Baseline:
    """cuEmbed's warp instructions for a lookup, and the load efficiency of its forward kernel."""

    forward: float
    efficiency: float
    backward: float


CUEMBED = {
    Case("sgd", (32,)): Baseline(3.9, 0.82, 72),
    Case("sgd", (128,)): Baseline(15.7, 0.94, 103),
    Case("sgd-fp16-stochastic", (32,)): Baseline(5.0, 0.71, 73),
    Case("sgd-fp16", (128,)): Baseline(15.9, 0.90, 93),
}
ADAGRAD = Case("rowwise-adagrad", (128,))


def check_against_cuembed(checker: Checker) -> None:
    for case, baseline in CUEMBED.items():
        step, name = checker.step(case), f"{case.model} D={case.dims[0]}"
        checker.check(f"{name} forward instructions", step.forward.instructions, most=1.25 * baseline.forward)
        checker.check(f"{name} forward load efficiency", step.forward.main["load_efficiency"], baseline.efficiency)
        checker.check(f"{name} forward loads in flight", step.forward.in_flight, least=4)
        checker.check(f"{name} backward instructions", step.backward.instructions, most=1.5 * baseline.backward)
        checker.check(f"{name} backward launches", step.backward.own_launches, most=12)
        checker.check(f"{name} backward loads in flight", step.update.in_flight, least=2)
    # Stochastic rounding is over that budget at this width. The manual has the figure, and this keeps it true.
    stochastic = checker.step(Case("sgd-fp16-stochastic", (128,))).backward
    checker.check("sgd-fp16-stochastic D=128 backward instructions", stochastic.instructions, most=153)


def check_bags_of_one(checker: Checker) -> None:
    for dims, batch_size, budget in (((16,) * 20, 2048, 14), ((128,), 16384, 100)):
        forward = checker.step(replace(ADAGRAD, dims=dims, batch_size=batch_size, bag_length=1)).forward
        checker.check(f"bags of one, D={dims[0]}, forward instructions", forward.instructions, most=budget)
        checker.check(f"bags of one, D={dims[0]}, forward loads in flight", forward.in_flight, least=4)
        checker.check(f"bags of one, D={dims[0]}, lanes busy in forward", forward.main["lane_utilisation"], least=0.8)


def check_updates(checker: Checker) -> None:
    step = checker.step(ADAGRAD)
    checker.check("D=128 backward instructions", step.backward.instructions, most=190)
    checker.check("D=128 backward loads in flight", step.update.in_flight, least=4)
    # A search for each id, or a gather after the sort, would take more.
    checker.check("plan instructions", step.plan.instructions, most=30)
    checker.check("plan sectors", step.plan.sectors, most=5)
    for dim, rows, batch_size in ((512, 50_000, 1024), (1024, 12_500, 256)):
        step = checker.step(replace(ADAGRAD, dims=(dim,), rows=rows, batch_size=batch_size))
        checker.check(f"D={dim} backward sectors", step.backward.sectors, most=200 * dim / 512)
        checker.check(f"D={dim} backward loads in flight", step.update.in_flight, least=4)
    hot = checker.step(replace(ADAGRAD, dims=(16,), rows=3)).update
    checker.check("hot rows, loads in flight", hot.in_flight, least=4)
    checker.check("hot rows, lanes busy", hot.main["lane_utilisation"], least=0.9)


def check_plan_launches(checker: Checker) -> None:
    one, many = (
        checker.step(Case("sgd", (1,) * tables, 60_000, 16384 // tables, 1)).plan.own_launches for tables in (1, 512)
    )
    checker.check("launches of a plan for 512 tables", many, least=1, most=one)
    small = checker.step(Case("sgd", (16,) * 26, batch_size=128, bag_length=1))
    checker.check("launches of a small batch's plan", len(small.plan.launches), least=1, most=2)


def check_widths(checker: Checker) -> None:
    step = checker.step(Case("sgd", (4, 24, 128, 512), rows=20_000, batch_size=512))
    checker.check("mixed widths, lanes busy in forward", step.forward.main["lane_utilisation"], least=0.8)
    checker.check("mixed widths, backward launches", step.backward.own_launches, most=12)
    general = Case("sgd", (16, 8), rows=25_000, batch_size=512)
    tuned = replace(general, model="sgd-width16")
    steps = checker.step(tuned), checker.step(general)
    for name, phase in (("forward", 1), ("update", 3)):
        on_gpu = getattr(steps[0], name).instructions / getattr(steps[1], name).instructions
        on_cpu = checker.cpu_instructions(tuned, phase) / checker.cpu_instructions(general, phase)
        for device, ratio in (("CUDA", on_gpu), ("CPU", on_cpu)):
            checker.check(f"{device} {name} instructions with a fixed width of 16, over without", ratio, 0.1, 0.999)


def check_quantized(checker: Checker) -> None:
    """A row that starts a sector must read no more sectors than it fills. 33,600 of the rows are distinct."""
    rows = [("fp32", 128, 512), ("fp16", 100, 200), ("fp8", 128, 128), ("int4", 120, 64), ("int2", 111, 32)]
    budgeted = [("int8", 128, 132), ("int4", 128, 68), ("int2", 128, 36)]
    for row in rows + budgeted:
        row_format, dim, size = row
        case, name = Case(f"quantized-{row_format}", (dim,)), f"{row_format} D={dim}"
        forward = checker.step(case).forward
        ids_and_offsets = 4 * (case.lookups() + case.batch_size)
        sectors, filled = (forward.main["dram_read_bytes"] - ids_and_offsets) / 32 / 33_600, math.ceil(size / 32)
        checker.check(f"{name} sectors for a row", sectors, filled - 0.1, filled + 0.1)
        checker.check(f"{name} launches", len(forward.launches), most=1)
        if row in budgeted:
            checker.check(f"{name} instructions", forward.instructions, most=31)


def check_keys_and_caches(checker: Checker) -> None:
    for model in ("keyed", "cached"):
        steps = (checker.step(Case(model, (4,) * tables, 2000, 8192 // tables, 1)) for tables in (2, 128))
        few, many = (step.forward.own_launches + step.backward.own_launches for step in steps)
        checker.check(f"launches of a step on 128 {model} tables", many, least=1, most=few)
    # A fifth of a full table's keys are replaced.
    evicting = checker.step(Case("keyed-full", (4,), 65_536, 512, 32)).plan
    checker.check("a multiprocessor's instructions in a prefetch", evicting.serial_instructions, most=200_000)
    find, _lookup = checker.step(Case("keyed", (4,), 1_000_000, 4096, 1)).forward.launches
    checker.check("sectors of a find", (find["dram_read_bytes"] / 4096 - 8) / 32, least=1, most=2)
    # 2,960 of these ids are distinct, and each brings its row and its accumulator.
    loading = checker.step(Case("cached", (128,), 6000, 4096, 1)).plan.main
    checker.check(
        "bytes read to fill a cache, over those of its rows", loading["dram_read_bytes"] / 2960 / 516, 0.98, 1.1
    )


def check_compiled_kernels(checker: Checker, build_log: str, ptx: str) -> None:
    usage = r"Function properties for (_ZN3tbe\S+)\s+(\d+) bytes stack frame.*\n.*Used (\d+) registers"
    ours = re.findall(usage, build_log)
    mangled = [f"{len(name)}{name}I" for name in checker.forward_kernels]
    forward = [int(count) for kernel, _, count in ours if any(name in kernel for name in mangled)]
    checker.check("forward registers", max(forward, default=0), least=1, most=64)
    spilling = sorted({kernel for kernel, stack, _ in ours if int(stack) > 0})
    checker.check(f"kernels that spill, of {len(ours)} {spilling}", len(spilling), most=0)
    atomics = re.findall(r"\b(?:atom|red)\.\S+", ptx)
    checker.check("atomics of any kind", len(atomics), least=1)
    checker.check("floating-point atomics", sum(bool(re.search(r"f(16|32|64)", name)) for name in atomics), most=0)


def main() -> None:
    folder, build_log, ptx = sys.argv[1:]
    checker = Checker(folder)
    check_against_cuembed(checker)
    check_bags_of_one(checker)
    check_updates(checker)
    check_plan_launches(checker)
    check_widths(checker)
    check_quantized(checker)
    check_keys_and_caches(checker)
    check_compiled_kernels(checker, Path(build_log).read_text(), Path(ptx).read_text())
    print(f"{sum(checker.results)} passed, {checker.results.count(False)} failed")
    sys.exit(0 if all(checker.results) else 1)


if __name__ == "__main__":
    main()
