"""`SentenceTransformer.encode` of real text of mixed lengths, beside the package's own back ends.

Those need an older Transformers, so this has an environment of its own.
"""

import sys
import tempfile
from pathlib import Path

# Without it, OpenVINO reports nothing to its makers.
sys.modules["openvino_telemetry"] = None

NAME = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = " ".join((Path(__file__).parents[1] / "LICENSE").read_text().split())
SENTENCES = [it for it in TEXT.replace("; ", ". ").split(". ") if len(it) > 20]


def main(folder: str) -> None:
    import onnxruntime
    import torch
    from sentence_transformers import SentenceTransformer, export_dynamic_quantized_onnx_model

    import hostjit
    import timing

    def load(name: str = NAME, backend: str = "torch", **settings: object) -> SentenceTransformer:
        return SentenceTransformer(name, device="cpu", backend=backend, model_kwargs=settings)

    torch.set_num_threads(1)
    session = onnxruntime.SessionOptions()
    session.intra_op_num_threads = 1
    load().save(folder)
    onnx = load(folder, "onnx", session_options=session)
    onnx.save(folder)
    export_dynamic_quantized_onnx_model(onnx, "avx512_vnni", folder, file_suffix="int8")
    models = {
        "PyTorch": load(),
        "ONNX": onnx,
        "ONNX, int8": load(
            folder, "onnx", session_options=session, file_name="onnx/model_int8.onnx"
        ),
        "OpenVINO": load(folder, "openvino", ov_config={"INFERENCE_NUM_THREADS": 1}),
        "hostjit, exact": hostjit.accelerate(load()),
        "hostjit, int8": hostjit.accelerate(load(), precision="int8"),
        "hostjit, int8, skip_padding": hostjit.accelerate(
            load(), precision="int8", skip_padding=True
        ),
    }
    vectors = [it.encode(SENTENCES) for it in models.values()]
    seconds = timing.seconds_a_call([it.encode for it in models.values()], (SENTENCES,), rounds=5)
    print(f"{len(SENTENCES)} texts")
    for name, each, time in zip(models, vectors, seconds, strict=True):
        cosines = (each * vectors[0]).sum(1)
        print(f"| {name} | {1e3 * time:,.0f} ms | {cosines.mean():.4f}, {cosines.min():.4f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
