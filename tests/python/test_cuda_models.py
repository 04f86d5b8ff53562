"""Whole models on the emulator: their values, and how often they launch and wait.

A process opens its driver once, so pytest runs this file again, in one of its own.
"""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import hostjit
from onnx_models import model, normal
from tiny_models import prompts, tiny

STAND_IN = str(Path(__file__).parents[2] / "build/release/tests/cuda/libcuda_stand_in.so")
IS_EMULATED = os.environ.get("HOSTJIT_CUDA_DRIVER") == STAND_IN


def test_on_the_emulator():
    libraries = ["HOSTJIT_CUDA_DRIVER", "HOSTJIT_CUBLAS", "HOSTJIT_CUBLASLT"]
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::TestEmulated"]
    subprocess.run(command, env=os.environ | dict.fromkeys(libraries, STAND_IN), check=True)


def counted(what):
    driver = ctypes.CDLL(STAND_IN)
    driver.stand_in_count.restype = ctypes.c_int64
    return driver.stand_in_count(what.encode())


def launches_of_a_token(kind, **changes):
    eager = tiny(kind, **changes)
    compiled, ids, counts = hostjit.from_transformers(eager, device="cuda"), prompts([3])[0], []
    for count in (2, 4):
        settings = {"max_new_tokens": count, "eos_token_id": None}
        assert torch.equal(compiled.generate(ids, **settings), eager.generate(ids, **settings))
        counts.append(compiled.stats()["launches"])
    return (counts[1] - counts[0]) / 2


class TestEmulated:
    __test__ = IS_EMULATED

    def test_launches_of_a_llama_layer(self):
        one, two = (launches_of_a_token("llama", num_hidden_layers=it) for it in (1, 2))
        assert 0 < two - one <= 6

    def test_launches_of_a_gpt2_token(self):
        assert 12 < launches_of_a_token("gpt2", n_layer=12, n_embd=16, n_inner=16) <= 70

    @pytest.mark.parametrize(
        "sampling", [{}, {"do_sample": True, "top_p": 0.8, "top_k": 0, "seed": 3}]
    )
    def test_a_loop_looks_for_its_end_now_and_then(self, sampling):
        eager = tiny("llama", num_hidden_layers=1, hidden_size=16, intermediate_size=16, head_dim=4)
        compiled, on_cpu = (hostjit.from_transformers(eager, device=it) for it in ("cuda", "cpu"))
        ids, mask = prompts([3, 2])
        settings = {"max_new_tokens": 16 if sampling else 64, "eos_token_id": None, **sampling}
        whole = compiled.generate(ids, mask, **settings)
        assert torch.equal(whole, on_cpu.generate(ids, mask, **settings))
        assert 0 < compiled.stats()["waits"] <= settings["max_new_tokens"] / 8 + 1
        for at in (10,) if sampling else (3, 7, 10, 11):
            settings["eos_token_id"] = [int(whole[0, at]), int(whole[1, 4])]
            assert torch.equal(*(it.generate(ids, mask, **settings) for it in (compiled, on_cpu)))

    @pytest.mark.parametrize("precision", ["exact", "int8", "int4", "bf16"])
    def test_a_16_bit_model_at_each_precision(self, precision):
        eager = tiny("llama", num_hidden_layers=1).to(torch.bfloat16)
        got, expected = (
            hostjit.from_transformers(eager, device=it, precision=precision).logits(prompts([5])[0])
            for it in ("cuda", "cpu")
        )
        assert (got - expected).norm() < (1e-5 if precision == "exact" else 1e-2) * expected.norm()

    @pytest.mark.parametrize("thin_rows", [16, 0])
    def test_an_encoder_whose_results_are_kept(self, thin_rows, tmp_path, monkeypatch):
        import transformers

        monkeypatch.chdir(tmp_path)
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
        config = transformers.BertConfig(vocab_size=50, num_hidden_layers=6, **sizes)
        eager, ids = (
            transformers.BertModel(config).eval().requires_grad_(False),
            torch.randint(50, (1, 16)),
        )
        hostjit.from_torch(eager, (ids, torch.ones_like(ids))).save("bert.hir")
        function = hostjit.compile(Path("bert.hir").read_text(), "cuda", thin_rows=thin_rows)
        arguments = [hostjit.to_device(it.numpy()) for it in (ids, torch.ones_like(ids))]
        kept = [function(*arguments) for _ in range(5)]
        before = counted("cublasGemmEx") + counted("cublasLtMatmul")
        kept.append(function(*arguments))
        # The pooler's matmul writes a result, which cuBLAS cannot do from a graph.
        assert counted("cublasGemmEx") + counted("cublasLtMatmul") - before == (thin_rows == 0)
        assert function.stats()["launches"] <= (40 if thin_rows else 55)
        assert_close(torch.from_numpy(kept[-1][0].numpy()), eager(ids).last_hidden_state)

    def test_weights_on_the_device_stay_there(self):
        w, x = normal(20, 8), normal(2, 8)
        given = hostjit.to_device(w)
        text = """func @f(%x: f32[2, 8]) {
          %w = constant(name="w") : f32[20, 8]
          %y = linear(%x, %w)
          return %y
        }"""
        before = counted("cuMemcpyDtoHAsync") + counted("cuMemcpyHtoDAsync")
        function = hostjit.compile(text, "cuda", weights={"w": given})
        assert counted("cuMemcpyDtoHAsync") + counted("cuMemcpyHtoDAsync") == before
        for each in (
            function,
            *(hostjit.compile(text, it, weights={"w": given}) for it in ("cpu", "cuda:1")),
        ):
            np.testing.assert_allclose(each(x), x @ w.T, 1e-5, 1e-5)

    def test_a_training_step_with_random_numbers(self):
        """PyTorch has no tensors on the emulator, so the program that `jit` made is run there."""
        net = torch.nn.Sequential(
            torch.nn.Linear(8, 20), torch.nn.Dropout(), torch.nn.Linear(20, 3)
        )
        optimizer = torch.optim.AdamW(net.parameters())

        def step(x, y):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(x), y).backward()
            optimizer.step()

        compile_, pairs = hostjit._native.compile, []

        def copied(values):
            return [it.detach().clone() if torch.is_tensor(it) else it for it in values]

        class Twins:
            def __init__(self, text, entry, weights, store, options, prefers_torch):
                on_gpu = type(options)(options)
                on_gpu.device = "cuda"
                self.both = [
                    compile_(text, entry, weights, type(store)(), it, prefers_torch)
                    for it in (options, on_gpu)
                ]

            def __getattr__(self, name):
                return getattr(self.both[0], name)

            def __call__(self, *arguments):
                copies, results = copied(arguments), self.both[0](*arguments)
                pairs.append(([*self.both[1](*copies), *copies], copied([*results, *arguments])))
                return results

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(hostjit._native, "compile", Twins)
            compiled = hostjit.jit(step)
            for _ in range(3):
                compiled(torch.randn(5, 8), torch.randint(3, (5,)))
        assert len(pairs) == 3
        for got, expected in pairs:
            assert_close(got, expected)

    def test_an_onnx_model(self):
        text = """(float[N, 3, T] x) => (y, at) {
          c = Conv<pads=[1, 1]>(x, f)  t = Transpose<perm=[2, 0, 1]>(c)
            s, h = LSTM<hidden_size=4>(t, w, r)
          q, scale, zero = DynamicQuantizeLinear(h)  y = MatMulInteger(q, m, zero)
          positive = Relu(s)  at = NonZero(positive)
        }"""
        proto = model(
            text,
            f=normal(5, 3, 3),
            w=normal(1, 16, 5),
            r=normal(1, 16, 4),
            m=(9 * normal(4, 6)).astype("i1"),
        )
        session = hostjit.onnx.InferenceSession(
            proto.SerializeToString(), providers=["CUDAExecutionProvider"]
        )
        assert session.get_providers() == ["CUDAExecutionProvider"]
        expected = hostjit.from_onnx(proto)(normal(2, 3, 6))
        for got, wanted in zip(
            session.run(None, {"x": normal(2, 3, 6)}), expected.values(), strict=True
        ):
            assert np.array_equal(got, wanted)
