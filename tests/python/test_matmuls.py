"""Products by a constant, whose rows and terms need not lie side by side. The operands are small
integers, so that every order of adding gives NumPy's result exactly."""

import numpy as np
import pytest

import hostjit

RANDOM = np.random.default_rng(0)


def integers(shape, dtype):
    return RANDOM.integers(-3, 4, shape).astype({"f32": np.float32, "f64": np.float64}[dtype])


def linear(dtype, shape, weight, attribute="", **options):
    sizes = ", ".join(map(str, shape))
    text = f"""func @f(%x: {dtype}[{sizes}]) {{
      %w = constant(name="w") : {dtype}{list(weight.shape)}
      %p = linear(%x, %w{attribute})
      %y = relu(%p)
      return %y
    }}"""
    return hostjit.compile(text, weights={"w": weight}, **options)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("depth", [1536, 1537, 4099])
def test_a_deep_product_goes_on_from_slice_to_slice(dtype, depth):
    weight = integers((77, depth), dtype)
    function = linear(dtype, ["B", depth], weight)
    for rows in (1, 2, 49, 97):
        x = integers((rows, depth), dtype)
        np.testing.assert_array_equal(function(x), np.maximum(x @ weight.T, 0))


@pytest.mark.parametrize("threads", [1, 3])
def test_rows_may_span_dimensions_that_do_not_merge(threads):
    weight = integers((131, 200), "f32")
    function = linear("f32", ["A", "B", "C", 200], weight, threads=threads)
    for shape in [(3, 7, 5), (1, 1, 1), (50, 1, 2), (2, 0, 3)]:
        x = integers((*(2 * size for size in shape), 400), "f32")[::2, ::-2, 1::2, ::2]
        np.testing.assert_array_equal(function(x), np.maximum(x @ weight.T, 0))


@pytest.mark.parametrize("engine", ["jit", "interp"])
@pytest.mark.parametrize(("runs", "run"), [(1, 5), (3, 1), (7, 21), (3, 1600), (300, 7)])
def test_flatten_takes_two_dimensions_as_the_inner_one(engine, runs, run):
    weight = integers((19, runs * run), "f32")
    for sizes in ([runs, run], ["R", run]):
        function = linear("f32", ["B", *sizes], weight, ", flatten=true", engine=engine)
        for rows in (0, 1, 53):
            padded = integers((rows, runs, run + 3), "f32")[..., :run]
            expected = np.maximum(padded.reshape(rows, runs * run) @ weight.T, 0)
            np.testing.assert_array_equal(function(padded), expected)
            np.testing.assert_array_equal(function(padded.copy()), expected)


def test_flatten_checks_its_sizes():
    weight = integers((2, 6), "f32")
    with pytest.raises(hostjit.ProgramError, match="rank 2 or more"):
        linear("f32", [6], weight, ", flatten=true")
    with pytest.raises(hostjit.Error, match="equal last sizes"):
        linear("f32", ["R", 3], weight, ", flatten=true")(integers((3, 3), "f32"))


@pytest.mark.parametrize("columns", [*range(1, 18), 31, 33, 67])
def test_the_last_columns_of_a_row_leave_their_neighbours_alone(columns):
    weight, x = integers((columns, 4), "f32"), integers((3, 4), "f32")
    text = f"""func @f(%x: f32[3, 4], inout %wide: f32[3, 80]) {{
      %w = constant(name="w") : f32[{columns}, 4]
      %part = slice(%wide, dim=1, stop={columns})
      linear(%x, %w, out=%part)
      return
    }}"""
    wide = np.full((3, 80), 99, np.float32)
    hostjit.compile(text, weights={"w": weight})(x, wide)
    np.testing.assert_array_equal(wide[:, :columns], x @ weight.T)
    assert (wide[:, columns:] == 99).all()


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_a_narrow_weight(columns):
    weight, x = integers((columns, 300), "f32"), integers((203, 300), "f32")
    np.testing.assert_array_equal(linear("f32", ["B", 300], weight)(x), np.maximum(x @ weight.T, 0))
