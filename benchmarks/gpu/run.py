"""Tests tbe on this machine's GPU, compares it with FBGEMM, and writes one Markdown report.

Building needs nvcc, CMake, Catch2 and nlohmann/json, and no GPU. It installs PyTorch and FBGEMM (6 GB) unless python3
has them or TBE_PYTHON names a Python to use. Running needs no network, and ends within ten minutes.
"""

import argparse
import importlib.util
import os
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from cases import STANDARD, parse
from report import Run, markdown
from stages import ROOT, Outcome, Stage, default_architectures, run_items, run_together

RUN_SECONDS = 590
PACKAGES = ["torch==2.14.*", "fbgemm-gpu==1.9.0", "numpy", "setuptools>=70.1", "ninja", "pytest"]
TESTS = "tbe_cuda_tests"
LIBRARY = "libtbe_compare_cuda.so"
COMPARE = {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT / "benchmarks/compare"), os.getenv("PYTHONPATH")]))}


@dataclass(frozen=True)
class Folder:
    """Where everything is built and written. Running needs only `bundle`, and `venv` if there is one."""

    path: Path

    @property
    def bundle(self) -> Path:
        return self.path / "bundle"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def venv_python(self) -> Path:
        return self.path / "venv/bin/python"

    def python(self) -> str:
        return os.getenv("TBE_PYTHON") or (str(self.venv_python) if self.venv_python.exists() else sys.executable)

    def run(self, name: str, command: list[str | Path], **environment: str) -> Outcome:
        return run_together([Stage(name, command, environment=environment)], self.logs)[0]


def build_programs(folder: Folder, architectures: str) -> list[Outcome]:
    tree = folder.path / "cmake"
    settings = ["CMAKE_BUILD_TYPE=Release", "TBE_BUILD_CUDA=ON", "TBE_BUILD_EXAMPLES=OFF"]
    settings.append(f"CMAKE_CUDA_ARCHITECTURES={architectures}")
    outcomes = [folder.run("configuring", ["cmake", "-S", ".", "-B", tree, *(f"-D{own}" for own in settings)])]
    for target, program in ((TESTS, f"tests/{TESTS}"), ("tbe_compare_cuda", f"benchmarks/{LIBRARY}")):
        command: list[str | Path] = ["cmake", "--build", tree, "--parallel", str(os.cpu_count()), "--target", target]
        outcomes.append(folder.run(f"building {target}", command))
        if not outcomes[-1].failure:
            shutil.copy(tree / program, folder.bundle)
    return outcomes


def build_python(folder: Folder, architectures: str) -> list[Outcome]:
    outcomes = []
    if not os.getenv("TBE_PYTHON") and not importlib.util.find_spec("fbgemm_gpu"):
        outcomes.append(folder.run("making a Python environment", [sys.executable, "-m", "venv", folder.path / "venv"]))
        outcomes.append(folder.run("installing FBGEMM", [folder.venv_python, "-m", "pip", "install", *PACKAGES]))
    environment = {"TBE_TORCH_CUDA": "1"}
    if architectures != "native" and "TORCH_CUDA_ARCH_LIST" not in os.environ:
        numbers = [own.partition("-")[0] for own in architectures.split(";")]
        environment["TORCH_CUDA_ARCH_LIST"] = ";".join(f"{own[:-1]}.{own[-1]}" for own in numbers) + "+PTX"
    install = [folder.python(), "-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-index", "--target"]
    command: list[str | Path] = [*install, folder.bundle / "pytorch", "./examples/pytorch"]
    return [*outcomes, folder.run("building the PyTorch package", command, **environment)]


def build(folder: Folder) -> list[Outcome]:
    # A program that no longer builds must not be stood in for by an older one.
    shutil.rmtree(folder.bundle, ignore_errors=True)
    folder.bundle.mkdir(parents=True)
    architectures = default_architectures()
    return build_programs(folder, architectures) + build_python(folder, architectures)


def check(folder: Folder) -> list[Outcome]:
    """The large tests want the card's memory to themselves. The rest time nothing, so they share their minutes."""
    tests = folder.bundle / TESTS
    # Some tests make CUDA calls fail on purpose.
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no", "--tool"]
    few = "random layouts*,hot rows*,every optimizer*"
    pytest = [folder.python(), "-m", "pytest", "-q", "examples/pytorch/tests"]
    together = [
        Stage("memcheck", [*sanitizer, "memcheck", tests, "~[large]"], 180),
        *(Stage(tool, [*sanitizer, tool, tests, few], 180) for tool in ("racecheck", "synccheck")),
        Stage("PyTorch tests", pytest, 180, {"PYTHONPATH": str(folder.bundle / "pytorch")}),
    ]
    return run_together([Stage("CUDA tests", [tests], 90)], folder.logs) + run_together(together, folder.logs)


def compare(folder: Folder, arguments: argparse.Namespace, run: Run, deadline: float) -> None:
    """Without FBGEMM, tbe is still measured."""
    probe = f"import peers; peers.require_device('{arguments.peer_device}')"
    run.stages += run_together([Stage("loading FBGEMM", [folder.python(), "-c", probe], 90, COMPARE)], folder.logs)
    command = [
        folder.python(),
        "benchmarks/gpu/measure.py",
        f"{folder.bundle / LIBRARY}",
        f"--rounds={arguments.rounds}",
    ]
    if not run.stages[-1].failure:
        command.append(f"--peer-device={arguments.peer_device}")
    start = time.monotonic()
    worker = Stage("measuring", command, deadline - start, COMPARE, patience=120)
    # If not even the card can be measured, every case would fail for the same reason.
    found, run.failed_cases = run_items(worker, ["machine"], folder.logs)
    if run.failed_cases:
        run.stages.append(Outcome("measuring", time.monotonic() - start, "the card could not be measured"))
        return
    run.machine = found["machine"]
    worker = Stage("measuring", command, deadline - time.monotonic(), COMPARE, patience=120)
    run.cases, run.failed_cases = run_items(worker, arguments.cases or STANDARD, folder.logs)
    failure = f"{len(run.failed_cases)} of its cases failed" if run.failed_cases else ""
    run.stages.append(Outcome("measuring", time.monotonic() - start, failure))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/gpu/run", description=__doc__)
    parser.add_argument("cases", nargs="*", help="WORKLOAD[:VARIANT], measured in place of the standard cases")
    halves = parser.add_mutually_exclusive_group()
    halves.add_argument("--build-only", action="store_true", help="build for CUDAARCHS, this GPU, or else 80 and 90")
    halves.add_argument("--run-only", action="store_true", help="run what was built, here or on another machine")
    parser.add_argument("--no-tests", action="store_true", help="leave out the tests and the sanitizers")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=5, metavar="N", help="turns of 8 calls")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/gpu", help="for the build, logs and report.md")
    # With `cpu`, the comparison itself can be tested without a GPU.
    parser.add_argument("--peer-device", choices=["cuda", "cpu"], default="cuda", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    try:
        for case in arguments.cases:
            parse(case)
    except ValueError as error:
        parser.error(str(error))
    return arguments


def main() -> int:
    arguments = parse_arguments()
    folder = Folder(arguments.folder.resolve())
    run = Run()
    if not arguments.run_only:
        run.stages += build(folder)
    if arguments.build_only:
        print(f"The logs are in {folder.logs}.")
        return 1 if run.failures() else 0
    deadline = time.monotonic() + RUN_SECONDS
    if not arguments.no_tests:
        run.stages += check(folder)
    compare(folder, arguments, run, deadline)
    (folder.path / "report.md").write_text(markdown(run), encoding="utf-8")
    print(f"\n{markdown(run, whole=False)}\nThe whole report is in {folder.path / 'report.md'}.")
    return 1 if run.failures() else 0


if __name__ == "__main__":
    sys.exit(main())
