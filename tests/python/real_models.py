"""Runs published models, with their weights and real input, through both front ends against eager.

Neither front end may leave anything to PyTorch. The exit status is 1 if a model fails.
"""

import argparse
import copy
import functools
import sys
import time
import traceback
import wave
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
import transformers

import hostjit

TOLERANCE = 1e-4
# Sums in another order round about as much, but not the same way.
ROUNDING_FACTOR = 2
SENTENCES = [
    "A compiler turns a program into machine code before it runs.",
    "The cat slept on the warm windowsill all afternoon, and nobody disturbed it.",
]
# A public-domain reading, from the Debian package pocketsphinx-testdata.
SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox") / (
    "sense_and_sensibility_01_austen_64kb-0880.wav"
)
TRANSCRIPT = " He was not an ill disposed young man."


def tensors_in(output):
    """All of them, those in caches too."""
    if isinstance(output, transformers.EncoderDecoderCache):
        output = [output.self_attention_cache, output.cross_attention_cache]
    elif isinstance(output, transformers.Cache):
        output = [(layer.keys, layer.values) for layer in output.layers]
    elif isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, list | tuple):
        return [tensor for part in output for tensor in tensors_in(part)]
    return [output] if isinstance(output, torch.Tensor) else []


def differences(result, expected):
    """For each output, as a share of its own largest magnitude. NaN if either has one."""
    shares = []
    for mine, theirs in zip(tensors_in(result), tensors_in(expected), strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        shares.append((mine.double() - theirs).abs().max() / theirs.abs().max())
    return torch.stack(shares)


def largest_difference(result, expected):
    assert type(result) is type(expected)
    return differences(result, expected).max().item()


def through_from_torch(model, inputs):
    return hostjit.from_torch(model, (), inputs)


def through_backend(model, inputs):
    torch.compiler.reset()
    return torch.compile(model, backend="hostjit", fullgraph=True, options={"strict": True})


FRONT_ENDS = {"from_torch": through_from_torch, "backend": through_backend}


@torch.no_grad()
def run_natively(front_end, model, inputs):
    before = hostjit.counts()
    result = FRONT_ENDS[front_end](model, inputs)(**inputs)
    after = hostjit.counts()
    assert after["native_calls"] == before["native_calls"] + 1
    assert after["fallbacks"] == before["fallbacks"]
    return result


@torch.no_grad()
def compare(front_end, model, inputs):
    return largest_difference(run_natively(front_end, model, inputs), model(**inputs))


@torch.no_grad()
def judge(result, model, inputs):
    """Whether the result agrees with eager, and the figures. An output that is not close to eager's
    must be about as close as eager's to that in f64."""
    expected = model(**inputs)
    difference = largest_difference(result, expected)
    if difference <= TOLERANCE:
        return True, f"{difference:.1e}"
    wide = {name: it.double() if it.is_floating_point() else it for name, it in inputs.items()}
    exact = [it.float() for it in tensors_in(copy.deepcopy(model).double()(**wide))]
    mine, eagers = differences(result, exact), differences(expected, exact)
    agrees = (differences(result, expected) <= TOLERANCE) | (mine <= ROUNDING_FACTOR * eagers)
    figures = f"{difference:.1e}; from f64 {mine.max():.1e}, where eager is {eagers.max():.1e}"
    return bool(agrees.all()), figures


def load(kind, name):
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


def tokens(name, *texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(*texts, padding=True, return_tensors="pt"))


def photographs():
    from PIL import Image
    from sklearn.datasets import load_sample_images

    return [Image.fromarray(image) for image in load_sample_images().images]


def text_model(kind, name):
    return load(kind, name), tokens(name, SENTENCES)


def reranker(name):
    queries = ["What does a compiler do?"] * len(SENTENCES)
    return load("AutoModelForSequenceClassification", name), tokens(name, queries, SENTENCES)


def translator(name):
    inputs = tokens(name, [f"translate English to German: {it}" for it in SENTENCES])
    model = load("AutoModelForSeq2SeqLM", name)
    begun = tokens(name, ["Ein Compiler wandelt ein Programm", "Die Katze schlief"])["input_ids"]
    return model, inputs | {"decoder_input_ids": model.prepare_decoder_input_ids_from_labels(begun)}


def image_classifier(name):
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    inputs = processor(photographs(), return_tensors="pt")
    return load("AutoModelForImageClassification", name), dict(inputs)


def timm_classifier(name):
    import timm

    model = timm.create_model(f"hf-hub:{name}", pretrained=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model, {"x": torch.stack([prepare(image) for image in photographs()])}


def transcriber(name):
    processor = transformers.AutoProcessor.from_pretrained(name)
    with wave.open(str(SPEECH)) as file:
        sound = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15
        inputs = processor(sound, sampling_rate=file.getframerate(), return_tensors="pt")
    words = processor.tokenizer(TRANSCRIPT, return_tensors="pt").input_ids
    return load("AutoModelForSpeechSeq2Seq", name), {**inputs, "decoder_input_ids": words}


MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": functools.partial(text_model, "AutoModel"),
    "cross-encoder/ms-marco-MiniLM-L6-v2": reranker,
    "google-bert/bert-base-uncased": functools.partial(text_model, "AutoModelForMaskedLM"),
    "distilbert/distilgpt2": functools.partial(text_model, "AutoModelForCausalLM"),
    "google-t5/t5-small": translator,
    "google/vit-base-patch16-224": image_classifier,
    "timm/resnet18.a1_in1k": timm_classifier,
    "openai/whisper-tiny": transcriber,
    "HuggingFaceTB/SmolLM2-135M-Instruct": functools.partial(text_model, "AutoModelForCausalLM"),
}


def report(name, front_end, model, inputs):
    start = time.perf_counter()
    try:
        agrees, figures = judge(run_natively(front_end, model, inputs), model, inputs)
    except Exception:
        traceback.print_exc()
        agrees, figures = False, ""
    seconds = time.perf_counter() - start
    verdict = "agrees" if agrees else "FAILS"
    print(f"{name:40} {front_end:10} {seconds:6.1f} s  {verdict:6} {figures}", flush=True)
    return agrees


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""], help="parts of the models' names")
    parts = parser.parse_args().parts
    names = [name for name in MODELS if any(part.lower() in name.lower() for part in parts)]
    if not names:
        parser.error(f"no model has {' or '.join(parts)} in its name")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    outcomes = []
    for name in names:
        model, inputs = MODELS[name](name)
        outcomes += [report(name, front_end, model.eval(), inputs) for front_end in FRONT_ENDS]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
