"""hostjit with PyTorch's CUDA tensors, streams and graphs: torch_checks.py cuda|cpu [NAME…]

With `cpu` the same code runs on CPU tensors. IR text is still compiled for the GPU, which the
stand-in driver then plays, but the two doors from PyTorch lead to the CPU engine.
"""

import contextlib
import copy
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import nn

import hostjit
import plain_models
import workloads
from parts import SKIPPED

SAMPLES = Path(__file__).with_name("samples")
LAYER = """
func @main(%x: f32[B, 32], %w: f32[32, 32], inout %total: f32[32]) {
  %h = matmul(%x, %w)
  %y = tanh(%h)
  %s = sum(%y, dims=[0])
  add(%total, %s, out=%total)
  return %y
}
"""
GATHER = """
func @main(%x: f32[N, 4], %ids: i64[K]) {
  %y = index_select(%x, %ids, dim=0)
  return %y
}
"""


class Skip(Exception):
    pass


def needs_gpu(device):
    if device != "cuda":
        raise Skip("it needs PyTorch's own CUDA")


def close(got, expected, tolerance=1e-4):
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)


@contextlib.contextmanager
def raises(kind, words):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def layer_arguments(device):
    x, w = torch.randn(2, 32, 32, device=device) / 4
    return x, w, torch.zeros(32, device=device)


def sentences(batch, tokens, device):
    lengths = torch.randint(1, tokens + 1, (batch, 1), device=device)
    mask = torch.arange(tokens, device=device) < lengths
    return torch.randint(50, (batch, tokens), device=device), mask.long()


def encoder(device):
    return plain_models.Bert(50, 32, 4, 2).to(device).eval()


def check_text_takes_strided_and_inout_tensors(device):
    function = hostjit.compile(LAYER, "cuda")
    x, w, total = layer_arguments(device)
    views = [x, x.T, x[1::3], x[:1].expand(5, 32), x[:0]] * 3
    results = [function(view, w.T, total) for view in views]
    expected = [torch.tanh(view @ w.T) for view in views]
    close(results, expected)
    close(total, torch.cat(expected).sum(0), 1e-3)


def check_from_torch_at_changing_sizes(device):
    model = encoder(device)
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("tokens", max=512)}
    compiled = hostjit.from_torch(model, sentences(2, 9, device), None, [sizes, sizes])
    # All stay alive, so that each replay of a graph meets new addresses.
    calls = [sentences(*shape, device) for shape in [(1, 1), (3, 40), (2, 7)] * 4]
    close([compiled(*call) for call in calls], [model(*call) for call in calls])


def check_from_torch_in_half_precision(device):
    for dtype, tolerance in [(torch.float16, 2e-2), (torch.bfloat16, 1e-1)]:
        model, call = encoder(device).to(dtype), sentences(2, 16, device)
        close(hostjit.from_torch(model, call)(*call), model(*call), tolerance)


def check_from_torch_keeps_a_cache(device):
    model = workloads.Decoder(99, 32, 4, 2, 16).to(device).eval()
    steps = [tuple(torch.tensor([[7 * step], [step]], device=device)) for step in range(8)]
    compiled = hostjit.from_torch(copy.deepcopy(model), tuple(it.clone() for it in steps[0]))
    close([compiled(*step) for step in steps], [model(*step) for step in steps], 1e-3)


def check_a_saved_module_loads_on_the_gpu(device):
    model, image = plain_models.resnet([4, 8]).eval(), torch.randn(1, 3, 16, 16)
    with tempfile.TemporaryDirectory() as folder:
        hostjit.from_torch(model, (image,)).save(Path(folder) / "model.hir")
        loaded = hostjit.load(Path(folder) / "model.hir", device="cuda")
        close(loaded(image.to(device)), model(image).to(device))


def check_backend_sees_new_sizes_and_weights(device):
    model = encoder(device)
    compiled = torch.compile(model, backend="hostjit", options={"strict": True})
    before = hostjit.counts()["native_calls"]
    for shape in [(2, 9), (3, 20)] * 3:
        model.layers[0].up.weight.add_(0.01)
        call = sentences(*shape, device)
        close(compiled(*call), model(*call))
    assert hostjit.counts()["native_calls"] == before + 6


@torch.enable_grad()
def check_backend_gives_gradients(device):
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 4))
    model, x = model.to(device), torch.randn(8, 16, device=device)
    compiled = torch.compile(model, backend="hostjit", options={"strict": True})
    ours, eager = (
        torch.autograd.grad(it(x).square().sum(), list(model.parameters()))
        for it in (compiled, model)
    )
    close(ours, eager)


def check_side_streams_are_followed(device):
    """Each stream is slow to write its argument, so work on any other would read it too soon."""
    runtime = torch.get_device_module(device)
    function = hostjit.compile(LAYER, "cuda")
    x, w, _ = layer_arguments(device)

    def work(scale):
        results = []
        with runtime.stream(runtime.Stream()):
            late, total = torch.zeros_like(x), torch.zeros_like(x[0])
            for step in range(5):
                if device == "cuda":
                    torch.cuda._sleep(50_000_000)
                late.copy_(x * scale * step)
                results.append(function(late, w, total) + 1)
        return results

    runtime.synchronize()
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(work, range(1, 4)))
    runtime.synchronize()
    expected = [[torch.tanh(x * scale * step @ w) + 1 for step in range(5)] for scale in (1, 2, 3)]
    close(results, expected)


def check_results_are_pytorchs_own(device):
    needs_gpu(device)
    function, arguments = hostjit.compile(LAYER, "cuda"), layer_arguments(device)
    function(*arguments)
    before, side = torch.cuda.memory_allocated(), torch.cuda.Stream()
    result = function(*arguments)
    assert torch.cuda.memory_allocated() - before >= result.nbytes
    expected = result + 1
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(500_000_000)
        late = result + 1
    result.record_stream(side)
    del result
    for _ in range(8):
        function(-arguments[0], *arguments[1:])
    torch.cuda.synchronize()
    close(late, expected)


def check_cells_convert(device):
    x = torch.randn(2, 8, device=device)
    for cell in (nn.LSTMCell(8, 16, device=device), nn.GRUCell(8, 16, device=device)):
        close(hostjit.from_torch(cell, (x,))(x), cell(x))
        close(torch.compile(cell, backend="hostjit", options={"strict": True})(x), cell(x))


def check_each_precision_is_near(device):
    model, x = nn.Linear(256, 96, device=device), torch.randn(3, 256, device=device)
    for precision, tolerance in [("bf16", 0.02), ("int8", 0.03), ("int4", 0.3)]:
        close(hostjit.from_torch(model, (x,), precision=precision)(x), model(x), tolerance)


@torch.enable_grad()
def check_a_training_step(device):
    def trainer(model):
        optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)

        def step(x):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
            return torch.rand(10_000, device=device).mean()

        return step

    models = [nn.Sequential(nn.Conv1d(3, 8, 3), nn.GELU(), nn.Linear(14, 4)).to(device)]
    models.append(copy.deepcopy(models[0]))
    ours, eager = hostjit.jit(trainer(models[0])), trainer(models[1])
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for x in torch.randn(4, 2, 3, 16, device=device):
            close(ours(x), eager(x), 0.03)
    close(*(list(it.parameters()) for it in models))


def check_a_token_loop(device):
    model, expected = hostjit.load(SAMPLES / "llama.hir", "cuda"), np.load(SAMPLES / "tokens.npy")
    tokens = model.generate(expected[:, :5], max_new_tokens=20, min_new_tokens=20)
    assert tokens.tolist() == expected.tolist() and model.stats()["waits"] <= 4


def check_an_onnx_model(device):
    saved = np.load(SAMPLES / "onnx.npz")
    close(hostjit.load(SAMPLES / "onnx.hir", "cuda")(saved["x"])["y"], saved["y"])


def check_a_call_does_not_wait(device):
    needs_gpu(device)
    function, arguments = hostjit.compile(LAYER, "cuda"), layer_arguments(device)
    for _ in range(4):
        function(*arguments)
    torch.cuda._sleep(2_000_000_000)
    function(*arguments)
    assert not torch.cuda.current_stream().query()


def check_a_bad_index_spares_the_context(device):
    x = torch.randn(5, 4, device=device)
    good, bad = torch.tensor([[4, 0], [1, 2**40]], device=device)
    for checked in (False, True):
        function = hostjit.compile(GATHER, "cuda", checked=checked)
        with raises(hostjit.RunError, "index"):
            function(x, bad)
            if not checked:
                function.check_calls()
        close(function(x, good), x[good])
        function.check_calls()


def check_arrays_cross_by_dlpack(device):
    needs_gpu(device)
    x = torch.randn(5, 4)
    arguments = hostjit.to_device(x.numpy()), hostjit.to_device(torch.tensor([3, 1]).numpy())
    close(torch.from_dlpack(hostjit.compile(GATHER, "cuda")(*arguments)), x[[3, 1]].cuda())


def check_a_capture_is_refused_and_not_spoilt(device):
    needs_gpu(device)
    function = hostjit.compile(LAYER, "cuda")
    x, w, total = layer_arguments(device)
    function(x, w, total)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with raises(hostjit.Error, "captur"):
            function(x, w, total)
        doubled = 2 * x
    graph.replay()
    close(doubled, 2 * x)
    close(function(x, w, total), torch.tanh(x @ w))


@torch.no_grad()
def run(name, device):
    """Returns an exit status."""
    torch.manual_seed(0)
    try:
        globals()[f"check_{name}"](device)
    except Skip as reason:
        print(reason)
        return SKIPPED
    except Exception:
        print(f"{name}: {traceback.format_exc()}")
        return 1
    return 0


if __name__ == "__main__":
    every = [name.removeprefix("check_") for name in globals() if name.startswith("check_")]
    statuses = {run(name, sys.argv[1]) for name in sys.argv[2:] or every}
    sys.exit(1 if 1 in statuses else min(statuses))
