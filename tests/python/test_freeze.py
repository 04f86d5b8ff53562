"""A frozen model has one set of weights, and is compiled once."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import hostjit
from front_ends import Net, assert_near, counting, needs_newer_pytorch, through


@torch.no_grad()
@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.load_state_dict(nn.Linear(24, 24).state_dict()),
        lambda model: model.weight.data.mul_(2),
    ],
)
def test_a_graph_that_would_freeze_other_weights_is_refused(change):
    model, x = nn.Linear(24, 24), torch.randn(3, 24)
    compiled, expected = through("frozen", model), model(x[:1])
    compiled(x[:1])
    change(model)
    with pytest.raises(hostjit.ProgramError, match="has changed since it was frozen"):
        compiled(x)
    assert_near(compiled(x[:1]), expected)
    torch.compiler.reset()
    assert_near(compiled(x), model(x))


@torch.no_grad()
def test_new_buffers_are_not_mixed_with_old_parameters():
    def build():
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        model(torch.randn(5, 4))
        return model.eval()

    model, x = build(), torch.randn(3, 4)
    compiled = through("frozen", model)
    compiled(x)
    model[1].running_mean += 1
    assert_near(compiled(x), model(x))
    model.load_state_dict(build().state_dict())
    with pytest.raises(hostjit.ProgramError, match="has changed since it was frozen"):
        compiled(x)


@pytest.mark.parametrize("evaluates_first", [False, True])
def test_a_model_that_is_trained_through_its_wrapper_is_evaluated_as_trained(evaluates_first):
    def epochs(run, owner):
        optimizer = torch.optim.SGD(owner.parameters(), 0.5)
        for epoch in range(3):
            if epoch > 0 or evaluates_first:
                with torch.no_grad():
                    yield run(x)
            optimizer.zero_grad()
            run(x).sin().mean().backward()
            optimizer.step()

    model, x = nn.Linear(8, 8), torch.randn(3, 8)
    twin = copy.deepcopy(model)
    assert_near([*epochs(through("frozen", model), model)], [*epochs(twin, twin)])


@pytest.mark.parametrize("way", ["plain", "frozen"])
def test_threads_that_make_the_first_call_together_compile_once(way):
    @torch.no_grad()
    def first_call(_):
        barrier.wait()
        return compiled(x)

    model, x = nn.Sequential(*(nn.Linear(64, 64) for _ in range(8))).eval(), torch.ones(2, 64)
    compiled, barrier = through(way, model), threading.Barrier(4)
    with counting() as counts, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(first_call, range(4)))
    assert counts == {"compilations": 1, "native_calls": 4, "fallbacks": 0}
    assert_near(results, [model(x)] * 4)


@needs_newer_pytorch("compiles nothing of a module that calls a GRU")
@torch.no_grad()
def test_a_layer_that_runs_in_eager_is_not_mixed_with_frozen_ones():
    def build():
        return Net(lambda m, x: m.gru(m.linear(x))[0], linear=nn.Linear(4, 4), gru=nn.GRU(4, 4))

    model, x = build(), torch.randn(3, 4)
    compiled = through("frozen", model)
    assert_near(compiled(x), model(x))
    model.load_state_dict(build().state_dict())
    with pytest.raises(hostjit.ProgramError, match="has changed since it was frozen"):
        compiled(x)


@torch.no_grad()
def test_a_model_of_another_dtype_is_frozen_anew():
    model, x = nn.Linear(4, 1), torch.randn(3, 4)
    model.bias = nn.Parameter(torch.randn(2, 2)[:1, 0])
    compiled = through("frozen", model)
    assert_near(compiled(x), model(x))
    assert_near(compiled.double()(x.double()), model(x.double()))


def test_graphs_that_differ_only_in_a_constant_are_not_shared():
    compiled, x = (
        through("strict", lambda x, table: x + torch.tensor(table), False),
        torch.zeros(20),
    )
    for value in (1.0, 2.0):
        assert compiled(x, (value,) * 20).tolist() == [value] * 20
