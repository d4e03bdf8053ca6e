"""Tests of run.py that need no GPU: `python3 -m unittest discover benchmarks/gpu`.

With TBE_COMPARE_LIBRARY naming libtbe_compare_cuda.so, and a GPU or the interpreter, tiny cases are measured too.
TBE_PYTHON then needs NumPy. Its FBGEMM is compared on the CPU if it loads, which it does not under the interpreter.
"""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from cases import MISSING, PUBLIC_ON_HOST, QUANTIZED, STANDARD, TRAINING, Machine, Measurement, Pass, Times, parse
from report import Run, kernel_name, markdown
from stages import RESULT, ROOT, Stage, run_items, run_together


def timed(ours: float, peer: float) -> Pass:
    """It moves 90 bytes, which take 90 microseconds to copy."""
    sides = [Times(device=us, wall=us + 50, host_waited=False, kernels={"pool": us / 2}) for us in (ours, peer)]
    return Pass(ours=sides[0], peer=sides[1], least_bytes=90)


def complete_run() -> Run:
    run = Run(machine=Machine(card="a card", copy_rate=1e6, bus_rate=1e5, peer="a peer"))
    for case in TRAINING + QUANTIZED:
        passes = {"forward": timed(100, 120), "backward": timed(150, 1), "step": timed(200, 400)}
        own = passes if case in TRAINING else {"lookup": timed(100, 100)}
        run.cases[case] = Measurement(shape="a shape", row_divisor=1, difference=0, bytes_to_caches=0, passes=own)
    return run


def with_steps(microseconds: dict[str, float]) -> Run:
    """FBGEMM takes 400 for each, except with keys that it has never seen."""
    run = complete_run()
    for case, us in microseconds.items():
        step = timed(us, 400)
        if "churning" in case:
            step["peer"] = None
        run.cases[case] = Measurement(shape="", row_divisor=1, difference=0, bytes_to_caches=7, passes={"step": step})
    return run


class ReportTest(unittest.TestCase):
    def test_every_case_with_a_target_can_be_named(self) -> None:
        for case in [*STANDARD, *PUBLIC_ON_HOST]:
            parse(case)
        self.assertRaises(ValueError, parse, "gpu-uniform:fp16+cached")

    def test_keys_caches_and_clipping_are_held_to_their_aims(self) -> None:
        steps = {"gpu-uniform:keyed": 220.0, "gpu-skewed:keyed": 250, "gpu-mlperf:clipped": 620, MISSING: 100}
        steps |= {"gpu-million": 100, "gpu-million:keyed_churning": 140, "gpu-host:cached": 250}
        steps |= {"gpu-million:prefetch": 100, "gpu-million:keyed_churning+cached": 160}
        for row in (
            "`gpu-uniform:keyed`: time over a plain step's | at most 1.15 | 1.10 | met",
            "`gpu-skewed:keyed`: time over a plain step's | at most 1.15 | 1.25 | **missed**",
            "`gpu-million:keyed_churning`: time over a plain step's | at most 1.5 | 1.40 | met",
            "`gpu-mlperf:clipped`: time over a plain step's | at most 3.0 | 3.10 | **missed**",
            "`gpu-host:cached`: speed-up of a step | 2 | 1.60 | **missed**",
            "`gpu-million:keyed_churning+cached`: speed-up of a step | 2 | 2.50 | met",
            "share of the bus's rate | 80% | 70% | **missed**",
        ):
            self.assertIn(row, markdown(with_steps(steps)))

    def test_the_public_shape_is_judged_only_on_its_own_card_and_rows(self) -> None:
        run = with_steps({"gpu-public:sequence+sgd": 700, "gpu-public:sequence+adam": 1200})
        self.assertIn("NVIDIA gives 0.96 for FBGEMM | at most 0.8 | 0.70 | not judged", markdown(run))
        assert run.machine
        run.machine["card"] = "NVIDIA H100 80GB HBM3"
        self.assertIn("| at most 0.8 | 0.70 | met", markdown(run))
        self.assertIn("| at most 1.1 | 1.20 | **missed**", markdown(run))
        run.cases["gpu-public:sequence+sgd"]["row_divisor"] = 2
        self.assertIn("| at most 0.8 | 0.70 | not judged", markdown(run))

    def test_targets_are_met_or_missed(self) -> None:
        run = complete_run()
        run.cases["gpu-hot"]["passes"]["step"] = timed(200, 210)
        for row in (
            "| Step: speed-up, geometric mean | 1.5 | 1.93 | met |",
            "| Step: speed-up, lowest | 1.1 | 1.05 (`gpu-hot`) | **missed** |",
            "| Forward: speed-up, geometric mean | 1.1 | 1.20 | met |",
            "| Quantized lookup: speed-up, geometric mean | 1.1 | 1.00 | **missed** |",
            "| Forward on uniform ids: share of copy, lowest | 85% | 90% (`default`) | met |",
            "| Backward on uniform ids: share of copy, lowest | 75% | 60% (`default`) | **missed** |",
            "| `dlrm` | 200.0 | 400.0 | 2.00 | 45% | 250.0 | 450.0 | 1.80 |",
            "| `dlrm` step | FBGEMM | 200.0 | `pool` 200.0 |",
        ):
            self.assertIn(row, markdown(run))

    def test_a_missing_case_leaves_its_targets_unjudged(self) -> None:
        run = complete_run()
        del run.cases["gpu-hot"]
        self.assertIn("| Step: speed-up, geometric mean | 1.5 | 2.00 | not judged: 1 missing |", markdown(run))
        self.assertIn("| 85% | 90% (`default`) | met |", markdown(run))

    def test_a_side_that_waited_is_given_the_sum_of_its_kernels(self) -> None:
        run = complete_run()
        peer = run.cases["dlrm"]["passes"]["step"]["peer"]
        assert peer
        peer["host_waited"] = True
        self.assertIn("| `dlrm` | 200.0 | 200.0 † | 1.00 |", markdown(run))

    def test_kernels_have_short_names(self) -> None:
        for signature, name in (
            ("void tbe::v0::detail::gpu::pool<tbe::v0::Sum, 4>(tbe::v0::Lookup<long>)", "pool"),
            ("void (anonymous namespace)::linearize<long>(at::Accessor<long, 1ul>)", "linearize"),
            ("void split_forward_kernel<float>(int)", "split_forward_kernel"),
            ("Memcpy HtoD (Pageable -> Device)", "Memcpy HtoD"),
        ):
            self.assertEqual(kernel_name(signature), name)


class InFolder(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def script(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path


class StagesTest(InFolder):
    def test_a_stage_that_hangs_is_stopped(self) -> None:
        stages = [Stage("slow", ["sleep", "60"], 0.2), Stage("silent", ["sleep", "60"], patience=0.2)]
        slow, silent, quick = run_together([*stages, Stage("quick", ["true"])], self.folder)
        self.assertIn("limit", slow.failure)
        self.assertIn("silence", silent.failure)
        self.assertEqual(quick.failure, "")

    def test_the_items_after_a_crash_are_measured(self) -> None:
        text = f'for item; do echo "at $item"; [ $item != 2 ] || kill -9 $$; echo "{RESULT}$item"; done'
        results, [failure] = run_items(Stage("worker", [self.script("worker", text)]), ["1", "2", "3"], self.folder)
        self.assertEqual(results, {"1": 1, "3": 3})
        self.assertEqual((failure.name, failure.failure, failure.output), ("2", "signal 9", "at 2"))


class CommandTest(InFolder):
    def report_of(self, *arguments: str, **environment: str) -> tuple[int, str]:
        command: list[str | Path] = [ROOT / "benchmarks/gpu/run", "--run-only", "--folder", self.folder, *arguments]
        status = subprocess.run(command, env=os.environ | environment, capture_output=True, check=False).returncode
        return status, (self.folder / "report.md").read_text(encoding="utf-8")

    def test_failing_stages_are_named_and_stop_no_other(self) -> None:
        self.script("bundle/tbe_cuda_tests", "echo a wrong sum; exit 3")
        self.script("bin/compute-sanitizer", 'case "$*" in *racecheck*) echo a race; exit 1;; esac')
        path = f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        status, report = self.report_of(PATH=path, TBE_PYTHON=str(self.folder / "absent"))
        self.assertEqual(status, 1)
        self.assertIn("**Failed: CUDA tests, racecheck, PyTorch tests, loading FBGEMM, measuring", report)
        for part in ("| memcheck | passed |", "| synccheck | passed |", "a wrong sum", "a race", "cannot start"):
            self.assertIn(part, report)

    @unittest.skipUnless(os.getenv("TBE_COMPARE_LIBRARY"), "it needs TBE_COMPARE_LIBRARY")
    def test_tiny_cases_are_measured(self) -> None:
        (self.folder / "bundle").mkdir()
        (self.folder / "bundle/libtbe_compare_cuda.so").symlink_to(Path(os.environ["TBE_COMPARE_LIBRARY"]).resolve())
        variants = ["", ":sgd", ":fp16", ":managed", ":overlap", ":sequence", ":int8", ":int4", ":int2", ":int4:update"]
        variants += [":cached", ":prefetch", ":keyed", ":keyed_evicting", ":keyed_churning+cached", ":clipped"]
        variants += [":sequence+sgd", ":sequence+sgd+keyed", ":sequence+adam+prefetch"]
        cases = [*(f"tiny/10{variant}" for variant in variants), "tiny-vbe", "2x50x6x4x3"]
        options = ["--no-tests", "--rounds=1", "--peer-device=cpu"]
        python = os.getenv("TBE_PYTHON", sys.executable)
        _, report = self.report_of(*options, *cases, "absent", PTXSIM_L2_MB="1", OMP_NUM_THREADS="1", TBE_PYTHON=python)
        self.assertRegex(report, r"\*\*Failed: (loading FBGEMM, )?measuring, absent\.\*\*")
        self.assertIn("'absent' is neither a workload's name", report)
        for case in cases:
            self.assertRegex(report, rf"\| `{re.escape(case)}` \| \d+\.\d \|")
