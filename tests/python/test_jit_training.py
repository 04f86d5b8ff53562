"""Training steps under `jit`: n calls leave what n eager calls leave."""

import copy
import random
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.testing import assert_close

import hostjit
from front_ends import counting

MODELS = [
    lambda: nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 3)),
    lambda: nn.Sequential(
        nn.Linear(6, 9, bias=False), nn.BatchNorm1d(9), nn.GELU(), nn.Linear(9, 3)
    ),
    lambda: nn.Sequential(
        nn.Unflatten(1, (1, 6)), nn.Conv1d(1, 2, 3), nn.Flatten(), nn.LayerNorm(8), nn.Linear(8, 3)
    ),
]
OPTIMIZERS = [
    lambda it: optim.SGD(it, 0.1),
    lambda it: optim.SGD(it, 0.1, momentum=0.9, nesterov=True, weight_decay=0.01),
    lambda it: optim.SGD(it, 0.1, momentum=0.5, dampening=0.2, foreach=True),
    lambda it: optim.Adam(it, 0.01, amsgrad=True, weight_decay=0.1),
    lambda it: optim.AdamW(it, 0.01, maximize=True, foreach=True),
    lambda it: optim.AdamW(it, 0.01, fused=True),
    lambda it: optim.RMSprop(it, 0.01, momentum=0.5, centered=True),
    lambda it: optim.Adagrad(it, 0.05, lr_decay=0.1),
]


class Script:
    def __init__(self, seed, wrap):
        dice = random.Random(seed)
        torch.manual_seed(seed)
        self.model = dice.choice(MODELS)().double()
        *first, last = self.model.parameters()
        self.optimizer = OPTIMIZERS[seed % len(OPTIMIZERS)](
            [{"params": first}, {"params": [last], "lr": 0.02}]
        )
        if self.optimizer.defaults.keys() & {"betas"} or self.optimizer.defaults.get("momentum"):
            self.schedule = optim.lr_scheduler.OneCycleLR(self.optimizer, 0.05, total_steps=40)
        else:
            self.schedule = optim.lr_scheduler.LambdaLR(self.optimizer, lambda it: it / 10)
        self.clips, self.to_none, self.zeroes_inside = (dice.random() < 0.5 for _ in range(3))
        self.step = wrap(self._step)
        self.dice, self.saved = dice, None

    def _step(self, x, y, updates):
        loss = F.cross_entropy(self.model(x), y, label_smoothing=0.1)
        loss.backward()
        if updates:
            if self.clips:
                nn.utils.clip_grad_norm_(self.model.parameters(), 0.3)
            self.optimizer.step()
            if self.zeroes_inside:
                self.optimizer.zero_grad(self.to_none)
        return loss

    def advance(self, call):
        torch.manual_seed(call)
        rows, updates = 5 if call == 6 else 8, call % 4 != 3
        if call == 2:
            self.saved = copy.deepcopy((self.model.state_dict(), self.optimizer.state_dict()))
        if call == 8:
            self.model.load_state_dict(self.saved[0])
            self.optimizer.load_state_dict(self.saved[1])
        self.model.train(call != 5)
        loss = self.step(torch.randn(rows, 6).double(), torch.randint(3, (rows,)), updates)
        left = loss.detach(), self.model.state_dict(), [it.grad for it in self.model.parameters()]
        left = copy.deepcopy((*left, self.optimizer.state_dict()["state"]))
        if updates:
            self.schedule.step()
            if not self.zeroes_inside:
                self.optimizer.zero_grad(self.to_none)
        return left


@pytest.mark.parametrize("seed", range(8))
def test_random_scripts(seed):
    eager, compiled = Script(seed, lambda it: it), Script(seed, hostjit.jit)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        warnings.simplefilter("ignore", hostjit.RetraceWarning)
        for call in range(10):
            assert_close(compiled.advance(call), eager.advance(call))


def training(model, optimizer):
    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def test_a_schedule_and_a_checkpoint_compile_nothing():
    model, x = MODELS[0](), torch.randn(4, 6)
    optimizer = optim.AdamW(model.parameters())
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=20)
    step = hostjit.jit(training(model, optimizer))
    step(x), step(x)
    places = [it.data_ptr() for it in model.parameters()]
    with counting() as counts:
        for _ in range(5):
            schedule.step()
            step(x)
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        step(x), step(x)
    assert counts == {"compilations": 0, "native_calls": 7, "fallbacks": 0}
    assert step.stats()["allocations"] <= 1 + len(places)
    assert places == [it.data_ptr() for it in model.parameters()]


def test_a_parameter_and_its_moments_are_one_kernel():
    model = nn.Linear(40, 40, bias=False)
    step = hostjit.jit(training(model, optim.AdamW(model.parameters())), profile=True)
    step(x := torch.randn(4, 40)), step(x)
    (update,) = [it["operations"].split() for it in step.profile() if "sqrt" in it["operations"]]
    # Its `sub` is that of the first moment's `lerp`.
    assert "sub" in update


def test_what_the_trace_took_from_python_is_checked():
    torch.manual_seed(0)
    model, x, settings = MODELS[0](), torch.randn(4, 6), {"gain": 2.0, "terms": [1, 2]}
    twin = copy.deepcopy(model)
    steps = [
        wrap(
            training(
                lambda x, it=it: it(x) * settings["gain"] + sum(settings["terms"]),
                optim.SGD(it.parameters(), 0.001),
            )
        )
        for wrap, it in ((hostjit.jit, model), (lambda it: it, twin))
    ]
    changes = [
        lambda it: None,
        lambda it: settings.update(gain=3.0),
        lambda it: settings["terms"].append(0.5),
        lambda it: setattr(it[0], "bias", nn.Parameter(torch.ones(9))),
        lambda it: setattr(it[0].weight, "data", torch.ones(9, 6) / 9),
        lambda it: it.__setitem__(1, nn.Sigmoid()),
        lambda it: it[2].weight.requires_grad_(False),
        lambda it: it[1].register_forward_hook(lambda _, __, y: y / 2),
        lambda it: it[0].weight.register_hook(lambda gradient: -gradient),
    ]
    with pytest.warns(hostjit.RetraceWarning, match=r"traced 8 times, now since .* changed"):
        for change in changes:
            change(model), change(twin)
            assert_close(*(step(x) for step in steps))
            assert_close(model.state_dict(), twin.state_dict())


def test_a_failed_trace_leaves_all_as_it_was():
    model, x = MODELS[1](), torch.randn(4, 6)
    optimizer = optim.Adam(model.parameters())
    before, seed = copy.deepcopy(model.state_dict()), torch.get_rng_state()

    @hostjit.jit
    def step(x):
        loss = training(model, optimizer)(x + torch.randn_like(x))
        model.eval()
        torch.set_grad_enabled(False)
        if loss > 1:
            return loss

    with pytest.raises(hostjit.ProgramError, match=r"(?s)hostjit.cond.*line \d+.*if loss > 1"):
        step(x)
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not optimizer.state and optimizer.param_groups[0]["betas"] == (0.9, 0.999)
    assert [it.grad for it in model.parameters()] == [None] * 5
    assert model.training and torch.is_grad_enabled() and torch.equal(torch.get_rng_state(), seed)


def test_dropout_masks_the_gradient_as_it_did_the_value():
    weight = torch.ones(4000, requires_grad=True)

    @hostjit.jit
    def step():
        kept = F.dropout(weight, 0.25)
        return kept.detach(), torch.autograd.grad(kept.sum(), weight)[0]

    kept, gradient = step()
    assert torch.equal(kept, gradient)
    assert_close(kept.unique(), torch.tensor([0, 4 / 3]))
    assert abs(kept.mean() - 1) < 0.04
    assert not torch.equal(kept, step()[0])
