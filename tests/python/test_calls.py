"""What a compiled function takes, what it refuses, and what its results are."""

import ctypes
import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import hostjit

DOUBLE = "func @f(%image: f32[H, W]) {\n %y = mul(%image, 2)\n return %y\n}"
TAIL = "func @f(%x: f32[N], %other: f32[]) {\n %y = slice(%x, dim=0, start=1)\n return %y\n}"
SCALARS = "func @f(%count: i64, %rate: f64, %flag: bool) {\n return %count, %rate, %flag\n}"
INCREMENT = "func @f(inout %total: f32[N]) {\n add(%total, 1, out=%total)\n return\n}"
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
ZERO = np.float32(0)


class Foreign:
    """An array that offers only the DLPack protocol."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldForeign(Foreign):
    def __dlpack__(self):
        return self.array.__dlpack__()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.fixture(scope="module", params=["interp", "jit"])
def double(request):
    return hostjit.compile(DOUBLE, engine=request.param)


def test_importing_hostjit_loads_neither_torch_nor_cuda():
    code = (
        "import hostjit, sys; assert 'torch' not in sys.modules;"
        "assert 'libcuda' not in open('/proc/self/maps').read()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_numpy_example_runs():
    example = Path(__file__).parents[2] / "examples" / "power_iteration.py"
    assert "100 x 100" in subprocess.check_output([sys.executable, example], text=True)


@pytest.mark.parametrize("wrap", [np.asarray, Foreign, OldForeign])
def test_arrays_of_any_strides(double, wrap):
    for array in (GRID, GRID.T, GRID[::2, 1::3], GRID[::-1, ::-2], GRID[:0], GRID[:, :0]):
        result = double(wrap(array))
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, array * 2, strict=True)


def test_read_only_and_broadcast_arrays(double):
    for array in (read_only(GRID), np.broadcast_to(GRID[0], (3, 6))):
        np.testing.assert_array_equal(double(array), array * 2)
        np.testing.assert_array_equal(double(Foreign(array)), array * 2)


def test_torch_tensors_of_any_strides(double):
    grid = torch.from_numpy(GRID)
    for tensor in (grid, grid.T, grid[1:, ::2], grid[0].expand(3, 6), torch.empty(0, 3)):
        torch.testing.assert_close(double(tensor), tensor * 2)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i1", "u1", "i4", "i8", "longlong", "?"])
def test_every_numpy_dtype_goes_in_and_out(dtype):
    array = np.arange(5).astype(dtype)
    name = "bool" if dtype == "?" else f"{array.dtype.kind}{8 * array.itemsize}"
    function = hostjit.compile(f"func @f(%x: {name}[N]) {{\n %y = copy(%x)\n return %y\n}}")
    np.testing.assert_array_equal(function(array), array, strict=True)


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ([[1.0]], "list"),
        (None, "NoneType"),
        (1.0, "float"),
        (GRID.astype(np.float64), "f64"),
        (GRID[0], r"f32\[6\]|rank 1"),
        (GRID.astype(np.int16), "int16"),
        (GRID.astype(object), "object"),
        (GRID.astype(">f4"), "byte order"),
        (np.zeros((2, 2), "u1,f4")["f1"], "aligned"),
        (np.zeros((1,) * 13, np.float32), "rank 13"),
        (Foreign(GRID.astype(">f4")), "DLPack"),
        (torch.zeros(2, 2, dtype=torch.int16), "int16"),
        (torch.zeros(2, 2, dtype=torch.complex64).conj(), "complex64"),
        (torch.ones(2, 2, dtype=torch.complex64).conj().imag, "negative bit"),
        (torch.zeros(2, 2, requires_grad=True), "requires grad"),
        (torch.zeros(2, 2, device="meta"), "meta"),
        (torch.zeros(2, 2).to_sparse(), "DLPack"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_array_is_refused_by_name(double, argument, words):
    with pytest.raises(hostjit.ArgumentError, match=rf"(?s)%image.*({words})"):
        double(argument)


def test_an_array_on_another_device_is_refused(double):
    class OnGpu(Foreign):
        def __dlpack__(self, **options):
            capsule = self.array.__dlpack__()
            signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            # DLTensor.device.device_type follows the data pointer; 2 is CUDA.
            ctypes.c_int32.from_address(address + ctypes.sizeof(ctypes.c_void_p)).value = 2
            return capsule

    with pytest.raises(hostjit.ArgumentError, match="%image is on cuda:0"):
        double(OnGpu(GRID))


def test_the_count_and_keywords_are_checked(double):
    with pytest.raises(
        hostjit.ArgumentError, match=r"1 argument \(%image: f32\[H, W\]\), but got 2"
    ):
        double(GRID, GRID)
    with pytest.raises(hostjit.ArgumentError, match="position"):
        double(image=GRID)


def test_a_symbol_has_one_value_and_nothing_is_written(engine):
    text = "func @f(inout %a: f32[N], %b: f32[N]) {\n full(1.0, out=%a)\n return\n}"
    a = np.zeros(3, np.float32)
    with pytest.raises(hostjit.ArgumentError, match="%b"):
        hostjit.compile(text, engine=engine)(a, np.zeros(4, np.float32))
    assert not a.any()


def test_a_tensor_that_requires_grad_is_taken_when_grad_is_off(double):
    with torch.no_grad():
        assert double(torch.nn.Parameter(torch.ones(1, 1))).item() == 2
    with torch.inference_mode():
        assert double(torch.ones(1, 1)).item() == 2


def test_scalars(engine):
    function = hostjit.compile(SCALARS, engine=engine)
    for arguments in [(-(2**63), 3, False), (np.uint8(7), np.float32(0.5), np.True_)]:
        results = function(*arguments)
        assert results == arguments
        assert list(map(type, results)) == [int, float, bool]
    for arguments, message in [
        ((2**63, 0.0, True), "%count is too large"),
        ((np.uint64(2**63), 0.0, True), "%count is too large"),
        ((1.0, 0.0, True), "%count must be a scalar i64"),
        ((True, 0.0, True), "%count must be a scalar i64"),
        ((1, 10**400, True), "%rate is too large"),
        ((1, "1", True), "%rate must be a scalar f64"),
        ((1, GRID, True), "%rate must be a scalar f64"),
        ((1, 0.0, 1), "%flag must be a scalar bool"),
    ]:
        with pytest.raises(hostjit.ArgumentError, match=message):
            function(*arguments)


def test_inout_arguments_are_written_in_place(engine):
    increment = hostjit.compile(INCREMENT, engine=engine)
    array = np.zeros(6, np.float32)
    for view in (array[::-2], Foreign(array[:2]), torch.from_numpy(array)[4:]):
        assert increment(view) is None
    assert array.tolist() == [1, 2, 0, 1, 1, 2]
    for view in (read_only(array), Foreign(read_only(array))):
        with pytest.raises(hostjit.ArgumentError, match=r"%total is inout, but .* read-only"):
            increment(view)
    with pytest.raises(hostjit.ArgumentError, match="%total"):
        increment(torch.zeros(1).expand(3))


def test_autograd_notices_a_write():
    saved = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * saved).sum()
    hostjit.compile(INCREMENT)(saved)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
@pytest.mark.parametrize("other", [ZERO, torch.zeros(())], ids=["numpy", "torch"])
def test_a_view_of_an_argument_aliases_it_and_keeps_it_alive(engine, wrap, other):
    array = np.arange(4, dtype=np.float32)
    tail = hostjit.compile(TAIL, engine=engine)(wrap(array), other)
    assert isinstance(tail, torch.Tensor) == isinstance(other, torch.Tensor)
    array[1] = 9
    alive = weakref.ref(array)
    del array
    gc.collect()
    assert alive() is not None
    assert tail.tolist() == [9, 2, 3]
    del tail
    assert alive() is None


def test_a_view_of_a_torch_argument_shares_its_storage(engine):
    tensor = torch.arange(8.0)[2::2]
    tail = hostjit.compile(TAIL, engine=engine)(tensor, ZERO)
    assert tail.tolist() == [4, 6]
    assert tail.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr()


def test_a_view_of_a_read_only_argument_cannot_write_to_it(engine):
    function, array = hostjit.compile(TAIL, engine=engine), read_only(GRID[0])
    tail = function(array, ZERO)
    assert np.shares_memory(tail, array)
    assert not tail.flags.writeable
    function(array, torch.zeros(())).zero_()
    assert array.tolist() == GRID[0].tolist()


def test_torch_is_never_given_negative_strides(engine):
    tail = hostjit.compile(TAIL, engine=engine)(GRID[0, ::-1], torch.zeros(()))
    assert tail.tolist() == [4, 3, 2, 1, 0]


def test_results_are_the_callers_own(engine):
    text = """func @f(%x: f32[2]) {
      %same = mul(%x, 1)
      %table = constant(values=[5, 6]) : f32[2]
      return %same, %table
    }"""
    function, x = hostjit.compile(text, engine=engine), np.ones(2, np.float32)
    for result in function(x):
        result[:] = 0
    first = function(x)
    function(x + 1)
    del function
    assert [result.tolist() for result in first] == [[1, 1], [5, 6]]


def test_bf16_needs_torch():
    function = hostjit.compile("func @f(%x: f32[]) {\n %y = cast(%x, dtype=bf16)\n return %y\n}")
    assert function(torch.tensor(1.5)).dtype == torch.bfloat16
    with pytest.raises(hostjit.Error, match="bf16, which NumPy lacks"):
        function(ZERO)


def test_calls_leave_no_references_behind(double):
    for argument in (GRID.copy(), torch.ones(2, 2), GRID.astype(np.float64)):
        before = sys.getrefcount(argument)
        for wrapped in (argument, Foreign(argument)):
            try:
                double(wrapped)
            except hostjit.ArgumentError:
                assert argument.dtype == np.float64
        del wrapped
        assert sys.getrefcount(argument) == before


def test_threads_call_at_once(engine):
    text = """func @f(%x: f32[B, 64], %w: f32[64, 64]) {
      %h = matmul(%x, %w)
      %t = tanh(%h)
      %y = matmul(%t, %w)
      return %y
    }"""
    function = hostjit.compile(text, engine=engine)

    def work(seed):
        generator = np.random.default_rng(seed)
        for rows in generator.integers(0, 100, 20):
            x, w = (generator.standard_normal((size, 64), np.float32) / 4 for size in (rows, 64))
            np.testing.assert_allclose(function(x, w), np.tanh(x @ w) @ w, atol=1e-4)
            assert function.stats()["live_bytes"] == 0
            hostjit.trim()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_python_runs_during_a_call():
    """The call announces itself, and then waits for Python to answer."""
    text = """func @f(inout %flags: i64[2]) {
      store(%flags, 1, 0)
      %spins = while carry(%n = 0) {
        %answer = load(%flags, 1)
        %unanswered = eq(%answer, 0)
        %patient = lt(%n, 50000000)
        %waits = and(%unanswered, %patient)
        cond %waits
      } do {
        %next = add(%n, 1)
        yield %next
      }
      return %spins
    }"""
    function, flags, spins = hostjit.compile(text, engine="interp"), np.zeros(2, np.int64), []
    caller = threading.Thread(target=lambda: spins.append(function(flags)))
    caller.start()
    while flags[0] == 0 and caller.is_alive():
        pass
    flags[1] = 1
    caller.join()
    assert spins[0] < 50_000_000
