"""Published ONNX files, and inputs of any length for them."""

import importlib.util
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

MINILM, KOKORO = "Xenova/all-MiniLM-L6-v2", "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# With two lengths of input: in tokens, or in streams.
FILES = {
    "silero": (None, "silero_vad.onnx", 1, 3),
    "minilm": (MINILM, "onnx/model.onnx", 16, 128),
    "minilm_int8": (MINILM, "onnx/model_quantized.onnx", 16, 128),
    "piper": (*PIPER, 40, 150),
    "kokoro": (KOKORO, "onnx/model.onnx", 12, 30),
    "kokoro_int8": (KOKORO, "onnx/model_quantized.onnx", 12, 30),
}


def path_of(name: str) -> str:
    repository, file, *_ = FILES[name]
    if repository:
        return hf_hub_download(repository, file)
    return str(Path(importlib.util.find_spec("silero_vad").origin).parent / "data" / file)


def inputs_of(name: str, length: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(length)

    def noise(*shape: int) -> np.ndarray:
        return random.normal(0, 0.1, shape).astype("f4")

    if name == "silero":
        return {"input": noise(length, 576), "state": noise(2, length, 128), "sr": np.array(16000)}
    if name.startswith("minilm"):
        ids = random.integers(1000, 20000, (1, length))
        return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    if name == "piper":
        # Without noise, so that a run repeats.
        scales = np.array([0, 1, 0], "f4")
        return {
            "input": random.integers(3, 60, (1, length)),
            "input_lengths": np.array([length]),
            "scales": scales,
        }
    ids = np.pad(random.integers(43, 69, (1, length - 2)), ((0, 0), (1, 1)))
    return {"input_ids": ids, "style": noise(1, 256), "speed": np.ones(1, "f4")}


def peer(model: str | bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options)
