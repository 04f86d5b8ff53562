"""External functions, the GIL, cancellation and fork, as a Python server meets them."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import hostjit

SPIN = """func @spin(inout %started: i64[], %n: i64) {
  %r = for %i in range(0, %n, 1) carry(%a = 0) {
    store(%started, 1)
    %b = add(%a, 2)
    yield %b
  }
  return %r
}"""
FOR_EVER = 2**62
EXTERNAL = """
extern @f(%x: f32[N], inout %t: f32[N], %k: i64) -> (f32[2*N], f64, %t)
func @main(%x: f32[N], inout %t: f32[N]) {
  %y, %s, %u = call @f(%x, %t, 3)
  %z = add(%y, %s)
  return %z, %u
}"""


def once_started(action):
    """A flag for SPIN, and a thread that acts when the loop is running, which takes the GIL."""
    started = np.zeros((), np.int64)

    def wait_and_act():
        while not started:
            time.sleep(0.001)
        action()

    threading.Thread(target=wait_and_act, daemon=True).start()
    return started


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_python_function_is_bound_by_name_also_after_a_load(engine, tmp_path):
    kept = []

    def twice(x, t, k):
        kept.append(x)
        t += k
        return np.concatenate([x, x[::-1]]), 0.5, t

    hostjit.compile(EXTERNAL, functions={"f": print}).save(tmp_path / "f.hir")
    f = hostjit.load(tmp_path / "f.hir", engine=engine, functions={"f": twice})
    x, t = np.float32([1, 2]), np.float32([10, 20])
    z, u = f(x, t)
    assert z.tolist() == [1.5, 2.5, 2.5, 1.5]
    assert t.tolist() == [13, 23]
    assert np.shares_memory(u, t)
    assert kept[0].tolist() == [1, 2]
    assert not np.shares_memory(kept[0], x)
    with pytest.raises(hostjit.ProgramError, match="no function named 'f'"):
        hostjit.load(tmp_path / "f.hir")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, t, k: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda x, t, k: x, "it must return a tuple of 3 results"),
        (lambda x, t, k: (x, 0.0, t), r"result 0 must be f32\[4\], but is f32\[2\]"),
        (lambda x, t, k: (x.repeat(2), "no", t), "result 1 must be"),
    ],
)
def test_a_python_function_that_fails_is_reported_at_its_call(function, message):
    f = hostjit.compile(EXTERNAL, functions={"f": function})
    with pytest.raises(hostjit.RunError, match=f"<text>:4:16: error: @f failed: {message}") as info:
        f(np.zeros(2, np.float32), np.zeros(2, np.float32))
    assert isinstance(info.value.__cause__, ZeroDivisionError) == message.startswith("Zero")


def test_python_functions_and_timeouts_work_in_overlapped_iterations(engine):
    text = """extern @f(%i: i64) -> i64 pure
    func @main(inout %t: i64[N], %n: i64) {
      stream_for %i in range(0, N, 1) {
        %k = call @f(%i)
        %part = select(%t, dim=0, index=%i)
        for %j in range(0, %n, 1) { store(%part, %k) }
      }
    }"""
    f = hostjit.compile(text, engine=engine, threads=2, functions={"f": lambda i: i * i})
    t = np.zeros(4, np.int64)
    for _ in range(20):
        f(t, 1)
    assert t.tolist() == [0, 1, 4, 9]
    with hostjit.CancelScope(0.12), pytest.raises(hostjit.CancelledError):
        f(t, FOR_EVER)


def test_an_exit_in_a_python_function_stays_an_exit():
    f = hostjit.compile("extern @f() func @main() { call @f() }", functions={"f": sys.exit})
    with pytest.raises(SystemExit):
        f()


def test_a_cancel_scope_ends_calls_by_its_timeout_or_from_another_thread(engine):
    f = hostjit.compile(SPIN, engine=engine)
    flag = np.zeros((), np.int64)
    late = pytest.raises(hostjit.CancelledError, match="passed its deadline")
    with hostjit.CancelScope(0.01), hostjit.CancelScope(3600), late:
        f(flag, FOR_EVER)
    cancelled = pytest.raises(hostjit.CancelledError, match=r"<text>:2:8: error: .* cancelled")
    with hostjit.CancelScope() as scope, hostjit.CancelScope(float("inf")), cancelled:
        f(once_started(scope.cancel), FOR_EVER)
    assert f(flag, 3) == 6
    with pytest.raises(hostjit.ArgumentError, match="timeout must be"):
        hostjit.CancelScope("soon")


def test_ctrl_c_ends_a_loop(engine):
    f = hostjit.compile(SPIN, engine=engine)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), hostjit.CancelScope(60):
            f(once_started(lambda: os.kill(os.getpid(), signal.SIGINT)), FOR_EVER)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_on_the_command_line_names_the_loop(cli, tmp_path):
    (tmp_path / "spin.hir").write_text(SPIN)
    command = [cli, "run", tmp_path / "spin.hir", "--input", f"n={FOR_EVER}"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # Until it has had a second of processor, far more than it needs to compile.
        while process.poll() is None and processor_seconds(process.pid) < 1:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert "spin.hir:2:8: error: the call was cancelled" in process.stderr.read()
    assert process.returncode == -signal.SIGINT


def processor_seconds(pid):
    with open(f"/proc/{pid}/stat") as stat:
        return int(stat.read().rpartition(")")[2].split()[11]) / os.sysconf("SC_CLK_TCK")


def test_a_loop_that_was_tiny_so_far_gives_up_the_gil_when_it_is_not():
    text = SPIN.replace("%n: i64) {", "%count: i64[]) {\n  %n = item(%count)")
    f = hostjit.compile(text)
    for _ in range(100):
        f(np.zeros((), np.int64), np.array(1))
    with hostjit.CancelScope(60) as scope, pytest.raises(hostjit.CancelledError, match="cancelled"):
        f(once_started(scope.cancel), np.array(FOR_EVER))


def test_a_long_call_without_a_loop_gives_up_the_gil():
    f = hostjit.compile(
        """func @f(inout %running: i64[], %x: f32[N, N]) {
          store(%running, 1)
          %y = matmul(%x, %x)
          %z = matmul(%y, %y)
          store(%running, 0)
          return %z
        }""",
        threads=1,
    )
    for _ in range(100):
        f(np.zeros((), np.int64), np.ones((1, 1), np.float32))
    seen = threading.Event()
    running = once_started(seen.set)
    for _ in range(200):
        if not seen.is_set():
            f(running, np.ones((512, 512), np.float32))
    assert seen.is_set()


def test_a_warm_function_works_after_fork_and_daemon_callers_let_python_end():
    code = """
import os, signal, threading, numpy as np, hostjit
f = hostjit.compile("func @f(%x: f32[N, N]) { %y = matmul(%x, %x) return %y }", threads=2)
x = np.ones((256, 256), np.float32)
f(x)
def serve():
    while True:
        f(x)
for _ in range(3):
    threading.Thread(target=serve, daemon=True).start()
for _ in range(5):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(int(f(x)[0, 0]) // 256 + 6)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert run_python(code).split() == ["7"] * 5
