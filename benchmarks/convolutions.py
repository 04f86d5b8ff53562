"""Image models and an LSTM beside ONNX Runtime and OpenVINO; single layers beside eager PyTorch."""

import argparse
import random
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import engines
import hostjit
import timing
from report import figure, print_table
from workloads import Workload

MODELS = ["resnet18", "resnet50", "mobilenetv2_100", "efficientnet_b0", "convnext_atto"]
# Nothing was tuned on these.
OTHERS = ["regnetx_008", "resnext26ts", "mobilenetv3_large_100", "densenet121", "repvgg_a0"]


def image_model(name: str, is_trained: bool = False) -> Workload:
    return Workload(
        timm.create_model(name, pretrained=is_trained).eval(), (torch.randn(1, 3, 224, 224),)
    )


def peers(
    workload: Workload, threads: int, folder: Path, is_exact: bool = True
) -> list[Callable[[], object]]:
    built = (
        engines.onnx_runtime(workload, threads, folder),
        engines.openvino(workload, threads, folder, is_exact=is_exact),
    )
    return [partial(run, *calls[0]) for run, calls in built]


def race(name: str, calls: list[Callable[[], object]]) -> tuple[list[str], float]:
    """Ours is the first. Each round is long enough for the others' threads to stop spinning."""
    turns = [
        [min(timing.mean_seconds(it, (), 1) for _ in range(8)) for it in calls] for _ in range(4)
    ]
    seconds = [statistics.median(it) for it in zip(*turns, strict=True)]
    lead = min(seconds[1:]) / seconds[0]
    return [name, *(figure(1e3 * it) for it in seconds), f"{lead:.2f}x"], lead


def models(names: list[str], threads: int) -> None:
    rows, leads = [], []
    for name in names or MODELS + OTHERS:
        workload = image_model(name)
        ours = hostjit.from_torch(workload.module, workload.args, threads=threads)
        with tempfile.TemporaryDirectory() as folder:
            row, lead = race(
                name, [partial(ours, *workload.args), *peers(workload, threads, Path(folder))]
            )
        rows.append(row)
        leads.append(lead)
    print_table(["ms", "hostjit", "ONNX Runtime", "OpenVINO", "over the quicker"], rows)
    print(f"geometric mean {statistics.geometric_mean(leads):.2f}x")


def photographs() -> Tensor:
    from sklearn.datasets import load_sample_images

    whole = (
        torch.stack([torch.tensor(it) for it in load_sample_images().images]).movedim(-1, 1) / 255
    )
    crops = [
        whole[..., :size, left : left + size] for size, left in ((427, 100), (300, 0), (350, 280))
    ]
    images = torch.cat([F.interpolate(it, 224, mode="bilinear", antialias=True) for it in crops])
    return (images - 0.45) / 0.225


def int8(names: list[str], threads: int) -> None:
    """The peers also get a file that ONNX Runtime has calibrated, which is their best."""
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        def __init__(self, name: str) -> None:
            self.feeds = ({name: it[None].numpy()} for it in photographs())

        def get_next(self):
            return next(self.feeds, None)

    rows = []
    for name in names or MODELS[:2]:
        workload = image_model(name, True)
        ours = hostjit.from_torch(workload.module, workload.args, threads=threads, precision="int8")
        cosine = min(
            float(torch.cosine_similarity(ours(it[None]), workload.module(it[None])))
            for it in photographs()
        )
        with tempfile.TemporaryDirectory() as text:
            import onnx

            folder = Path(text)
            source = engines.as_onnx(workload, folder)
            (folder / "int8").mkdir()
            reader = Calibration(onnx.load(source).graph.input[0].name)
            quantization.quantize_static(
                source,
                folder / "int8/model.onnx",
                reader,
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
            )
            calls = peers(workload, threads, folder, False)[1:] + peers(
                workload, threads, folder / "int8", False
            )
            rows.append([*race(name, [partial(ours, *workload.args), *calls])[0], f"{cosine:.4f}"])
    print_table(
        [
            "ms",
            "hostjit",
            "OpenVINO, by default",
            "ONNX Runtime int8",
            "OpenVINO int8",
            "over the quickest",
            "least cosine",
        ],
        rows,
    )


def sizes(names: list[str], threads: int) -> None:
    rows = []
    for name in names or MODELS[::2]:
        workload = image_model(name)
        free = dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)
        calls = [
            hostjit.from_torch(workload.module, workload.args, dynamic_shapes=it, threads=threads)
            for it in ((free,), None)
        ]
        rows.append(race(name, [partial(it, *workload.args) for it in calls])[0])
    print_table(["ms", "any size", "one size", "ratio"], rows)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.LSTM(256, 256, 2, bidirectional=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)[0]


def lstm(_: list[str], threads: int) -> None:
    module, x = Recurrent().eval(), torch.randn(200, 1, 256)
    ours = hostjit.from_torch(
        module, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), threads=threads
    )
    with tempfile.TemporaryDirectory() as folder:
        row, _ = race(
            "LSTM", [partial(ours, x), peers(Workload(module, (x,)), threads, Path(folder))[0]]
        )
    print_table(["ms", "hostjit", "ONNX Runtime", "ratio"], [row])


def odd_layers() -> Iterator[tuple[nn.Module, Tensor]]:
    dice = random.Random(0)
    for _ in range(60):
        rank = dice.choice([1, 2, 2, 2, 3])
        kind = dice.choice(["Conv"] * 5 + ["ConvTranspose", "MaxPool", "AvgPool"])
        size, stride = (
            dice.choice([1, 2, 3, 3, 5, 7][: 6 if rank < 3 else 4]),
            dice.choice([1, 1, 2, 3]),
        )
        inputs, outputs = (dice.choice([3, 12, 20, 36, 72, 136]) for _ in range(2))
        sides = [
            dice.randint(*{1: (200, 3000), 2: (15, 70), 3: (7, 18)}[rank]) for _ in range(rank)
        ]
        make = getattr(nn, f"{kind}{rank}d")
        if "Pool" in kind:
            layer = make(max(size, 2), stride, size // 2)
        else:
            groups = dice.choice([1, 1, 1, inputs, inputs // 4 or 1])
            layer = make(
                inputs,
                outputs if groups == 1 else inputs,
                size,
                stride,
                size // 2,
                groups=groups,
                dilation=dice.choice([1, 1, 2]),
            )
        yield layer, torch.randn(dice.choice([1, 1, 4]), inputs, *sides)


def layers(names: list[str], threads: int) -> None:
    rows, leads = [], []
    for at, (layer, x) in enumerate(odd_layers()):
        if names and str(at) not in names:
            continue
        seeds = torch.randn_like(layer(x))

        def gradients(x: Tensor, layer: nn.Module = layer, seeds: Tensor = seeds) -> object:
            with torch.enable_grad():
                return torch.autograd.grad(layer(x), [x, *layer.parameters()], seeds)

        leaf = x.clone().requires_grad_()
        pairs = [
            (hostjit.from_torch(layer, (x,), threads=threads), layer, x),
            (hostjit.jit(gradients, threads=threads), gradients, leaf),
        ]
        results = [race("", [partial(ours, it), partial(eager, it)]) for ours, eager, it in pairs]
        leads.append([lead for _, lead in results])
        rows.append(
            [
                f"{at}: {layer}",
                " x ".join(map(str, x.shape)),
                *results[0][0][1::2],
                *results[1][0][1::2],
            ]
        )
    print_table(["layer", "input", "ms", "over eager", "with gradients, ms", "over eager"], rows)
    for name, each in zip(("forward", "with gradients"), zip(*leads, strict=True), strict=True):
        print(
            f"{name}: geometric mean {statistics.geometric_mean(each):.2f}x, "
            f"least {min(each):.2f}x, {sum(it < 1 for it in each)} below 1x"
        )


PARTS = {it.__name__: it for it in (models, int8, sizes, lstm, layers)}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench convolutions", description=__doc__)
    parser.add_argument("part", nargs="?", type=str.lower, choices=PARTS)
    parser.add_argument("names", nargs="*", help="of timm's models, or the numbers of layers")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    for name in [options.part] if options.part else PARTS:
        PARTS[name](options.names, options.threads)


if __name__ == "__main__":
    main()
