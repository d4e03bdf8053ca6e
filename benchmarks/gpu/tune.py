"""Finds the constants that suit this machine's GPU, and prints them as a struct to paste.

Each candidate changes one constant. Those that win are then built together and timed again. It needs nvcc, and nothing
of Python's but its standard library.
"""

import argparse
import statistics
import sys
from pathlib import Path

from candidates import DEFAULT, Candidate, Setting, as_struct, parse_setting, standard_settings
from stages import ROOT
from trials import Job, Timings, Workshop, jobs_of

# The largest tables are cut to a quarter, so that these fit a card of 8 GB.
STANDARD = [
    "gpu-uniform/4",
    "gpu-skewed/4",
    "dlrm",
    "gpu-mlperf/4",
    "gpu-narrow",
    "gpu-wide/4",
    "gpu-small",
    "gpu-long:sequence",
    "gpu-uniform/4:int4",
    "gpu-narrow:int8",
]
# A smaller gain may be noise.
LEAST_GAIN = 1.02


def speed_ups(timings: Timings, candidate: Candidate) -> dict[Job, float]:
    return {job: timings.times[DEFAULT][job] / us for job, us in timings.times[candidate].items()}


def mean_gain(timings: Timings, candidate: Candidate) -> float:
    """Over the jobs that depend on it."""
    return statistics.geometric_mean(speed_ups(timings, candidate).values())


def total_gain(timings: Timings, candidate: Candidate) -> float:
    """Over all jobs, so that candidates for different kernels can be compared."""
    gains = speed_ups(timings, candidate)
    return statistics.geometric_mean(gains.get(job, 1) for job in timings.times[DEFAULT])


def winners(timings: Timings) -> Candidate:
    """The best value of each constant, where that is clearly better than its default."""
    best: dict[tuple[str, str], Setting] = {}
    for candidate in sorted(timings.times, key=lambda own: mean_gain(timings, own)):
        if mean_gain(timings, candidate) >= LEAST_GAIN:
            best.update({(setting.struct, setting.member): setting for setting in candidate})
    return tuple(sorted(best.values()))


def print_timings(timings: Timings) -> None:
    print("\nThe default's device time, in microseconds:")
    for job, us in timings.times[DEFAULT].items():
        print(f"  {job.case + ' ' + job.kind:44}{us:10.1f}")
    print("Speed-ups over the default, in the passes that each candidate changes: the geometric mean, and the lowest")
    for candidate in sorted(filter(None, timings.times), key=lambda own: -mean_gain(timings, own)):
        job, lowest = min(speed_ups(timings, candidate).items(), key=lambda pair: pair[1])
        name = str(candidate[0]) if len(candidate) == 1 else "the winners together"
        print(f"  {name:44}{mean_gain(timings, candidate):6.2f}{lowest:6.2f} ({job.case} {job.kind})")
    for candidate, why in timings.failures.items():
        print(f"FAILED {' '.join(map(str, candidate))}: {why}")


def choose(workshop: Workshop, timings: Timings) -> tuple[Candidate, str]:
    """The best candidate, and what is known of it. Constants that win alone may lose together."""
    together = winners(timings)
    if not together:
        return DEFAULT, "No candidate was clearly faster: keep tbe::Cuda."
    best: Candidate = max(((setting,) for setting in together), key=lambda own: total_gain(timings, own))
    gain = total_gain(timings, best)
    if len(together) > 1:
        if not workshop.build("together", [together], from_scratch=False):
            return together, "Each of these won alone. They could not be built here, so they were not tried together."
        again = workshop.time("together", [together])
        timings.failures.update(again.failures)
        if not again.failures and total_gain(again, together) > gain:
            best, gain = together, total_gain(again, together)
    return best, f"This was {gain:.2f} times as fast as the default, as a geometric mean over all the passes."


def parse_arguments() -> tuple[argparse.Namespace, list[Job], list[Setting]]:
    parser = argparse.ArgumentParser(prog="benchmarks/gpu/tune", description=__doc__)
    parser.add_argument("cases", nargs="*", help="WORKLOAD[:VARIANT], as in gpu-narrow or 8x100000x36x1024x10:fp16")
    parser.add_argument(
        "--try",
        dest="settings",
        action="append",
        metavar="STRUCT::MEMBER=N",
        help="a candidate, in place of the standard ones; it can be repeated",
    )
    halves = parser.add_mutually_exclusive_group()
    halves.add_argument("--build-only", action="store_true", help="build for CUDAARCHS, this GPU, or else 80 and 90")
    halves.add_argument("--run-only", action="store_true", help="run what was built with the same arguments")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=5, metavar="N", help="turns of 8 calls")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/gpu/tune", help="for the build and the logs")
    arguments = parser.parse_args()
    try:
        jobs = [job for case in dict.fromkeys(arguments.cases or STANDARD) for job in jobs_of(case)]
        settings = [parse_setting(text) for text in arguments.settings or []] or standard_settings()
    except ValueError as error:
        parser.error(str(error))
    return arguments, jobs, settings


def main() -> int:
    arguments, jobs, settings = parse_arguments()
    candidates: list[Candidate] = [(own,) for own in settings if any(job.depends_on((own,)) for job in jobs)]
    if not candidates:
        sys.exit("None of the candidates changes a kernel that these cases run.")
    workshop = Workshop(arguments.folder.resolve(), jobs, arguments.rounds)
    if not arguments.run_only and not workshop.build("alone", candidates, from_scratch=True):
        sys.exit(f"The candidates could not be built. The logs are in {workshop.folder / 'logs'}.")
    if arguments.build_only:
        return 0
    timings = workshop.time("alone", candidates)
    if DEFAULT in timings.failures:
        sys.exit(f"The default tuning failed on {timings.failures[DEFAULT]}")
    best, verdict = choose(workshop, timings)
    print_timings(timings)
    print(f"\n{verdict}")
    if best:
        print(f"\n{as_struct(best)}\nusing MyCuda = tbe::BasicCuda<MyTuning>;")
    return 1 if timings.failures else 0


if __name__ == "__main__":
    sys.exit(main())
