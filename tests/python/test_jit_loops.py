"""`scan`, `while_loop` and `cond`, against loops that are written out in eager PyTorch."""

import threading

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import hostjit
import loops
from front_ends import counting


def written_out(body, carry, xs, reverse=False, **_):
    ys = []
    for x in xs.flip(0) if reverse else xs:
        carry, y = body(carry, x)
        ys.append(y)
    return carry, torch.stack(ys[::-1] if reverse else ys)


@pytest.mark.parametrize("name", ["lorenz", "neural_ode", "kalman"])
def test_the_workloads(name):
    (function, args), (eager, _) = loops.LOOPS[name](hostjit.scan), loops.LOOPS[name]()
    args = *args[:-1], args[-1][:60]
    compiled = hostjit.jit(function)
    assert_close(compiled(*args), eager(*args), rtol=1e-4, atol=1e-4)
    assert_close(function(*args), eager(*args))
    compiled(*args)
    assert compiled.stats()["allocations"] == 0
    if name != "neural_ode":
        assert compiled.stats()["kernels"] == 0


@pytest.mark.parametrize("options", [{}, {"reverse": True}, {"checkpoint": True, "reverse": True}])
def test_gradients_for_any_number_of_trips(options, engine):
    torch.manual_seed(0)
    w = torch.randn(3, 3, dtype=torch.float64, requires_grad=True)

    def function(start, xs, scan=hostjit.scan):
        # One captured tensor depends on another.
        scaled = w / 2
        shifted = scaled + 0.1

        def inner(h, _):
            return (scaled @ h).sin(), h

        def body(carry, x):
            h = scan(inner, carry["h"] + x, shifted)[0]
            h = hostjit.cond(x[0] > 0, lambda it: it @ shifted, lambda it: it * w[0].detach(), h)
            return {"count": carry["count"] + 1, "h": h}, h.sum() * carry["count"]

        last, ys = scan(body, {"h": start, "count": torch.tensor(0)}, xs, **options)
        loss = last["h"].square().sum() + ys.cos().sum()
        return loss.detach(), torch.autograd.grad(loss, [w, start, xs], materialize_grads=True)

    compiled = hostjit.jit(function, dynamic=True, engine=engine)
    with counting() as counts:
        for trips in (1, 9, 2, 17, 0):
            args = [
                torch.randn(it, dtype=torch.float64, requires_grad=True) for it in [3, (trips, 3)]
            ]
            assert_close(compiled(*args), function(*args, written_out if trips else hostjit.scan))
    assert counts["compilations"] == 1


def test_a_checkpoint_takes_the_root_of_the_memory_and_repeats_the_noise():
    def gradient(checkpoint):
        def function(gain, trips):
            def body(x, _):
                return x + 0.01 * gain * torch.randn_like(x), None

            end = hostjit.scan(body, torch.zeros(256), length=trips, checkpoint=checkpoint)[0].sum()
            return end.detach(), torch.autograd.grad(end, gain)[0]

        compiled = hostjit.jit(function, dynamic=True)
        assert_close(*compiled(torch.ones((), requires_grad=True), 2500), rtol=1e-3, atol=1e-3)
        return compiled.stats()["peak_bytes"] / 1024

    assert gradient(False) > 2500
    assert gradient(True) < 3 * 50 + 20


def collatz(n):
    def step(state):
        n, steps, seen = state
        seen[steps % 4] = n
        steps += 1
        return hostjit.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps, seen

    return hostjit.while_loop(lambda it: it[0] > 1, step, (n, 0, torch.zeros(4, dtype=torch.int64)))


def test_while_loop(engine):
    compiled = hostjit.jit(collatz, engine=engine)
    for function in (collatz, compiled):
        assert [it.tolist() for it in function(torch.tensor(6))] == [1, 8, [16, 8, 4, 2]]
        assert function(torch.tensor(1))[1] == 0
        assert function(torch.tensor(27))[1] == 111


def test_a_body_may_write_what_it_captures():
    total = torch.zeros(2)

    @hostjit.jit
    def function(xs):
        total.mul_(2)
        ys = hostjit.scan(lambda _, x: (None, total.add_(x)), None, xs)[1]
        return ys, total + 1

    for expected in ([1.0, 2, 3], [7.0, 8, 9]):
        ys, after = function(torch.ones(3, 2))
        assert ys[:, 0].tolist() == expected
        assert after[0] == total[0] + 1 == expected[-1] + 1


def test_under_a_transform():
    def last(rate):
        return hostjit.scan(
            lambda x, _: (hostjit.cond(x > 2, torch.neg, torch.exp, x * rate), None), rate, length=3
        )[0]

    rates = torch.tensor([0.3, 1.1])
    expected = [torch.autograd.grad(last(it), it)[0] for it in rates.clone().requires_grad_()]
    assert_close(hostjit.jit(torch.func.vmap(torch.func.grad(last)))(rates), torch.stack(expected))


def test_under_from_torch():
    class Model(nn.Module):
        def forward(self, xs):
            def body(carry, x):
                return hostjit.cond(x.sum() > 0, lambda: carry + x, lambda: carry), carry * 2

            last, ys = hostjit.scan(body, torch.ones(2), xs)
            grown = hostjit.while_loop(lambda it: it.abs().sum() < 50, lambda it: it * 2, last)
            return grown, ys

    compiled = hostjit.from_torch(Model(), (torch.randn(4, 2),), dynamic_shapes=({0: Dim.AUTO},))
    assert_close(compiled(xs := torch.randn(7, 2)), Model()(xs))


def test_progress_and_cancelling():
    reports = []

    def count(trips):
        return hostjit.scan(
            lambda x, _: (x + 1, None), 0, length=trips, progress=lambda *it: reports.append(it)
        )[0]

    compiled = hostjit.jit(count, dynamic=True)
    assert compiled(1005) == 1005
    assert reports == [(it, 1005) for it in (*range(11, 1005, 11), 1005)]
    with pytest.raises(hostjit.CancelledError), hostjit.CancelScope() as scope:
        threading.Timer(0.05, scope.cancel).start()
        compiled(2**60)


LEAKED = []
X = torch.ones(2, requires_grad=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda: hostjit.scan(lambda it, _: ({"a": it["a"].double()}, None), {"a": X}, length=2),
            r"carry\['a'\] is float32\[2\] before a trip, but float64\[2\] after it",
        ),
        (
            lambda: hostjit.while_loop(lambda _: X[0] > 0, lambda it: (it[0][:1],), (X,)),
            r"state\[0\] is",
        ),
        (lambda: hostjit.cond(X[0] > 0, lambda: X, lambda: (X, X)), "if true, but"),
        (lambda: hostjit.scan(lambda it, _: it, X, length=2), "must return a pair"),
        (lambda: hostjit.scan(lambda *it: it, X, (X, X[:1])), r"xs\[1\] has 1 rows, and not 2"),
        (lambda: hostjit.scan(lambda it, x: (it, LEAKED.append(x)), X, X), "changes LEAKED"),
        (
            lambda: hostjit.while_loop(lambda it: it[0] < 5, lambda it: it * 2, X).sum().backward(),
            "while_loop has no gradient",
        ),
    ],
)
def test_refusals(function, message):
    with pytest.raises(hostjit.ProgramError, match=message):
        hostjit.jit(function)()
    assert not LEAKED
