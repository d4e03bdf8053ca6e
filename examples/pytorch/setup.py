"""Builds tbe_torch. TBE_TORCH_CUDA=1 or 0 overrides whether CUDA kernels are built ahead of their first use."""

import os
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

HERE = Path(__file__).resolve().parent


class BuildKernels(build_py):
    def run(self) -> None:
        package = Path(self.build_lib, "tbe_torch")
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        # The package keeps the sources, for the kernels that it compiles later.
        shutil.copytree(HERE.parents[1] / "include", package / "include")
        shutil.copytree(HERE / "csrc", package / "csrc")
        build, kinds = (runpy.run_path(str(package / name)) for name in ("build.py", "kinds.py"))
        devices: dict[str, list[str]] = {"cpu": []}
        if os.environ.get("TBE_TORCH_CUDA", "1" if shutil.which("nvcc") and shutil.which("nvidia-smi") else "0") == "1":
            devices["cuda"] = os.environ.get("TORCH_CUDA_ARCH_LIST", "8.0 9.0+PTX").replace(";", " ").split()
        jobs = [
            ("".join(unit.text() for unit in units), package / f"kernels/{device}_{number}.so", architectures)
            for device, architectures in devices.items()
            for number, units in enumerate(kinds["units_built_ahead"]())
        ]
        with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS", os.cpu_count() or 1))) as pool:
            list(pool.map(lambda job: build["compile_library"](*job), jobs))


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class WithLibraries(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(cmdclass={"build_py": BuildKernels, "bdist_wheel": WheelForAnyPython}, distclass=WithLibraries)
