"""Builds tbe_torch. TBE_TORCH_CUDA=1 or 0 overrides whether CUDA kernels are built ahead of their first use."""

import importlib.resources
import os
import re
import runpy
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

HERE = Path(__file__).resolve().parent


def system_json_headers() -> Path | None:
    """The folder of nlohmann/json, if the compiler finds it."""
    compiler = runpy.run_path(str(HERE / "python/tbe_torch/build.py"))["command"](())
    if not shutil.which(compiler[0]):
        return None
    source = "#include <nlohmann/json_fwd.hpp>"
    rule = subprocess.run([*compiler, "-M", "-xc++", "-"], input=source, capture_output=True, text=True, check=False)
    found = re.search(r"(\S*nlohmann)/json_fwd.hpp", rule.stdout)
    return Path(found[1]) if found else None


JSON_HEADERS = system_json_headers()


class BuildKernels(build_py):
    def run(self) -> None:
        package = Path(self.build_lib, "tbe_torch")
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        # The package keeps the sources, for the kernels that it compiles later.
        shutil.copytree(HERE.parents[1] / "include", package / "include")
        shutil.copytree(HERE / "csrc", package / "csrc")
        headers = JSON_HEADERS or Path(str(importlib.resources.files("nlohmann_json")), "include/nlohmann")
        shutil.copytree(headers, package / "include/nlohmann")
        build, kinds, interface = (runpy.run_path(f"{package}/{name}.py") for name in ("build", "kinds", "interface"))
        workers = int(os.environ.get("MAX_JOBS") or os.cpu_count() or 1)
        devices: dict[str, list[str]] = {"cpu": []}
        if os.environ.get("TBE_TORCH_CUDA", "1" if shutil.which("nvcc") and shutil.which("nvidia-smi") else "0") == "1":
            devices["cuda"] = os.environ.get("TORCH_CUDA_ARCH_LIST", "8.0 9.0+PTX").replace(";", " ").split()
        jobs = [
            (interface["assertions"]() + "".join(unit.text() for unit in units), f"{device}_{number}.so", architectures)
            for device, architectures in devices.items()
            for number, units in enumerate(kinds["units_built_ahead"](workers))
        ]
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(lambda job: build["compile_library"](job[0], package / "kernels" / job[1], job[2]), jobs))


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class WithLibraries(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(
    cmdclass={"build_py": BuildKernels, "bdist_wheel": WheelForAnyPython},
    distclass=WithLibraries,
    setup_requires=[] if JSON_HEADERS else ["nlohmann-json==3.12.0"],
)
