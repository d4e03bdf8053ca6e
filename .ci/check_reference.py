"""Fails if Doxygen's XML, in the given folder, has a public name with no comment or with `detail` in its signature."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

SIGNATURE = ("type", "argsstring", "templateparamlist", "basecompoundref")
COMMENT = ("briefdescription", "detaileddescription")
PRIVATE = re.compile(r"\bdetail\b|TBE_DETAIL")
# On the main page.
DESCRIBED_ONCE = {"on", "device", "layout", "path", "table", "tables", "workspace"}
# A macro that Doxygen misreads can swallow a whole header without a warning, so some names must be there.
EXPECTED = {
    "tbe::Adam",
    "tbe::BasicCpu",
    "tbe::BasicCuda",
    "tbe::EmbeddingBags::backward",
    "tbe::EmbeddingBags::update_rows",
    "tbe::QuantizedBags::forward",
    "tbe::calls::Forward",
    "tbe::load_delta",
    "tbe::ops::bucketize",
    "tbe::ops::forward",
    "tbe::save",
}


def text_of(entity: Element, tags: tuple[str, ...]) -> str:
    return " ".join("".join(part.itertext()) for tag in tags for part in entity.findall(tag)).strip()


def public_names(folder: Path) -> Iterator[tuple[str, Element]]:
    for page in sorted(folder.glob("*.xml")):
        for compound in ElementTree.parse(page).iterfind("compounddef"):
            if compound.get("kind") not in ("namespace", "class", "struct") or compound.get("prot") == "private":
                continue
            scope = compound.findtext("compoundname", "")
            yield scope, compound
            for member in compound.iterfind("sectiondef/memberdef[@prot='public']"):
                yield f"{scope}::{member.findtext('name')}", member


def undescribed_parameters(entity: Element) -> set[str]:
    described = {name.text for name in entity.iterfind(".//parameterlist[@kind='param']//parametername")}
    return {name.text or "" for name in entity.iterfind("param/declname") if described and name.text not in described}


def complaints(name: str, entity: Element, known: set[str]) -> Iterator[str]:
    if name.split("::")[0] != "tbe" or PRIVATE.search(name):
        yield f"{name} is in the reference, but is not public"
    if PRIVATE.search(text_of(entity, SIGNATURE)):
        yield f"{name} has a name from detail in its signature"
    # A `try_` form has the comment of the call that throws.
    if not text_of(entity, COMMENT) and not ("::try_" in name and name.replace("::try_", "::") in known):
        yield f"{name} has no comment"
    for parameter in sorted(undescribed_parameters(entity) - DESCRIBED_ONCE):
        yield f"{name} does not describe {parameter}"


def main() -> None:
    names = list(public_names(Path(sys.argv[1])))
    known = {name for name, _ in names}
    found = [complaint for name, entity in names for complaint in complaints(name, entity, known)]
    found += [f"The reference lacks {name}" for name in sorted(EXPECTED - known)]
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
