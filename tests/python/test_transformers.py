"""Hugging Face's models as people call them, in small configurations with random weights."""

import copy
import random
import subprocess
import sys

import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from torch.export import Dim
from torch.testing import assert_close

import hostjit
from front_ends import counting

TEXT = {
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": 64,
    "initializer_range": 0.5,
    "bos_token_id": 0,
    "pad_token_id": 1,
    "eos_token_id": 2,
}


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    random.seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def language_model(kind="gpt2", **settings):
    config = transformers.AutoConfig.for_model(kind, **TEXT | settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tokens(batch, length):
    return torch.randint(3, 50, (batch, length))


def assert_settles(serve):
    """Over 200 requests, all is native and the last half needs no compilation."""
    with counting() as early:
        for number in range(100):
            serve(number)
    with counting() as late:
        for number in range(100):
            serve(number)
    assert 0 < early["compilations"] <= 8 and late["compilations"] == 0
    assert late["native_calls"] >= 100 and early["fallbacks"] == late["fallbacks"] == 0


def test_generate_unmodified():
    model = language_model()
    eager = copy.deepcopy(model)
    model.compile(backend="hostjit", dynamic=True, options={"freeze": True})

    def serve(number):
        ids = tokens(random.randint(1, 3), random.randint(2, 20))
        mask = torch.ones_like(ids)
        mask[1:, 0] = 0
        request = {"attention_mask": mask, "min_new_tokens": 3, "max_new_tokens": 3}
        with counting() as counts:
            result = model.generate(ids, **request)
        assert counts["native_calls"] == 3
        if number % 10 == 0:
            assert_close(result, eager.generate(ids, **request))

    assert_settles(serve)


def test_encode_unmodified(tmp_path):
    words = [f"w{number}" for number in range(45)]
    names = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *words]
    vocabulary = {name: number for number, name in enumerate(names)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(tmp_path)
    transformers.BertModel(transformers.BertConfig(**TEXT)).save_pretrained(tmp_path)
    model, eager = (SentenceTransformer(str(tmp_path), device="cpu") for _ in range(2))
    encoder = model[0].auto_model
    encoder.forward = torch.compile(
        encoder.forward, backend="hostjit", dynamic=True, options={"freeze": True}
    )

    def serve(number):
        lengths = [random.randint(1, 30) for _ in range(random.randint(1, 5))]
        sentences = [" ".join(random.choices(words, k=length)) for length in lengths]
        result = model.encode(sentences)
        if number % 10 == 0:
            assert_close(result, eager.encode(sentences), atol=1e-4, rtol=0)

    assert_settles(serve)


def test_a_dynamic_cache_grows_and_is_the_callers_own(tmp_path):
    model = language_model("llama", num_key_value_heads=1)
    cache = model(tokens(2, 5)).past_key_values
    shapes = torch.export.ShapesCollection()
    for layer in cache.layers:
        shapes[layer.keys] = shapes[layer.values] = {2: Dim("past", max=60)}
    example = {"input_ids": tokens(2, 1), "past_key_values": cache}
    step = hostjit.from_torch(model, (), example, shapes)
    step.save(tmp_path / "step.hir")
    theirs = copy.deepcopy(cache)
    for run in (step, hostjit.load(tmp_path / "step.hir"), step):
        ids = tokens(2, 1)
        result, expected = run(ids, past_key_values=cache), model(ids, past_key_values=theirs)
        assert type(result) is type(expected) and result.past_key_values is cache
        assert_close(result.logits, expected.logits, atol=1e-4, rtol=0)
    assert cache.get_seq_length() == 8
    with pytest.raises(hostjit.ArgumentError, match="past_key_values"):
        step(ids, past_key_values=transformers.DynamicCache())


def test_a_static_cache_is_written_in_place():
    model = language_model()
    cache = transformers.StaticCache(model.config, max_cache_len=12)
    model(tokens(1, 4), past_key_values=cache)
    theirs, keys = copy.deepcopy(cache), cache.layers[0].keys
    step = hostjit.from_torch(model, (tokens(1, 1),), {"past_key_values": cache})
    for _ in range(3):
        ids = tokens(1, 1)
        result, expected = step(ids, past_key_values=cache), model(ids, past_key_values=theirs)
        assert_close(result.logits, expected.logits, atol=1e-4, rtol=0)
    assert_close(keys, theirs.layers[0].keys, atol=1e-4, rtol=0)


def test_a_saved_model_loads_in_a_process_that_has_imported_nothing(tmp_path):
    model, ids = language_model(), tokens(1, 4)
    hostjit.from_torch(model, (ids,)).save(tmp_path / "model.hir")
    program = (
        "import hostjit, sys; model = hostjit.load(sys.argv[1]); import torch\n"
        f"out = model(input_ids=torch.tensor({ids.tolist()}))\n"
        f"assert out.logits.argmax(-1).tolist() == {model(ids).logits.argmax(-1).tolist()}\n"
        "assert out.past_key_values.get_seq_length() == 4"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "model.hir"], check=True)
