"""Times `attention` beside PyTorch's CPU kernel, and beside hostjit's own products and softmax."""

import argparse

import torch
import torch.nn.functional as F

import hostjit
from timing import seconds_a_call

# Heads, queries, keys, width, and what hides keys.
SHAPES = [
    (12, 16, 16, 32, ""),
    (12, 128, 128, 32, ""),
    (12, 128, 128, 32, "mask"),
    (12, 197, 197, 64, ""),
    (12, 512, 512, 64, "causal"),
    (2, 2048, 2048, 128, ""),
    (12, 1, 64, 64, ""),
    (12, 1, 1024, 64, "mask"),
    (12, 4, 512, 128, ""),
]

PROGRAM = """
func @f(%q0: {dtype}[L, H, {width}], %k0: {dtype}[S, H, {width}], %v0: {dtype}[S, H, {width}],
        %mask: bool[L, S]) {{
  %q = permute(%q0, dims=[1, 0, 2])
  %k = permute(%k0, dims=[1, 0, 2])
  %v = permute(%v0, dims=[1, 0, 2])
  {body}
  return %y
}}"""
FUSED = {"": "", "mask": ", %mask", "causal": ", causal=true"}
APART = """%t = permute(%k, dims=[0, 2, 1])
  %products = matmul(%q, %t)
  %scaled = mul(%products, {scale})
  %scores = {scores}
  %weights = softmax(%scores, dim=-1)
  %y = matmul(%weights, %v)"""


def compare(shape: tuple[int, int, int, int, str], dtype: str, threads: int) -> None:
    heads, queries, keys, width, hiding = shape
    scores = "where(%mask, %scaled, -inf)" if hiding else "copy(%scaled)"
    bodies = (
        f"%y = attention(%q, %k, %v{FUSED[hiding]})",
        APART.format(scale=width**-0.5, scores=scores),
    )
    fused, apart = (
        hostjit.compile(
            PROGRAM.format(dtype=dtype, width=width, body=body),
            threads=threads,
            skip_passes=["recognize-layers"],
        )
        for body in bodies
    )
    kind = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}[dtype]
    args = [torch.randn(rows, heads, width).to(kind) for rows in (queries, keys, keys)]
    mask = torch.rand(queries, keys) < 0.9
    mask = torch.ones_like(mask).tril() if hiding == "causal" else mask
    views = [x.transpose(0, 1)[None] for x in args]

    def eager(*_: object) -> torch.Tensor:
        given = mask if hiding == "mask" else None
        return F.scaled_dot_product_attention(*views, given, is_causal=hiding == "causal")

    tolerance = 1e-5 if dtype == "f32" else 2e-2
    torch.testing.assert_close(fused(*args, mask), eager()[0], atol=tolerance, rtol=0)
    ours, unfused, theirs = seconds_a_call([fused, apart, eager], (*args, mask))
    print(
        f"| {heads} x {queries} x {keys} x {width} {hiding} | {1e6 * ours:,.1f}"
        f" | {theirs / ours:.2f}x | {unfused / ours:.2f}x |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["f32", "f16", "bf16"], default="f32")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print(
        "| heads x queries x keys x width | us | against PyTorch | against products and softmax |"
    )
    print("|---|---|---|---|")
    for shape in SHAPES:
        compare(shape, options.dtype, options.threads)


if __name__ == "__main__":
    main()
