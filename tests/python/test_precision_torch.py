"""`precision=` through PyTorch's front ends, torchao's models, and `accelerate`."""

import copy

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torchao import quantization as ao

import hostjit


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def error(got, wanted):
    got, wanted = torch.as_tensor(got).float(), torch.as_tensor(wanted).float()
    return ((got - wanted).norm() / wanted.norm()).item()


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(320, 128), nn.Linear(128, 128, bias=False)
        self.lm_head = nn.Linear(128, 320, bias=False)
        self.lm_head.weight = self.embed.weight

    def forward(self, ids):
        return self.lm_head(self.mix(self.embed(ids)))


IDS = torch.tensor([[0, 319, 17]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tied_table_is_quantised_once_and_goes_by_either_name(dtype):
    model = Tied().to(dtype)
    for name in ("embed.*", "lm_head.*"):
        compiled = hostjit.from_torch(model, (IDS,), precision={name: "int8"})
        assert compiled(IDS).dtype == dtype and 0.002 < error(compiled(IDS), model(IDS)) < 0.02
        assert compiled.stats()["weight_bytes"] == 320 * (128 + 4) + model.mix.weight.nbytes
    with pytest.raises(hostjit.ProgramError, match="matches the name of no weight"):
        hostjit.from_torch(model, (IDS,), precision={"head.*": "int8"})


def test_a_convolution_is_lowered():
    model, x = nn.Conv2d(16, 32, 3, padding=1), torch.randn(2, 16, 9, 9)
    assert 0.002 < error(hostjit.from_torch(model, (x,), precision="int8")(x), model(x)) < 0.02


def test_the_backend_needs_freeze_and_takes_rules():
    def compiled(**options):
        torch.compiler.reset()
        return torch.compile(model, backend="hostjit", options=options)

    model = Tied()
    for precision in ("int8", {"*": "int8", "mix.weight": "int4"}):
        ours = compiled(freeze=True, precision=precision)
        for ids in (IDS, IDS[:, :2], IDS[:, :1]):
            wanted = hostjit.from_torch(model, (ids,), precision=precision)(ids)
            assert error(ours(ids), wanted) < 1e-3 < error(ours(ids), model(ids))
    with pytest.raises(Exception, match="needs the option freeze"):
        compiled(precision="int8")(IDS)
    with pytest.raises(hostjit.ProgramError, match="matches the name of no weight"):
        compiled(freeze=True, precision={"head.*": "int8"})(IDS)


def test_a_report_takes_a_module():
    model = Tied()
    report = hostjit.compare_precision(hostjit.from_torch(model, (IDS,)), "int4", ids=IDS)
    lowered = hostjit.from_torch(model, (IDS,), precision="int4")
    assert report.overall == pytest.approx(error(lowered(IDS), model(IDS)), rel=0.01)
    assert next(iter(report.layers)) == "mix.weight" and len(report.layers) == 2


ASYMMETRIC = ao.MappingType.ASYMMETRIC
CONFIGURATIONS = [
    (ao.Int8WeightOnlyConfig(), 0.28),
    (ao.Int8DynamicActivationInt8WeightConfig(), 0.28),
    (ao.IntxWeightOnlyConfig(torch.int4, ao.granularity.PerGroup(32), ASYMMETRIC), 0.18),
    (ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.granularity.PerGroup(64)), 0.17),
]


@pytest.mark.parametrize(("configuration", "share"), CONFIGURATIONS)
def test_torchao_keeps_its_codes(configuration, share):
    model = nn.Sequential(nn.Linear(320, 90))
    ao.quantize_(model, configuration)
    weight, x = model[0].weight, torch.eye(320)
    compiled = hostjit.from_torch(model, (x,))
    assert model[0].weight is weight and list(model.state_dict()) == ["0.weight", "0.bias"]
    torch.testing.assert_close(compiled(x), weight.dequantize().T + model[0].bias)
    x = torch.randn(320, 320)
    assert error(compiled(x), model(x)) < 0.015
    assert compiled.stats()["weight_bytes"] < share * 4 * 96 * 320


def test_a_dynamic_module_of_torch_ao_is_pointed_to_precision():
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 8)))
    with pytest.raises(hostjit.ProgramError, match='precision="int8"'):
        hostjit.from_torch(model, (torch.ones(2, 8),))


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
    fast, before = copy.deepcopy(plain), hostjit.counts()
    assert hostjit.accelerate(fast, precision=precision, skip_padding=skip_padding) is fast
    for texts in (TEXTS[:1], TEXTS, TEXTS[2:4]):
        assert error(run(fast, texts), run(plain, texts)) < (1e-5 if precision == "exact" else 0.03)
    made = {name: it - before[name] for name, it in hostjit.counts().items()}
    assert (made["compilations"], made["fallbacks"]) == (1, 0)
    assert made["native_calls"] > 3 if skip_padding else made["native_calls"] == 3


def test_accelerate_refuses_what_it_cannot_run(folder):
    with pytest.raises(hostjit.ProgramError, match="no Transformers model in a Linear"):
        hostjit.accelerate(nn.Linear(2, 2))
    model = hostjit.accelerate(transformers.AutoModel.from_pretrained(folder)).train()
    with pytest.raises(hostjit.ArgumentError, match="for inference"):
        model(IDS % 13)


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


def test_an_einsum_by_a_weight_is_lowered():
    class Mix(nn.Linear):
        def forward(self, x):
            return torch.einsum("bld,ed->ble", x, self.weight)

    model, x = Mix(128, 64), torch.randn(2, 3, 128)
    assert 0.002 < error(hostjit.from_torch(model, (x,), precision="int8")(x), model(x)) < 0.02


def test_the_backend_refuses_a_nan_by_the_parameters_name():
    model = Tied()
    model.mix.weight[0, 0] = torch.nan
    with pytest.raises(hostjit.ProgramError, match=r'"mix\.weight" holds NaN'):
        torch.compile(model, backend="hostjit", options={"freeze": True, "precision": "int8"})(IDS)
