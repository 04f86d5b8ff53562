"""Runs commands side by side, each within a time limit, and writes down what they gave at once."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

SKIPPED = 77  # the exit status of a part that cannot run here; its last line says why
MAX_LOGGED_BYTES = 100_000  # of one part


@dataclass
class Part:
    name: str
    command: Sequence[object]
    seconds: float
    environment: Mapping[str, str] = field(default_factory=dict)
    unavailable: str = ""  # output which shows that it cannot run here


@dataclass
class Outcome:
    name: str
    verdict: str
    seconds: float = 0
    output: str = ""

    def row(self) -> str:
        reason = f": {self.output.splitlines()[-1]}" if self.verdict == "skipped" else ""
        return f"| {self.name} | {self.verdict}{reason} | {self.seconds:.0f} |"


class Report:
    """report.md and log.txt, which are whole at every moment, should the run be cut short."""

    def __init__(self, folder: Path, heading: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.summary, self.log = folder / "report.md", folder / "log.txt"
        self.heading = heading
        self.outcomes: list[Outcome] = []
        self.lock = threading.Lock()
        self.log.write_text("")

    def add(self, outcome: Outcome) -> None:
        with self.lock:
            self.outcomes.append(outcome)
            print(outcome.row(), flush=True)
            with self.log.open("a", encoding="utf-8") as log:
                print(f"===== {outcome.name}: {outcome.verdict}\n{outcome.output}", file=log)
            self.write("The run did not finish.")

    def has_passed(self) -> bool:
        verdicts = {outcome.verdict for outcome in self.outcomes}
        return "passed" in verdicts and verdicts <= {"passed", "skipped"}

    def write(self, conclusion: str) -> str:
        rows = [outcome.row() for outcome in self.outcomes if outcome.verdict != "passed"]
        others = ["\n".join(["| part | verdict | s |", "|---|---|--:|", *rows])] if rows else []
        counts = Counter(outcome.verdict for outcome in self.outcomes)
        totals = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        sections = [self.heading, *self.tables(), *others, f"{totals}. {conclusion}\n"]
        self.summary.write_text(text := "\n\n".join(sections), encoding="utf-8")
        return text

    def tables(self) -> list[str]:
        """The Markdown tables that the parts printed, joined where their headings are equal."""
        tables: dict[tuple[str, ...], list[str]] = {}
        for outcome in self.outcomes:
            lines = [line for line in outcome.output.splitlines() if line.startswith("| ")]
            if len(lines) > 2 and lines[1].startswith("| ---"):
                tables.setdefault(tuple(lines[:2]), []).extend(lines[2:])
        return ["\n".join([*heading, *sorted(rows)]) for heading, rows in tables.items()]


class Runner:
    def __init__(self, report: Report, jobs: int) -> None:
        self.report, self.jobs = report, jobs
        self.interrupted = threading.Event()

    def run_all(self, parts: Sequence[Part], deadline: float) -> None:
        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                list(pool.map(lambda part: self.report.add(self.run(part, deadline)), parts))
            except BaseException:
                self.interrupted.set()
                raise

    def run(self, part: Part, deadline: float) -> Outcome:
        start = time.monotonic()
        if start >= deadline:
            return Outcome(part.name, "NOT STARTED")
        # A file, since a pipe would be held open by whatever the command leaves running.
        with tempfile.TemporaryFile() as file:
            try:
                status = self.status_of(part, file.fileno(), min(deadline, start + part.seconds))
            except OSError as error:
                return Outcome(part.name, "FAILED", 0, str(error))
            file.seek(0)
            output = shortened(file.read()).decode(errors="replace").strip()
        if part.unavailable and part.unavailable in output:
            status, output = SKIPPED, f"{output}\n{part.unavailable}"
        stopped = "INTERRUPTED" if self.interrupted.is_set() else "TIMED OUT"
        verdict = {0: "passed", SKIPPED: "skipped", None: stopped}.get(status, "FAILED")
        if verdict == "FAILED":
            output += f"\nexit status {status}"
        return Outcome(part.name, verdict, time.monotonic() - start, output)

    def status_of(self, part: Part, output: int, deadline: float) -> int | None:
        process = subprocess.Popen(
            [str(word) for word in part.command],
            env={**os.environ, **part.environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        while (status := process.poll()) is None and time.monotonic() < deadline:
            if self.interrupted.wait(0.05):
                break
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        # A process that is stuck in the driver may not end even now.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(2)
        return status


def shortened(output: bytes) -> bytes:
    half = MAX_LOGGED_BYTES // 2
    return output if len(output) <= 2 * half else output[:half] + b"\n[...]\n" + output[-half:]
