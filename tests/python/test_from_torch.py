"""Calling a module through `from_torch`, and what it refuses."""

import contextlib
import copy
import gc
import inspect
import sys
import weakref
from collections import namedtuple

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import hostjit
from workloads import Function

Pair = namedtuple("Pair", ["low", "high"])
X = torch.arange(6.0).reshape(2, 3)


def with_dynamic_rows(function, rows, example=4):
    args = (torch.ones(example, 2),)
    return hostjit.from_torch(Function(function), args, dynamic_shapes=(({0: rows},),))


def double_one_row(x):
    return x * 2 if x.shape[0] == 1 else x + 5


class Scale(nn.Module):
    def forward(self, x, y, factor=2, mode="plus", extra=None):
        return x * factor + y if mode == "plus" else x - y


def test_arguments_go_by_position_or_by_keyword_in_any_order():
    for args, kwargs in [((X, X + 1), {}), ((), {"y": X + 1, "x": X}), ((X,), {"y": X + 1})]:
        compiled = hostjit.from_torch(Scale(), args, kwargs)
        y = -X
        for result in (compiled(X, y), compiled(y=y, x=X), compiled(X, extra=None, y=y, factor=2)):
            assert_close(result, X)


def test_a_call_that_the_trace_does_not_cover_is_refused_by_name():
    compiled = hostjit.from_torch(Scale(), (X, X + 1, 3), {"mode": "plus"})
    assert_close(compiled(X, X, 3), 4 * X)
    for args, kwargs, message in [
        ((X, X, 4), {}, "factor was traced as 3, but is 4"),
        ((X, X, 3.0), {}, "factor was traced as 3, but is 3.0"),
        ((X, X, X), {}, "factor was traced as 3, but is a tensor"),
        ((X, X), {}, "factor was traced as 3, but is 2"),
        ((X, X, 3, "minus"), {}, "mode was traced as 'plus'"),
        ((X, X, 3), {"extra": X}, "extra was not traced"),
        ((X, X, 3), {"x": X}, "x is given twice"),
        ((X,), {}, "y is missing"),
        ((X,) * 6, {}, "takes 5 by position"),
        ((X, X[:1], 3), {}, "%y"),
        ((X.double(), X, 3), {}, "%x"),
        ((X.clone().requires_grad_(), X, 3), {}, "%x requires grad"),
    ]:
        with pytest.raises(hostjit.ArgumentError, match=message):
            compiled(*args, **kwargs)
    with torch.autocast("cpu"), pytest.raises(hostjit.ArgumentError, match="autocast"):
        compiled(X, X, 3)


def test_one_tensor_given_twice_as_an_example_stays_two_arguments():
    assert_close(hostjit.from_torch(Scale(), (X, X))(X, -X), X)


def test_nested_arguments_and_results():
    def function(batch, rest):
        return {"pair": Pair(batch["a"] - rest[0], [batch["b"] * 2]), "none": None, "count": 3}

    compiled = hostjit.from_torch(Function(function), ({"a": X, "b": X + 1}, [X + 2]))
    args = {"b": X * 3, "a": X * 5}, [X]
    assert_close(compiled(*args), function(*args))
    assert type(compiled(*args)["pair"]) is Pair
    with pytest.raises(hostjit.ArgumentError, match="args_0 lacks its traced structure"):
        compiled({"a": X}, [X])


@pytest.mark.parametrize(
    "function", [lambda x: (x + 1,), lambda x: [x, -x], lambda x: (x, x.T), lambda x: None]
)
def test_results_keep_their_container(function):
    result = hostjit.from_torch(Function(function), (X,))(X)
    assert type(result) is type(function(X))
    assert_close(result, function(X))


def test_a_module_with_no_tensor_arguments_still_gives_tensors():
    assert_close(hostjit.from_torch(Function(lambda: torch.arange(3)))(), torch.arange(3))


def test_weights_are_frozen_and_tied_ones_stored_once(tmp_path):
    first, second = nn.Linear(64, 64, bias=False), nn.Linear(64, 64, bias=False)
    second.weight = first.weight
    model, x = nn.Sequential(first, second), torch.randn(2, 64)
    compiled = hostjit.from_torch(model, (x,))
    with torch.no_grad():
        expected = model(x)
        first.weight.zero_()
    assert_close(compiled(x), expected)
    compiled.save(tmp_path / "tied.hir")
    assert (tmp_path / "tied.safetensors").stat().st_size < 1.1 * first.weight.nbytes


@pytest.mark.parametrize(
    ("rows", "example"), [(Dim("rows"), 4), (Dim("rows"), 1), (Dim.DYNAMIC, 1), (Dim.AUTO, 4)]
)
def test_one_compilation_serves_all_sizes(rows, example):
    def function(x):
        return (x + torch.arange(x.shape[0])[:, None]).flatten() / x.shape[0] ** 0.5, x.shape[0] * 2

    compiled = with_dynamic_rows(function, rows, example)
    for count in (1, 2, 7):
        assert_close(compiled(torch.ones(count, 2)), function(torch.ones(count, 2)))


@pytest.mark.parametrize(
    ("function", "rows", "good", "bad"),
    [
        (lambda x: x + 1, Dim("rows", min=3, max=5), [3, 5], [2, 6]),
        (lambda x: x + 1, 2 * Dim("half", min=1), [2, 6], [3]),
        (lambda x: x + 1 if x.shape[0] > 3 else x, Dim.AUTO, [4, 9], [3]),
        (lambda x: x + 1 if x.shape[0] % 2 == 0 else x, Dim.AUTO, [2, 6], [5]),
        (lambda x: x if x.shape[0] == 1 else x + 1, Dim.AUTO, [2, 6], [1]),
        (lambda x: x if x.shape[0] == 1 else x + 1, Dim("rows"), [2, 6], [1]),
        (lambda x: x + 1 if x.shape[0] > 0 else x.T, Dim("rows"), [1, 6], [0]),
        (lambda x: x + 1 if x.shape != (1, 2) else x, Dim("rows"), [0, 6], [1]),
        (lambda x: torch.cond(x.sum() > 0, double_one_row, torch.neg, (x,)), Dim.AUTO, [2], [1]),
        (lambda x: torch.cond(x.sum() > 0, double_one_row, torch.neg, (x,)), Dim("n"), [2], [1]),
        (lambda x: x.squeeze() + 1, Dim("rows"), [2, 6], [1]),
        (lambda x: x + len(x), Dim.AUTO, [4], [5]),
    ],
)
def test_what_tracing_assumed_of_sizes_is_checked(function, rows, good, bad):
    compiled = with_dynamic_rows(function, rows)
    for count in good:
        assert_close(compiled(torch.ones(count, 2)), function(torch.ones(count, 2)))
    for count in bad:
        with pytest.raises(hostjit.ArgumentError, match="args_0"):
            compiled(torch.ones(count, 2))


def test_an_integer_argument_may_be_dynamic():
    shapes = {"x": None, "y": None, "factor": Dim.DYNAMIC}
    compiled = hostjit.from_torch(Scale(), (X, X + 1, 3), dynamic_shapes=shapes)
    assert_close(compiled(X, X, 10), 11 * X)


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_an_exported_program_keeps_its_guards(tmp_path, is_reloaded):
    class Even(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 2).requires_grad_(False)

        def forward(self, x):
            return self.layer(x) if x.shape[0] % 2 == 0 else x

    model = Even()
    program = torch.export.export(model, (torch.ones(4, 2),), dynamic_shapes=({0: Dim.AUTO},))
    if is_reloaded:
        torch.export.save(program, tmp_path / "even.pt2")
        program = torch.export.load(tmp_path / "even.pt2")
    compiled = hostjit.from_torch(program)
    assert_close(compiled(x=torch.ones(6, 2)), model(torch.ones(6, 2)))
    with pytest.raises(hostjit.Error, match=r"traced only for .*x_dim0"):
        compiled(torch.ones(5, 2))


def test_the_modules_assertions_are_kept():
    def function(x):
        torch._assert_async((x > 0).any(), "nothing is positive")
        return x + 1

    compiled = hostjit.from_torch(Function(function), (X,))
    assert_close(compiled(X), X + 1)
    with pytest.raises(hostjit.Error, match="nothing is positive"):
        compiled(-X)


def test_every_missing_operation_is_listed_with_its_line():
    class Model(nn.Module):
        def forward(self, x):
            ordered = x.lgamma()
            noisy = ordered + x.digamma()
            return noisy.to(torch.int16)

    with pytest.raises(hostjit.ProgramError) as caught:
        hostjit.from_torch(Model(), (X,))
    line = inspect.getsourcelines(Model.forward)[1]
    for offset, name in enumerate(["lgamma", "digamma", "int16"], start=1):
        assert caught.match(rf"{name}.*\n.*test_from_torch.py:{line + offset}: ")


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Dropout(0.5), "dropout.* training mode"),
        (nn.Sequential(nn.Dropout(0.5), nn.Softplus()), "dropout.* training mode"),
        (Function(lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1)), "training"),
        (Function(lambda x: x if x.sum() > 0 else -x), "cannot trace"),
        (nn.BatchNorm1d(3), "batch_norm.* training mode"),
        (lambda x: x, "nn.Module"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(module, message):
    with pytest.raises(hostjit.ProgramError, match=message):
        hostjit.from_torch(module, (X.clone(),))


def test_example_arguments_come_in_a_tuple():
    with pytest.raises(hostjit.ProgramError, match="tuple"):
        hostjit.from_torch(nn.ReLU(), X)


def test_examples_that_need_gradients_are_refused():
    with pytest.raises(hostjit.ProgramError, match=r"args\[0\] requires grad"):
        hostjit.from_torch(nn.ReLU(), (X.clone().requires_grad_(),))


class Structured(nn.Module):
    def forward(self, batch, scale=0.5, *, dtype=torch.float32, extra=None):
        return {"pair": Pair(batch["a"] * scale, [batch["b"]]), "none": None, "size": 3}


def test_a_loaded_module_has_the_signature_and_the_results(tmp_path):
    batch = {"a": X, "b": -X}
    hostjit.from_torch(Structured(), (batch, 0.5)).save(tmp_path / "model.hir")
    loaded = hostjit.load(tmp_path / "model.hir")
    for result in (loaded(batch), loaded(batch=batch, scale=0.5, dtype=torch.float32)):
        assert_close(result, Structured()(batch))
        assert type(result["pair"]) is Pair
    with pytest.raises(hostjit.ArgumentError, match="scale was traced as"):
        loaded(batch, 2.0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2"),
        ('"Signature"', '"Signatory"', "damaged"),
        ('"builtins", "dict"', '"this", "d"', "import it first"),
        ('"builtins", "dict"', '"builtins", "object"', "register it"),
    ],
)
def test_a_saved_signature_that_makes_no_sense_is_refused(tmp_path, old, new, message):
    path = tmp_path / "model.hir"
    hostjit.from_torch(Function(lambda x: {"x": x}), (X,)).save(path)
    metadata = hostjit._native.load(path, b"", False).metadata
    hostjit._native.save(
        hostjit.compile("func @f() { return }"), path, metadata.replace(old, new), {}
    )
    with pytest.raises(hostjit.ProgramError, match=message):
        hostjit.load(path)
    assert "this" not in sys.modules


def test_a_compiled_module_is_an_ordinary_callable():
    x = torch.arange(3.0)
    compiled = hostjit.from_torch(torch.nn.ReLU(), (x,))
    assert str(inspect.signature(compiled)) == "(*args, **kwargs)"
    assert copy.copy(compiled)(x - 1).tolist() == [0, 0, 1]


def test_a_failed_call_lets_go_of_its_arguments_at_once():
    compiled = hostjit.from_torch(torch.nn.ReLU(), (torch.ones(3),))

    def fail():
        wrong = torch.ones(4)
        with contextlib.suppress(hostjit.ArgumentError):
            compiled(wrong)
        return weakref.ref(wrong)

    gc.disable()
    try:
        assert fail()() is None
    finally:
        gc.enable()
