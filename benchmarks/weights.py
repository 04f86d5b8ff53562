"""What a decoder of SmolLM2-135M's sizes costs in memory, to load, and for a token."""

import ctypes
import gc
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import hostjit
import timing
import workloads
from contender import memory

# Prints its times and the memory that is its own, and then waits.
LOADER = """
import json, re, sys, time, numpy, hostjit
def own():
    sizes = re.findall(r"Private_\\w+: *(\\d+)", open("/proc/self/smaps_rollup").read())
    return 1024 * sum(map(int, sizes))
before, start = own(), time.perf_counter()
module = hostjit.load(sys.argv[1], threads=1)
module(numpy.array([[42]]))
print(json.dumps([time.perf_counter() - start, own() - before]), flush=True)
sys.stdin.read()
"""


def decoder(dtype: torch.dtype, is_tied: bool = True, layers: int = 30) -> LlamaForCausalLM:
    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    config = LlamaConfig(num_hidden_layers=layers, tie_word_embeddings=is_tied, **sizes, **heads)
    return LlamaForCausalLM(config).to(dtype).eval()


class Logits(workloads.LastHidden):
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.model(ids, use_cache=False).logits.float()


def resident() -> int:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return memory("VmRSS")


def compiled(model: LlamaForCausalLM) -> workloads.Function:
    shapes = ({1: torch.export.Dim.DYNAMIC},)
    return hostjit.from_torch(Logits(model), (torch.arange(4)[None],), None, shapes, threads=1)


def held(dtype: torch.dtype, is_tied: bool) -> None:
    before, model = resident(), decoder(dtype, is_tied)
    size = sum(it.nbytes for it in model.parameters())
    function = compiled(model)
    del model
    function(torch.arange(4)[None])
    dense = resident() - before
    function(torch.arange(8)[None, ::2])
    print(
        f"{dtype}, tied {is_tied}: {size / 2**20:.0f} MiB; resident {dense / size:.2f}x, "
        f"after a strided call {(resident() - before) / size:.2f}x"
    )


def one_token(dtype: torch.dtype) -> workloads.Function:
    return hostjit.from_torch(Logits(decoder(dtype)), (torch.tensor([[42]]),), threads=1)


def loaded(function: workloads.Function, folder: Path) -> None:
    function.save(folder / "lm.hir")
    size = (folder / "lm.safetensors").stat().st_size
    environment = os.environ | {"HOSTJIT_CACHE": "1", "HOSTJIT_CACHE_DIR": str(folder / "cache")}
    command, pipe = [sys.executable, "-c", LOADER, folder / "lm.hir"], subprocess.PIPE
    processes = []
    for cache in ("cold", "warm", "warm"):
        processes.append(subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe))
        seconds, own = json.loads(processes[-1].stdout.readline())
        print(f"load to first result, {cache} cache: {seconds:.2f} s; adds {own / size:.1%}")
    for process in processes:
        process.communicate()


def frozen() -> None:
    model = decoder(torch.float32)
    size, before = sum(it.nbytes for it in model.parameters()), resident()
    model.compile(backend="hostjit", dynamic=True, options={"freeze": True})
    compilations = hostjit.counts()["compilations"]
    model.generate(torch.arange(3, 9)[None], max_new_tokens=4, min_new_tokens=4, pad_token_id=0)
    graphs = hostjit.counts()["compilations"] - compilations
    print(f"the frozen backend's {graphs} graphs add {(resident() - before) / size:.2f}x")


@torch.no_grad()
def main() -> None:
    # What importing and tracing leave behind is no weight.
    compiled(decoder(torch.float32, layers=1))(torch.arange(4)[None])
    for dtype, is_tied in [(torch.float32, False), (torch.float32, True), (torch.bfloat16, True)]:
        held(dtype, is_tied)
    functions = [one_token(torch.float32), one_token(torch.bfloat16)]
    wide, narrow = timing.seconds_a_call(functions, (torch.tensor([[42]]),))
    print(f"a token: f32 {1e3 * wide:.1f} ms, bf16 {1e3 * narrow:.1f} ms, {wide / narrow:.2f}x")
    with tempfile.TemporaryDirectory() as folder:
        loaded(functions[0], Path(folder))
    frozen()


if __name__ == "__main__":
    main()
