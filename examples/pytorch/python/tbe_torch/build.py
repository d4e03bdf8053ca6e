"""Compiles units into libraries, for the wheel and on first use. It needs no PyTorch."""

import fcntl
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

PACKAGE = Path(__file__).parent
INCLUDES = [PACKAGE / "include", PACKAGE / "csrc"]


def _words(variable: str, default: str = "") -> list[str]:
    """A variable that is empty counts as unset."""
    return shlex.split(os.environ.get(variable) or default)


def command(architectures: Sequence[str]) -> list[str]:
    """With no architectures it compiles for the CPU. One that ends in "+PTX" also runs on later GPUs."""
    host = ["-O3", "-fPIC", "-fvisibility=hidden"]
    if not architectures:
        return [*_words("CXX", "c++"), "-std=c++17", "-shared", "-fopenmp", *host, *_words("CXXFLAGS")]
    nvcc = shutil.which("nvcc") or f"{os.environ.get('CUDA_HOME') or '/usr/local/cuda'}/bin/nvcc"
    targets = []
    for architecture in architectures:
        number = architecture.removesuffix("+PTX").replace(".", "")
        codes = f"sm_{number}" + (f",compute_{number}" if architecture.endswith("+PTX") else "")
        targets.append(f"--generate-code=arch=compute_{number},code=[{codes}]")
    return [nvcc, "-std=c++17", "-shared", "-O3", f"-Xcompiler={','.join(host)}", *targets]


def compile_library(text: str, target: Path, architectures: Sequence[str] = ()) -> None:
    """The library appears whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        source, library = Path(folder, "unit.cu" if architectures else "unit.cpp"), Path(folder, "unit.so")
        source.write_text(text)
        libraries = [] if architectures else _words("LDFLAGS")
        words = [*command(architectures), *(f"-I{path}" for path in INCLUDES), str(source), "-o", str(library)]
        if not shutil.which(words[0]):
            raise RuntimeError(
                f"tbe_torch must compile these kernels, but there is no compiler {words[0]!r}."
                " Call tbe_torch.precompile(model) where there is one, and copy the cache here"
            )
        result = subprocess.run([*words, *libraries], capture_output=True, text=True, check=False)
        if result.returncode != 0:
            errors = [line for line in result.stderr.splitlines() if "error" in line] or [result.stderr[-2000:]]
            raise RuntimeError("tbe_torch could not compile its kernels:\n" + "\n".join(errors[:10]))
        library.replace(target)


@functools.cache
def _digest_of_sources() -> bytes:
    digest = hashlib.sha256()
    for folder in INCLUDES:
        for path in sorted(folder.rglob("*.*")):
            digest.update(path.read_bytes())
    return digest.digest()


def _compiler_version(architectures: Sequence[str]) -> str | None:
    """None if there is no compiler."""
    compiler = command(architectures)[:1] if architectures else _words("CXX", "c++")
    try:
        return subprocess.run([*compiler, "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None


def _cache() -> Path:
    if folder := os.environ.get("TBE_TORCH_CACHE"):
        return Path(folder).absolute()
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tbe_torch").absolute()
    except RuntimeError:
        raise RuntimeError("this user has no home, so set TBE_TORCH_CACHE to a folder for compiled kernels") from None


def _name_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def cached_library(text: str, title: str, architectures: Sequence[str]) -> Path:
    """Compiles it unless an earlier process has. Processes that ask at once take turns, so only one compiles.

    A machine with no compiler takes the newest library that any compiler has made from the same sources.
    """
    sources, version = _name_of(_digest_of_sources(), text, list(architectures)), _compiler_version(architectures)
    if version is None and (built := list(_cache().glob(f"{sources}-*.so"))):
        return max(built, key=lambda path: path.stat().st_mtime)
    target = _cache() / f"{sources}-{_name_of(version, command(architectures), _words('LDFLAGS'))}.so"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                print(f"tbe_torch: compiling {title}, into {target.parent}", file=sys.stderr, flush=True)
                compile_library(text, target, architectures)
    return target
