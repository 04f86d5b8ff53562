"""`accelerate`, on Sentence Transformers, pipelines and bare encoders."""

import copy

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import hostjit
from front_ends import counting, error


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
TEXTS = ["a b", "c " * 60, "d", "e f g h " * 5, "h a", "b b c"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("bert")
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=len(WORDS), num_hidden_layers=1, num_labels=1, initializer_range=0.1, **sizes
    )
    transformers.BertForSequenceClassification(config).save_pretrained(path)
    transformers.BertTokenizer({it: at for at, it in enumerate(WORDS)}).save_pretrained(path)
    return str(path)


def encoder(folder):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(folder, device="cpu"), lambda it, texts: it.encode(texts)


def reranker(folder):
    from sentence_transformers import CrossEncoder

    return CrossEncoder(folder, device="cpu"), lambda it, texts: it.predict(
        [("a", x) for x in texts]
    )


def classifier(folder):
    return (
        transformers.pipeline("text-classification", folder, device="cpu"),
        lambda it, texts: np.array([each["score"] for each in it(texts, batch_size=8)]),
    )


@pytest.mark.parametrize(
    ("make", "precision", "skip_padding"),
    [
        (encoder, "exact", True),
        (encoder, "int8", False),
        (reranker, "int8", True),
        (classifier, "bf16", False),
    ],
)
def test_one_line_compiles_once_for_all_sizes(folder, make, precision, skip_padding):
    plain, run = make(folder)
    fast, bound = copy.deepcopy(plain), 1e-5 if precision == "exact" else 0.03
    with counting() as made:
        assert hostjit.accelerate(fast, precision=precision, skip_padding=skip_padding) is fast
        for texts in (TEXTS[:1], TEXTS, TEXTS[2:4]):
            assert error(run(fast, texts), run(plain, texts)) < bound
    assert (made["compilations"], made["fallbacks"]) == (1, 0)
    assert made["native_calls"] > 3 if skip_padding else made["native_calls"] == 3


def test_accelerate_refuses_what_it_cannot_run(folder):
    with pytest.raises(hostjit.ProgramError, match="no Transformers model in a Linear"):
        hostjit.accelerate(nn.Linear(2, 2))
    model = hostjit.accelerate(transformers.AutoModel.from_pretrained(folder)).train()
    with pytest.raises(hostjit.ArgumentError, match="for inference"):
        model(torch.tensor([[2, 5, 3]]))


def test_accelerate_runs_hooks_once_and_skips_no_padding_beside_a_loss(folder):
    plain = transformers.BertForTokenClassification.from_pretrained(
        folder, num_labels=3, ignore_mismatched_sizes=True
    )
    plain.register_forward_hook(lambda _, __, output: {**output, "logits": 2 * output.logits})
    fast = hostjit.accelerate(copy.deepcopy(plain), skip_padding=True)
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS, padding=True, return_tensors="pt"
    )
    more = {"labels": batch.input_ids % 3, "position_ids": torch.arange(62)[None]}
    for names in (["labels"], ["position_ids"]):
        given = {**batch, **{it: more[it] for it in names}}
        torch.testing.assert_close(fast(**given), plain(**given))


def test_accelerate_takes_sound():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "conv_dim": [8] * 7}
    config = transformers.Wav2Vec2Config(num_hidden_layers=1, num_attention_heads=2, **sizes)
    plain = transformers.Wav2Vec2ForCTC(config).eval()
    fast = hostjit.accelerate(copy.deepcopy(plain))
    for sound in (torch.randn(1, 4000), torch.randn(3, 5000)):
        assert error(fast(sound).logits, plain(sound).logits) < 1e-4
