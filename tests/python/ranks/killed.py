"""Run on two ranks: the second is killed between two collectives of one call."""

import os
import signal

import numpy as np

import hostjit

TEXT = """extern @perhaps_die(%rank: i64, %x: f32[N])
func @f(%x: f32[N], %doomed: i64) {
  %me = rank()
  %y = all_reduce(%x)
  call @perhaps_die(%me - %doomed, %y)
  %z = all_reduce(%y)
  return %z
}"""


def perhaps_die(distance, _):
    if distance == 0:
        os.kill(os.getpid(), signal.SIGKILL)


def outlive_the_other():
    functions = {"perhaps_die": perhaps_die}
    hasty = hostjit.compile(TEXT, functions=functions, rank_timeout=3)
    x = np.ones(3, np.float32)
    # This one is patient, and brings the ranks together.
    assert hostjit.compile(TEXT, functions=functions)(x, -1).tolist() == [4, 4, 4]
    for _ in range(2):
        try:
            hasty(x, 1)
        except hostjit.RunError as error:
            print(error, flush=True)


if __name__ == "__main__":
    outlive_the_other()
