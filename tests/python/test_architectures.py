"""Small configurations of the models in real_models.py and of others, with random weights."""

import pytest
import timm
import torch
import transformers

import hostjit
import real_models
from workloads import Function

WIDTHS = {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 48}
LAYER = WIDTHS | {"num_hidden_layers": 1, "initializer_range": 0.2}
TEXT = LAYER | {"vocab_size": 50, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
PATCHES = LAYER | {"image_size": 16, "patch_size": 8}
BOTH_HALVES = {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()
} | {"d_model": 32, "vocab_size": 50, "init_std": 0.2, "pad_token_id": 1}
T5 = {"vocab_size": 50, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}
WHISPER = BOTH_HALVES | {"num_mel_bins": 8, "max_source_positions": 10}
WAV2VEC2 = LAYER | {
    "conv_dim": (8, 8),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}


def text():
    mask = torch.arange(7) < torch.tensor([[7], [4]])
    ids = torch.where(mask, torch.randint(3, 50, (2, 7)), 1)
    return {"input_ids": ids, "attention_mask": mask.long()}


def begun():
    return {"decoder_input_ids": torch.randint(3, 50, (2, 5))}


def translation():
    return text() | begun()


def image(size=16):
    return {"pixel_values": torch.randn(2, 3, size, size)}


def spectrogram():
    return {"input_features": torch.randn(2, 8, 20)} | begun()


def hugging_face(head, kind, settings, inputs):
    def build():
        config = transformers.AutoConfig.for_model(kind, **settings)
        return getattr(transformers, f"AutoModel{head}").from_config(config), inputs()

    return build


def from_timm(name, **settings):
    def build():
        return timm.create_model(name, num_classes=5, **settings), {"x": torch.randn(2, 3, 32, 32)}

    return build


PUBLISHED = {
    "minilm": hugging_face("", "bert", TEXT, text),
    "reranker": hugging_face("ForSequenceClassification", "bert", TEXT, text),
    "bert": hugging_face("ForMaskedLM", "bert", TEXT, text),
    "gpt2": hugging_face("ForCausalLM", "gpt2", TEXT, text),
    "t5": hugging_face("ForSeq2SeqLM", "t5", T5, translation),
    "vit": hugging_face("ForImageClassification", "vit", PATCHES, image),
    "resnet": from_timm("resnet18", layers=(1, 1, 1, 1), channels=(8, 8, 16, 16)),
    "whisper": hugging_face("ForSpeechSeq2Seq", "whisper", WHISPER, spectrogram),
    "llama": hugging_face("ForCausalLM", "llama", GROUPED, text),
}
OTHERS = {
    "roberta": hugging_face("", "roberta", TEXT, text),
    "distilbert": hugging_face("", "distilbert", TEXT | {"hidden_dim": 48}, text),
    "mpnet": hugging_face("", "mpnet", TEXT, text),
    "bart": hugging_face("ForSeq2SeqLM", "bart", BOTH_HALVES, translation),
    "qwen2": hugging_face("ForCausalLM", "qwen2", GROUPED, text),
    "mistral": hugging_face("ForCausalLM", "mistral", GROUPED | {"sliding_window": 3}, text),
    # A larger image than configured has the positions interpolated.
    "dinov2": hugging_face("", "dinov2", PATCHES, lambda: image(24)),
    "convnext": from_timm("convnext_atto", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16)),
    "mobilenet": from_timm("mobilenetv3_small_050"),
    "wav2vec2": hugging_face(
        "ForCTC", "wav2vec2", WAV2VEC2, lambda: {"input_values": torch.randn(2, 200)}
    ),
}


def build_randomly(build):
    torch.manual_seed(0)
    model, inputs = build()
    # Fresh models have zeros and ones in their biases and norms, which would hide a mix-up.
    for tensor in model.state_dict().values():
        if tensor.ndim == 1 and tensor.is_floating_point():
            tensor += torch.rand_like(tensor) / 4
    return model.eval(), inputs


def assert_agrees(front_end, build):
    assert real_models.compare(front_end, *build_randomly(build)) <= real_models.TOLERANCE


@pytest.mark.parametrize("front_end", real_models.FRONT_ENDS)
@pytest.mark.parametrize("name", PUBLISHED)
def test_the_published_models(name, front_end):
    assert_agrees(front_end, PUBLISHED[name])


@pytest.mark.parametrize("front_end", real_models.FRONT_ENDS)
@pytest.mark.parametrize("name", OTHERS)
def test_other_models(name, front_end):
    assert_agrees(front_end, OTHERS[name])


@pytest.mark.parametrize("name", ["bert", "llama", "resnet"])
def test_gradients_of_a_training_step(name):
    def gradients(run):
        output = run(**inputs)
        logits = getattr(output, "logits", output).flatten(0, -2)
        loss = torch.nn.functional.cross_entropy(logits, torch.arange(len(logits)) % 5)
        return torch.cat([it.flatten() for it in torch.autograd.grad(loss, [*model.parameters()])])

    model, inputs = build_randomly(PUBLISHED[name])
    # Batch norm trains. Dropout does not, as PyTorch draws the random numbers.
    model.train(name == "resnet")
    result = gradients(real_models.through_backend(model, inputs))
    assert real_models.largest_difference(result, gradients(model)) <= real_models.TOLERANCE


@pytest.mark.parametrize("front_end", real_models.FRONT_ENDS)
def test_weights_that_a_checkpoint_left_misaligned(front_end):
    def misaligned(tensor):
        data = bytearray(1) + tensor.numpy().tobytes()
        return torch.frombuffer(data, dtype=tensor.dtype, offset=1).view(tensor.shape)

    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3)).eval()
    model.load_state_dict(
        {name: misaligned(it) for name, it in model.state_dict().items()}, assign=True
    )
    assert (
        real_models.compare(front_end, model, {"input": torch.randn(2, 4)}) <= real_models.TOLERANCE
    )


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN])
def test_recurrent_modules(kind):
    torch.manual_seed(0)
    module, x = kind(5, 7, num_layers=2, bidirectional=True).eval(), torch.randn(4, 3, 5)
    with torch.no_grad():
        torch.testing.assert_close(hostjit.from_torch(module, (x,))(x), module(x))
    assert torch.backends.mkldnn.enabled


def test_a_result_is_judged_against_eagers_own_rounding():
    model, x = Function(lambda x: x + 1e4 - 1e4), torch.linspace(0, 1, 100)
    model.forward = model.function
    assert real_models.judge(x, model, {"x": x})[0]
    assert not real_models.judge(x + 0.01, model, {"x": x})[0]
    assert not real_models.judge(x / 0, model, {"x": x})[0]
