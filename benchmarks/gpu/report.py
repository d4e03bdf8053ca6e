"""The Markdown report of a run."""

import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from cases import (
    BESIDE_PLAIN,
    CACHED,
    MISSING,
    PUBLIC,
    PUBLIC_ON_HOST,
    QUANTIZED,
    TRAINING,
    UNIFORM,
    Machine,
    Measurement,
    Pass,
    Times,
    parse,
)
from stages import Outcome

TITLES = {
    "step": "A training step (forward and backward)",
    "forward": "Forward",
    "backward": "Backward (FBGEMM's cannot be called alone)",
    "lookup": "Quantized lookups",
    "update": "In-place updates of quantized rows",
}


@dataclass
class Run:
    stages: list[Outcome] = field(default_factory=list)
    machine: Machine | None = None
    cases: dict[str, Measurement] = field(default_factory=dict)
    failed_cases: list[Outcome] = field(default_factory=list)

    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.stages + self.failed_cases if outcome.failure]


def kernel_name(signature: str) -> str:
    """The function's own name, without its namespaces, template arguments and parameters."""
    words = re.split(r"[<(]", signature.replace("(anonymous namespace)::", ""))[0].split("::")[-1].split()
    return " ".join(word for word in words if word != "void") or signature


def device_us(times: Times) -> float:
    """Where events would have counted the host's time too, the sum of the kernels is the fairer figure."""
    return sum(times["kernels"].values()) if times["host_waited"] and times["kernels"] else times["device"]


def speed_up(timed: Pass) -> float | None:
    return device_us(timed["peer"]) / device_us(timed["ours"]) if timed["peer"] else None


def share_of_copy(timed: Pass, machine: Machine | None) -> float | None:
    return 1e6 * timed["least_bytes"] / device_us(timed["ours"]) / machine["copy_rate"] if machine else None


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [headings, ["---"] * len(headings), *rows])


def figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def verdict(value: float, least: float, missing: int = 0) -> str:
    return f"not judged: {missing} missing" if missing else "met" if value >= least else "**missed**"


def step_targets(run: Run) -> Iterable[list[str]]:
    """The targets of single cases, for those that were measured."""
    steps = {case: found["passes"]["step"] for case, found in run.cases.items() if "step" in found["passes"]}
    ours = {case: device_us(timed["ours"]) for case, timed in steps.items()}
    for case, most in BESIDE_PLAIN.items():
        if case in ours and (plain := parse(case)[0]) in ours:
            ratio = ours[case] / ours[plain]
            yield [f"`{case}`: time over a plain step's", f"at most {most}", f"{ratio:.2f}", verdict(most, ratio)]
    for case, peer_case in CACHED.items():
        if case in ours and peer_case in steps and (peer := steps[peer_case]["peer"]):
            ratio = device_us(peer) / ours[case]
            yield [f"`{case}`: speed-up of a step", "2", f"{ratio:.2f}", verdict(ratio, 2)]
    for case, published in (PUBLIC | PUBLIC_ON_HOST).items():
        if case in ours:
            alike = run.machine and "H100" in run.machine["card"] and run.cases[case]["row_divisor"] == 1
            judged = verdict(1000 * published.aim, ours[case]) if alike else "not judged: it needs an H100 and all rows"
            label = f"`{case}`: ms a step, where NVIDIA gives {published.peer_ms} for {published.peer}"
            yield [label, f"at most {published.aim}", f"{ours[case] / 1000:.2f}", judged]
    if MISSING in ours and run.machine:
        share = 1e6 * run.cases[MISSING]["bytes_to_caches"] / ours[MISSING] / run.machine["bus_rate"]
        yield [f"`{MISSING}`: share of the bus's rate", "80%", f"{share:.0%}", verdict(share, 0.8)]


def targets(run: Run) -> list[list[str]]:
    """A target is judged only if every case that it rests on has a figure."""

    def figures(name: str, cases: list[str], measure: Callable[[Pass], float | None]) -> dict[str, float]:
        values = {case: measure(run.cases[case]["passes"][name]) for case in cases if case in run.cases}
        return {case: value for case, value in values.items() if value is not None}

    rows = []
    for title, name, cases, least_mean, least in (
        ("Step", "step", TRAINING, 1.5, 1.1),
        ("Forward", "forward", TRAINING, 1.1, 0.95),
        ("Quantized lookup", "lookup", QUANTIZED, 1.1, 0.95),
    ):
        if values := figures(name, cases, speed_up):
            mean, worst = statistics.geometric_mean(values.values()), min(values, key=values.__getitem__)
            missing = len(cases) - len(values)
            label = f"{title}: speed-up"
            rows.append(
                [f"{label}, geometric mean", f"{least_mean}", f"{mean:.2f}", verdict(mean, least_mean, missing)]
            )
            lowest = f"{values[worst]:.2f} (`{worst}`)"
            rows.append([f"{label}, lowest", f"{least}", lowest, verdict(values[worst], least, missing)])
    for name, least in (("forward", 0.85), ("backward", 0.75)):
        if values := figures(name, UNIFORM, lambda timed: share_of_copy(timed, run.machine)):
            worst = min(values, key=values.__getitem__)
            label = f"{name.capitalize()} on uniform ids: share of copy, lowest"
            lowest = f"{values[worst]:.0%} (`{worst}`)"
            rows.append([label, f"{least:.0%}", lowest, verdict(values[worst], least, len(UNIFORM) - len(values))])
    return [*rows, *step_targets(run)]


def times_row(case: str, timed: Pass, machine: Machine | None) -> list[str]:
    def device(times: Times | None) -> str:
        return f"{device_us(times):.1f}" + (" †" if times["host_waited"] else "") if times else "-"

    ours, peer = timed["ours"], timed["peer"]
    return [
        f"`{case}`",
        device(ours),
        device(peer),
        figure(speed_up(timed), ".2f"),
        figure(share_of_copy(timed, machine), ".0%"),
        figure(ours["wall"], ".1f"),
        figure(peer["wall"] if peer else None, ".1f"),
        figure(peer["wall"] / ours["wall"] if peer else None, ".2f"),
    ]


def times(run: Run) -> Iterable[str]:
    yield (
        "Times are microseconds a call. The first four figures are in device time, which leaves out the host. A † marks"
        " calls that waited for the device: their figure is the sum of their kernels or, if the profiler gave none,"
        " includes time on the host."
    )
    headings = ["Case", "tbe", "FBGEMM", "Speed-up", "tbe's share of copy", "Wall: tbe", "FBGEMM", "Speed-up"]
    for name, title in TITLES.items():
        timed = {case: found["passes"][name] for case, found in run.cases.items() if name in found["passes"]}
        if timed:
            yield f"### {title}"
            yield table(headings, (times_row(case, own, run.machine) for case, own in timed.items()))


def kernel_rows(run: Run) -> Iterable[list[str]]:
    for case, found in run.cases.items():
        name, timed = list(found["passes"].items())[-1]
        for side, own in (("tbe", timed["ours"]), ("FBGEMM", timed["peer"])):
            if own and own["kernels"]:
                slowest_first = sorted(own["kernels"].items(), key=lambda kernel: -kernel[1])
                kernels = ", ".join(f"`{kernel}` {us:.1f}" for kernel, us in slowest_first)
                yield [f"`{case}` {name}", side, f"{sum(own['kernels'].values()):.1f}", kernels]


def case_row(case: str, found: Measurement) -> list[str]:
    cut = f" (**1/{found['row_divisor']} of its rows**, to fit its memory)" if found["row_divisor"] > 1 else ""
    return [f"`{case}`", found["shape"] + cut, figure(found["difference"], ".0e")]


def summary(run: Run) -> Iterable[str]:
    failed = ", ".join(outcome.name for outcome in run.failures())
    yield f"**Failed: {failed}.** The report ends with the causes." if failed else "Every stage that ran passed."
    if run.machine:
        rate = f"The card copies {run.machine['copy_rate'] / 1e9:.0f} GB/s, reads and writes together."
        yield f"{rate} tbe is compared with {run.machine['peer'] or 'nothing, since FBGEMM could not be used'}."
    yield "## Stages"
    rows = ([own.name, f"**{own.failure}**" if own.failure else "passed", f"{own.seconds:.0f}"] for own in run.stages)
    yield table(["Stage", "Result", "Seconds"], rows)
    yield "## Targets"
    judged = targets(run)
    yield table(["In device time", "Target", "Measured", "Verdict"], judged) if judged else "None was measured."


def details(run: Run) -> Iterable[str]:
    if run.cases:
        yield "## Times"
        yield from times(run)
        yield "## Time by kernel"
        rows = list(kernel_rows(run))
        yield table(["Call", "Side", "Sum", "Kernels"], rows) if rows else "PyTorch's profiler gave no times."
        yield "## Cases"
        headings = ["Case", "Shape", "Relative difference from FBGEMM's lookup"]
        yield table(headings, (case_row(case, found) for case, found in run.cases.items()))
    yield "## Tuning"
    yield (
        "These times are those of the default `tbe::CudaTuning`. `benchmarks/gpu/tune` tries other constants on this"
        " card, and prints the best as a struct to paste. Give it the cases that you care about, as in"
        " `benchmarks/gpu/tune gpu-narrow 8x100000x36x1024x10`. See `docs/gpu-benchmarks.md`."
    )
    if run.failures():
        yield "## Failures"
    for outcome in run.failures():
        yield f"### {outcome.name}: {outcome.failure}"
        if last_lines := outcome.output.strip().splitlines()[-25:]:
            yield "\n".join("    " + line[:300] for line in last_lines)


def markdown(run: Run, whole: bool = True) -> str:
    title = f"# tbe on {run.machine['card']}" if run.machine else "# tbe, with no GPU measured"
    return "\n\n".join([title, *summary(run), *(details(run) if whole else [])]) + "\n"
