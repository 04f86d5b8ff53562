"""Programs with state that is tricky: each must leave under `jit` what it leaves in eager."""

import collections
import functools
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn, tensor
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import hostjit
from hostjit import cond, scan


def leaf(value):
    return tensor(value, requires_grad=True)


def state_that_moves(jit):
    state = SimpleNamespace(previous=tensor(0.0), current=tensor(1.0))

    @jit
    def step():
        old, state.previous = state.previous, state.current
        state.current = old + state.current
        return old

    return [step() for _ in range(6)]


def gradients_that_are_kept(jit):
    w = leaf(1.0)

    @jit
    def step(x):
        w.grad = None
        (w * x).backward()

    return [(step(tensor(it)), w.grad)[1] for it in (1.0, 2.0, 3.0)]


def an_argument_that_shows_a_captured_tensor(jit):
    state = torch.ones(3)
    step = jit(lambda x: (state.add_(1), x * 2)[1])
    return step(torch.ones(3)), step(state), step(state[:])


def a_write_to_a_copy_of_an_argument(jit):
    step = jit(lambda x: x.contiguous().add_(1) + x.reshape(-1).mul_(2).sum())
    return [(step(it), it) for it in (torch.ones(2, 3), torch.ones(3, 2).T, torch.ones(2, 3))]


def a_carry_that_the_loss_ignores(jit):
    w = leaf([1.0, 2.0])

    def body(carry, x):
        h = carry[0] + w * x
        return (h, h.square().sum().sqrt()), x

    return jit(
        lambda xs: torch.autograd.grad(scan(body, (torch.zeros(2), 0.0), xs)[0][0].sum(), w)
    )(tensor([0.0, 1.0]))


def a_hook_on_a_weight_of_a_loop(jit):
    w = leaf(1.0)
    w.register_hook(lambda it: it * 2)
    jit(lambda: scan(lambda it, _: (it * w, None), tensor(1.0), length=3)[0].backward())()
    return w.grad


def a_loop_that_fills_a_buffer(jit):
    rows = torch.zeros(3)

    def body(carry, at):
        rows[at] = carry
        return carry + 1, None

    return jit(
        lambda: (scan(body, tensor(1.0), torch.arange(3)), rows * 2)[1]
    )(), rows.requires_grad


def a_gradient_through_a_captured_result(jit):
    w = leaf(2.0)
    shifted = w + 1
    jit(lambda x: (shifted * x).backward())(tensor(3.0))
    return w.grad


def an_update_through_data(jit):
    w = leaf(2.0)

    @jit
    def step():
        w.data -= 0.5

    return [(step(), w.item())[1] for _ in range(2)]


def a_cached_helper(jit):
    table = functools.cache(lambda: torch.arange(3.0))
    return jit(lambda: table() + 1)(), table()


def a_last_batch_that_is_squeezed(jit):
    step = jit(lambda x: x.sum(1, keepdim=True).squeeze())
    return [step(torch.ones(it, 2)) for it in (4, 5, 1)]


def python_state_in_odd_places(jit):
    class Model(nn.Module):
        def forward(self, x):
            return x + 1

    def helper():
        return helper.scale

    w, config, queue = (
        tensor(1.0),
        SimpleNamespace(w1=1.0),
        collections.deque([Model(), nn.Dropout(1.0)]),
    )
    w.scale = helper.scale = 1.0
    step = jit(
        lambda at: queue[1](w) + queue[0](w) * w.scale * helper() * getattr(config, f"w{at}")
    )
    results = [step(1), (queue[1].eval(), step(1))[1]]
    for holder, key, value in (
        (w, "scale", 2.0),
        (helper, "scale", 3.0),
        (config, "w1", 5.0),
        (Model, "forward", lambda _, x: -x),
    ):
        setattr(holder, key, value)
        results.append(step(1))
    with nn.modules.module.register_module_forward_hook(lambda _, __, y: y * 2):
        return [*results, step(1)]


@pytest.mark.parametrize(
    "program",
    [
        state_that_moves,
        gradients_that_are_kept,
        an_argument_that_shows_a_captured_tensor,
        a_write_to_a_copy_of_an_argument,
        a_carry_that_the_loss_ignores,
        a_hook_on_a_weight_of_a_loop,
        a_loop_that_fills_a_buffer,
        a_gradient_through_a_captured_result,
        an_update_through_data,
        a_cached_helper,
        a_last_batch_that_is_squeezed,
        python_state_in_odd_places,
    ],
)
def test_leaves_what_eager_leaves(program):
    assert_close(program(hostjit.jit), program(lambda it: it))


def test_checkpoint_draws_the_same_again():
    def step(w):
        y = checkpoint(F.dropout, w, use_reentrant=False)
        return y.detach(), torch.autograd.grad(y.sum(), w)[0], F.dropout(w).detach()

    y, gradient, other = hostjit.jit(step)(torch.ones(64, requires_grad=True))
    assert torch.equal(y, gradient) and not torch.equal(y, other)


def test_a_last_batch_of_one_row_is_no_batch_to_normalize():
    norm = nn.BatchNorm1d(2, affine=False)
    step = hostjit.jit(norm)
    step(torch.randn(3, 2)), step(torch.randn(4, 2))
    with pytest.raises(ValueError, match="more than 1 value"):
        step(torch.randn(1, 2))


def written_before_its_gradient(w, state):
    last = scan(lambda it, _: ((it * w + state).tanh(), None), tensor(1.0), length=3)[0]
    state.add_(1)
    last.backward()


def written_in_a_branch(w, state):
    loss = w * 1
    cond(state > 0, lambda: loss.add_(w).sum(), lambda: state * 1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (written_before_its_gradient, "clone"),
        (written_in_a_branch, "detach"),
        (lambda w, state: ((w * 2).backward(), state.add_(w)), "detach"),
        (lambda *_: torch.rand(2, generator=torch.Generator().manual_seed(0)), "seeded"),
        (lambda *_: torch.set_grad_enabled(False) and None, "grad mode"),
        (
            lambda _, it: torch.func.grad(
                lambda x: cond(x > 0, lambda: x * 1, lambda: x.detach().add_(1))
            )(it * 1),
            "both branches",
        ),
    ],
)
def test_refusals_leave_no_trace(function, message):
    w, state = leaf(0.5), tensor(0.0)
    with pytest.raises(hostjit.ProgramError, match=message):
        hostjit.jit(lambda: function(w, state))()
    assert w.grad is None and not state.requires_grad and state == 0 and torch.is_grad_enabled()
