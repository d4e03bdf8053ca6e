"""Builds tbe_torch. TBE_TORCH_CUDA=1 or 0 overrides whether the CUDA kernels are built."""

import os
from pathlib import Path

import torch
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

has_gpu = torch.cuda.is_available()
with_cuda = os.environ.get("TBE_TORCH_CUDA", "1" if has_gpu and CUDA_HOME else "0") == "1"
if with_cuda and not has_gpu:
    # PyTorch would ask the GPU.
    os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "9.0+PTX")

sources = ["csrc/cpu_lookups.cpp", "csrc/cpu_updates.cpp", "csrc/module.cpp", "csrc/operators.cpp"]
extension = (CUDAExtension if with_cuda else CppExtension)(  # type: ignore[no-untyped-call]
    "tbe_torch._native",
    sources + (["csrc/cuda.cu"] if with_cuda else []),
    include_dirs=[str(Path(__file__).resolve().parents[2] / "include")],
    define_macros=[("TBE_TORCH_CUDA", None)] if with_cuda else [],
    # at::parallel_for is in a header, and is serial without OpenMP.
    extra_compile_args={"cxx": ["-O3", "-g0", "-fopenmp", "-fvisibility=hidden"], "nvcc": ["-O3"]},
)

# Forced, since setuptools would not notice a changed header. Ninja, where it is installed, rebuilds only what changed.
setup(ext_modules=[extension], cmdclass={"build_ext": BuildExtension}, options={"build_ext": {"force": True}})
