"""What a server pays: many callers beside few, a tiny call beside a busy thread, a scalar loop."""

import argparse
import os
import threading
import time

import numpy as np

import hostjit

LAYER = """func @layer(%x: f32[B, N], %w: f32[N, N]) {
  %h = matmul(%x, %w)
  %y = gelu(%h)
  return %y
}"""
LOOP = """func @loop(%n: i64) {
  %r = for %i in range(0, %n, 1) carry(%a = 0) {
    %b = mul(%a, 3)
    %c = add(%b, %i)
    yield %c
  }
  return %r
}"""


def calls_a_second(call, callers, seconds):
    counts = [0] * callers
    gate = threading.Barrier(callers + 1)
    start = time.perf_counter()

    def serve(caller):
        gate.wait()
        while time.perf_counter() < start + seconds:
            call()
            counts[caller] += 1

    threads = [threading.Thread(target=serve, args=(caller,)) for caller in range(callers)]
    for thread in threads:
        thread.start()
    start = time.perf_counter()
    gate.wait()
    for thread in threads:
        thread.join()
    return sum(counts) / (time.perf_counter() - start)


def many_callers(seconds):
    layer = hostjit.compile(LAYER)
    cores = len(os.sched_getaffinity(0))
    few, many = (calls_a_second(lambda: sum(range(100)), each, seconds) for each in (cores, 64))
    print(f"plain Python, which holds the GIL: 64 callers get {many / few:.0%} of {cores}")
    for rows, width in [(1, 8), (32, 128), (128, 256), (256, 768)]:
        x, w = np.ones((rows, width), np.float32), np.ones((width, width), np.float32)
        rates = [
            max(calls_a_second(lambda x=x, w=w: layer(x, w), callers, seconds) for _ in range(3))
            for callers in (1, cores, 64)
        ]
        print(
            f"{rows} x {width} layer, calls a second: {rates[0]:.0f} from 1 caller, {rates[1]:.0f} "
            f"from {cores}, {rates[2]:.0f} from 64 ({rates[2] / rates[1]:.0%} of {cores})"
        )


def tiny_call_beside_python(seconds):
    layer = hostjit.compile(LAYER)
    x, w = np.ones((1, 8), np.float32), np.ones((8, 8), np.float32)
    alone = calls_a_second(lambda: layer(x, w), 1, seconds)
    done = threading.Event()

    def spin():
        while not done.is_set():
            pass

    rival = threading.Thread(target=spin)
    rival.start()
    beside = calls_a_second(lambda: layer(x, w), 1, seconds)
    done.set()
    rival.join()
    print(f"tiny call beside a busy Python thread: {beside / alone:.0%} of its rate alone")


def scalar_loop():
    loop, trips = hostjit.compile(LOOP), 10**8
    times = []
    for _ in range(5):
        with hostjit.CancelScope(3600):
            start = time.perf_counter()
            loop(trips)
            times.append(time.perf_counter() - start)
    print(f"scalar loop under a deadline: {min(times) / trips * 1e9:.2f} ns an iteration")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    seconds = parser.parse_args().seconds
    many_callers(seconds)
    tiny_call_beside_python(seconds)
    scalar_loop()
