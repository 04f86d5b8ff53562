"""hostjit's own matmul beside cuBLAS, and decoding attention beside PyTorch's, on a GPU."""

import itertools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn

import hostjit
import workloads
from gpu_timing import captured, check, print_heading, print_row, waiting
from timing import seconds_a_call

LAYERS = 16
ROWS = (1, 2, 4, 8, 16, 32, 64)
FORMS = {"f32": 4, "f16": 2, "bf16": 2, "int8": 1, "int4": 0.6}


def copy_rate(device: str) -> float:
    """Bytes a second, read and written together."""
    x = torch.empty(2**28 if device == "cuda" else 2**16, dtype=torch.uint8, device=device)
    return 20 * x.nbytes / seconds_a_call([waiting(torch.clone, device, 10)], (x,), rounds=5)[0]


def matmuls(device: str, be_alone: Callable[[], None]) -> None:
    """A figure is for one of a run of matrices. The larger ones outgrow the cache."""
    trials = []
    # The last has an output layer's many columns, and then as many terms.
    runs = [[384] * LAYERS, [2048] * LAYERS, [576, 49152, 576]] if device == "cuda" else [[64] * 3]
    for widths, form in itertools.product(runs, FORMS):
        dtype = {"f16": torch.float16, "bf16": torch.bfloat16}.get(form, torch.float32)
        layers = nn.Sequential(*(nn.Linear(*it, bias=False) for it in itertools.pairwise(widths)))
        for layer in layers:
            layer.weight.normal_(0, layer.in_features**-0.5)
        layers, x = (
            layers.to(device, dtype),
            torch.randn(ROWS[-1], widths[0], dtype=dtype, device=device),
        )
        precision, sizes = form if "int" in form else "exact", ({0: torch.export.Dim("rows")},)
        ours = hostjit.from_torch(
            layers, (x,), None, sizes, precision=precision, thin_rows=ROWS[-1]
        )
        theirs = hostjit.from_torch(layers, (x,), None, sizes, thin_rows=0)
        check(ours, (x[:5],), layers(x[:5]), {"f32": 1e-4, "int4": 0.8}.get(form, 0.1))
        trials.append(
            (
                f"{widths[0]} x {widths[1]}, {form}",
                widths[0] * widths[1] * FORMS[form],
                len(layers),
                x,
                ours,
                theirs,
            )
        )

    be_alone()
    rate = copy_rate(device)
    print_heading(
        "matmul: µs, ours / cuBLAS",
        *(f"{it} rows" for it in ROWS),
        "one row, of a copy's GB/s",
        "ours leads up to",
    )
    for label, size, count, x, *contenders in trials:
        calls = [waiting(it, device, 4) for it in contenders]
        times = [
            [it / 4 / count for it in seconds_a_call(calls, (x[:rows],), rounds=3)] for rows in ROWS
        ]
        leads = [rows for rows, (ours, theirs) in zip(ROWS, times, strict=True) if ours <= theirs]
        cells = [f"{1e6 * ours:.1f} / {1e6 * theirs:.1f}" for ours, theirs in times]
        print_row(label, *cells, f"{size / times[0][0] / rate:.0%}", max(leads, default=0))


def attention(device: str, be_alone: Callable[[], None]) -> None:
    def once(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return F.scaled_dot_product_attention(q, k, v)

    def repeated(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        for _ in range(LAYERS):
            q = once(q, k, v)
        return q

    trials = []
    for heads, keys in itertools.product(
        (8, 32), (256, 4096, 32768) if device == "cuda" else (16,)
    ):
        args = tuple(
            torch.randn(1, heads, it, 128, dtype=torch.float16, device=device)
            for it in (1, keys, keys)
        )
        ours = hostjit.from_torch(workloads.Function(repeated), args)
        check(ours, args, repeated(*args), 5e-2)
        # Repeating shrinks the query until all keys weigh alike, which would hide wrong scores.
        sharp = (3 * args[0], *args[1:])
        check(hostjit.from_torch(workloads.Function(once), sharp), sharp, once(*sharp), 1e-2)
        trials.append((f"{heads} heads, {keys} keys", args, ours, captured(repeated, args, device)))

    be_alone()
    rate = copy_rate(device)
    print_heading(
        "attention of one query, f16", "hostjit µs", "PyTorch's, in a graph µs", "of a copy's GB/s"
    )
    for label, args, *contenders in trials:
        times = [
            it / LAYERS
            for it in seconds_a_call([waiting(it, device) for it in contenders], args, rounds=5)
        ]
        print_row(
            label,
            *(f"{1e6 * it:.1f}" for it in times),
            f"{2 * args[1].nbytes / times[0] / rate:.0%}",
        )
