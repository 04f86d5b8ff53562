"""The CUDA back end with no GPU: a model through the stand-in driver, and PTX through ptxas."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import BertConfig, BertModel

import hostjit
import workloads

ROOT = Path(__file__).parents[2]
STAND_IN = ROOT / "build/release/tests/cuda/libcuda_stand_in.so"
PTXAS = shutil.which("ptxas") or shutil.which("ptxas", path="/usr/local/cuda/bin")
ARCHITECTURES = ["sm_80", "sm_90", "sm_100"]
CASES = [
    path
    for path in sorted((ROOT / "tests/cases").glob("*.hir"))
    if not path.name.startswith(("refuse_", "ranks_"))
]

needs_ptxas = pytest.mark.skipif(PTXAS is None, reason="the CUDA toolkit is not installed")

# A process opens its driver once, so this runs in one of its own, which needs no PyTorch.
BERT_ON_STAND_IN = """
import ctypes, gc, os, sys
import numpy as np
import hostjit

driver = ctypes.CDLL(os.environ["HOSTJIT_CUDA_DRIVER"])
driver.stand_in_count.restype = ctypes.c_int64
function = hostjit.compile(open(sys.argv[1]).read(), device="cuda")
for path in sys.argv[2:]:
    saved = np.load(path)
    arguments = [hostjit.to_device(saved[name]) for name in ("ids", "mask")]
    for _ in range(3):
        result = function(*arguments)
        function.check_calls()
        np.testing.assert_allclose(result.numpy(), saved["expected"], rtol=0, atol=1e-4)
del function, arguments, result
gc.collect()
hostjit.trim()
assert driver.stand_in_count(b"cuGraphLaunch") > 0
for what in ["allocations", "graphs", "graph_instances", "rejections", "faults"]:
    assert driver.stand_in_count(what.encode()) == 0, what
"""


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    """The files of a two-layer BERT, and of inputs with eager PyTorch's outputs."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("bert")
    config = BertConfig(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=48,
        initializer_range=0.2,
    )
    model = workloads.LastHidden(BertModel(config, add_pooling_layer=False))
    model.eval().requires_grad_(False)
    files = [folder / "bert.hir"]
    for batch, tokens in [(1, 1), (3, 40), (2, 7)]:
        ids = torch.randint(50, (batch, tokens))
        mask = (torch.arange(tokens) < torch.randint(1, tokens + 1, (batch, 1))).long()
        files.append(folder / f"{batch}x{tokens}.npz")
        np.savez(files[-1], ids=ids, mask=mask, expected=model(ids, mask))
    save(model, (ids, mask), files[0])
    return files


def save(model, example, path):
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("tokens", max=512)}
    hostjit.from_torch(model, example, None, [(sizes, sizes)], engine="interp").save(path)


@pytest.mark.parametrize("capability", [80, 90, 100])
def test_bert_agrees_with_pytorch_on_the_stand_in(bert, capability):
    assert STAND_IN.exists(), f"{STAND_IN} is missing: run ./dev build"
    libraries = ["HOSTJIT_CUDA_DRIVER", "HOSTJIT_CUBLAS", "HOSTJIT_CUBLASLT"]
    environment = os.environ | dict.fromkeys(libraries, str(STAND_IN))
    environment["HOSTJIT_STAND_IN"] = f"capability={capability}"
    command = [sys.executable, "-c", BERT_ON_STAND_IN, *bert]
    subprocess.run(command, env=environment, cwd=bert[0].parent, check=True)


def test_a_compiled_module_can_be_asked_for_late_errors():
    compiled = hostjit.from_torch(torch.nn.ReLU(), (torch.ones(2),))
    compiled(torch.ones(2))
    assert compiled.check_calls() is None


def assemble(cli, program, architecture, folder):
    """Returns the number of kernels, none of which may spill."""
    command = [cli, "opt", program, "--device", "cuda", "--emit", "ptx", "--arch", architecture]
    ptx = subprocess.check_output(command, text=True)
    if ".entry" not in ptx:
        return 0
    source = folder / "kernels.ptx"
    source.write_text(ptx)
    command = [PTXAS, "-v", f"-arch={architecture}", source, "-o", folder / "kernels.cubin"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    spills = re.findall(r"(\d+) bytes spill stores, (\d+) bytes spill loads", run.stderr)
    assert len(spills) >= ptx.count(".entry")
    assert set(spills) == {("0", "0")}, run.stderr
    return ptx.count(".entry")


@needs_ptxas
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_case_assembles_with_no_spills(cli, architecture, tmp_path):
    assert sum(assemble(cli, path, architecture, tmp_path) for path in CASES) >= len(CASES)


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    path = tmp_path_factory.mktemp("minilm") / "minilm.hir"
    ids = torch.zeros(2, 16, dtype=torch.int64)
    save(workloads.build("minilm_16").module, (ids, torch.ones_like(ids)), path)
    return path


@needs_ptxas
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_minilm_assembles_with_no_spills(cli, minilm, architecture, tmp_path):
    assert assemble(cli, minilm, architecture, tmp_path) > 0


OBSERVED_ON_EMULATOR = """
import ctypes, os
import numpy as np
import hostjit

driver = ctypes.CDLL(os.environ["HOSTJIT_CUDA_DRIVER"])
driver.stand_in_count.restype = ctypes.c_int64
text = '''func @f(%x: f32[8, 16], %w: f32[16, 16], %b: f32[16]) {
  %h = matmul(%x, %w)
  %s = add(%h, %b)
  %y = gelu(%s, approximate="tanh")
  return %y
}'''
random = np.random.default_rng(0)
arguments = [random.standard_normal(it, np.float32) for it in [(8, 16), (16, 16), 16]]
results = []
for switches in [{}, {"cross_check": True}, {"profile": True}]:
    function = hostjit.compile(text, device="cuda", tf32=True, thin_rows=0, **switches)
    results.append(function(*arguments))
    assert driver.stand_in_count(b"cublasLtMatmul") == len(results)
assert driver.stand_in_count(b"kernels_run") == 0
assert [it["operations"] for it in function.profile()] == ["matmul add gelu"]
"""


def test_the_check_mode_and_a_profile_see_the_epilogue_that_a_plain_call_runs():
    names = ["HOSTJIT_CUDA_DRIVER", "HOSTJIT_CUBLAS", "HOSTJIT_CUBLASLT"]
    environment = os.environ | dict.fromkeys(names, str(STAND_IN))
    subprocess.run([sys.executable, "-c", OBSERVED_ON_EMULATOR], env=environment, check=True)
