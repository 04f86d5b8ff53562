"""What a module keeps between calls is carried as in eager PyTorch, or refused by name."""

import dataclasses
import itertools
import logging
import random

import pytest
import torch
from torch import nn

import hostjit
from front_ends import WAYS, Net, assert_agrees, through
from hostjit._torch.capture.places import Snapshot


def calls():
    torch.manual_seed(0)
    return [(torch.randn(3),) for _ in range(4)]


def delay(m, x):
    old = m.a
    m.a = x * 2
    return old, x - old


def swap(m, x):
    m.a, m.b = m.b + x, m.a
    return m.a - m.b


def rotate(m, x):
    m.a, m.b = m.b, m.a
    return m.a + x


def view_of_the_old(m, x):
    old = m.a[1:]
    m.a = m.a + x
    return old


def write_then_assign(m, x):
    m.a.add_(1)
    old = m.a
    m.a = x + 0
    return old * 2


def with_buffers(step):
    return Net(step, a=torch.zeros(3), b=torch.ones(3))


@pytest.mark.parametrize("way", ["strict", "from_torch"])
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("step", [delay, swap, rotate, view_of_the_old, write_then_assign])
def test_assigned_buffers(way, is_nested, step):
    model = with_buffers(step)
    assert_agrees(way, nn.Sequential(model) if is_nested else model, *calls())


def level(m, x):
    m.level = m.level * 0.5 + x
    return m.level + 0


def counter(m, x):
    m.count += 1
    return x * m.count


def late_switch(m, x):
    m.count += 1
    return x if m.count < 100 else -x


def history(m, x):
    m.seen.append(x)
    return torch.stack(m.seen).sum(0)


def table(m, x):
    m.table["sum"] = m.table["sum"] + x
    return m.table["sum"] + 0


def first_input(m, x):
    if m.nothing is None:
        m.nothing = x + 0
    return x - m.nothing


def growing_buffer(m, x):
    m.a = torch.cat([m.a, x])
    return m.a.sum()


def smaller_buffer(m, x):
    y = torch.cat([m.a, x]).sum()
    m.a = x[:1] + 0
    return y


def list_for_each_layer(m, x):
    m.layers[0].append(x)
    return torch.stack(m.layers[0]).sum(0)


def two_calls_ago(m, x):
    y = x if m.older is None else x + m.older
    m.older, m.nothing = m.nothing, x
    return y


def reset_at_first(m, x):
    if m.nothing is None:
        m.nothing = m.a.zero_().ndim
    return m.a.add_(x) + 0


def first_winner(m, x):
    if m.nothing is None:
        m.nothing = x.argmax()
    return x + m.nothing


@dataclasses.dataclass(slots=True)
class Clock:
    ticks: int = 0

    def tick(self):
        self.ticks += 1
        return self.ticks


def slots(m, x):
    return x * m.clock.tick()


def with_attributes(step):
    model = with_buffers(step)
    model.level, model.count, model.nothing = torch.zeros(3), 0, None
    model.seen, model.table = [], {"sum": torch.zeros(3)}
    model.layers, model.older, model.clock = ([], []), None, Clock()
    return model


LOST = {
    level: "self.level",
    counter: "self.count",
    late_switch: "self.count",
    history: "self.seen",
    table: r"self.table\['sum'\]",
    first_input: "self.nothing",
    growing_buffer: "self.a",
    smaller_buffer: "self.a",
    list_for_each_layer: "self.layers",
    two_calls_ago: "self.older",
    reset_at_first: "self.nothing",
    first_winner: "self.nothing",
    slots: "self.clock.ticks",
}


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("step", LOST)
def test_from_torch_names_the_state_that_it_cannot_carry(step, is_nested):
    model = with_attributes(step)
    name = LOST[step].replace("self", "self.0") if is_nested else LOST[step]
    with pytest.raises(hostjit.ProgramError, match=f"forward keeps in {name}:"):
        hostjit.from_torch(nn.Sequential(model) if is_nested else model, calls()[0])
    assert (model.count, model.seen, model.nothing) == (0, [], None)
    assert model.level.tolist() == model.a.tolist() == model.table["sum"].tolist() == [0] * 3


@pytest.mark.parametrize("step", [level, counter, table, first_input])
def test_the_backend_carries_that_state(step):
    assert_agrees("frozen", with_attributes(step), *calls())


def level_in_place(m, x):
    return m.level.add_(x) + 0


def record(m, x):
    m.count += 1
    m.nothing = x * 2
    m.seen.append(x)
    return x + 1


def lazy_table(m, x):
    if m.nothing is None:
        m.nothing = torch.arange(3.0)
    return x * m.nothing


def log_now_and_then(m, x):
    m.count += 1
    if m.count % 100 == 0:
        logging.getLogger(__name__).info(f"{m.count:d} calls")
    m.seen.append(x.shape)
    if len(m.seen) > 10:
        m.seen.pop(0)
    return x * 2


def scratch_list(m, x):
    m.seen.clear()
    m.seen.append(x * 2)
    return m.seen[0] + 1


@pytest.mark.parametrize(
    "step", [level_in_place, record, lazy_table, log_now_and_then, scratch_list]
)
def test_from_torch_takes_a_write_a_record_and_a_cache(step):
    assert_agrees("from_torch", with_attributes(step), *calls())


def test_from_torch_takes_a_buffer_that_is_made_or_converted_once():
    def step(m, x):
        if m.lazy is None:
            m.lazy = torch.arange(3.0)
        m.wide = m.wide.to(x.dtype)
        return m.lazy + m.wide + x

    model = Net(step, wide=torch.ones(3, dtype=torch.float64))
    model.register_buffer("lazy", None)
    compiled = hostjit.from_torch(model, (torch.zeros(3),))
    assert [compiled(torch.zeros(3)).tolist() for _ in range(2)] == [[1, 2, 3]] * 2


def test_a_size_that_is_kept_from_the_first_call_is_refused():
    def step(m, x):
        m.count = m.count or x.shape[0]
        return x / m.count

    with pytest.raises(hostjit.ProgramError, match=r"keeps in self\.count:"):
        through("from_torch", with_attributes(step), dynamic=True)(torch.ones(3))


def test_hooks_that_forward_installs_are_taken_out_again():
    def step(m, x):
        if m.nothing is None:
            m.nothing = True
            m.inner.register_forward_hook(lambda _, args, y: y * 2)
        return m.inner(x)

    model, x = with_attributes(step), torch.ones(3)
    model.inner = nn.Identity()
    assert hostjit.from_torch(model, (x,))(x).tolist() == model(x).tolist() == [2] * 3


def test_what_the_models_code_never_names_is_not_put_back():
    model = with_attributes(record)
    model.server = Clock()
    snapshot = Snapshot(model)
    model.server.tick()
    model.count += 1
    snapshot.restore()
    assert (model.count, model.server.ticks) == (0, 1)


def through_data(m, x):
    m.a.data = m.a + x
    return m.a * 2


def through_data_in_place(m, x):
    m.a.data.add_(x)
    return m.a * 2


def one_tensor_twice(m, x):
    m.b.add_(1)
    y = m.a + x
    m.a = m.b
    return y


@pytest.mark.filterwarnings("ignore::hostjit.FallbackWarning")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("step", [through_data, through_data_in_place, one_tensor_twice])
def test_odd_ways_to_change_a_buffer_are_right_or_refused(way, step):
    try:
        assert_agrees(way, with_buffers(step), *calls())
    except hostjit.ProgramError:
        assert way in ("strict", "from_torch")


def test_state_in_a_closure_and_pythons_random_numbers_are_refused():
    def counting(m, x):
        nonlocal count
        count += 1
        return x * count

    count = 0
    with pytest.raises(hostjit.ProgramError, match="keeps in count:"):
        hostjit.from_torch(Net(counting), calls()[0])
    with pytest.raises(hostjit.ProgramError, match="draws from random"):
        hostjit.from_torch(Net(lambda m, x: x * random.random()), calls()[0])


def test_state_in_a_hook_and_an_iterator_are_refused():
    model, clock = nn.Sequential(nn.Identity()), Clock()
    model[0].register_forward_hook(lambda _, args, y: y * clock.tick())
    with pytest.raises(hostjit.ProgramError, match=r"keeps in clock\.ticks:"):
        hostjit.from_torch(model, calls()[0])
    with pytest.raises(hostjit.ProgramError, match="an iterator"):
        hostjit.from_torch(Net(lambda m, x: x * next(m.it), it=itertools.count()), calls()[0])
