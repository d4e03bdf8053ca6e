"""Writes each C++ block of the manual to a file, and fails unless a context in tests/docs includes it.

A block's name is `docs/PAGE/HEADING`, with `-2` for the second under that heading. A block of the released commit whose
code is no longer on its page is `released/PAGE/HEADING`.
"""

import argparse
import hashlib
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

CONTEXTS = Path("tests/docs")
NOT_RUN = CONTEXTS / "not_run.txt"
# A fence of any other kind is refused, so that C++ cannot hide under another label or under none.
OTHER_LANGUAGES = ("cmake", "console", "python", "sh", "text")
FENCE = re.compile(r"[ >]*(?:```|~~~)(.*)")
INCLUDE = re.compile(r'^#include "((?:docs|released)/.*)\.inc"', re.MULTILINE)


@dataclass(frozen=True)
class Block:
    name: str
    page: str
    line: int
    text: str

    @property
    def code(self) -> str:
        """The text without its comments and spacing."""
        return "".join(re.sub(r"//.*|/\*.*?\*/", "", self.text).split())

    @property
    def entry(self) -> str:
        """How not_run.txt names it. The digest makes whoever changes the block look at the reason again."""
        return f"{self.name}@{hashlib.sha256(self.code.encode()).hexdigest()[:8]}"


def blocks_of(origin: str, page: str, text: str) -> Iterator[Block]:
    heading, seen = "", Counter[str]()
    lines = enumerate(text.splitlines(), start=1)
    for number, line in lines:
        if line.startswith("#"):
            heading = "-".join(re.findall(r"[a-z0-9_]+", line.lower()))
        if not (fence := FENCE.match(line)):
            continue
        body = ""
        for _, inner in lines:
            if FENCE.match(inner):
                break
            body += inner + "\n"
        if fence[1] == "cpp":
            seen[heading] += 1
            suffix = f"-{seen[heading]}" if seen[heading] > 1 else ""
            yield Block(f"{origin}/{Path(page).stem}/{heading}{suffix}", page, number + 1, body)
        elif fence[1] not in OTHER_LANGUAGES:
            sys.exit(f"{page}:{number}: label this block cpp, or one of: {', '.join(OTHER_LANGUAGES)}")


def todays_blocks() -> list[Block]:
    pages = [Path("README.md"), *sorted(Path("docs").glob("*.md"))]
    return [block for page in pages for block in blocks_of("docs", str(page), page.read_text())]


def released_blocks(commit: str, today: list[Block]) -> list[Block]:
    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], text=True)

    pages = [page for page in git("ls-tree", "--name-only", commit, "README.md", "docs/").split() if page[-3:] == ".md"]
    blocks = [block for page in pages for block in blocks_of("released", page, git("show", f"{commit}:{page}"))]
    unchanged = {block.code for block in today}
    return [block for block in blocks if block.code not in unchanged]


def complaints(blocks: list[Block], contexts: list[Path]) -> Iterator[str]:
    included = {name for context in contexts for name in INCLUDE.findall(context.read_text())}
    lines = [line.split(maxsplit=1) for line in NOT_RUN.read_text().splitlines() if line and not line.startswith("#")]
    yield from (f"{NOT_RUN}: {words[0]} has no reason" for words in lines if len(words) < 2)
    listed = {words[0] for words in lines}
    for block in blocks:
        if block.name not in included and not listed & {block.entry, f"{Path(block.page).stem}/*"}:
            yield (
                f'{block.page}:{block.line}: add #include "{block.name}.inc" to a context in {CONTEXTS}, '
                f"or list {block.entry} in {NOT_RUN}"
            )
    for name in sorted(included - {block.name for block in blocks}):
        yield f"{CONTEXTS} includes {name}.inc, but there is no such block"


def write(folder: Path, blocks: list[Block], contexts: list[Path]) -> None:
    for block in blocks:
        path = folder / f"{block.name}.inc"
        path.parent.mkdir(parents=True, exist_ok=True)
        # The compiler then reports an error at its place in the page.
        page = f"released/{block.page}" if block.name.startswith("released/") else block.page
        path.write_text(f'// NOLINTBEGIN\n#line {block.line} "{page}"\n{block.text}// NOLINTEND\n')
    for suffix in (".cpp", ".cu"):
        parts = [context.resolve() for context in contexts if context.suffix == suffix]
        lines = [f'#include "{part}"  // NOLINT(bugprone-suspicious-include)\n' for part in parts]
        (folder / f"contexts{suffix}").write_text("".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="receives the blocks, and contexts.cpp and .cu, which include all")
    parser.add_argument("released", nargs="?", help="the released commit, if this clone has it")
    arguments = parser.parse_args()

    blocks = todays_blocks()
    contexts = sorted([*CONTEXTS.glob("*.cpp"), *CONTEXTS.glob("*.cu")])
    if arguments.released:
        blocks += released_blocks(arguments.released, blocks)
    else:
        contexts = [context for context in contexts if context.stem != "released"]
    write(arguments.folder, blocks, contexts)
    if found := list(complaints(blocks, contexts)):
        sys.exit("\n".join(found))
    print(f"The manual has {len(blocks)} blocks of C++.")


if __name__ == "__main__":
    main()
