"""The token loop: Transformers' settings, sampling, streaming, the kept cache, and saved models."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import hostjit
from tiny_models import VOCABULARY, assert_same_tokens, prompts, tiny

BUILD = Path(__file__).parents[2] / "build/release"
ENDS = list(range(3, 20))


@pytest.fixture(scope="module", params=["llama", "t5"])
def pair(request):
    model = tiny(request.param)
    return hostjit.from_transformers(model), model


@pytest.fixture(scope="module")
def model():
    return tiny("llama")


@pytest.fixture(scope="module")
def compiled(model):
    return hostjit.from_transformers(model, max_length=300)


@pytest.fixture(scope="module")
def saved(compiled, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "lm.hir"
    compiled.save(path)
    return path


@pytest.mark.filterwarnings("ignore:Unfeasible length")
def test_random_settings_give_transformers_tokens(pair):
    choices = {
        "eos_token_id": [2, 5, ENDS, [7, 1000]],
        "pad_token_id": [0, 50],
        "min_new_tokens": [None, 4],
        "max_new_tokens": [1, 7, 12],
        "repetition_penalty": [1.0, 1.7, 0.6],
        "no_repeat_ngram_size": [0, 1, 2, 3],
        "num_beams": [1, 1, 2, 4],
        "forced_bos_token_id": [None, None, 9],
        "forced_eos_token_id": [None, None, 2],
        "suppress_tokens": [None, list(range(40, 70))],
    }
    of_beams = {
        "length_penalty": [1.0, 2.0, 0.0, -1.0],
        "early_stopping": [False, True, "never"],
        "num_return_sequences": [1, 2],
    }
    random, lengths = np.random.default_rng(0), set()
    for _ in range(80):
        settings = {name: it[random.integers(len(it))] for name, it in choices.items()}
        if settings["num_beams"] > 1:
            settings |= {name: it[random.integers(len(it))] for name, it in of_beams.items()}
            # Of beams that tie at -inf, Transformers takes any.
            settings["forced_bos_token_id"] = None
            settings["max_new_tokens"] += 1
        shape = random.integers(1, 8, random.integers(1, 4)).tolist()
        result = assert_same_tokens(*pair, shape, **settings)
        lengths.add(result.shape[1] - settings["max_new_tokens"] - max(shape))
    assert min(lengths) < 0


def test_the_generation_config_gives_the_defaults():
    model = tiny("llama")
    model.generation_config.update(
        repetition_penalty=3.0, max_length=9, min_length=8, eos_token_id=ENDS
    )
    ids = prompts([3, 1])[0]
    assert torch.equal(
        hostjit.from_transformers(model, engine="interp").generate(ids), model.generate(ids)
    )
    model.generation_config.bad_words_ids = [[5]]
    compiled = hostjit.from_transformers(model, engine="interp")
    with pytest.raises(hostjit.ArgumentError, match="generation config sets bad_words_ids"):
        compiled.generate(ids)
    assert compiled.generate(ids, bad_words_ids=None).shape[1] in (8, 9)


def with_logits(logits):
    model = tiny("phi", vocab_size=len(logits))
    model.lm_head.weight.data.zero_()
    model.lm_head.bias.data = torch.as_tensor(logits, dtype=torch.float32)
    return hostjit.from_transformers(model)


def shares(compiled, size, rows=400, **settings):
    ids = np.ones((rows, 1), int)
    drawn = compiled.generate(
        ids, do_sample=True, max_new_tokens=10, eos_token_id=[], seed=1, **settings
    )
    return np.bincount(drawn[:, 1:].ravel(), minlength=size) / (10 * rows)


def test_sampling_by_arithmetic():
    compiled = with_logits(torch.tensor([0.125, 0.5, 0, 0.25, 0.125]).log())
    for settings, weights in [
        ({"top_p": 0.6}, [0, 2, 0, 1, 0]),
        ({"top_p": 0.8}, [0, 4, 0, 2, 1]),
        ({"top_p": 1, "top_k": 50}, [1, 4, 0, 2, 1]),
        ({"top_k": 3}, [1, 4, 0, 2, 1]),
        ({"top_k": 2, "top_p": 0.7}, [0, 2, 0, 1, 0]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0, 0]),
        ({"min_p": 0.4}, [0, 2, 0, 1, 0]),
        ({"temperature": 0.5}, [1, 16, 0, 4, 1]),
        *(
            ({name: it}, [0, 1, 0, 0, 0])
            for name, it in [("top_p", 1e-9), ("top_p", 0), ("top_k", 1)]
        ),
        *(({"temperature": it}, [0, 1, 0, 0, 0]) for it in (1e-40, 1e-300)),
    ]:
        seen, expected = shares(compiled, 5, **settings), np.array(weights) / sum(weights)
        assert ((seen == 0) == (expected == 0)).all(), settings
        np.testing.assert_allclose(seen, expected, atol=0.03, err_msg=str(settings))


def test_a_wide_nucleus_is_transformers():
    logits = torch.from_numpy(np.random.default_rng(0).normal(0, 0.3, 700)).float()
    compiled = with_logits(logits)
    for top_k, top_p in [(0, 0.5), (0, 0.97), (300, 0.9)]:
        kept = transformers.TopKLogitsWarper(top_k or 700)(None, logits[None])
        kept = transformers.TopPLogitsWarper(top_p)(None, kept)[0].isfinite()
        assert ((shares(compiled, 700, 2000, top_k=top_k, top_p=top_p) > 0) == kept.numpy()).all()


def test_nan_logits_are_an_error():
    compiled = with_logits([0, np.nan, 1, 2, 3])
    for settings in ({}, {"do_sample": True}, {"num_beams": 2}):
        with pytest.raises(hostjit.RunError, match="logits are NaN"):
            compiled.generate([[1]], **settings)


@pytest.mark.parametrize("beams", [1, 3])
def test_a_seed_repeats_a_run(compiled, saved, beams):
    ids = prompts([5])[0].repeat(2, 1)
    settings = {"do_sample": True, "top_p": 0.9, "eos_token_id": [], "num_beams": beams}
    first = compiled.generate(ids, seed=7, **settings)
    assert not torch.equal(*first)
    assert not torch.equal(first, compiled.generate(ids, seed=8, **settings))
    assert torch.equal(first, hostjit.load(saved, threads=1).generate(ids, seed=7, **settings))
    runs = [
        (torch.manual_seed(it), compiled.generate(ids, **settings).tolist())[1] for it in (1, 1, 2)
    ]
    assert runs[0] == runs[1] != runs[2]


class Listener(list):
    put = list.append

    def end(self):
        self.append("end")


@pytest.mark.parametrize("do_sample", [False, True])
def test_streams_give_the_same_tokens(pair, do_sample):
    compiled, (ids, mask) = pair[0], prompts([5, 2, 3])
    settings = {"eos_token_id": ENDS, "min_new_tokens": 2, "do_sample": do_sample, "seed": 3}
    expected, heard = compiled.generate(ids, mask, **settings), Listener()
    assert torch.equal(compiled.generate(ids, mask, streamer=heard, **settings), expected)
    assert heard.pop() == "end"
    assert torch.equal(torch.column_stack(heard), expected)
    assert [it.tolist() for it in compiled.stream(ids, mask, **settings)] == [
        it.tolist() for it in heard[1:]
    ]


def test_the_next_turn_reads_only_its_new_tokens(model, saved):
    compiled = hostjit.load(saved, profile=True)

    def steps(ids):
        before = sum(it["runs"] for it in compiled.profile() if it["operations"] == "attention")
        result = compiled.generate(ids, max_new_tokens=3, eos_token_id=[])
        assert torch.equal(result, model.generate(ids, max_new_tokens=3, eos_token_id=None))
        after = sum(it["runs"] for it in compiled.profile() if it["operations"] == "attention")
        return result, (after - before) // 2

    first, count = steps(prompts([270])[0])
    assert count == 3 + 2
    assert steps(torch.cat([first, first[:, :5]], dim=1))[1] == 1 + 2
    first[0, 200] += 1
    assert steps(first)[1] == 2 + 2
    compiled.clear_cache()
    assert steps(first)[1] == 3 + 2


def test_a_kept_cache_goes_by_the_mask_too(compiled, model):
    ids, mask = prompts([140])
    compiled.generate(ids, mask, max_new_tokens=1)
    mask[0, :100] = 0
    settings = {"attention_mask": mask, "max_new_tokens": 8}
    assert torch.equal(compiled.generate(ids, **settings), model.generate(ids, **settings))


def test_threads_and_open_streams_share_nothing(compiled):
    each = [prompts([3 + it], seed=it)[0] for it in range(8)]
    expected = [compiled.generate(it, eos_token_id=[]).tolist() for it in each]
    with ThreadPoolExecutor(4) as pool:
        assert [
            *pool.map(lambda it: compiled.generate(it, eos_token_id=[]).tolist(), each * 3)
        ] == expected * 3
    steps = zip(*(compiled.stream(it, eos_token_id=[]) for it in each), strict=True)
    assert torch.tensor([*steps]).T.tolist() == [it[0][-20:] for it in expected]


def test_a_scope_stops_it(model):
    compiled, ids = hostjit.from_transformers(model, max_length=10**5), prompts([200])[0]
    expected = compiled.generate(ids)
    with pytest.raises(hostjit.CancelledError), hostjit.CancelScope() as scope:
        threading.Timer(0.05, scope.cancel).start()
        compiled.generate(ids.flip(1), max_new_tokens=90_000, eos_token_id=[])
    assert torch.equal(compiled.generate(ids), expected)


@pytest.mark.parametrize(
    ("ids", "settings", "message"),
    [
        (np.zeros((1, 0), int), {}, "input_ids is empty"),
        ([[1, VOCABULARY]], {}, r"input_ids\[0, 1\] is 97, outside the vocabulary of 97"),
        ([[-1]], {}, "outside the vocabulary"),
        ([[1.0]], {}, "must be token ids"),
        ("hello", {}, "must be token ids"),
        ([1, 2], {}, r"must be \[batch, length\]"),
        ([[1] * 301], {}, "more than the max_length of 300"),
        ([[1] * 299], {"max_new_tokens": 2}, "more than the max_length of 300"),
        ([[1]], {"max_new_tokens": 0}, "max_new_tokens must be"),
        ([[1]], {"attention_mask": [[0]]}, "leaves a row empty"),
        ([[1]], {"attention_mask": [[1, 1]]}, "attention_mask must be"),
        ([[1]], {"typical_p": 0.5}, "does not support typical_p"),
        ([[1]], {"logits_processor": [len]}, "does not support logits_processor"),
        ([[1]], {"do_sample": True, "temperature": 0}, "temperature must be"),
        ([[1]], {"do_sample": True, "top_p": 2}, "top_p must be"),
        ([[1]], {"num_beams": 2, "streamer": Listener()}, "cannot stream"),
    ],
)
def test_bad_requests(compiled, ids, settings, message):
    with pytest.raises(hostjit.ArgumentError, match=message):
        compiled.generate(ids, **settings)


SAVED = """
import sys, hostjit
lm = hostjit.load(sys.argv[1], device=sys.argv[2])
settings = {"max_new_tokens": 3, "eos_token_id": []}
print(lm.generate([[5, 6, 7]], **settings).tolist())
print(lm.generate([[5, 6, 7]], num_beams=2, no_repeat_ngram_size=2, **settings).tolist())
print(lm.generate([[5, 6, 7]], do_sample=True, top_p=0.8, seed=1, **settings).tolist())
assert not {"torch", "transformers"} & sys.modules.keys()
"""


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_saved_model_needs_no_torch_and_runs_on_the_emulator(pair, device, tmp_path):
    compiled, model = pair
    compiled.save(tmp_path / "lm.hir")
    names = ["HOSTJIT_CUDA_DRIVER", "HOSTJIT_CUBLAS", "HOSTJIT_CUBLASLT"]
    libraries = dict.fromkeys(names, str(BUILD / "tests/cuda/libcuda_stand_in.so"))
    command = [sys.executable, "-c", SAVED, tmp_path / "lm.hir", device]
    output = subprocess.check_output(command, env=os.environ | libraries, text=True)
    ids, settings = torch.tensor([[5, 6, 7]]), {"max_new_tokens": 3, "eos_token_id": None}
    expected = [
        model.generate(ids, **settings),
        model.generate(ids, num_beams=2, no_repeat_ngram_size=2, **settings),
        compiled.generate(ids, do_sample=True, top_p=0.8, seed=1, **settings),
    ]
    assert output.splitlines() == [str(it.tolist()) for it in expected]


def test_from_c(model, saved):
    output = subprocess.check_output([BUILD / "examples/example_generate", saved, "9", "5", "6"])
    expected = model.generate(torch.tensor([[5, 6]]), max_new_tokens=9, eos_token_id=None)
    assert list(map(int, output.split())) == expected[0].tolist()


def test_chat():
    name, questions = "HuggingFaceTB/SmolLM2-135M-Instruct", ["My name is Ada.", "What is my name?"]
    command = [sys.executable, "-m", "hostjit", "chat", name, "--max-new-tokens=6"]
    typed = "\ufeff" + "\r\n\r\n".join(questions)
    chat = subprocess.run(command, input=typed, capture_output=True, text=True, check=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer, turns = transformers.AutoTokenizer.from_pretrained(name), []
    for question in questions:
        turns.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, return_tensors="pt"
        )
        answer = model.generate(**prompt, max_new_tokens=6)[0, prompt.input_ids.shape[1] :]
        turns.append(
            {"role": "assistant", "content": tokenizer.decode(answer, skip_special_tokens=True)}
        )
    assert chat.stdout == "".join(f"{it['content']}\n" for it in turns[1::2])
    assert chat.stderr.count("tokens/s") == 2


def test_the_kept_cache_after_padding_on_the_right(compiled, model):
    settings = {"max_new_tokens": 6, "eos_token_id": None}
    ids = compiled.generate(torch.tensor([[5, 6, 7, 8, 0]]), **settings)
    assert torch.equal(compiled.generate(ids, **settings), model.generate(ids, **settings))


def test_a_mask_is_inferred_as_transformers_does(pair):
    ids = prompts([9, 3], on_left=not pair[1].config.is_encoder_decoder)[0]
    assert torch.equal(*(it.generate(ids, max_new_tokens=8) for it in pair))


def test_a_pad_outside_the_vocabulary(compiled):
    ids, mask = prompts([4, 4, 4])
    usual, odd = (
        compiled.generate(ids, mask, eos_token_id=ENDS, pad_token_id=it) for it in (96, -1)
    )
    assert (odd == -1).any()
    assert torch.equal(odd.where(odd != -1, 96), usual)


def test_beams_that_never_end(compiled, model):
    few = {"num_return_sequences": 3, "suppress_tokens": list(range(2, 99)), "max_new_tokens": 1}
    assert_same_tokens(compiled, model, [3], num_beams=3, **few)
    with pytest.raises(hostjit.RunError, match="no beam ended"):
        compiled.generate([[5]], num_beams=2, length_penalty=-9.0, min_new_tokens=20)
    both = {"num_return_sequences": 2, "eos_token_id": None, "max_new_tokens": 1}
    assert_same_tokens(compiled, model, [3], num_beams=3, do_sample=True, top_k=1, **both)


def test_a_saved_model_is_lowered_by_the_models_names(model, saved):
    ids, precision = (
        prompts([5])[0],
        {"*": "int4", "lm_head.*": "exact", "*.mlp.*_proj.weight": "int8"},
    )
    expected = hostjit.from_transformers(model, precision=precision).logits(ids)
    # The saved model has an `f32` cache, and the other a 16-bit one.
    difference = hostjit.load(saved, precision=precision).logits(ids) - expected
    lowering = hostjit.load(saved).logits(ids) - expected
    assert difference.norm() < 0.1 * lowering.norm()
    with pytest.raises(hostjit.ProgramError, match=r"k_proj.* were saved as one matrix"):
        hostjit.load(saved, precision={"*.k_proj.*": "int8"})
