"""Runs published ONNX files, and the packages that use them, against ONNX Runtime.

The exit status is 1 if one differs.
"""

import sys
import wave
from unittest import mock

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

import hostjit
from published_onnx import FILES, MINILM, PIPER, inputs_of, path_of, peer
from real_models import SENTENCES, SPEECH

TOLERANCE = 1e-3


def distance(got, expected):
    if np.shape(got) != np.shape(expected):
        return np.inf
    return np.linalg.norm(np.subtract(got, expected)) / np.linalg.norm(expected)


def whole(name):
    ours, theirs = hostjit.onnx.InferenceSession(path_of(name)), peer(path_of(name))
    for length in FILES[name][2:]:
        inputs = inputs_of(name, length)
        yield from map(distance, ours.run(None, inputs), theirs.run(None, inputs))


def in_stages(name, operators):
    """One rounding error changes a code, or the phase of a silent frequency, and all after it. So
    here hostjit gets ONNX Runtime's result of each such operator, and its own is compared."""
    model = onnx.load(path_of(name))
    nodes = [it for it in model.graph.node if it.op_type in operators]
    cuts = [it for node in nodes for it in node.output]
    real = len(model.graph.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=it) for it in cuts)
    theirs = peer(model.SerializeToString())
    for node in nodes:
        node.output[:] = [f"own {it}" for it in node.output]
    for value, port in zip(model.graph.output[real:], theirs.get_outputs()[real:], strict=True):
        dtype = getattr(onnx.TensorProto, port.type[7:-1].upper())
        model.graph.input.append(onnx.helper.make_tensor_value_info(value.name, dtype, None))
        value.name = f"own {value.name}"
    ours = hostjit.from_onnx(model)
    for length in FILES[name][2:]:
        inputs = inputs_of(name, length)
        expected = theirs.run(None, inputs)
        results = ours(**inputs, **dict(zip(cuts, expected[real:], strict=True))).values()
        for got, wanted in zip(results, expected, strict=True):
            # A code may be off by one.
            yield (
                np.abs(got.astype("i4") - wanted).max() // 2
                if got.dtype == "u1"
                else distance(got, wanted)
            )


def speak():
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(path_of("piper"), hf_hub_download(PIPER[0], f"{PIPER[1]}.json"))
    chunks = voice.synthesize(" ".join(SENTENCES), SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return np.concatenate([it.audio_float_array for it in chunks])


def listen():
    import silero_vad
    import torch

    with wave.open(str(SPEECH)) as file:
        sound = torch.tensor(np.frombuffer(file.readframes(file.getnframes()), np.int16)) / 2**15
    model = silero_vad.load_silero_vad(onnx=True)
    return np.concatenate([model.audio_forward(sound[::it], 16000 // it)[0] for it in (1, 2)])


def embed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    if MINILM not in [it["model"] for it in TextEmbedding.list_supported_models()]:
        TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), 384)
    return list(TextEmbedding(MINILM).embed(SENTENCES))


def package(use):
    expected = use()
    with mock.patch("onnxruntime.InferenceSession", wraps=hostjit.onnx.InferenceSession) as ours:
        yield distance(use(), expected)
    ours.assert_called()


CHECKS = {
    **{it: whole(it) for it in ("silero", "minilm", "piper")},
    "minilm_int8": in_stages("minilm_int8", ["DynamicQuantizeLinear"]),
    "kokoro": in_stages("kokoro", ["STFT", "CumSum"]),
    "kokoro_int8": in_stages(
        "kokoro_int8", ["STFT", "CumSum", "DynamicQuantizeLinear", "DynamicQuantizeLSTM"]
    ),
    "piper-tts": package(speak),
    "silero-vad": package(listen),
    "fastembed": package(embed),
}


def main():
    failed = False
    for name in sys.argv[1:] or CHECKS:
        distances = list(CHECKS[name.lower()])
        worst = np.max(distances)
        failed |= not worst <= TOLERANCE
        print(f"{name:12} {'agrees' if worst <= TOLERANCE else 'FAILS':6} {worst:.1e}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
