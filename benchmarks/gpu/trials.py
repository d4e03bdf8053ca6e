"""Building candidates into one program, and timing them with it. A trial is one pass under one candidate."""

import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from candidates import DEFAULT, STRUCTS, Candidate, as_struct
from cases import FORMATS, parse
from stages import Outcome, Stage, default_architectures, run_items, run_together

TYPES = {
    "adagrad": "float, tbe::RowwiseAdagrad, tbe::Sum",
    "sgd": "float, tbe::Sgd, tbe::Sum",
    "adam": "float, tbe::Adam, tbe::Sum",
    "fp16": "tbe::Half, tbe::RowwiseAdagrad, tbe::Sum",
    "sequence": "float, tbe::RowwiseAdagrad, tbe::Sequence",
}
SHARED_SOURCES = ["benchmarks/gpu/tuning/main.cu", "benchmarks/gpu/card.cu", "benchmarks/workloads.cpp"]


class Job(NamedTuple):
    """A pass of a case."""

    case: str
    kind: str

    def depends_on(self, candidate: Candidate) -> bool:
        return candidate == DEFAULT or any(setting.struct in STRUCTS[self.kind] for setting in candidate)

    def function(self) -> str:
        if self.kind == "lookup":
            return "bench::ServingTrials<MyTuning>::lookup"
        member = "backward" if self.kind == "backward" else "forward"
        return f"bench::TrainingTrials<MyTuning, {TYPES[parse(self.case)[1]]}>::{member}"

    def trial(self, candidate: Candidate) -> str:
        """Jobs that need the same code share a trial."""
        return f"{self.kind}_{zlib.crc32((as_struct(candidate) + self.function()).encode()):08x}"


def jobs_of(case: str) -> list[Job]:
    _, variant, updates = parse(case)
    if updates or variant not in [*TYPES, *FORMATS]:
        raise ValueError(f"{case}: the variants that can be tuned are {', '.join([*TYPES, *FORMATS])}")
    if variant in FORMATS:
        return [Job(case, "lookup")]
    return [Job(case, "sequence" if variant == "sequence" else "forward"), Job(case, "backward")]


def source_of(job: Job, candidate: Candidate) -> str:
    name = job.trial(candidate)
    # A misspelt member would otherwise be a new one, which no kernel reads.
    checks = "".join(f"static_assert(tbe::CudaTuning::{own.struct}::{own.member} >= 0);\n" for own in candidate)
    entry = f'extern const bool added = bench::add_trial("{name}", {job.function()});'
    return f'#include "gpu/tuning/trial.cuh"\n\nnamespace {name} {{\n{checks}{as_struct(candidate)}\n{entry}\n}}\n'


def nvcc() -> list[str]:
    flags = []
    for architecture in default_architectures().split(";"):
        number, _, form = architecture.partition("-")
        codes = {"real": f"sm_{number}", "virtual": f"compute_{number}"}.get(form, f"[sm_{number},compute_{number}]")
        flags.append(f"-gencode=arch=compute_{number},code={codes}" if number[0].isdigit() else f"-arch={architecture}")
    return ["nvcc", "-std=c++17", "-O1", "-Iinclude", "-Ibenchmarks", *flags]


@dataclass
class Timings:
    """Device microseconds, for the candidates that gave the default's bits in every job, and why the others failed."""

    times: dict[Candidate, dict[Job, float]]
    failures: dict[Candidate, str]


def cause(outcome: Outcome) -> str:
    lines = outcome.output.strip().splitlines()
    return next((line for line in lines if "error" in line), lines[-1] if lines else outcome.failure)


@dataclass(frozen=True)
class Workshop:
    folder: Path
    jobs: list[Job]
    rounds: int

    def object_of(self, name: str) -> Path:
        return self.folder / "objects" / f"{Path(name).stem}.o"

    def compile(self, sources: Iterable[str | Path]) -> list[Outcome]:
        command = nvcc()
        (self.folder / "objects").mkdir(parents=True, exist_ok=True)
        stages = []
        for source in map(Path, sources):
            self.object_of(source.name).unlink(missing_ok=True)
            stages.append(Stage(source.name, [*command, "-x", "cu", "-c", source, "-o", self.object_of(source.name)]))
        return run_together(stages, self.folder / "logs", len(os.sched_getaffinity(0)))

    def build(self, program: str, candidates: list[Candidate], from_scratch: bool) -> bool:
        """Leaves out the trials that do not compile. The default's and the shared sources may be there already."""
        (self.folder / "sources").mkdir(parents=True, exist_ok=True)
        (self.folder / program).unlink(missing_ok=True)
        owners: dict[Path, Candidate] = {}
        for candidate in [DEFAULT, *candidates]:
            for job in (job for job in self.jobs if job.depends_on(candidate)):
                path = self.folder / "sources" / f"{job.trial(candidate)}.cu"
                path.write_text(source_of(job, candidate))
                owners[path] = candidate
        own = [path for path, candidate in owners.items() if from_scratch or candidate != DEFAULT]
        for outcome in self.compile([*(SHARED_SOURCES if from_scratch else []), *own]):
            if outcome.failure:
                print(f"{outcome.name} did not compile: {cause(outcome)}")
        objects = [path for source in [*SHARED_SOURCES, *owners] if (path := self.object_of(str(source))).exists()]
        link = Stage(f"linking {program}", [*nvcc(), *objects, "-o", self.folder / program])
        return not run_together([link], self.folder / "logs")[0].failure

    def time(self, program: str, candidates: list[Candidate]) -> Timings:
        result = Timings({candidate: {} for candidate in [DEFAULT, *candidates]}, {})
        for case in dict.fromkeys(job.case for job in self.jobs):
            trials = {
                job.trial(candidate): (job, candidate)
                for job in self.jobs
                for candidate in result.times
                if job.case == case and job.depends_on(candidate)
            }
            command: list[str | Path] = [self.folder / program, *parse(case)[:2], str(self.rounds)]
            worker = Stage(f"timing {case}", command, patience=120)
            found, failures = run_items(worker, list(trials), self.folder / "logs")
            for failure in failures:
                result.failures[trials[failure.name][1] if failure.name in trials else DEFAULT] = (
                    f"{case}: {cause(failure)}"
                )
            if DEFAULT in result.failures:
                break
            for name, (us, checksum) in found.items():
                job, candidate = trials[name]
                result.times[candidate][job] = us
                if checksum != found[job.trial(DEFAULT)][1]:
                    result.failures[candidate] = f"{case}: its {job.kind} gave other bits than the default's"
            for candidate in result.failures:
                result.times.pop(candidate, None)
        return result
