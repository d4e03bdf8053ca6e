"""Prints the headers' macros and names at namespace level, outside `detail`. It takes a scratch folder for Doxygen."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

CONFIGURATION = f"""
INPUT = "{Path(__file__).resolve().parent.parent / "include"}"
FILE_PATTERNS = *.hpp *.cuh
EXTENSION_MAPPING = cuh=C++
RECURSIVE = YES
EXTRACT_ALL = YES
MACRO_EXPANSION = YES
PREDEFINED = __attribute__(x)= _Pragma(x)= alignas(x)= __host__= __device__= __CUDACC__ __cpp_exceptions
HAVE_DOT = NO
GENERATE_HTML = NO
GENERATE_LATEX = NO
GENERATE_XML = YES
XML_PROGRAMLISTING = NO
QUIET = YES
WARNINGS = NO
WARN_IF_DOC_ERROR = NO
WARN_IF_INCOMPLETE_DOC = NO
"""


def names_in(compound: ElementTree.Element) -> Iterator[str]:
    scope, kind = compound.findtext("compoundname", ""), compound.get("kind")
    if kind == "namespace":
        yield from (inner.text or "" for inner in compound.iterfind("innerclass"))
    for member in compound.iterfind("sectiondef/memberdef"):
        name = member.findtext("name", "")
        if kind == "file" and member.get("kind") == "define":
            yield name
        elif kind == "namespace":
            yield f"{scope}::{name}"


def main() -> None:
    folder = Path(sys.argv[1])
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    subprocess.run(["doxygen", "-"], input=CONFIGURATION, text=True, cwd=folder, check=True)
    compounds = [c for file in folder.glob("xml/*.xml") for c in ElementTree.parse(file).iterfind("compounddef")]
    inline = {c.findtext("compoundname", "").split("::")[-1] for c in compounds if c.get("inline") == "yes"}
    # A specialisation has the name of its template.
    names = {re.sub(r"< .* >", "", name) for compound in compounds for name in names_in(compound)}
    paths = [[part for part in name.split("::") if part not in inline] for name in names]
    public = (path for path in paths if "detail" not in path and not path[0].startswith("TBE_DETAIL_"))
    print("\n".join(sorted({"::".join(path) for path in public})))


if __name__ == "__main__":
    main()
