"""Saves programs whose front ends a GPU machine may lack, with what their sources give."""

import sys
from pathlib import Path

import numpy as np
from onnx.reference import ReferenceEvaluator

import hostjit
from onnx_models import model, normal
from tiny_models import prompts, tiny

folder = Path(sys.argv[1])
llama, ids = tiny("llama"), prompts([5])[0]
hostjit.from_transformers(llama).save(folder / "llama.hir")
np.save(folder / "tokens.npy", llama.generate(ids, max_new_tokens=20, min_new_tokens=20))

text = (
    "(float[N, 3, T] x) => (y) { c = Conv(x, f)  t = Transpose<perm=[2, "
    "0, 1]>(c)  y = LSTM<hidden_size=4>(t, w, r) }"
)
proto, x = model(text, f=normal(5, 3, 3), w=normal(1, 16, 5), r=normal(1, 16, 4)), normal(2, 3, 9)
hostjit.from_onnx(proto).save(folder / "onnx.hir")
np.savez(folder / "onnx.npz", x=x, y=ReferenceEvaluator(proto).run(None, {"x": x})[0])
