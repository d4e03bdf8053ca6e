"""Running commands so that one that fails, crashes or hangs does not stop the others."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
# A worker prints a line of JSON after this for each item. Anything else that it prints is only kept in its log.
RESULT = "result: "


@dataclass(frozen=True)
class Stage:
    name: str
    command: Sequence[str | Path]
    seconds: float = float("inf")
    environment: Mapping[str, str] = field(default_factory=dict)
    # It counts as hung after printing nothing for this long.
    patience: float = float("inf")


@dataclass(frozen=True)
class Outcome:
    name: str
    seconds: float = 0
    failure: str = ""
    output: str = ""


class Process:
    """A stage that has been started, in a process group of its own so that its children end with it."""

    def __init__(self, stage: Stage, logs: Path) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self._stage = stage
        self._log = logs / ("".join(letter if letter.isalnum() else "-" for letter in stage.name) + ".log")
        self._start = time.monotonic()
        self._process: subprocess.Popen[bytes] | None = None
        self.outcome: Outcome | None = None
        with self._log.open("wb") as log:
            try:
                self._process = subprocess.Popen(
                    stage.command,
                    cwd=ROOT,
                    env={**os.environ, **stage.environment},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                self.end(f"cannot start {stage.command[0]}: {error.strerror}")

    def poll(self) -> None:
        if self.outcome or not self._process:
            return
        if (status := self._process.poll()) is not None:
            self.end("" if status == 0 else f"exit status {status}" if status > 0 else f"signal {-status}")
        elif time.monotonic() - self._start > self._stage.seconds:
            self.end(f"stopped at its limit of {self._stage.seconds:.0f} s")
        elif time.time() - self._log.stat().st_mtime > self._stage.patience:
            self.end(f"stopped after {self._stage.patience:.0f} s of silence")

    def end(self, failure: str) -> None:
        if self._process and self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        seconds = time.monotonic() - self._start
        self.outcome = self.outcome or Outcome(
            self._stage.name, seconds, failure, self._log.read_text(errors="replace")
        )


def run_together(stages: Sequence[Stage], logs: Path, at_once: int | None = None) -> list[Outcome]:
    waiting = list(stages)
    processes: list[Process] = []
    try:
        while (running := sum(not process.outcome for process in processes)) or waiting:
            if waiting and running < (at_once or len(stages)):
                print("==", waiting[0].name, flush=True)
                processes.append(Process(waiting.pop(0), logs))
            time.sleep(0.02)
            for process in processes:
                process.poll()
    finally:
        for process in processes:
            process.end("interrupted")
    outcomes = [process.outcome for process in processes if process.outcome]
    for outcome in outcomes:
        if outcome.failure:
            print(f"   {outcome.name} failed: {outcome.failure}", flush=True)
    return outcomes


def run_items(worker: Stage, items: Sequence[str], logs: Path) -> tuple[dict[str, Any], list[Outcome]]:
    """Returns the worker's result for each item that has one, and a failure for each of the others.

    The worker takes the items as its last arguments. A CUDA fault ruins its process, so after any failure a new one
    starts at the next item.
    """
    deadline = time.monotonic() + worker.seconds
    results: dict[str, Any] = {}
    failures: list[Outcome] = []
    left = list(items)
    while left and (seconds := deadline - time.monotonic()) > 0:
        name = f"{worker.name} from {left[0]}"
        stage = Stage(name, [*worker.command, *left], seconds, worker.environment, worker.patience)
        [outcome] = run_together([stage], logs)
        since_last_result: list[str] = []
        for line in outcome.output.splitlines():
            since_last_result.append(line)
            if line.startswith(RESULT):
                results[left.pop(0)] = json.loads(line.removeprefix(RESULT))
                since_last_result = []
        if left or outcome.failure:
            name = left.pop(0) if left else worker.name
            failures.append(Outcome(name, 0, outcome.failure or "it gave no result", "\n".join(since_last_result)))
    return results, failures + [Outcome(item, failure="no time was left for it") for item in left]


def default_architectures() -> str:
    """In CMake's words: those that CUDAARCHS names, or this machine's GPU, or else the A100, the H100 and later."""
    try:
        has_gpu = b"GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=False).stdout
    except OSError:
        has_gpu = False
    return os.environ.get("CUDAARCHS") or ("native" if has_gpu else "80-real;90")
