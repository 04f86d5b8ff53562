"""Published models at each precision, beside ONNX Runtime's int8 and OpenVINO's default.

Each engine compiles a model once, for all sizes, and runs it on one thread.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor

import engines
import hostjit
import timing
from report import figure, print_table
from workloads import Workload

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PRECISIONS = ["exact", "bf16", "int8", "int4"]
SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox")
TEXT = " ".join((Path(__file__).parents[1] / "LICENSE").read_text().split())
SENTENCES = [it for it in TEXT.replace("; ", ". ").split(". ") if len(it) > 20]


@dataclass(frozen=True)
class Model:
    name: str
    kind: str = "AutoModel"
    # Batches by tokens.
    sizes: tuple[tuple[int, int], ...] = ((1, 128),)


MODELS = {
    "minilm": Model(MINILM, sizes=((1, 16), (1, 128), (16, 64), (1, 512))),
    "roberta": Model("FacebookAI/roberta-base"),
    "t5": Model("google-t5/t5-small", "T5EncoderModel"),
    "reranker": Model("cross-encoder/ms-marco-MiniLM-L6-v2", "AutoModelForSequenceClassification"),
    "classifier": Model(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
    ),
    "whisper": Model("openai/whisper-tiny", sizes=()),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.model(x, attention_mask=mask)[0]


def workload_of(model: Model) -> Workload:
    """Its first call has real input, and the later ones are timed."""
    module = getattr(transformers, model.kind).from_pretrained(model.name, dtype=torch.float32)
    if not model.sizes:
        sound = np.fromfile(min(SPEECH.glob("*.wav")), np.int16, offset=44) / 2**15
        extract = transformers.AutoFeatureExtractor.from_pretrained(model.name)
        args = (extract(sound, sampling_rate=16000, return_tensors="pt").input_features,)
        return Workload(FirstOutput(module.encoder).eval(), args, later=(args,))
    tokenize = transformers.AutoTokenizer.from_pretrained(model.name)
    pairs = [SENTENCES[:1] * len(SENTENCES)] if "cross-encoder" in model.name else []
    batch = tokenize(*pairs, SENTENCES, padding=True, truncation=True, max_length=64)
    args = torch.tensor(batch.input_ids), torch.tensor(batch.attention_mask)
    later = [torch.randint(1000, 20000, size) for size in model.sizes]
    calls = tuple((ids, torch.ones_like(ids)) for ids in later)
    return Workload(FirstOutput(module).eval(), args, later=calls)


def contenders(workload: Workload, folder: Path) -> dict[str, list[Callable[[], object]]]:
    """For each, the workload's calls."""
    from onnxruntime.quantization import quantize_dynamic

    hostjit.from_torch(workload.export(), engine="interp").save(folder / "model.hir")
    calls = {
        name: (hostjit.load(folder / "model.hir", precision=name, threads=1), workload.calls)
        for name in PRECISIONS
    }
    calls["OpenVINO"] = engines.openvino(workload, 1, folder, is_exact=False)
    (folder / "int8").mkdir()
    quantize_dynamic(
        engines.as_onnx(workload, folder),
        folder / "int8/model.onnx",
        op_types_to_quantize=["MatMul", "Gather"],
        per_channel=True,
    )
    calls["ONNX Runtime int8"] = engines.onnx_runtime(workload, 1, folder / "int8")
    return {name: [partial(run, *args) for args in each] for name, (run, each) in calls.items()}


def error_of(result: object, wanted: Tensor, mask: Tensor | None) -> str:
    """The relative error; and of states, the cosines of their sums over each text."""
    got = torch.as_tensor(result[0] if isinstance(result, list) else result)
    if wanted.ndim == 3 and mask is not None:
        got, wanted = got * mask[..., None], wanted * mask[..., None]
        cosines = torch.cosine_similarity(got.sum(1), wanted.sum(1))
        pooled = f"; {cosines.mean():.4f}, {cosines.min():.4f}"
    else:
        pooled = ""
    return f"{(got - wanted).norm() / wanted.norm():.1%}{pooled}"


@torch.no_grad()
def compare(names: list[str]) -> None:
    times, errors, leads = [], [], []
    for name in names:
        workload = workload_of(MODELS[name])
        with tempfile.TemporaryDirectory() as folder:
            calls = contenders(workload, Path(folder))
            wanted, mask = workload.module(*workload.args), (*workload.args, None)[1]
            errors.append([name, *(error_of(it[0](), wanted, mask) for it in calls.values())])
            for at, args in enumerate(workload.later, 1):
                seconds = timing.seconds_a_call([it[at] for it in calls.values()], (), rounds=11)
                lead = min(seconds[len(PRECISIONS) :]) / seconds[PRECISIONS.index("int8")]
                size = " x ".join(map(str, args[0].shape))
                times.append([name, size, *(figure(1e3 * it) for it in seconds), f"{lead:.2f}x"])
                leads += [lead] * (name == "minilm")
    print_table(["model", "input", *calls, "int8 over the quicker peer"], times)
    print(f"\nMiniLM's geometric mean: {statistics.geometric_mean(leads):.2f}x\n" if leads else "")
    print_table(["model", *calls], errors)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench precision", description=__doc__)
    parser.add_argument("names", nargs="*", type=str.lower, help=f"by default: {', '.join(MODELS)}")
    names = parser.parse_args().names or list(MODELS)
    if unknown := [it for it in names if it not in MODELS]:
        parser.error(f"no such model: {', '.join(unknown)}")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    compare(names)


if __name__ == "__main__":
    main()
