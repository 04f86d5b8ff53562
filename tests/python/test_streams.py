import re

import numpy as np
import pytest

import hostjit

ENGINES = pytest.mark.parametrize("engine", ["jit", "interp"])

MLP = """func @mlp(%x: f32[B, 8], %w1: f32[8, H], %b: f32[H], %w2: f32[H, 4]) {
  %h = matmul(%x, %w1)
  %s = add(%h, %b)
  %a = relu(%s)
  %y = matmul(%a, %w2)
  return %y
}"""


def numbers(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def loop(body, head="range(0, 4, 1)", before=""):
    return f"""func @f(inout %y: f32[8, 4], %x: f32[8, 4], %n: i64) {{
      {before}
      stream_for %i in {head} {{
        {body}
      }}
      return
    }}"""


@ENGINES
@pytest.mark.parametrize(
    ("body", "head", "rows"),
    [
        ("%a = shard(%y, dim=0, index=%i, count=3)", "range(0, 3, 1)", slice(None)),
        ("%a = shard(%y, dim=0, index=%i, count=1)", "range(0, 1, 1)", slice(None)),
        (
            "%none = slice(%y, dim=0, stop=0)\n%a = shard(%none, dim=0, index=%i, count=3)",
            "range(0, 3, 1)",
            slice(0),
        ),
        ("%a = shard(%y, dim=0, index=3 - %i, count=4)", "range(3, 1, -1)", slice(0, 4)),
        ("%a = select(%y, dim=0, index=2*%i + 1)", "range(0, 4, 1)", slice(1, 8, 2)),
        ("%a = slice(%y, dim=0, start=%i, stop=%i + 3)", "range(0, 8, 3)", slice(None)),
        (
            "%p = permute(%y, dims=[1, 0])\n%a = select(%p, dim=1, index=%i)",
            "range(0, %n, 1)",
            slice(5),
        ),
        ("%a = select(%y, dim=0, index=%i)", "range(0, 0, 1)", slice(0)),
    ],
)
def test_each_iteration_updates_its_own_part(engine, body, head, rows):
    text = loop(body + "\n%t = mul(%a, %a)\nadd(%t, 1.0, out=%a)", head)
    y = numbers(8, 4)
    wanted = y.copy()
    wanted[rows] = y[rows] ** 2 + 1
    function = hostjit.compile(text, engine=engine, threads=2)
    function(y, numbers(8, 4), 5)
    np.testing.assert_allclose(y, wanted, rtol=1e-6)
    assert function.stats()["live_bytes"] == 0


@pytest.mark.parametrize(
    ("body", "head"),
    [
        ("copy(%x, out=%y)", "range(0, 4, 1)"),
        ("store(%y, 1.0, 0, 0)", "range(0, 4, 1)"),
        ("%a = select(%y, dim=0, index=%i / 2)\nneg(%a, out=%a)", "range(0, 4, 1)"),
        ("%a = select(%y, dim=0, index=%i)\nneg(%a, out=%a)", "range(-8, 8, 1)"),
        ("%a = slice(%y, dim=0, start=%i, stop=%i + 2)\nneg(%a, out=%a)", "range(0, 4, 1)"),
        ("%a = shard(%y, dim=0, index=%i, count=%i + 1)\nneg(%a, out=%a)", "range(0, 4, 1)"),
        (
            "%a = select(%y, dim=0, index=%i)\n%b = select(%y, dim=0, index=%i + 1)\n"
            "copy(%b, out=%a)",
            "range(0, 4, 1)",
        ),
        ("%a = select(%y, dim=0, index=%i)\nsum(%y, dims=[0], out=%a)", "range(0, 4, 1)"),
        ("store(%y, 1.0, %i, 0)\nstore(%y, 2.0, 0, %i)", "range(0, 4, 1)"),
        (
            "%e = expand(%y, shape=[4, 8, 4])\n%a = select(%e, dim=0, index=%i)\nneg(%a, out=%a)",
            "range(0, 4, 1)",
        ),
        (
            "%c = gt(%i, 1)\n%a = if %c { yield %y } else { yield %y }\nneg(%a, out=%a)",
            "range(0, 4, 1)",
        ),
    ],
)
def test_iterations_that_may_meet_are_refused(body, head):
    with pytest.raises(
        hostjit.ProgramError, match=r":\d+:\d+: error: the iterations of a stream_for"
    ):
        hostjit.compile(loop(body, head))


def test_a_stream_for_carries_nothing():
    with pytest.raises(hostjit.ProgramError, match="carries nothing"):
        hostjit.compile(loop("yield %k", "range(0, 4, 1) carry(%k = 0)"))


@ENGINES
def test_overlapping_arguments_give_the_result_of_a_plain_loop(engine):
    body = "%a = select(%y, dim=0, index=%i)\n%b = select(%x, dim=0, index=%i)\nadd(%a, %b, out=%a)"
    memory = numbers(9, 4)
    wanted = np.cumsum(memory, axis=0)
    hostjit.compile(loop(body, "range(0, 8, 1)"), engine=engine, threads=2)(
        memory[1:], memory[:8], 0
    )
    np.testing.assert_allclose(memory, wanted, rtol=1e-5)


@ENGINES
def test_the_earliest_failure_is_reported(engine):
    body = """%a = select(%y, dim=0, index=%i)
        %t = exp(%a)
        %v = load(%t, %i)
        store(%a, %v, 0)"""
    function = hostjit.compile(loop(body, "range(0, 8, 1)"), engine=engine, threads=2)
    for _ in range(20):
        with pytest.raises(hostjit.RunError) as error:
            function(numbers(8, 4), numbers(8, 4), 0)
        # Each of the indices from 4 to 7 is out of range.
        assert not re.search(r"\b[567]\b", str(error.value).split("error:")[1].splitlines()[0])
        assert function.stats()["live_bytes"] == 0


@pytest.mark.parametrize("rows", [0, 1, 5, 8, 37])
def test_a_split_chain_gives_the_same_for_sizes_that_do_not_divide(rows):
    x, w1, b, w2 = numbers(rows, 8), numbers(8, 24), numbers(24), numbers(24, 4)
    got = hostjit.compile(MLP, split=8, threads=2)(x, w1, b, w2)
    np.testing.assert_allclose(got, np.maximum(x @ w1 + b, 0) @ w2, rtol=1e-4, atol=1e-4)


def test_a_split_chain_holds_only_the_shards_in_flight():
    arguments = numbers(256, 8), numbers(8, 512), numbers(512), numbers(512, 4)
    whole, split = hostjit.compile(MLP), hostjit.compile(MLP, split=8, streams=2, threads=2)
    whole(*arguments)
    split(*arguments)
    assert whole.stats()["peak_bytes"] == 256 * 512 * 4
    assert 0 < split.stats()["peak_bytes"] <= whole.stats()["peak_bytes"] // 4
