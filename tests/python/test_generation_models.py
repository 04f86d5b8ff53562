"""`from_transformers` gives Transformers' tokens for any architecture, or refuses it."""

import numpy as np
import pytest
import torch
import transformers

import hostjit
from tiny_models import assert_generates_alike, assert_same_tokens, prompts, tiny


def rotary(kind, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, **more}}


LONG_ROPE = rotary("longrope", short_factor=[1.0] * 8, long_factor=[3.0] * 8)
MODELS = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True, "n_layer": 3},
    "llama": rotary("yarn", factor=4.0, original_max_position_embeddings=100),
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {},
    "mistral": {},
    "gemma2": {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0},
    "phi": {},
    "gpt_neox": {},
    "opt": {},
    "bloom": {},
    "t5": {},
    "bart": {},
}


@pytest.mark.parametrize("kind", MODELS)
def test_architectures(kind):
    model = tiny(kind, **MODELS[kind])
    assert_generates_alike(hostjit.from_transformers(model), model)


@pytest.mark.parametrize(
    ("kind", "changes", "limit"),
    [
        ("phi3", {**LONG_ROPE, "original_max_position_embeddings": 30}, 31),
        ("llama", {**rotary("dynamic", factor=4.0), "max_position_embeddings": 30}, 30),
    ],
)
def test_a_rule_that_changes_with_the_length_is_a_limit(kind, changes, limit):
    model = tiny(kind, **changes)
    with pytest.raises(
        hostjit.ProgramError, match=f"changes its rule for positions after {limit} tokens"
    ):
        hostjit.from_transformers(model, max_length=200)
    compiled = hostjit.from_transformers(model, engine="interp")
    assert compiled.max_length == limit
    assert_same_tokens(compiled, model, [limit - 3], max_new_tokens=3)


def test_a_branch_on_the_least_sizes_is_traced_both_ways():
    def shift(_, args, output):
        return output if args[0].shape[0] > 1 else output.flip(-1)

    model = tiny("llama")
    model.model.embed_tokens.register_forward_hook(shift)
    compiled = hostjit.from_transformers(model)
    assert_same_tokens(compiled, model, [4])
    assert_same_tokens(compiled, model, [4, 2])


def hooked(hook):
    model = tiny("llama")
    model.model.embed_tokens.register_forward_hook(lambda module, _, x: hook(module, x))
    model.model.embed_tokens.register_buffer("calls", torch.zeros(()))
    return model


def with_a_banned_token(model):
    ban = torch.zeros(model.config.vocab_size).index_fill(0, torch.tensor(5), -torch.inf)
    model.lm_head.bias = torch.nn.Parameter(ban)
    return model


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: tiny("mamba"), "recurrent or compressed state"),
        (lambda: tiny("llama").model, "no head that generates"),
        (lambda: tiny("llama", is_causal=False), "not causal"),
        (lambda: with_a_banned_token(tiny("llama", is_causal=False)), "not causal"),
        (lambda: hooked(lambda _, x: x if x.sum() > 0 else -x), "branches on the values"),
        (lambda: hooked(lambda it, x: x + it.calls.add_(1)), "changes its own .*calls"),
        (
            lambda: hooked(lambda _, x: x.lgamma()),
            r"(?s)aten.lgamma.*test_generation_models.py:\d+",
        ),
        (lambda: torch.nn.Linear(1, 1), "not a Linear"),
        (lambda: "/no/such/folder", "cannot load /no/such/folder"),
    ],
)
def test_refusals(make, reason):
    with pytest.raises(hostjit.ProgramError, match=reason):
        hostjit.from_transformers(make(), engine="interp")


def test_a_table_of_positions_bounds_max_length():
    assert (
        hostjit.from_transformers(tiny("gpt2"), max_length=2048, engine="interp").max_length == 400
    )


def test_a_16_bit_model_computes_in_f32_and_keeps_its_width():
    model = tiny("qwen2", tie_word_embeddings=True).bfloat16().train()
    compiled = hostjit.from_transformers(model)
    assert model.training and model.dtype == torch.bfloat16
    assert compiled.stats()["weight_bytes"] < 2.2 * model.num_parameters()
    assert_generates_alike(compiled, model.float().eval())


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_step_has_four_matmuls_a_layer_and_no_copy_of_the_cache(attention, tmp_path):
    model = tiny("llama", head_dim=128, attn_implementation=attention, max_position_embeddings=999)
    compiled = hostjit.from_transformers(model, precision="int8")
    compiled.save(tmp_path / "lm.hir")
    text = (tmp_path / "lm.hir").read_text()
    assert text.count("quantized_linear(") == 4 * 2 + 1
    assert "%cache: f16[" in text
    ids = compiled.generate(prompts([900])[0], max_new_tokens=1)
    compiled.generate(ids, max_new_tokens=2)
    keys_of_one_layer = 900 * 2 * 128 * 2
    assert compiled.stats()["peak_bytes"] < keys_of_one_layer / 2


def test_precision_by_name_parts_what_would_be_joined(tmp_path):
    precision = {"*": "int8", "*.1.self_attn.k_proj.*": "exact", "*.0.mlp.up_proj.*": "int4"}
    hostjit.from_transformers(tiny("llama"), precision=precision, engine="interp").save(
        tmp_path / "lm"
    )
    text = (tmp_path / "lm").read_text()
    assert text.count(" linear(") == 1
    assert text.count('format="int4", shape=[96, 64], weight="model.layers.0.mlp.up_proj') == 1


def test_the_cached_trace_follows_the_code_and_the_configuration(tmp_path, monkeypatch):
    from hostjit._torch.decoders import forward

    traces, write = [], forward.write
    monkeypatch.setattr(forward, "write", lambda *args: traces.append(0) or write(*args))
    monkeypatch.setenv("HOSTJIT_CACHE", "1")
    monkeypatch.setenv("HOSTJIT_CACHE_DIR", str(tmp_path))
    ids = prompts([4])[0]

    def traced_anew(model):
        traces.clear()
        logits = hostjit.from_transformers(model, engine="interp").logits(ids)
        torch.testing.assert_close(logits, model(ids).logits.detach(), rtol=0, atol=1e-4)
        return bool(traces)

    assert traced_anew(tiny("llama"))
    other = tiny("llama")
    other.lm_head.weight.data.neg_()
    assert not traced_anew(other)
    assert traced_anew(tiny("llama", rms_norm_eps=0.1))
    other.model.layers[1].self_attn.scaling = 2.0
    assert traced_anew(other)
    monkeypatch.setattr(transformers.models.llama.modeling_llama, "rotate_half", lambda x: x)
    assert traced_anew(tiny("llama"))
    monkeypatch.setattr(torch.nn.functional, "silu", lambda x, inplace=False: x.tanh())
    assert traced_anew(tiny("llama"))
    for scales in [(1.0,), (2.0,)]:
        mlp = transformers.models.llama.modeling_llama.LlamaMLP
        monkeypatch.setattr(mlp, "scales", scales, raising=False)
        monkeypatch.setattr(mlp, "forward", lambda self, x: x * self.scales[0])
        assert traced_anew(tiny("llama"))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM"),
        ("distilbert/distilgpt2", "AutoModelForCausalLM"),
        ("google/flan-t5-small", "AutoModelForSeq2SeqLM"),
    ],
)
def test_published_models(name, kind):
    model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("Translate to German: the night train leaves at nine.", return_tensors="pt")
    compiled = hostjit.from_transformers(name)
    for beams in (1, 3):
        expected = model.generate(**prompt, max_new_tokens=10, num_beams=beams)
        result = compiled.generate(
            **{k: v.numpy() for k, v in prompt.items()}, max_new_tokens=10, num_beams=beams
        )
        np.testing.assert_array_equal(result, expected.numpy(), strict=True)
