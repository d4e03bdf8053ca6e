"""Python's safetensors reads our files as the manual describes them, and we read its. Takes tbe_io_samples."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

try:
    import numpy as np
    from numpy.typing import NDArray
    from safetensors import safe_open
    from safetensors.numpy import load_file, save_file
except ImportError as error:
    print(f"skipped: {error}")
    sys.exit(77)

KINDS = ("training", "quantized", "delta")


def manifest_of(path: Path) -> dict[str, Any]:
    with safe_open(path, "numpy") as file:
        assert file.metadata()["tbe_format"] in ("1", "2", "3")
        return dict(json.loads(file.metadata()["tbe"]))


def check_tensors(path: Path, expected: dict[str, NDArray[Any]]) -> None:
    found = load_file(path)
    found.pop("__checksums__", None)
    assert found.keys() == expected.keys(), found.keys()
    for name, values in expected.items():
        assert found[name].dtype == values.dtype, name
        assert np.array_equal(found[name], values), name


def counting(first: int, *shape: int) -> NDArray[Any]:
    return (first + np.arange(np.prod(shape))).reshape(shape).astype(np.float32)


def int2_rows(*firsts: int) -> NDArray[Any]:
    """Rows of four values that count up: a scale of 1, a bias, and the codes 0 to 3."""
    return np.array([[*np.array([1, first], np.float16).tobytes(), 0b11100100] for first in firsts], np.uint8)


def check_training(path: Path) -> None:
    check_tensors(
        path,
        {
            "user.weights": np.vstack([counting(1, 2, 3), counting(-3, 1, 3)]).astype(np.float16),
            "user.state.first_moment": counting(100, 3, 3),
            "user.state.second_moment": counting(200, 3),
            "user.changed": np.array([0b100], np.uint8),
            "item.weights": np.vstack([counting(10, 8, 4), counting(-8, 2, 4)]).astype(np.float16),
            "item.state.first_moment": counting(100, 10, 4),
            "item.state.second_moment": counting(200, 10),
            "item.changed": np.array([0, 0b11], np.uint8),
        },
    )
    manifest = manifest_of(path)
    assert manifest["optimizer"]["settings"]["beta1"] == 0.5
    assert manifest["step_record"]["seed"] == "fedcba9876543210"
    assert [manifest["tables"][1][key] for key in ("id", "first_row", "rows", "total_rows")] == [5, 20, 10, 100]


def check_serving(quantized: Path, delta: Path) -> None:
    check_tensors(
        quantized,
        {
            "user.weights": counting(1, 3, 3),
            "item.weights": int2_rows(46, 14),
            "item.remapping": np.array([-1, 1, -1, -1, -1, -1, -1, -1, -1, 0], np.int32),
        },
    )
    check_tensors(
        delta,
        {
            "user.ids": np.array([2], np.int64),
            "user.weights": counting(-3, 1, 3),
            "item.ids": np.array([28, 29], np.int64),
            "item.weights": int2_rows(-8, -4),
        },
    )
    assert manifest_of(delta)["from_version"] == manifest_of(quantized)["version"] == "0000000000000003"


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def check_checksums(path: Path) -> None:
    with safe_open(path, "numpy") as file:
        strings = file.metadata()
        stated = int(strings.pop("tbe_checksum"), 16)
        parts = [part for key in sorted(strings) for part in (key, strings[key])]
        for name in sorted(file.keys()):
            parts += [name, f"{file.get_slice(name).get_dtype()} {file.get_slice(name).get_shape()}"]
    assert crc32c(b"".join(len(part.encode()).to_bytes(8, "little") + part.encode() for part in parts)) == stated
    tensors = load_file(path)
    stored = tensors.pop("__checksums__").view(np.uint32).tolist()
    contents = [tensors[name].tobytes() for name in sorted(tensors)]
    blocks = [data[start : start + 65536] for data in contents for start in range(0, len(data), 65536)]
    assert stored == [crc32c(block) ^ stated for block in blocks]


def save_again(path: Path, added: float = 0) -> None:
    with safe_open(path, "numpy") as file:
        strings = file.metadata()
    tensors = load_file(path)
    tensors["user.weights"] = tensors["user.weights"] + added
    save_file(tensors, path, strings)


def check_saved_again(program: str, folder: Path) -> None:
    """A file that Python has saved unchanged loads as before, and one that it has edited only if that is allowed."""
    loaded = folder / "loaded.safetensors"
    subprocess.run([program, "load", folder, "verify"], check=True)
    expected = loaded.read_bytes()
    for kind in KINDS:
        ours = (folder / f"{kind}.safetensors").read_bytes()
        save_again(folder / f"{kind}.safetensors")
        assert (folder / f"{kind}.safetensors").read_bytes() != ours
    loaded.unlink()
    subprocess.run([program, "load", folder, "verify"], check=True)
    assert loaded.read_bytes() == expected

    save_again(folder / "delta.safetensors", added=1)
    refusal = subprocess.run([program, "load", folder, "verify"], capture_output=True, text=True, check=False)
    assert refusal.returncode != 0
    assert "Checksums::ignore" in refusal.stderr, refusal.stderr
    subprocess.run([program, "load", folder, "ignore"], check=True)
    assert load_file(loaded)["user.weights"][2].tolist() == [-2, -1, 0]


def check_we_read(program: str, path: Path) -> None:
    values = np.random.default_rng(0).standard_normal((70, 33))
    matrices = {"single": values.astype(np.float32), "half": values.astype(np.float16)}
    save_file({**matrices, "others": values, "flags": values > 0}, path, {"format": "np"})
    for name, matrix in matrices.items():
        assert subprocess.check_output([program, "print", path, name]) == matrix.astype(np.float32).tobytes(), name


def main() -> None:
    program = sys.argv[1]
    kept = Path(__file__).parent
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([program, "write", scratch], check=True)
        for folder in (Path(scratch), *sorted(kept.glob("version_*"))):
            check_training(folder / "training.safetensors")
            check_serving(folder / "quantized.safetensors", folder / "delta.safetensors")
        for kind in KINDS:
            check_checksums(Path(scratch) / f"{kind}.safetensors")
        check_saved_again(program, Path(scratch))
        check_we_read(program, Path(scratch) / "theirs.safetensors")


if __name__ == "__main__":
    main()
