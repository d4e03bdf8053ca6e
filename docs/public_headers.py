"""Copies the headers to the given folder for Doxygen: with no inline namespaces, and with hidden bases in place."""

import re
import sys
from pathlib import Path

HEADERS = Path(__file__).resolve().parent.parent / "include" / "tbe"
HIDDEN_BASES = {"Owner": "detail/owners/owner.hpp", "Moments": "policies/moments.hpp"}


def public_members(base: str) -> str:
    source = (HEADERS / HIDDEN_BASES[base]).read_text()
    pattern = rf"^class (?:\w+ )?{base} \{{.*?^( public:\n.*?)^ (?:protected|private):"
    return str(re.findall(pattern, source, re.MULTILINE | re.DOTALL)[0])


def with_inherited_members(derived: re.Match[str]) -> str:
    return derived["body"] + public_members(derived["base"]) + "};"


def as_users_see_it(source: str) -> str:
    source = re.sub(r"^(inline namespace|\}  // namespace) TBE_DETAIL_\w+_ABI.*", "", source, flags=re.MULTILINE)
    source = re.sub(r"^  using (typename )?Base::.*", "", source, flags=re.MULTILINE)
    derived = rf":\s+(?:public )?detail::(?P<base>{'|'.join(HIDDEN_BASES)})\b[^{{;]*(?P<body>\{{.*?)^\}};"
    return re.sub(derived, with_inherited_members, source, flags=re.MULTILINE | re.DOTALL)


def main() -> None:
    for header in HEADERS.rglob("*.*"):
        copy = Path(sys.argv[1], "tbe", header.relative_to(HEADERS))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(as_users_see_it(header.read_text()))


if __name__ == "__main__":
    main()
