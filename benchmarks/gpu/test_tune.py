"""Tests of how tune.py chooses, with scripts in place of nvcc and of the programs that it builds."""

import os
import re
import subprocess
from pathlib import Path

from candidates import DEFAULT, STRUCTS, VALUES, Candidate, Setting
from stages import RESULT, ROOT
from test_run import InFolder
from trials import Job

FORWARD, BACKWARD = Job("tiny", "forward"), Job("tiny", "backward")
QUICK_LOOKUP = Setting("Lookup", "rows_in_flight", 4)
QUICK_PLAN = Setting("Plan", "items_per_warp", 128)
SLOW = Setting("Plan", "items_per_warp", 1024)
WRONG = Setting("Reduce", "terms_in_flight", 2)
CRASHING = Setting("Pieces", "terms_in_flight", 4)


class TuneTest(InFolder):
    def program(self, name: str, results: dict[tuple[Job, Candidate], str]) -> Path:
        """It fails on any other trial. The default takes 100 microseconds, and its checksum is 7."""
        results = {(FORWARD, DEFAULT): "100, 7", (BACKWARD, DEFAULT): "100, 7"} | results
        lines = [f'{job.trial(candidate)}) echo "{RESULT}[{own}]";;' for (job, candidate), own in results.items()]
        cases = "\n".join([*lines, "*) echo an error; exit 1;;"])
        return self.script(name, f"shift 3; for trial; do case $trial in\n{cases}\nesac; done")

    def tune(self, nvcc: str) -> str:
        alone: dict[tuple[Job, Candidate], str] = {
            (FORWARD, (QUICK_LOOKUP,)): "50, 7",
            (BACKWARD, (QUICK_PLAN,)): "80, 7",
            (BACKWARD, (SLOW,)): "120, 7",
            (BACKWARD, (WRONG,)): "10, 8",
        }
        self.program("alone", alone)
        self.script("bin/nvcc", nvcc)
        tried = [f"--try={setting}" for setting in (QUICK_LOOKUP, CRASHING, QUICK_PLAN, SLOW, WRONG)]
        command: list[str | Path] = [ROOT / "benchmarks/gpu/tune", "tiny", "--run-only", "--folder", self.folder]
        path = {"PATH": f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run([*command, *tried], env=os.environ | path, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertIn(f"FAILED {WRONG}: tiny: its backward gave other bits", done.stdout)
        self.assertIn(f"FAILED {CRASHING}: tiny: an error", done.stdout)
        return done.stdout

    def tune_with_backward_together(self, microseconds: int) -> str:
        both = (QUICK_LOOKUP, QUICK_PLAN)
        built = self.program("built", {(FORWARD, both): "50, 7", (BACKWARD, both): f"{microseconds}, 7"})
        return self.tune(f'for output; do :; done; cp "{built}" "$output"')

    def test_winners_are_combined(self) -> None:
        printed = self.tune_with_backward_together(80)
        self.assertIn("1.58 times as fast", printed)
        self.assertEqual(re.findall(r"int (.*);", printed), ["rows_in_flight = 4", "items_per_warp = 128"])

    def test_a_combination_that_loses_is_dropped(self) -> None:
        self.assertEqual(re.findall(r"int (.*);", self.tune_with_backward_together(150)), ["rows_in_flight = 4"])

    def test_a_combination_that_was_not_timed_says_so(self) -> None:
        self.assertIn("not tried together", self.tune("exit 1"))

    def test_every_candidate_names_a_constant_that_a_pass_reads(self) -> None:
        self.assertEqual(set(VALUES), set().union(*STRUCTS.values()))
        header = (ROOT / "include/tbe/cuda/tuning.cuh").read_text()
        structs: dict[str, dict[str, str]] = {"": {}}
        for name, base, body in re.findall(r"\n  struct (\w+)(?: : (\w+))? \{(.*?)\};\n", header, re.DOTALL):
            structs[name] = structs[base] | dict(re.findall(r"int (\w+) = (\d+);", body))
        for struct, members in VALUES.items():
            defaults = structs[struct]
            for member, values in members.items():
                self.assertIn(member, defaults, struct)
                self.assertNotIn(int(defaults[member]), values, f"{struct}::{member}")
