"""Fits a neural ODE to a damped spiral, and plots the fit. A training step is one native call."""

import argparse
import time

import torch
from matplotlib import pyplot
from torch import nn

import hostjit

STEP, POINTS, WINDOW, BATCH = 0.05, 400, 20, 32


def solve(field, start, steps):
    """By the classical Runge-Kutta method."""

    def advance(y, _):
        k1 = field(y)
        k2 = field(y + STEP / 2 * k1)
        k3 = field(y + STEP / 2 * k2)
        k4 = field(y + STEP * k3)
        return y + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4), y

    return hostjit.scan(advance, start, length=steps)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--plot", default="neural_ode.png")
    options = parser.parse_args()

    torch.manual_seed(0)
    law, start = torch.tensor([[-0.1, 2.0], [-2.0, -0.1]]), torch.tensor([1.5, 0.0])
    truth = solve(lambda y: y**3 @ law, start, POINTS)
    field = nn.Sequential(
        nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2)
    )
    optimizer = torch.optim.Adam(field.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-2, total_steps=options.steps)

    @hostjit.jit
    def step():
        windows = truth[torch.randint(POINTS - WINDOW, (BATCH,)) + torch.arange(WINDOW)[:, None]]
        loss = (solve(field, windows[0], WINDOW) - windows).abs().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    began = time.perf_counter()
    for _ in range(options.steps):
        loss = step()
        schedule.step()
    print(f"loss {loss:.4f} after {options.steps} steps, in {time.perf_counter() - began:.1f} s")

    with torch.no_grad():
        fit = solve(field, start, POINTS)
    pyplot.plot(*truth.T, label="truth")
    pyplot.plot(*fit.T, "--", label="neural ODE")
    pyplot.legend()
    pyplot.savefig(options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
