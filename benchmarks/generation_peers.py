"""llama.cpp and CTranslate2, each given a model of Transformers' in its own format."""

import ctypes
from pathlib import Path

import numpy as np
import torch

LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def write_gguf(model: torch.nn.Module, path: Path) -> None:
    """A Llama, in `f16`."""
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    tensors = {
        "token_embd": model.model.embed_tokens.weight,
        "output_norm": model.model.norm.weight,
    }
    if not config.tie_word_embeddings:
        tensors["output"] = model.lm_head.weight
    for index, layer in enumerate(model.model.layers):
        for ours, theirs in LAYER_NAMES.items():
            weight = layer.get_submodule(ours).weight
            if theirs in ("attn_q", "attn_k"):
                # llama.cpp rotates neighbours, where Transformers pairs the two halves of a head.
                weight = (
                    weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
                )
            tensors[f"blk.{index}.{theirs}"] = weight
    for name, it in tensors.items():
        writer.add_tensor(
            f"{name}.weight", (it.half() if it.ndim > 1 else it.float()).detach().numpy()
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize_gguf(source: Path, kind: str) -> Path:
    import llama_cpp

    path = source.with_name(f"{kind}.gguf")
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    llama_cpp._logger.set_verbose(False)
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(settings)):
        raise RuntimeError(f"llama.cpp cannot make {kind}")
    return path


class LlamaCpp:
    def __init__(self, path: Path, threads: int, flash: bool, all_logits: bool = False) -> None:
        import llama_cpp

        self.library = llama_cpp
        self.model = llama_cpp.Llama(
            str(path),
            n_ctx=512 if all_logits else 2304,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=flash,
            logits_all=all_logits,
            verbose=False,
        )

    def generate(self, ids: np.ndarray, count: int, cached: int = 0) -> None:
        """Greedily, with the first `cached` tokens as it has them already."""
        self.model.n_tokens = cached
        tokens = ids[0, cached:].tolist()
        for _ in range(count):
            self.model.eval(tokens)
            logits = self.library.llama_get_logits_ith(self.model.ctx, -1)
            tokens = [int(np.ctypeslib.as_array(logits, (self.model.n_vocab(),)).argmax())]

    def logits(self, ids: np.ndarray) -> np.ndarray:
        self.model.reset()
        self.model.eval(ids[0].tolist())
        return self.model.scores[None, : ids.shape[1]].copy()


def convert_for_ctranslate2(name: str, folder: Path) -> None:
    import ctranslate2

    ctranslate2.converters.TransformersConverter(name).convert(str(folder), force=True)


def translator(folder: Path, precision: str, threads: int):
    import ctranslate2

    kind = {"exact": "float32", "int8": "int8_float32"}[precision]
    return ctranslate2.Translator(str(folder), compute_type=kind, intra_threads=threads)
