"""Checks in the machine code that the update requests a row, its state and its first gradient before it waits for any.

PTX cannot show this. A load signals one of six scoreboards, and an instruction that waits for a scoreboard waits for
all its loads, so ptxas can put two loads in a row that the source has side by side.

usage: cuobjdump -sass PROGRAM | c++filt | check_overlap.py
"""

import re
import sys
from dataclasses import dataclass

ANY_LOAD = r"\bLDG?\.E"
ROW_LOAD = "LDG.E.128.STRONG.SM"  # Only Chunk::load asks for this cache policy.
ELEMENT_LOAD = r"LDG?\.E\.U16"  # For a 16-bit row that is not aligned, which must wait to pack its elements.
UPDATE = r"reduce_in_registers<RegisterKernel<LaneForm<\d+, (\d+).*?Widths<> >.*?(StepTables<.*?>)"
INSTRUCTION = r"/\*([0-9a-f]{4,})\*/\s+(.*?) ?;.*\n\s+/\* 0x([0-9a-f]{16})"


@dataclass(frozen=True)
class Instruction:
    text: str
    control: int  # The upper half of its encoding, from sm_70 on.

    @property
    def signals(self) -> int:
        return 1 << (self.control >> 46 & 7)

    @property
    def waits_for(self) -> int:
        return self.control >> 52 & 63

    def successors(self, address: int) -> list[int]:
        following = [address + 16]
        if jump := re.search(r"\bBRA (!?U?P\d, )?0x([0-9a-f]+)", self.text):
            return [int(jump[2], 16), *(following if jump[1] or self.text.startswith("@") else [])]
        return [] if self.text.startswith("EXIT") else following


def loads_at_first_waits(code: dict[int, Instruction]) -> list[int]:
    """For each instruction that can be the first to wait for memory: the most chunks that are requested by then."""
    first = min(address for address, instruction in code.items() if ROW_LOAD in instruction.text)
    # A run starts where it is read from shared memory, before the paths of whole and partial rows part.
    start = max(
        address for address, instruction in code.items() if address < first and instruction.text.startswith("LDS")
    )
    most: dict[int, int] = {}
    paths, seen = [(start, 0, 0)], set()
    while paths:
        path = address, scoreboards, loads = paths.pop()
        instruction = code[address]
        if path in seen or re.search(ELEMENT_LOAD, instruction.text):
            continue
        seen.add(path)
        if instruction.waits_for & scoreboards:
            most[address] = max(most.get(address, 0), loads)
            continue
        if re.search(ANY_LOAD, instruction.text):
            scoreboards, loads = scoreboards | instruction.signals, loads + (ROW_LOAD in instruction.text)
        paths += [(after, scoreboards, loads) for after in instruction.successors(address) if after > address]
    return list(most.values())


def main() -> None:
    results = []
    for function in sys.stdin.read().split("Function : ")[1:]:
        name = re.sub(r"\w+::", "", function.partition("\n")[0])
        kernel = re.search(UPDATE, name)
        if not kernel:
            continue
        found = re.findall(INSTRUCTION, function)
        code = {int(address, 16): Instruction(text, int(control, 16)) for address, text, control in found}
        wanted = int(kernel[1]) * (4 if "Adam" in kernel[2] else 2)
        loads = min(loads_at_first_waits(code))
        results.append(loads >= wanted)
        verdict = "ok  " if results[-1] else "FAIL"
        print(f"{verdict} {kernel[2]}, {kernel[1]} chunks a lane: {loads} loads before a wait, of {wanted}")
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
