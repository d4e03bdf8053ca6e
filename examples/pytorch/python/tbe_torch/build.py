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
# nlohmann/json is looked for where the compiler looks by default, which CPATH extends.
INCLUDES = [PACKAGE / "include", PACKAGE / "csrc"]


def command(architectures: Sequence[str]) -> list[str]:
    """With no architectures it compiles for the CPU. One that ends in "+PTX" also runs on later GPUs."""
    host = ["-O3", "-fPIC", "-fvisibility=hidden"]
    if not architectures:
        flags = shlex.split(os.environ.get("CXXFLAGS", ""))
        return [os.environ.get("CXX", "c++"), "-std=c++17", "-shared", "-fopenmp", *host, *flags]
    nvcc = shutil.which("nvcc") or f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin/nvcc"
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
        libraries = [] if architectures else shlex.split(os.environ.get("LDFLAGS", ""))
        words = [*command(architectures), *(f"-I{path}" for path in INCLUDES), str(source), "-o", str(library)]
        if not shutil.which(words[0]):
            raise RuntimeError(f"tbe_torch must compile these kernels, but there is no compiler {words[0]!r}")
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


def cached_library(text: str, title: str, architectures: Sequence[str]) -> Path:
    """Compiles it unless an earlier process has. Processes that ask at once take turns, so only one compiles."""
    default = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tbe_torch")
    name = hashlib.sha256(_digest_of_sources() + repr((text, command(architectures))).encode()).hexdigest()[:24]
    target = Path(os.environ.get("TBE_TORCH_CACHE", default), f"{name}.so")
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                print(f"tbe_torch: compiling {title} on first use, into {target.parent}", file=sys.stderr, flush=True)
                compile_library(text, target, architectures)
    return target
