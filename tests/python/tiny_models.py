"""Small random models of any architecture of Transformers', and a comparison with `generate`."""

import numpy as np
import torch
import transformers

VOCABULARY = 97
SIZES = {
    VOCABULARY: "vocab_size decoder_vocab_size vocab_size_per_layer_input",
    64: "hidden_size d_model n_embd word_embed_proj_dim dim",
    96: "intermediate_size d_ff ffn_dim n_inner encoder_ffn_dim "
    "decoder_ffn_dim moe_intermediate_size dff",
    2: "num_hidden_layers num_layers n_layer n_layers num_decoder_layers "
    "encoder_layers decoder_layers "
    "num_key_value_heads num_experts_per_tok",
    4: "num_attention_heads num_heads n_head n_heads "
    "encoder_attention_heads decoder_attention_heads "
    "num_experts num_local_experts n_routed_experts",
    16: "head_dim d_kv",
    8: "rotary_dim",
    400: "max_position_embeddings n_positions max_seq_len original_max_position_embeddings",
    0.2: "initializer_range init_std",
}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def tiny(kind, **changes):
    usual = transformers.AutoConfig.for_model(kind)
    known = usual.to_dict()
    sizes = {name: size for size, names in SIZES.items() for name in names.split() if name in known}
    if known.get("sliding_window"):
        sizes["sliding_window"] = 5
    if usual.is_encoder_decoder:
        sizes["decoder_start_token_id"] = 0
    config = transformers.AutoConfig.for_model(kind, **{**sizes, **TOKENS, **changes})
    torch.manual_seed(0)
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def prompts(lengths, seed=0, on_left=True):
    """Ids and their mask."""
    width = max(lengths)
    ids = torch.from_numpy(
        np.random.default_rng(seed).integers(3, VOCABULARY, (len(lengths), width))
    )
    mask = torch.arange(width) < torch.tensor(lengths)[:, None]
    mask = (mask.flip(1) if on_left else mask).long()
    return ids * mask, mask


def assert_same_tokens(compiled, model, lengths, **settings):
    ids, mask = prompts(lengths, on_left=not model.config.is_encoder_decoder)
    settings = {"attention_mask": mask, "max_new_tokens": 10, **settings}
    result = compiled.generate(ids, **settings)
    assert result.tolist() == model.generate(ids, **settings).tolist()
    return result


@torch.no_grad()
def assert_generates_alike(compiled, model):
    """The long prompt takes two chunks."""
    for lengths in ([1], [9, 4, 1], [140]):
        assert_same_tokens(compiled, model, lengths)
    assert_same_tokens(compiled, model, [6, 3], num_beams=3)
    ids, _ = prompts([135, 135])
    more = {"decoder_input_ids": ids[:, :7].clone()} if model.config.is_encoder_decoder else {}
    expected = model(ids, **more).logits
    torch.testing.assert_close(
        compiled.logits(ids, **more), expected, rtol=0, atol=2e-4 * float(expected.abs().max())
    )
