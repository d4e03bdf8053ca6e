"""What the wheel holds, what is compiled later, and a C++ server of a model that Python has trained."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import tbe_torch
import torch
from reference import singles
from tbe_torch import EmbeddingBags, Keys, QuantizedEmbeddingBags, Table, build, interface, native
from torch.testing import assert_close

EXAMPLES = Path(__file__).parents[1]
TEXT = 'extern "C" int one() { return 1; }'


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "/no/such/compiler")
    for cached in (native.library, native.function):
        cached.cache_clear()


@pytest.mark.parametrize("pooling", ["sequence", ["sum", "mean", "max", 2]])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_wheel_trains_saves_loads_and_quantizes(no_compiler, monkeypatch, tmp_path, dtype, pooling):
    monkeypatch.setenv("TBE_TORCH_CACHE", str(tmp_path / "cache"))
    tables, batch = [Table(4, 2, keys=Keys())] * 4, singles([5, 6, 7, 8])
    options = {"pooling": pooling, "dtype": dtype, "output_dtype": dtype, "track_changes": True}
    bags, resumed = (EmbeddingBags(tables, ["sgd", "adagrad", "rowwise_adagrad", "adam"], **options) for _ in range(2))
    served = QuantizedEmbeddingBags(tables, "fp32", pooling=pooling, output_dtype=dtype)
    bags(*batch).sum().backward()
    bags.save(tmp_path / "model")
    for module in (resumed, served):
        module.load(tmp_path / "model")
    for module in (bags, resumed):
        module(*batch).sum().backward()
    bags.save_delta(tmp_path / "delta", "fp32")
    served.load_delta(tmp_path / "delta")
    for module in (resumed, served, QuantizedEmbeddingBags.from_float(bags, "fp32")):
        assert_close(module(*batch), bags(*batch), rtol=0, atol=0)
    assert not (tmp_path / "cache").exists()


def test_compiled_ahead_for_a_machine_with_no_compiler(request, monkeypatch, tmp_path):
    monkeypatch.setenv("TBE_TORCH_CACHE", str(tmp_path))
    tbe_torch.precompile(torch.nn.Sequential(EmbeddingBags([(2, 2)], "lamb", device="meta")))
    request.getfixturevalue("no_compiler")
    bags = EmbeddingBags([(2, 2)], "lamb")
    bags(*singles([1])).sum().backward()
    bags.save(tmp_path / "model")
    with pytest.raises(RuntimeError, match=r"no compiler .* tbe_torch\.precompile"):
        EmbeddingBags([(2, 2)], "lars_sgd")(*singles([1]))


def test_the_cache_follows_its_environment(monkeypatch, tmp_path):
    def library(**environment):
        with mock.patch.dict(os.environ, environment):
            return build.cached_library(TEXT, "a test", [])

    monkeypatch.delenv("TBE_TORCH_CACHE", raising=False)
    assert library(XDG_CACHE_HOME="", HOME=str(tmp_path)).parent == tmp_path / ".cache/tbe_torch"
    monkeypatch.setenv("TBE_TORCH_CACHE", str(tmp_path))
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", mock.Mock(side_effect=KeyError))
    compiler, built = tmp_path / "compiler", [library(), library(LDFLAGS="-s")]
    for version in (1, 2):
        compiler.write_text(f'[ "$1" = --version ] && echo {version} || c++ "$@"')
        built.append(library(CXX=f"sh {compiler}"))
    assert len(set(built)) == 4
    assert library() == built[0]
    assert library(CXX="/no/such/compiler") == built[-1]


def test_a_struct_that_differs_from_that_in_cpp_does_not_compile(monkeypatch, tmp_path):
    class On(interface.Structure):
        _fields_ = (("stream", interface.c_void_p), ("polls", interface.c_int), ("threads", interface.c_int))

    monkeypatch.setattr(interface, "On", On)
    with pytest.raises(RuntimeError, match="differ in On::polls"):
        build.compile_library(interface.assertions(), tmp_path / "library.so")


def test_compiled_server_gives_what_python_does(monkeypatch, capsys, tmp_path):
    arguments = [str(tmp_path / "model.safetensors"), str(10**12 + 7), "3", "41"]
    monkeypatch.setattr(sys, "argv", ["train_to_serve.py", *arguments])
    runpy.run_path(str(EXAMPLES / "train_to_serve.py"), run_name="__main__")
    expected = capsys.readouterr().out.split()
    command = ["c++", "-std=c++17", f"-I{build.PACKAGE}/include", EXAMPLES / "serve.cpp", "-o", tmp_path / "serve"]
    subprocess.run(command, check=True)
    assert subprocess.check_output([tmp_path / "serve", *arguments], text=True).split() == expected
    assert all(map(float, expected))
