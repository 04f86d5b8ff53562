"""The options of `compile`, and what a function tells of itself."""

import pickle

import numpy as np
import pytest
import torch

import hostjit

NEGATE = "func @main(%x: f32[N]) {\n  %y = neg(%x)\n  return %y\n}\n"
WEIGHTED = """func @f(%x: f32[3]) {
  %w = constant(name="w") : f32[3]
  %y = mul(%x, %w)
  return %y
}"""
TEMPORARY = """func @f(%x: f32[N, N]) {
  %square = matmul(%x, %x)
  %cube = matmul(%square, %x)
  %total = sum(%cube)
  return %total
}"""
ONES = np.ones(3, np.float32)


@pytest.mark.parametrize(
    "options",
    [
        {"device": "CPU", "engine": "JIT", "alloca": "StackSave"},
        {"device": torch.device("cpu"), "engine": "Interp", "threads": np.int64(1)},
        {"alloca": "hoist", "threads": 0, "memory_limit": 2**40, "entry": "main"},
    ],
)
def test_options_that_are_taken(options):
    assert hostjit.compile(NEGATE, **options)(ONES).tolist() == [-1, -1, -1]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("text", NEGATE.encode()),
        ("text", "\ud800"),
        ("device", "tpu"),
        ("device", 0),
        ("engine", "fast"),
        ("engine", None),
        ("alloca", 1),
        ("entry", 1),
        ("threads", -1),
        ("threads", 2**31),
        ("threads", 1.0),
        ("threads", True),
        ("memory_limit", -1),
        ("memory_limit", "1G"),
        ("weights", [ONES]),
    ],
    ids=ascii,
)
def test_a_bad_option_is_refused_by_name(name, value):
    with pytest.raises(hostjit.ProgramError, match=name):
        hostjit.compile(**{"text": NEGATE, name: value})


def test_entry_picks_a_function():
    text = NEGATE + "func @seven() {\n  %n = add(3, 4)\n  return %n\n}"
    assert hostjit.compile(text, entry="seven")() == 7
    with pytest.raises(hostjit.ProgramError, match="eight"):
        hostjit.compile(text, entry="eight")


def test_text_as_windows_saves_it():
    text = "\ufeff// é\r\n" + NEGATE.replace("\n", "\r\n").replace("  ", "\t")
    assert hostjit.compile(text)(ONES)[0] == -1


@pytest.mark.parametrize("line", ["%y = nge(%x)", "%y = neg(é)", "%y = neg(\0)"])
def test_a_bad_program_names_its_place(line):
    with pytest.raises(hostjit.ProgramError, match=r":2:\d+: error: ") as caught:
        hostjit.compile(NEGATE.replace("%y = neg(%x)", line))
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), hostjit.Error)


def test_weights_are_copied(engine):
    for weight in (np.arange(6, dtype=np.float32)[::-2], torch.tensor([5.0, 3.0, 1.0])):
        function = hostjit.compile(WEIGHTED, engine=engine, weights={"w": weight})
        weight[:] = 0
        assert function(ONES).tolist() == [5, 3, 1]


@pytest.mark.parametrize("weights", [{}, {"w": [1, 2, 3]}, {"w": ONES[:2]}, {"w": np.ones(3)}])
def test_a_bad_weight_is_refused_by_name(weights):
    with pytest.raises(hostjit.ProgramError, match=r"""["'`]w["'`]"""):
        hostjit.compile(WEIGHTED, weights=weights)


def test_stats_and_trim():
    function, x = hostjit.compile(TEMPORARY), np.ones((256, 256), np.float32)
    function(x)
    function(x)
    stats = function.stats()
    assert stats.pop("compile_seconds") > 0
    assert stats.pop("kernels") >= 1
    assert 2 * x.nbytes <= stats.pop("peak_bytes") < 3 * x.nbytes
    assert stats == dict.fromkeys(
        ["allocations", "live_bytes", "weight_bytes", "launches", "waits"], 0
    )
    assert hostjit.trim() >= 2 * x.nbytes
    assert hostjit.trim() == 0
    function(x)
    assert function.stats()["allocations"] > 0


def test_memory_limit(engine):
    function = hostjit.compile(TEMPORARY, engine=engine, memory_limit=100_000)
    with pytest.raises(hostjit.Error, match="limit"):
        function(np.ones((256, 256), np.float32))
    assert function(np.ones((4, 4), np.float32)) == 256


def test_save(tmp_path):
    function = hostjit.compile(NEGATE)
    function.save(tmp_path / "négate.hir")
    assert hostjit.compile((tmp_path / "négate.hir").read_text())(ONES)[0] == -1
    for path in (tmp_path / "no" / "folder.hir", None, "a\0b"):
        with pytest.raises(hostjit.Error):
            function.save(path)
