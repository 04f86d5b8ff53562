"""A compiled module as a server holds it, and what it says to a caller who gets something wrong."""

import copy
import pickle
import subprocess
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from torch.export import Dim

import hostjit
from front_ends import Net

LONGEST = 12


def tokens(length):
    names = "input_ids", "token_type_ids", "attention_mask"
    return transformers.BatchEncoding(
        {it: torch.ones(2, length, dtype=torch.int64) for it in names}
    )


def bert():
    config = transformers.BertConfig(
        vocab_size=9,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
        max_position_embeddings=LONGEST,
    )
    return transformers.BertModel(config).eval()


@pytest.fixture(scope="module")
def encoder():
    sizes = {it: {0: Dim("batch"), 1: Dim("tokens", max=LONGEST)} for it in tokens(5)}
    return hostjit.from_torch(bert(), (), tokens(5), sizes)


def test_too_many_tokens(encoder):
    assert encoder(**tokens(LONGEST)).last_hidden_state.shape == (2, LONGEST, 8)
    with pytest.raises(hostjit.ArgumentError, match=r"traced only for \w+_dim1 <= 12, .*\[2, 13\]"):
        encoder(**tokens(LONGEST + 1))


def test_a_batch_that_is_not_unpacked(encoder):
    with pytest.raises(hostjit.ArgumentError, match=r"a BatchEncoding: .* put \*\* before it"):
        encoder(tokens(5))
    with pytest.raises(hostjit.ProgramError, match=r"a BatchEncoding: .* give it as kwargs"):
        hostjit.from_torch(torch.nn.Identity(), tokens(5))


def test_an_argument_that_the_example_had(encoder):
    given = tokens(5)
    del given["token_type_ids"]
    with pytest.raises(
        hostjit.ArgumentError, match="token_type_ids is missing: the example had it"
    ):
        encoder(**given)


def test_a_saved_module_lists_its_arguments_in_the_examples_order(encoder, cli, tmp_path):
    encoder.save(tmp_path / "m.hir")
    lines = subprocess.check_output([cli, "signature", tmp_path / "m.hir"], text=True).splitlines()
    names = [line.split(": ")[1].lstrip("%") for line in lines]
    assert names == [*tokens(5), "last_hidden_state", "pooler_output"]


def test_a_deep_copy_has_buffers_of_its_own_as_they_are_now():
    one = torch.ones(1)
    first = hostjit.from_torch(Net(lambda m, x: m.total.add_(x) + 0, total=torch.zeros(1)), (one,))
    first(one)
    second = copy.deepcopy(first)
    assert [it(one).item() for it in (first, first, second, second.clone())] == [2, 3, 2, 1]
    assert weakref.ref(second)() is second
    with pytest.raises(TypeError, match="use its save"):
        pickle.dumps(first)


@torch.no_grad()
def test_a_model_that_installs_hooks_for_its_hidden_states_stays_as_it_was():
    model = bert()
    for _ in range(2):
        compiled = hostjit.from_torch(model, (), {**tokens(5), "output_hidden_states": True})
    for run in (compiled, model):
        assert len(run(**tokens(5), output_hidden_states=True).hidden_states) == 2


def test_calls_that_write_a_buffer_take_turns():
    def step(m, x):
        # Long work lies between the read and the write.
        return m.total.copy_((m.total + x + x.sin() * 0).amax()) + 0

    x = torch.ones(200_000)
    compiled = hostjit.from_torch(Net(step, total=torch.zeros(1)), (x,), threads=1)
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda _: compiled(x).item(), range(200)))
    assert sorted(totals) == list(range(1, 201))
