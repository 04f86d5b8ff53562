"""Whole models, with random weights, against eager PyTorch."""

import subprocess

import numpy as np
import pytest
import torch
import transformers
from torch.export import Dim

import arena
import front_ends
import hostjit
import workloads

LONGEST = 40
SMALL = {"vocab_size": 50, "max_position_embeddings": LONGEST + 2, "initializer_range": 0.2}
BERT = SMALL | {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
ENCODERS = {
    "bert": ("bert", BERT),
    "bert with eager attention": ("bert", BERT | {"attn_implementation": "eager"}),
    "roberta": ("roberta", BERT),
    "mpnet": ("mpnet", BERT),
    "distilbert": (
        "distilbert",
        SMALL | {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48},
    ),
}


@pytest.fixture(autouse=True)
def no_grad():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def padded(batch, tokens):
    mask = torch.arange(tokens) < torch.randint(1, tokens + 1, (batch, 1))
    ids = torch.where(mask, torch.randint(2, 50, (batch, tokens)), 1)
    return {"attention_mask": mask.long(), "input_ids": ids}


def compile_encoder(name, example=(2, 7), **options):
    kind, settings = ENCODERS[name]
    config = transformers.AutoConfig.for_model(kind, **settings)
    model = transformers.AutoModel.from_config(config).eval()
    inputs = padded(*example)
    sizes = {0: Dim("batch"), 1: Dim("tokens", max=LONGEST)}
    shapes = dict.fromkeys(inputs, sizes)
    return model, hostjit.from_torch(model, (), inputs, shapes, **options)


def assert_agree(result, expected):
    torch.testing.assert_close(result, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ENCODERS)
def test_encoders_at_any_batch_and_length(name):
    model, compiled = compile_encoder(name)
    for batch, tokens in [(2, 7), (1, 1), (1, 16), (5, LONGEST), (3, 1)]:
        inputs = padded(batch, tokens)
        result, expected = compiled(**inputs), model(**inputs)
        assert type(result) is type(expected)
        assert_agree(result, expected)
    with pytest.raises(hostjit.Error, match=f"<= {LONGEST}"):
        compiled(**padded(1, LONGEST + 1))


def test_bert_traced_at_batch_one_and_interpreted():
    model, compiled = compile_encoder("bert", example=(1, 7), engine="interp")
    inputs = padded(3, 9)
    inputs["attention_mask"][1] = 0
    assert_agree(compiled(inputs["input_ids"], inputs["attention_mask"]), model(**inputs))
    with pytest.raises(hostjit.RunError, match="index"):
        compiled(inputs["input_ids"] + 50, inputs["attention_mask"])


def test_a_saved_model_runs_on_the_command_line(cli, tmp_path):
    model, compiled = compile_encoder("bert")
    compiled.save(tmp_path / "bert.hir")
    assert (tmp_path / "bert.safetensors").exists()
    inputs = padded(3, 11)
    command = [cli, "run", tmp_path / "bert.hir", "--output", tmp_path / "out"]
    for name, tensor in inputs.items():
        np.save(tmp_path / f"{name}.npy", tensor.numpy())
        command += ["--input", f"{name}={tmp_path / name}.npy"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    for number, expected in enumerate(model(**inputs).values()):
        assert_agree(torch.from_numpy(np.load(tmp_path / "out" / f"{number}.npy")), expected)


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_workloads_agree_through_both_front_ends_and_a_warm_call_allocates_nothing(name):
    workload = workloads.build(name)
    # `decode` writes the same elements of its cache at each call.
    expected = (workload.plain or workload.module)(*workload.args)
    compiled = hostjit.from_torch(workload.module, workload.args)
    for run in (compiled, compiled, front_ends.backend(workload.module)):
        scale = max(1, expected.abs().max())
        assert_agree(run(*workload.args) / scale, expected / scale)
    assert compiled.stats()["allocations"] == 0
    assert compiled.stats()["live_bytes"] == 0
    if name == "decode":
        assert compiled.stats()["peak_bytes"] < workload.module.layers[0].key_cache.nbytes


def test_one_plan_of_minilm_is_near_the_lower_bound_at_every_size():
    for _, _, stats, bound in arena.measure():
        assert bound <= stats["peak_bytes"] <= 1.05 * bound
        assert stats["allocations"] == stats["live_bytes"] == 0
