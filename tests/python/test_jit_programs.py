"""Programs from several fields, as their users write them, and those of the manual."""

import math
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import hostjit

ROOT = Path(__file__).resolve().parents[2]


def planets():
    x, v, m = torch.randn(32, 3), torch.randn(32, 3) * 0.1, torch.rand(32)

    def energy(x):
        d = x[:, None] - x[None]
        r = (d.square().sum(-1) + 0.1).sqrt()
        return -(m[:, None] * m / r).triu(1).sum()

    def run(x, v):
        def step(s, _):
            x, v = s
            v = v - 0.001 * torch.func.grad(energy)(x) / m[:, None]
            return (x + 0.001 * v, v), energy(x)

        return hostjit.scan(step, (x, v), length=30)

    return run, (x, v)


def hidden_markov_model():
    A = nn.Parameter(torch.randn(8, 8))
    B = nn.Parameter(torch.randn(8, 20))

    def run(obs):
        logA, logB = A.log_softmax(1), B.log_softmax(1)

        def fwd(alpha, o):
            return torch.logsumexp(alpha[:, None] + logA, 0) + logB[:, o], None

        ll = hostjit.scan(fwd, torch.zeros(8), obs)[0].logsumexp(0)

        def vit(d, o):
            best, arg = (d[:, None] + logA).max(0)
            return best + logB[:, o], arg

        with torch.no_grad():
            d, back = hostjit.scan(vit, torch.zeros(8), obs)
            _, path = hostjit.scan(lambda s, b: (b[s], s), d.argmax(), back, reverse=True)
        return ll.detach(), path, torch.autograd.grad(ll, [A, B])

    return run, (torch.randint(20, (50,)),)


def cartpole():
    policy = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))
    opt = torch.optim.Adam(policy.parameters(), 1e-2)

    def run(state):
        def step(c, _):
            s, alive = c
            dist = torch.distributions.Categorical(logits=policy(s))
            a = dist.sample()
            x, xd, th, thd = s.unbind(-1)
            f = torch.where(a == 1, 10.0, -10.0)
            t = (f + 0.05 * thd**2 * th.sin()) / 1.1
            acc = (9.8 * th.sin() - th.cos() * t) / (0.5 * (4 / 3 - 0.1 * th.cos() ** 2 / 1.1))
            s = torch.stack(
                [
                    x + 0.02 * xd,
                    xd + 0.02 * (t - 0.05 * acc * th.cos() / 1.1),
                    th + 0.02 * thd,
                    thd + 0.02 * acc,
                ],
                -1,
            )
            alive = alive & (s[:, 2].abs() < 0.21)
            return (s.clamp(-10, 10), alive), (dist.log_prob(a), alive.float(), dist.entropy())

        _, (lp, r, ent) = hostjit.scan(step, (state, torch.ones(16, dtype=torch.bool)), length=100)
        ret = r.flip(0).cumsum(0).flip(0)
        loss = -(lp * r * (ret - ret.mean()) / (ret.std() + 1e-8)).mean() - 0.01 * ent.mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        return r.sum(0).mean()

    return run, (torch.randn(16, 4) * 0.03,)


def waveform_inversion():
    c = torch.full((48, 48), 0.4, requires_grad=True)
    k = torch.tensor([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]])[None, None]

    def run(source):
        def step(s, f):
            u, old = s
            new = (
                2 * u
                - old
                + c**2 * F.conv2d(F.pad(u[None, None], (1, 1, 1, 1), mode="circular"), k)[0, 0]
            )
            new[24, 24] += f
            return (new, u), new[4, ::4]

        z = torch.zeros(48, 48)
        rec = hostjit.scan(step, (z, z), source, checkpoint=True)[1]
        return rec.detach(), torch.autograd.grad(rec.square().sum(), c)

    return run, (torch.sin(torch.arange(50) * 0.3),)


def asian_option():
    def run(spot, vol):
        def step(s, _):
            logs, var = s
            z = torch.randn(2, 2000)
            vp = var.clamp(min=1e-6)
            logs = logs + (0.03 - vp / 2) * 0.01 + (vp * 0.01).sqrt() * z[0]
            var = (
                var
                + 2 * (0.04 - vp) * 0.01
                + 0.3 * (vp * 0.01).sqrt() * (-0.7 * z[0] + math.sqrt(0.51) * z[1])
            )
            return (logs, var), logs.exp()

        paths = hostjit.scan(step, (spot.log().expand(2000), (vol**2).expand(2000)), length=100)[1]
        price = F.relu(paths.mean(0) - 100).mean()
        return price.detach(), torch.autograd.grad(price, [spot, vol])

    return run, (torch.tensor(100.0, requires_grad=True), torch.tensor(0.2, requires_grad=True))


def inverse_kinematics():
    L = torch.tensor([1.0, 0.8, 0.6, 0.3], dtype=torch.float64)

    def tip(q):
        a = q.cumsum(0)
        return torch.stack([(L * a.cos()).sum(), (L * a.sin()).sum()])

    def run(q, goal):
        def body(s):
            q, n = s
            J = torch.func.jacfwd(tip)(q)
            return q + J.T @ torch.linalg.solve(
                J @ J.T + 0.5 * torch.eye(2, dtype=q.dtype), goal - tip(q)
            ), n + 1

        return hostjit.while_loop(
            lambda s: (torch.linalg.norm(goal - tip(s[0])) > 1e-10) & (s[1] < 200), body, (q, 0)
        )

    return run, (
        torch.full((4,), 0.3, dtype=torch.float64),
        torch.tensor([1.0, 1.2], dtype=torch.float64),
    )


def gaussian_process():
    x = torch.rand(60, 2, dtype=torch.float64)
    y = x.sum(1).sin()
    p = nn.Parameter(torch.zeros(3, dtype=torch.float64))

    def run(x, y):
        K = p[0].exp() * torch.exp(-(torch.cdist(x, x) ** 2) / p[1].exp()) + F.softplus(
            p[2]
        ) * torch.eye(len(x))
        nll = -torch.distributions.MultivariateNormal(torch.zeros_like(y), K).log_prob(y)
        return nll.detach(), torch.autograd.grad(nll, p)

    return run, (x, y)


def physics_informed_network():
    net = nn.Sequential(nn.Linear(2, 20), nn.Tanh(), nn.Linear(20, 20), nn.Tanh(), nn.Linear(20, 1))

    def run(xt):
        xt = xt.clone().requires_grad_()
        u = net(xt)
        g = torch.autograd.grad(u.sum(), xt, create_graph=True)[0]
        uxx = torch.autograd.grad(g[:, 0].sum(), xt, create_graph=True)[0][:, 0]
        loss = F.mse_loss(g[:, 1] + u[:, 0] * g[:, 0], 0.01 * uxx)
        return loss.detach(), torch.autograd.grad(loss, list(net.parameters()))

    return run, (torch.rand(256, 2),)


@pytest.mark.parametrize(
    "make",
    [
        planets,
        hidden_markov_model,
        waveform_inversion,
        inverse_kinematics,
        gaussian_process,
        physics_informed_network,
    ],
)
def test_gives_eagers_results(make):
    torch.manual_seed(0)
    function, args = make()
    assert_close(hostjit.jit(function)(*args), function(*args), rtol=1e-4, atol=1e-4)


def test_a_price_and_its_greeks_agree_within_the_noise():
    torch.manual_seed(0)
    function, args = asian_option()
    assert_close(hostjit.jit(function)(*args), function(*args), rtol=0.2, atol=0)


def test_a_policy_learns():
    torch.manual_seed(0)
    function, args = cartpole()
    step = hostjit.jit(function)
    lengths = [step(*args) for _ in range(100)]
    assert lengths[0] < 40 and max(lengths) > 80


def test_the_manual_runs():
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/jit.md").read_text(), re.M | re.S)
    assert blocks
    for block in blocks:
        exec(block, {"__name__": "manual"})


def test_the_example_fits(tmp_path):
    command = [sys.executable, ROOT / "examples/neural_ode.py", "--steps=500"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert float(output.split()[1]) < 0.05 and (tmp_path / "neural_ode.png").exists()
