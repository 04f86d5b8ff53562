"""Weights are held once: by stores, variants, graphs, tied tables and saved files."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import hostjit

LAYER = """func @f(%x: f32[B, 96]) {{
  %w = constant(name="w")
  %h = linear(%x, %w)
  %y = {}(%h)
  return %y
}}"""
RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((80, 96), np.float32)
X = RANDOM.standard_normal((5, 96), np.float32)


def close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


def test_programs_share_a_store_and_its_packed_form():
    source = W.copy()
    store = hostjit.Weights({"w": source})
    source[:] = 0
    first, second = (hostjit.compile(LAYER.format(it), weights=store) for it in ("tanh", "relu"))
    assert store.nbytes == first.stats()["weight_bytes"] == W.nbytes
    del store
    close(first(X), np.tanh(X @ W.T))
    close(second(X), np.maximum(X @ W.T, 0))


def test_the_interpreter_reads_a_weight_that_is_left_only_in_packed_form():
    store = hostjit.Weights({"w": W})
    hostjit.compile(LAYER.format("neg"), weights=store)
    close(hostjit.compile(LAYER.format("neg"), weights=store, engine="interp")(X), -X @ W.T)
    assert store.nbytes == W.nbytes


def test_a_strided_call_packs_nothing_again():
    function = hostjit.compile(LAYER.format("neg"), weights={"w": W})
    close(function(np.asfortranarray(X)), -X @ W.T)
    assert function.stats()["weight_bytes"] == W.nbytes


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.mix = nn.Embedding(320, 64), nn.Linear(64, 64, bias=False)

    def forward(self, ids):
        return nn.functional.linear(self.mix(self.table(ids)), self.table.weight)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@torch.no_grad()
def test_a_tied_table_is_held_once_at_its_own_width(dtype, tmp_path):
    torch.manual_seed(0)
    model, ids = Tied().to(dtype), torch.tensor([0, 319, 17])
    compiled = hostjit.from_torch(model, (ids,))
    compiled.save(tmp_path / "tied.hir")
    size = sum(it.nbytes for it in model.parameters())
    wanted = model(ids)
    for function in (compiled, hostjit.load(tmp_path / "tied.hir")):
        torch.testing.assert_close(function(ids), wanted, rtol=0.02, atol=0.1)
        assert function.stats()["weight_bytes"] == size


def test_opt_shows_the_packing_and_the_method_and_the_interpreter_runs_it(cli, tmp_path):
    text = """func @f(%x: f32[5, 96], %v: f32[7, 80]) {
      %w = constant(name="w")
      %h = linear(%x, %w)
      %y = linear(%h, %v)
      return %y
    }"""
    hostjit.compile(text, weights={"w": W}).save(tmp_path / "f.hir")
    subprocess.run([cli, "opt", "f.hir", "-o", "opt.hir"], cwd=tmp_path, check=True)
    lowered = (tmp_path / "opt.hir").read_text()
    assert "pack(%w, dim=0)" in lowered
    assert 'method="tiles"' in lowered and 'method="dots"' in lowered
    for engine in ("interp", "jit"):
        got = hostjit.load(tmp_path / "opt.hir", engine=engine)(X, W.T[:7].copy())
        np.testing.assert_allclose(got, X @ W.T @ W[:, :7], rtol=1e-4, atol=1e-3)


def test_verify_finds_an_altered_weight_and_load_a_truncated_or_foreign_file(cli, tmp_path):
    path, weights = tmp_path / "f.hir", tmp_path / "f.safetensors"
    hostjit.compile(LAYER.format("neg"), weights={"w": W + 1}).save(path)
    foreign = weights.read_bytes()
    hostjit.compile(LAYER.format("neg"), weights={"w": W}).save(path)
    whole = weights.read_bytes()
    close(hostjit.load(path, verify=True)(X), -X @ W.T)
    assert subprocess.run([cli, "verify", path]).returncode == 0

    weights.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(hostjit.ProgramError, match=r"f\.safetensors: error: it is damaged"):
        hostjit.load(path, verify=True)
    assert subprocess.run([cli, "verify", path]).returncode == 1
    for content in (whole[:-4], whole + b"1234", foreign):
        weights.write_bytes(content)
        with pytest.raises(hostjit.ProgramError, match=r"f\.safetensors"):
            hostjit.load(path)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 3)
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x, *, scale):
        y = self.layer(x) * scale
        self.total += y.sum(0)
        return {"y": y, "more": (self.total * 1, 7)}


WITHOUT_TORCH = """
import sys, numpy as np, hostjit
module = hostjit.load("m.hir")
x, scale = np.ones((4, 8), np.float32), np.full(3, 2, np.float32)
module(scale=scale, x=x)
result = module(x, scale=scale)
assert "torch" not in sys.modules and result["more"][1] == 7
np.savez("got.npz", y=result["y"], total=result["more"][0])
import torch
assert isinstance(module(torch.tensor(x), scale=torch.tensor(scale))["y"], torch.Tensor)
"""


@torch.no_grad()
def test_a_saved_module_runs_with_no_torch(tmp_path):
    model, x, scale = Counter(), torch.ones(4, 8), torch.full((3,), 2.0)
    hostjit.from_torch(model, (x,), {"scale": scale}).save(tmp_path / "m.hir")
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH], cwd=tmp_path, check=True)
    got, wanted = np.load(tmp_path / "got.npz"), 2 * model.layer(x)
    close(got["y"], wanted)
    close(got["total"], 2 * wanted.sum(0))


SAVED = Path(__file__).parents[1] / "api/saved"
TABLE = np.arange(120, dtype=np.float32).reshape(20, 6) % 7


def test_what_format_1_saved_loads_and_is_saved_again(engine, tmp_path):
    function = hostjit.load(SAVED / "format1_tied.hir", engine=engine, verify=True)
    function.save(tmp_path / "again.hir")
    for each in (function, hostjit.load(tmp_path / "again.hir", engine=engine)):
        close(each(np.array([19, 3]), 2), (TABLE[[19, 3]] + 2) @ TABLE.T)


def test_a_module_that_format_1_saved_loads(engine):
    module = hostjit.load(SAVED / "format1_module.hir", engine=engine)
    for calls in (1, 2):
        result = module(torch.ones(calls, 6), scale=torch.full((20,), 2.0))
        close(result["y"], np.ones((calls, 6)) @ TABLE.T * 2)
        assert result["calls"] == calls


def test_joined_and_widened_weights_are_held_once_and_narrow(engine):
    text = """func @f(%x: f32[B, 96], %ids: i64[B]) {
      %a = constant(name="a")
      %b = constant(name="b")
      %both = concat(%a, %b)
      %wide = cast(%both, dtype=f32)
      %y = linear(%x, %wide)
      %rows = index_select(%wide, %ids)
      return %y, %rows
    }"""
    a, b = RANDOM.normal(size=(2, 64, 96)).astype(np.float16)
    function = hostjit.compile(text, weights={"a": a, "b": b}, engine=engine)
    x, whole = RANDOM.normal(size=(2, 96)).astype(np.float32), np.vstack([a, b]).astype(np.float32)
    y, rows = function(x, np.array([3, 100]))
    np.testing.assert_allclose(y, x @ whole.T, atol=1e-4)
    np.testing.assert_array_equal(rows, whole[[3, 100]], strict=True)
    assert function.stats()["weight_bytes"] == a.nbytes + b.nbytes
