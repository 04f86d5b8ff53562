"""Checks the hostjit that this Python has installed. Run it from outside the checkout."""

import argparse
import ctypes
import importlib
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = """
func @main(%x: f32[B, N], %w: f32[N, N]) {
  %y = matmul(%x, %w)
  %z = tanh(%y)
  return %z
}
"""


def loaded(pattern):
    lines = Path("/proc/self/maps").read_text().splitlines()
    files = {Path(line.split(maxsplit=5)[-1]) for line in lines if "/" in line}
    return sorted(file for file in files if re.match(pattern, file.name))


def check_engine():
    """The product is large enough for BLAS and for several threads."""
    import numpy as np

    import hostjit

    assert Path(hostjit.__file__).is_relative_to(sys.prefix), hostjit.__file__
    x, w = np.random.default_rng(0).normal(0, 0.1, (2, 512, 512)).astype(np.float32)
    result = hostjit.compile(PROGRAM, threads=2)(x, w)
    np.testing.assert_allclose(result, np.tanh(x @ w), atol=1e-5)
    assert any(Path(os.environ["HOSTJIT_CACHE_DIR"]).iterdir()), "nothing was cached"


def check_command_line():
    subprocess.run(["hostjit", "info"], check=True)
    command = ["hostjit", "opt", ROOT / "examples/lane0.hir", "--device", "cuda", "--emit", "ptx"]
    assert b".entry" in subprocess.check_output([*command, "--arch", "sm_90"])


def check_self_contained():
    for file in loaded(r"lib(LLVM|openblas|gomp|fmt|spdlog|zstd)"):
        assert file.is_relative_to(sys.prefix), f"{file} comes from the system"
    (file,) = loaded("libhostjit")
    library = ctypes.CDLL(file)
    for name in ["LLVMContextCreate", "_ZN4llvm11LLVMContextC1Ev", "cblas_sgemm"]:
        assert not hasattr(library, name), f"{name} is exported"


def check_entry_point():
    import torch

    model, x = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()), torch.randn(3, 8)
    with torch.no_grad():
        compiled = torch.compile(model, backend="hostjit", options={"strict": True})
        torch.testing.assert_close(compiled(x), model(x))
    assert sys.modules["hostjit"].counts()["native_calls"] > 0


def check_readme():
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    # The later ones need models; tests/python/test_transformers.py runs their lines.
    exec(compile(blocks[0], "README.md", "exec"), {"__name__": "__main__"})


def check_imports(names, self_contained):
    for name in names:
        importlib.import_module(name)
    if "triton" in names:
        # Triton holds an LLVM too.
        importlib.import_module("triton._C.libtriton").llvm.init_targets()
    if "torch" in names:
        check_entry_point()
        check_readme()
    check_engine()
    assert ("torch" in sys.modules) == ("torch" in names)
    runtimes = loaded(r"lib[gi]?omp")
    assert len(runtimes) == 1, runtimes
    if self_contained:
        check_self_contained()
    print(f"importing {', '.join(names)} works, with only {runtimes[0]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--self-contained", action="store_true", help="it needs no system LLVM")
    parser.add_argument("--torch", action="store_true", help="PyTorch and Triton are installed")
    parser.add_argument("--imports", nargs="+", help="check only this order of imports")
    options = parser.parse_args()
    # With no compiler within reach.
    os.environ["PATH"] = str(Path(sys.executable).parent)
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"HOSTJIT_CACHE": "1", "HOSTJIT_CACHE_DIR": cache}
        if options.imports:
            check_imports(options.imports, options.self_contained)
        elif options.torch:
            for order in (["hostjit", "torch", "triton"], ["triton", "torch"]):
                subprocess.run([sys.executable, *sys.argv, "--imports", *order], check=True)
        else:
            check_imports(["hostjit"], options.self_contained)
            check_command_line()


if __name__ == "__main__":
    main()
