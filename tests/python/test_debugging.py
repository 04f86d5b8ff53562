import numpy as np
import pytest

import hostjit

LAYER = """func @f(%x: f32[B, 8], %w: f32[8, 8], %n: i64) {
  %y = for %i in range(0, %n, 1) carry(%a = %x) {
    %h = matmul(%a, %w)
    %d = sub(%h, 1.0)
    %l = log(%d)
    %t = tanh(%l)
    yield %t
  }
  %s = sum(%y)
  %v = item(%s)
  return %y, %v
}"""

X = np.full((3, 8), 2, np.float32)


def test_the_check_mode_passes_a_sound_call():
    w = np.full((8, 8), 3, np.float32)
    wanted = X
    for _ in range(4):
        wanted = np.tanh(np.log(wanted @ w - 1))
    got, total = hostjit.compile(LAYER, cross_check=True)(X, w, 4)
    np.testing.assert_allclose(got, wanted, rtol=1e-5)
    assert total == pytest.approx(wanted.sum())


def test_the_check_mode_names_the_first_nan_inside_a_kernel():
    w = np.ones((8, 8), np.float32)
    w[:, 5] = 0
    with pytest.raises(
        hostjit.RunError, match=r"<text>:5:\d+: error: log is the first .* \[0, 5\]"
    ):
        hostjit.compile(LAYER, cross_check=True)(X, w, 4)


def test_the_check_mode_shows_a_read_of_what_was_never_written():
    text = """func @f(inout %x: f32[4]) {
      %t = alloc() : f32[2, 4]
      %r = select(%t, dim=0, index=0)
      copy(%x, out=%r)
      sum(%t, dims=[0], out=%x)
      return
    }"""
    with pytest.raises(hostjit.RunError, match=r"<text>:5:.*sum is the first"):
        hostjit.compile(text, cross_check=True)(np.ones(4, np.float32))


def test_the_check_mode_names_a_kernel_that_differs():
    # A product by a constant adds in f32, where 2^24 + 1 is 2^24; the interpreter adds in f64.
    text = """func @f(%x: f32[1, 3]) {
      %w = constant(values=[1, 1, 1]) : f32[3, 1]
      %h = matmul(%x, %w)
      %c = gt(%h, 0.5)
      return %c
    }"""
    with pytest.raises(
        hostjit.RunError, match=r"matmul \(line 3\).* differs .* false at \[0, 0\], not true"
    ):
        hostjit.compile(text, cross_check=True)(np.array([[2**24, 1, -(2**24)]], np.float32))


def test_the_check_mode_keeps_the_errors_of_a_program():
    function = hostjit.compile(
        "func @f(%x: f32[4], %i: i64[1]) { %y = index_select(%x, %i, dim=0)\nreturn %y }",
        cross_check=True,
    )
    with pytest.raises(hostjit.RunError, match="index"):
        function(np.ones(4, np.float32), np.array([4]))


def test_a_profile_counts_the_runs_of_each_kernel_by_its_lines():
    function = hostjit.compile(LAYER, profile=True)
    for _ in range(2):
        function(X, np.ones((8, 8), np.float32), 5)
    rows = function.profile()
    assert {row["operations"]: (row["lines"], row["runs"]) for row in rows} == {
        "matmul sub log tanh": ([3, 4, 5, 6], 10),
        "sum": ([9], 2),
    }
    assert [row["seconds"] for row in rows] == sorted(
        (row["seconds"] for row in rows), reverse=True
    )
    assert hostjit.compile(LAYER).profile() == []


def test_a_pass_can_be_left_out():
    assert hostjit.compile(LAYER).stats()["kernels"] == 2
    assert hostjit.compile(LAYER, skip_passes=["Fuse"]).stats()["kernels"] == 5
    with pytest.raises(hostjit.ProgramError, match="no pass 'melt'"):
        hostjit.compile(LAYER, skip_passes=["melt"])
