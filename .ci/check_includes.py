"""Fails if a header under the given folder includes anything but the library itself and its platform."""

import re
import sys
from pathlib import Path

STANDARD = r"[a-z_]+"
SYSTEM = r"(\w+intrin|arm_neon|omp|fcntl|unistd|dirent|sys/\w+)\.h"
CUDA = r"cuda_\w+\.h"
JSON = r"nlohmann/json(_fwd)?\.hpp"


def is_allowed(root: Path, header: Path, spelling: str) -> bool:
    name = spelling[1:-1]
    optional = root / "tbe" / "io"
    if spelling.startswith('"'):
        target = (header.parent / name).resolve()
        reaches_optional = target.is_relative_to(optional) and not header.is_relative_to(optional)
        return target.is_file() and target.is_relative_to(root) and not reaches_optional
    patterns = [STANDARD, SYSTEM]
    if header.suffix == ".cuh":
        patterns.append(CUDA)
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
