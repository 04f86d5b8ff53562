"""Times hostjit beside what one could use instead, and writes the results as JSON and a chart."""

import argparse
import dataclasses
import json
import platform
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path

import torch

import hostjit
import report
from contender import Contender, Result
from engines import ENGINES
from workloads import OTHERS, WORKLOADS

# Inductor and AOTInductor take most of a whole run, to compile.
QUICK_ENGINES = ["hostjit", "static", "eager", "onnxruntime", "openvino", "backend"]
QUICK_WORKLOADS = [
    *["tiny", "chain", "lstm", "minilm_16", "minilm_128", "minilm_changing"],
    *["decode", "resnet18", "softmax", "mlp", "vit"],
]


def show_progress(line: str) -> None:
    print(f"{time.strftime('%H:%M:%S')} {line}", file=sys.stderr, flush=True)


def race(name: str, threads: int, options: argparse.Namespace, caches: Path) -> list[Result]:
    """Compiles one engine at a time, and then lets them take turns."""
    with ExitStack() as stack:
        contenders = []
        for engine in options.engines:
            if engine == "static" and not name.endswith("_changing"):
                continue
            show_progress(f"{name}, {threads} thread(s): preparing {engine}")
            folder = caches / f"{name}-{engine}-{options.device}-{threads}"
            contenders.append(Contender(Result(name, engine, threads, options.device), folder))
            stack.callback(contenders[-1].close)
        for _ in range(options.rounds):
            for contender in contenders:
                contender.take_turn()
        results = [contender.result for contender in contenders]
    show_progress("; ".join(f"{it.engine} {it.failure or report.latency(it)}" for it in results))
    return results


def describe_machine(device: str) -> dict[str, str]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = {it.name: it.version for it in metadata.distributions()}
    return {
        "processor": models[0] if models else platform.machine(),
        **({"GPU": torch.cuda.get_device_name()} if device == "cuda" else {}),
        "hostjit": hostjit.__version__,
        **{
            name: packages[name]
            for name in ("torch", "onnxruntime", "openvino")
            if name in packages
        },
    }


def parse_options() -> argparse.Namespace:
    known = [*WORKLOADS, *OTHERS]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", type=str.lower, help=f"by default all of: {', '.join(known)}")
    add("--engines", nargs="+", type=str.lower, choices=ENGINES, help="by default all")
    add("--quick", action="store_true", help="a selection that takes five minutes")
    add("--threads", nargs="+", type=int, help="by default 1 and 2")
    add("--device", type=str.lower, choices=["cpu", "cuda"], default="cpu")
    add("--rounds", type=int, default=21)
    add("--out", type=Path, default=Path("build/bench"), help="the folder for the results")
    add("--keep", type=Path, help="a folder in which the peers' compiled code outlasts the run")
    options = parser.parse_args()
    if options.quick:
        options.names = options.names or QUICK_WORKLOADS
        options.engines = options.engines or QUICK_ENGINES
    options.threads = options.threads or ([1] if options.quick else [1, 2])
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no such workload: {', '.join(unknown)}")
    if min(*options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    # Counting devices does not start CUDA, which a forked process could then not use.
    if options.device == "cuda" and torch.cuda.device_count() == 0:
        parser.error("PyTorch finds no CUDA device")
    options.names = options.names or known
    options.engines = [
        it for it in options.engines or ENGINES if options.device in ENGINES[it].devices
    ]
    if not options.engines:
        parser.error(f"none of those engines runs on {options.device}")
    return options


def main() -> int:
    options = parse_options()
    machine = describe_machine(options.device)
    options.out.mkdir(parents=True, exist_ok=True)
    results: list[Result] = []
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.names:
            for threads in options.threads:
                results += race(name, threads, options, (options.keep or Path(temporary)).resolve())
                record = {"machine": machine, "results": list(map(dataclasses.asdict, results))}
                (options.out / "results.json").write_text(json.dumps(record, indent=1))
    report.publish(options.out / "results.json")
    return 1 if any(it.failure and not ENGINES[it.engine].is_peer for it in results) else 0


if __name__ == "__main__":
    sys.exit(main())
