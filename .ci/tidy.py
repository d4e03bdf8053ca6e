"""Runs clang-tidy on few sources that between them include all the given files.

Most of clang-tidy's time goes to the standard headers, so the joined files of tests are far cheaper than their parts.
Debian's clang-tidy cannot parse CUDA 13, so .cu and .cuh files are held to nvcc's warnings instead.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LIBRARY = ROOT / "include"
# Between them these instantiate every kind of CPU kernel. The other sources go without, which halves their time.
WITH_KERNELS = ("precompiled/variants.cpp", "precompiled/serving.cpp", "joined/operations.cpp")
WITH_EVERY_KERNEL = (*WITH_KERNELS, "precompiled/lookups.cpp", "precompiled/updates.cpp", "joined/training.cpp")


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...]

    def includes(self) -> set[Path]:
        rule = subprocess.check_output(["clang++", "-MM", "-MG", *self.flags, self.path], text=True)
        return {Path(word).resolve() for word in rule.split()[1:] if word != "\\"}

    def is_one_of(self, names: tuple[str, ...]) -> bool:
        return str(self.path).endswith(names)


def sources_of(build: Path) -> list[Source]:
    sources: dict[Path, Source] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        sources.setdefault(Path(entry["file"]), Source(Path(entry["file"]), tuple(words[1 : words.index("-o")])))
    return list(sources.values())


def cover(files: set[Path], sources: list[Source], other_flags: tuple[str, ...], rest: Path) -> list[Source]:
    """Greedily, the source that includes most of what is left. One that CMake does not build gets `other_flags`."""
    includes = {source: source.includes() for source in sources}
    built: set[Path] = set().union(*includes.values())
    left = set(files)
    if not left <= built:
        tracked = subprocess.check_output(["git", "ls-files", "*.cpp"], cwd=ROOT, text=True).split()
        others = [Source(ROOT / name, other_flags) for name in tracked if ROOT / name not in built]
        includes |= {source: source.includes() for source in others}
    chosen = []
    while best := max((s for s in includes if includes[s] & left), key=lambda s: len(includes[s] & left), default=None):
        chosen.append(best)
        left -= includes[best]
    # What no source includes is a header that only forwards, or one that only nvcc compiles. They go in `rest`.
    headers = sorted(path for path in left if path.is_relative_to(LIBRARY))
    rest.write_text("".join(f'#include "{header}"\n' for header in headers))
    return [*chosen, Source(rest, other_flags)] if headers else chosen


def passes(source: Source, with_kernels: bool, thorough: bool) -> bool:
    checks = [] if thorough else ["--checks=-clang-analyzer-*"]
    kernels = [] if with_kernels else ["-DTBE_DETAIL_NO_CPU_KERNELS"]
    start = time.monotonic()
    command = ["clang-tidy", "--quiet", *checks, str(source.path), "--", *source.flags, *kernels]
    result = subprocess.run(command, capture_output=True, text=True)
    print(f"{time.monotonic() - start:4.0f} s  {os.path.relpath(source.path)}", flush=True)
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a folder with compile_commands.json")
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--other-flags", default="", help="for the sources that CMake does not build")
    parser.add_argument("--joined", type=Path, action="append", default=[], help="one that includes several of those")
    parser.add_argument("--thorough", action="store_true", help="add the static analyser, and every type's kernels")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()

    files = {path.resolve() for path in arguments.files}
    other_flags = tuple(shlex.split(arguments.other_flags))
    sources = sources_of(arguments.build) + [Source(path, other_flags) for path in arguments.joined]
    kernels = []
    if any(path.is_relative_to(LIBRARY) for path in files):
        kernels = [s for s in sources if s.is_one_of(WITH_EVERY_KERNEL if arguments.thorough else WITH_KERNELS)]
    files = files.difference(*(source.includes() for source in kernels))
    chosen = kernels + cover(files, sources, other_flags, arguments.build / "other_headers.cpp")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda source: passes(source, source in kernels, arguments.thorough), chosen))
    print(f"{sum(results)} passed, {results.count(False)} failed")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
