"""The end of a process, fork, signals and a tight address space, each in a process of its own."""

import signal
import subprocess
import sys
import textwrap
import time

import pytest

DOUBLE = "func @main(%x: f32[N]) {\n %y = add(%x, %x)\n return %y\n}"
EXTERNAL = "extern @g(%x: f32[N]) -> (f32[N])\n" + DOUBLE.replace("add(%x, %x)", "call @g(%x)")
PRODUCT = "func @main(%a: f32[M, K], %b: f32[K, N]) {\n %y = matmul(%a, %b)\n return %y\n}"
# The first iteration ends at once, so that on two threads the caller's may be the one that waits.
STREAMED = """func @main(%x: f32[N], %n: i64) {
  %y = alloc() : f32[2, N]
  stream_for %i in range(0, 2, 1) {
    %row = select(%y, dim=0, index=%i)
    %r = for %j in range(0, %n * %i + FIRST, 1) carry(%a = %x) {
      %b = sin(%a)
      yield %b
    }
    copy(%r, out=%row)
  }
  return %y
}"""


def python(source, *arguments):
    return [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]


def run(source, *arguments):
    done = subprocess.run(python(source, *arguments), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


WORK = {
    "compile": ("", "hostjit.compile(text)"),
    "load": ("hostjit.compile(text).save(path)", "hostjit.load(path)"),
    "save": ("f = hostjit.compile(text)", "f.save(path)"),
    "trim": ("", "hostjit.trim()"),
    "extern": (
        f"f = hostjit.compile({EXTERNAL!r}, functions=dict(g=lambda x: time.sleep(0.001) or x))",
        "f(np.ones(4, np.float32))",
    ),
    "blas": (
        f"f, a = hostjit.compile({PRODUCT!r}, threads=1), np.ones((2000, 2000), np.float32)",
        "f(a, a)",
    ),
    "strided": ("x = np.ones(8, np.float32)[::2]", "hostjit.compile(text)(x)"),
}


@pytest.mark.parametrize("work", WORK)
def test_a_process_ends_cleanly_while_a_daemon_thread_works(work, tmp_path):
    setup, step = WORK[work]
    source = f"""
        import sys, threading, time, numpy as np, hostjit
        text, path = {DOUBLE!r}, sys.argv[1]
        {setup}
        def loop():
            while True:
                {step}
        threading.Thread(target=loop, daemon=True).start()
        time.sleep(float(sys.argv[2]))"""
    for seconds in (0.02, 0.11, 0.2):
        run(source, tmp_path / "m.hir", seconds)


def test_a_child_can_call_a_module_that_another_thread_of_its_parent_was_calling():
    source = """
        import os, signal, threading, time, torch, hostjit

        class Counter(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("calls", torch.zeros(1))

            def forward(self, x):
                self.calls += 1
                return x.sin().sum()

        x = torch.ones(2_000_000)
        f = hostjit.from_torch(Counter(), (x,), threads=1)

        def serve():
            while True:
                f(x)

        threading.Thread(target=serve, daemon=True).start()
        for _ in range(3):
            time.sleep(0.05)
            if (child := os.fork()) == 0:
                signal.alarm(20)
                f(x)
                os._exit(0)
            print(os.waitpid(child, 0)[1])"""
    assert run(source).split() == ["0"] * 3


@pytest.mark.parametrize("first", ["1", "%n"])
def test_ctrl_c_stops_a_stream_for_on_two_threads(engine, first):
    source = f"""
        import signal, numpy as np, hostjit
        signal.signal(signal.SIGINT, signal.default_int_handler)
        f = hostjit.compile({STREAMED.replace("FIRST", first)!r}, engine={engine!r}, threads=2)
        try:
            print(flush=True)
            f(np.ones(4096, np.float32), 10**12)
        except KeyboardInterrupt:
            print("stopped")"""
    with subprocess.Popen(python(source), stdout=subprocess.PIPE, text=True) as child:
        try:
            child.stdout.readline()
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == "stopped\n"
        finally:
            child.kill()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_product_ends_when_there_is_no_room_for_the_buffers_of_blas(threads):
    source = f"""
        import resource, numpy as np, hostjit
        f, a = hostjit.compile({PRODUCT!r}, threads={threads}), np.ones((700, 700), np.float32)
        with open("/proc/self/statm") as sizes:
            mapped = int(sizes.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (6 << 20),) * 2)
        y = f(a, a)
        print(y.min(), y.max())"""
    assert run(source).split() == ["700.0"] * 2
