"""Published ONNX files beside ONNX Runtime; the time to load them; and how that grows."""

import argparse
import os
import subprocess
import sys
import time
from functools import partial

import numpy as np
import onnx

import hostjit
import timing
from published_onnx import FILES, inputs_of, path_of, peer
from report import figure, print_table

COLD = (
    "import sys, time, hostjit; t = time.perf_counter(); hostjit.from_onnx(sys.argv[1]); "
    "print(time.perf_counter() - t)"
)


def race(*calls: partial) -> list[float]:
    """The least of each, in turns. A pause lets the others' threads stop spinning."""
    count = timing.calls_a_round(calls[0], ())

    def turn(call: partial) -> float:
        time.sleep(0.2)
        return min(timing.mean_seconds(call, (), count) for _ in range(3))

    turns = [list(map(turn, calls)) for _ in range(3)]
    return np.median(turns, 0).tolist()


def files(names: list[str], threads: int) -> None:
    rows = []
    for name in names or FILES:
        path = path_of(name)
        cold = float(subprocess.check_output([sys.executable, "-c", COLD, path]))
        options = hostjit.onnx.SessionOptions()
        options.intra_op_num_threads = threads
        sessions = hostjit.onnx.InferenceSession(path, options), peer(path, threads)
        for length in FILES[name][2:]:
            ours, theirs = race(
                *(partial(it.run, None, inputs_of(name, length)) for it in sessions)
            )
            rows.append(
                [
                    name,
                    str(length),
                    figure(1e3 * ours),
                    figure(1e3 * theirs),
                    f"{theirs / ours:.2f}x",
                    f"{cold:.1f}",
                ]
            )
    print_table(
        ["ms", "length", "hostjit", "ONNX Runtime", "speed-up", "cold `from_onnx`, s"], rows
    )


def torch_twin(names: list[str], threads: int) -> None:
    import torch
    import transformers

    def tensors(length: int) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(it) for name, it in inputs_of("minilm", length).items()}

    model = transformers.AutoModel.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False
    ).eval()
    sizes = {it: {1: torch.export.Dim.AUTO} for it in tensors(9)}
    traced = hostjit.from_torch(model, (), tensors(9), sizes, threads=threads)
    read = hostjit.from_onnx(path_of("minilm"), threads=threads)
    for length in FILES["minilm"][2:]:
        ours, twin = race(
            partial(read, **inputs_of("minilm", length)), partial(traced, **tensors(length))
        )
        print(f"MiniLM's file at {length} tokens takes {ours / twin:.2f}x the time of from_torch")


def growth(names: list[str], threads: int) -> None:
    def seconds(layers: int) -> float:
        body = " ".join(
            f"s{at} = Shape(x{at})  m{at} = MatMul(x{at}, w)  r{at} = Reshape(m{at}, s{at})  "
            f"t{at} = Tanh(r{at})  x{at + 1} = Add(t{at}, x{at})"
            for at in range(layers)
        )
        model = onnx.parser.parse_model(
            '<ir_version: 10, opset_import: ["" : 21]> g (float[B, T, 64] x0, '
            f"float[64, 64] w) => (x{layers}) {{ {body} }}"
        )
        start = time.perf_counter()
        hostjit.from_onnx(model, threads=threads)
        return time.perf_counter() - start

    few, many = np.median([[seconds(400), seconds(4000)] for _ in range(5)], 0)
    print(f"2,000 nodes load in {few:.2f} s, and 20,000 in {many / few:.1f}x that")


PARTS = {"files": files, "torch": torch_twin, "growth": growth}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench onnx", description=__doc__)
    parser.add_argument("part", nargs="?", type=str.lower, choices=PARTS)
    parser.add_argument("names", nargs="*", type=str.lower, help=", ".join(FILES))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    os.environ["HOSTJIT_CACHE"] = "0"
    for name in [options.part] if options.part else PARTS:
        PARTS[name](options.names, options.threads)


if __name__ == "__main__":
    main()
