"""Holds the kernels to their budgets of instructions, loads, launches and registers. Run it under ptxsim.

usage: check_counts.py BENCHMARKS_BUILD_DIR BUILD_LOG PTX_FILE, where nvcc wrote the log with --resource-usage
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LOOKUPS_PER_TABLE = 2048 * 20
Launch = dict[str, Any]


@dataclass(frozen=True)
class Baseline:
    """cuEmbed's warp instructions for a lookup, and the load efficiency of its forward kernel."""

    forward: float
    efficiency: float
    backward: float


CUEMBED = {
    "fp32 32": Baseline(3.9, 0.82, 72),
    "fp32 128": Baseline(15.7, 0.94, 103),
    "fp16 32": Baseline(5.0, 0.71, 73),
    "fp16-nearest 128": Baseline(15.9, 0.90, 93),
}


class Step:
    """The launches of one lookup and one update."""

    def __init__(self, program: str, case: str) -> None:
        with tempfile.NamedTemporaryFile("r") as stats:
            environment = {**os.environ, "PTXSIM_SMS": "132", "PTXSIM_STATS": stats.name}
            subprocess.run([program, *case.split()], env=environment, check=True)
            launches = [launch for launch in map(json.loads, stats) if "kernel" in launch]
        first = next(number for number, launch in enumerate(launches) if "pool_bags" in launch["kernel"])
        self.lookups: int = LOOKUPS_PER_TABLE * (len(case.split()) - 1)
        self.forward: Launch = launches[first]
        self.backward: list[Launch] = launches[first + 1 :]

    @property
    def reduce(self) -> Launch:
        return next(launch for launch in self.backward if "reduce_narrow" in launch["kernel"])

    def instructions(self, *launches: Launch) -> float:
        return float(sum(launch["warp_instructions"] for launch in launches)) / self.lookups


class Report:
    def __init__(self) -> None:
        self.results: list[bool] = []

    def check(self, name: str, value: float, least: float = 0, most: float = float("inf")) -> None:
        self.results.append(least <= value <= most)
        print(f"{'ok  ' if self.results[-1] else 'FAIL'} {name}: {value:.3f}, allowed {least:g} to {most:g}")


def check_against_cuembed(program: str, report: Report) -> None:
    for case, baseline in CUEMBED.items():
        step = Step(program, case)
        report.check(f"{case} forward instructions", step.instructions(step.forward), most=1.25 * baseline.forward)
        report.check(f"{case} forward load efficiency", step.forward["load_efficiency"], least=baseline.efficiency)
        report.check(f"{case} forward loads in flight", step.forward["loads_in_flight_hoisted"], least=4)
        report.check(f"{case} backward instructions", step.instructions(*step.backward), most=1.5 * baseline.backward)
        report.check(f"{case} backward launches", len(step.backward), most=12)
        report.check(f"{case} reduce loads in flight", step.reduce["loads_in_flight_hoisted"], least=2)
    # Stochastic rounding is over that budget at this width; docs/cuda.md has the figure, and this keeps it true.
    step = Step(program, "fp16 128")
    report.check("fp16 128 backward instructions, rounding stochastically", step.instructions(*step.backward), most=185)


def check_mixed_widths(program: str, report: Report) -> None:
    step = Step(program, "fp32 4 24 128 512")
    report.check("mixed widths, lanes busy in forward", step.forward["lane_utilisation"], least=0.8)
    report.check("mixed widths, backward launches", len(step.backward), most=12)
    general, tuned = (Step(program, f"{variant} 16 8") for variant in ("fp32", "fp32-width16"))
    for part in ("forward", "reduce"):
        ratio = tuned.instructions(getattr(tuned, part)) / general.instructions(getattr(general, part))
        report.check(f"{part} instructions with a fixed width of 16, over without", ratio, most=0.999)


def check_other_cases(program: str, report: Report) -> None:
    for case in ("fp32-one-hot 16", "fp32-hot-rows 128", "rowwise_adagrad 128", "adam 128"):
        step = Step(program, case)
        report.check(f"{case} lanes busy in forward", step.forward["lane_utilisation"], least=0.8)
        report.check(f"{case} backward launches", len(step.backward), most=12)


def check_served(program: str, report: Report) -> None:
    """A row that starts a sector must read no more sectors than it fills. 33,600 of the rows are distinct."""
    row_bytes = {"fp32 128": 512, "fp16 100": 200, "fp8 128": 128, "int8 128": 132, "int4 120": 64, "int2 111": 32}
    for case, size in row_bytes.items():
        step = Step(program, f"served:{case}")
        ids_and_offsets = 4 * (LOOKUPS_PER_TABLE + 2048)
        sectors = (step.forward["dram_read_bytes"] - ids_and_offsets) / 32 / 33_600
        report.check(f"served {case} sectors for a row", sectors, -(-size // 32) - 0.1, -(-size // 32) + 0.1)
        report.check(f"served {case} further launches", len(step.backward), most=0)


def cpu_instructions(program: str, variant: str, kernel: str) -> int:
    command = [
        "valgrind",
        "--tool=callgrind",
        "--callgrind-out-file=/dev/null",
        f"--toggle-collect=*Avx2::run<*{kernel}*",
    ]
    result = subprocess.run(
        [*command, program, variant, "16", "8"],
        env={"PATH": os.environ["PATH"]},
        check=True,
        capture_output=True,
        text=True,
    )
    return int(re.findall(r"Collected : (\d+)", result.stderr)[0])


def check_cpu_tuning(program: str, report: Report) -> None:
    """Valgrind has no AVX-512, so this counts the AVX2 kernels."""
    for kernel in ("PoolBags", "SumRuns"):
        ratio = cpu_instructions(program, "fp32-width16", kernel) / cpu_instructions(program, "fp32", kernel)
        report.check(f"CPU {kernel} instructions with a fixed width of 16, over without", ratio, least=0.1, most=0.999)


def check_compiled_kernels(build_log: str, ptx: str, report: Report) -> None:
    usage = r"Function properties for (_ZN3tbe\S+)\s+(\d+) bytes stack frame.*\n.*Used (\d+) registers"
    ours = re.findall(usage, build_log)
    report.check("forward registers", max(int(count) for kernel, _, count in ours if "pool_bags" in kernel), 1, 64)
    spilling = sorted({kernel for kernel, stack, _ in ours if int(stack) > 0})
    report.check(f"kernels that spill, of {len(ours)} {spilling}", len(spilling), most=0)
    atomics = re.findall(r"\b(?:atom|red)\.\S+", ptx)
    report.check("atomics of any kind", len(atomics), least=1)
    report.check("floating-point atomics", sum(bool(re.search(r"f(16|32|64)", name)) for name in atomics), most=0)


def main() -> None:
    folder, build_log, ptx = sys.argv[1:]
    program = f"{folder}/tbe_counts_cuda"
    report = Report()
    check_against_cuembed(program, report)
    check_mixed_widths(program, report)
    check_other_cases(program, report)
    check_served(program, report)
    check_cpu_tuning(f"{folder}/tbe_counts_cpu", report)
    check_compiled_kernels(Path(build_log).read_text(), Path(ptx).read_text(), report)
    print(f"{sum(report.results)} passed, {report.results.count(False)} failed")
    sys.exit(0 if all(report.results) else 1)


if __name__ == "__main__":
    main()
