"""Tests hostjit on this machine's GPU, and times it beside PyTorch, in under 8 minutes."""

import argparse
import importlib.metadata
import importlib.util
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from parts import Outcome, Part, Report, Runner

BUNDLE = Path(__file__).resolve().parent
DEVICE_SUITE = [BUNDLE / "bin/test_cuda", "--no-intro", "--no-colors"]
SECONDS = 460
# Shares of the whole time. The benchmarks get whatever the tests leave.
ALL_TESTS, ONE_TEST, MEASURING = 0.45, 0.25, 0.17
SANITIZED = {
    "memcheck": [
        "gathers and scatters",
        "a bad index or a zero divisor",
        "a graph follows",
        "each precision",
    ],
    "racecheck": ["transpositions", "lane-0 regions", "a chain takes"],
    "synccheck": ["running sums"],
}
REHEARSAL = """\
**A rehearsal: nothing ran on a GPU, and the figures mean nothing.** The stand-in driver ran the
device suite, a few random programs, and the Python checks that compile IR text or load a module.
Left out: PyTorch's CUDA tensors, streams and graphs; both doors from PyTorch on the GPU;
compute-sanitizer; Inductor. The benchmarks ran small, on the CPU, with Dynamo's `eager` backend in
Inductor's place."""


def version_of(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "absent"


def heading(rehearsal: bool) -> str:
    versions = [f"{it} {version_of(it)}" for it in ("torch", "triton", "transformers")]
    source = (BUNDLE / "revision.txt").read_text().strip()
    machine = f"Revision {source}; Python {platform.python_version()}, {', '.join(versions)}."
    return "\n\n".join(["# hostjit on a GPU", machine, *([REHEARSAL] if rehearsal else [])])


def prepare_environment(rehearsal: bool, scratch: Path) -> None:
    os.environ |= {
        "HOSTJIT_CACHE": "0",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join([str(BUNDLE / "python"), *path_list("PYTHONPATH")]),
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }
    for name in ("HOSTJIT_CUDA_DRIVER", "HOSTJIT_CUBLAS", "HOSTJIT_CUBLASLT", "HOSTJIT_NCCL"):
        if rehearsal:
            os.environ[name] = str(BUNDLE / "bin/libcuda_stand_in.so")
        elif "stand_in" in os.environ.get(name, ""):
            sys.exit(f"{name} names the stand-in driver: unset it, or pass --rehearse")


def path_list(variable: str) -> list[str]:
    return [entry for entry in os.environ.get(variable, "").split(os.pathsep) if entry]


def native_environment() -> dict[str, str]:
    """Programs that do not load PyTorch are shown its cuBLAS and NCCL, if it has brought any."""
    spec = importlib.util.find_spec("nvidia")
    roots = [Path(root) for root in spec.submodule_search_locations or []] if spec else []
    folders = [
        str(file.parent)
        for root in roots
        for name in ("cublas", "nccl")
        for file in sorted(root.glob(f"*/lib/lib{name}.so.*"))
    ]
    return {"LD_LIBRARY_PATH": os.pathsep.join([*path_list("LD_LIBRARY_PATH"), *folders])}


def names_of_tests(*flags: str) -> list[str]:
    command = [*DEVICE_SUITE, "--list-test-cases", *flags]
    environment = os.environ | native_environment()
    listing = subprocess.check_output(command, env=environment, text=True, timeout=30)
    return re.split(r"^=+$", listing, flags=re.M)[1].strip().splitlines()


def device_tests(report: Report, seconds: float) -> list[Part]:
    """A process for each, since one fault spoils a CUDA context for good."""
    names, environment = names_of_tests(), native_environment()
    for name in names_of_tests("--no-skip"):
        if name not in names:
            report.add(
                Outcome(f"device: {name}", "skipped", 0, "a library that it needs is absent")
            )
    # In a filter, a comma would part two patterns.
    filters = {name: f"--test-case={name.replace(',', '?')}" for name in names}
    return [
        Part(f"device: {it}", [*DEVICE_SUITE, filters[it]], seconds, environment) for it in names
    ]


def sanitized(tests: list[Part], sanitizer: str) -> list[Part]:
    parts = []
    for tool, beginnings in SANITIZED.items():
        # Some tests make a driver call fail on purpose.
        prefix = [sanitizer, "--tool", tool, "--error-exitcode", 1, "--report-api-errors", "no"]
        for beginning in beginnings:
            test = next(it for it in tests if it.name.startswith(f"device: {beginning}"))
            name, command = test.name.replace("device", tool, 1), [*prefix, *test.command]
            parts.append(
                Part(name, command, test.seconds, test.environment, "Device not supported")
            )
    return parts


def random_programs(count: int, seconds: float) -> list[Part]:
    command = [BUNDLE / "bin/random_programs", "--device", "cuda", "--brief", "--progress", 25]
    return [
        Part(
            f"random programs: seeds {first} to {first + count - 1}",
            [*command, "--first", first, "--count", count],
            seconds,
            native_environment(),
        )
        for first in range(0, 4 * count, count)
    ]


def torch_checks(device: str, seconds: float) -> list[Part]:
    script = BUNDLE / "torch_checks.py"
    return [
        Part(f"torch: {name.replace('_', ' ')}", [sys.executable, script, device, name], seconds)
        for name in re.findall(r"^def check_(\w+)", script.read_text(encoding="utf-8"), re.M)
    ]


def benchmarks(device: str, seconds: float, compiling: float, scratch: Path) -> list[Part]:
    command = [sys.executable, BUNDLE / "python/gpu.py", "--device", device]
    command += ["--lock", scratch / "lock", "--deadline", time.time() + compiling]
    # With too few cores for all at once, the first are the most wanted.
    names = ["minilm_16_f16", "matmuls", "tokens", "decode", "training", "attention", "bandwidth"]
    names += ["minilm_128_f16", "minilm_16", "tiny", "lstm", "resnet18"]
    return [Part(f"benchmark: {name}", [*command, name], seconds) for name in names]


def run_parts(options: argparse.Namespace, report: Report, scratch: Path) -> None:
    start, device = time.monotonic(), "cpu" if options.rehearse else "cuda"
    end, seconds = start + options.seconds, ONE_TEST * options.seconds
    runner = Runner(report, options.jobs)

    def run(parts: list[Part], deadline: float) -> None:
        runner.run_all([it for it in parts if re.search(options.only, it.name, re.I)], deadline)

    info = Part(
        "hostjit info", [BUNDLE / "python/hostjit/hostjit", "info"], 30, native_environment()
    )
    found = runner.run(info, end)
    report.heading += f"\n\n```\n{found.output}\n```"
    if found.verdict != "passed" or not re.search(r"\bsm_\d+", found.output):
        report.add(Outcome("finding a GPU", "FAILED", found.seconds, found.output))
        return

    suite = device_tests(report, seconds)
    tests = [*random_programs(5 if options.rehearse else 250, seconds), *suite]
    tests += torch_checks(device, seconds)
    search = os.pathsep.join([*path_list("PATH"), "/usr/local/cuda/bin"])
    sanitizer = shutil.which("compute-sanitizer", path=search)
    under_sanitizer = sanitized(suite, sanitizer or "")
    if sanitizer and not options.rehearse:
        tests += under_sanitizer
    else:
        reason = "it needs a real driver" if options.rehearse else "it is not installed"
        report.add(Outcome("compute-sanitizer", "skipped", 0, reason))
    run(tests, start + ALL_TESTS * options.seconds)

    left = end - time.monotonic()
    run(benchmarks(device, left, left - MEASURING * options.seconds, scratch), end)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=os.environ.get("OUT") or "results", help="by default $OUT"
    )
    parser.add_argument("--only", default="", help="a regular expression for the parts' names")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the limit for the whole")
    parser.add_argument("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 12))
    parser.add_argument("--rehearse", action="store_true", help="on the stand-in, with no GPU")
    options = parser.parse_args()
    if options.jobs < 1 or not options.seconds > 0:
        parser.error("--jobs and --seconds must be positive")
    try:
        re.compile(options.only)
    except re.error as error:
        parser.error(f"--only: {error}")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    start, report = time.monotonic(), Report(options.out.resolve(), heading(options.rehearse))
    os.chdir(BUNDLE)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        prepare_environment(options.rehearse, Path(scratch))
        try:
            run_parts(options, report, Path(scratch))
        except KeyboardInterrupt:
            sys.exit(f"Interrupted: see {report.summary}")
    verdict = "PASSED" if report.has_passed() else "FAILED"
    kind = "The rehearsal" if options.rehearse else "The check"
    scope = f" of the parts that match `{options.only}`" if options.only else ""
    print("\n" + report.write(f"{kind}{scope} {verdict} in {time.monotonic() - start:.0f} s."))
    print(f"See {report.summary} and {report.log}")
    return 0 if report.has_passed() else 1


if __name__ == "__main__":
    sys.exit(main())
