"""Fails if a header under the given folder includes anything but its own layer, those below it, and its platform."""

import re
import sys
from pathlib import Path

STANDARD = r"[a-z_]+"
SYSTEM = r"(\w+intrin|arm_neon|omp|pthread|fcntl|unistd|dirent|sys/\w+)\.h"
CUDA = r"cuda_\w+\.h"
CUB = r"(cub|thrust)/.*"
JSON = r"nlohmann/json(_fwd)?\.hpp"

# From the bottom up, as docs/architecture.md describes them. A header is in the last layer that has a pattern for it.
LAYERS = {
    "core": r"core/.*",
    "policies": r"policies/.*",
    "tables": r"detail/tables/.*",
    "index": r"detail/index/.*",
    "kernels": r"(detail/(kernels|cpu|cuda|index/cpu|index/cuda)|cpu|cuda|meta|routing/detail)/.*|routing/views\.hpp",
    "stages": r"detail/stages/.*|routing/detail/arguments\.hpp|(calls|encoding)\.hpp",
    "operations": r"(ops|detail/model)/.*",
    "owners": r"(batch_builder|buffers|dispatch|error|table_owner|publish|\w+_bags|tbe)\.hpp|cuda\.cuh",
    "io": r"io/.*",
}
BASE = r"detail/base/.*|core/(config|span|status|fault)\.hpp"


def layer_of(root: Path, header: Path) -> int:
    path = header.relative_to(root / "tbe").as_posix()
    if re.fullmatch(BASE, path):
        return 0
    layers = [number for number, pattern in enumerate(LAYERS.values(), 1) if re.fullmatch(pattern, path)]
    if not layers:
        sys.exit(f"{path} is in no layer")
    return layers[-1]


def is_allowed(root: Path, header: Path, spelling: str) -> bool:
    name = spelling[1:-1]
    optional = root / "tbe" / "io"
    if spelling.startswith('"'):
        target = (header.parent / name).resolve()
        return target.is_file() and target.is_relative_to(root) and layer_of(root, target) <= layer_of(root, header)
    patterns = [STANDARD, SYSTEM]
    if header.suffix == ".cuh":
        patterns.append(CUDA)
    if header.name == "cub.cuh":
        patterns.append(CUB)
    if header.is_relative_to(optional):
        patterns.append(JSON)
    return spelling.startswith("<") and any(re.fullmatch(pattern, name) for pattern in patterns)


def main() -> None:
    root = Path(sys.argv[1]).resolve()
    headers = sorted(path for path in root.rglob("*") if path.is_file())
    if not headers:
        sys.exit(f"There are no headers in {root}")
    refused = [
        f"{header.relative_to(root)} must not include {spelling}"
        for header in headers
        for spelling in re.findall(r"^\s*#\s*include\s*(\S+)", header.read_text(), re.MULTILINE)
        if not is_allowed(root, header, spelling)
    ]
    if refused:
        sys.exit("\n".join(refused))


if __name__ == "__main__":
    main()
