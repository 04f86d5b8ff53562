"""Speaks a sentence into a WAV file, with a Piper voice running on hostjit. It needs no PyTorch:

pip install 'hostjit[onnx]' piper-tts huggingface_hub
"""

import argparse
import time
import wave

import onnxruntime
from huggingface_hub import hf_hub_download
from piper import PiperVoice

import hostjit

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def main() -> None:
    parser = argparse.ArgumentParser(description="Speaks a sentence into a WAV file.")
    parser.add_argument("text", nargs="?", default="This sentence was spoken by one native call.")
    parser.add_argument("--output", default="speech.wav")
    options = parser.parse_args()

    onnxruntime.InferenceSession = hostjit.onnx.InferenceSession
    model, settings = (
        hf_hub_download("rhasspy/piper-voices", it) for it in (VOICE, f"{VOICE}.json")
    )
    voice = PiperVoice.load(model, settings)
    start = time.perf_counter()
    with wave.open(options.output, "wb") as file:
        voice.synthesize_wav(options.text, file)
        seconds = file.getnframes() / file.getframerate()
    print(f"{options.output}: {seconds:.1f} s of speech in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
