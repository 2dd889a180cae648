"""Converts a Hugging Face Llama folder with a byte-level BPE tokenizer to GGUF.

Reading and writing are two steps, so that a bug can be planted in between.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import load_file

LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
FORMATS = ("f32", "f16", "bf16")
# The format requires one. Any length that holds the prompt will do.
CONTEXT_LENGTH = 2048


@dataclass
class Port:
    """All that goes into the GGUF file. Weights are f32, under GGUF's names less `.weight`."""

    weights: dict[str, np.ndarray]
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    rope_theta: float
    epsilon: float
    tokens: list[str]
    merges: list[str]
    special: set[int]
    begin_token: int
    end_token: int

    def copy(self) -> Port:
        """Shares the arrays: replace a weight, and do not change it in place."""
        return replace(self, weights=dict(self.weights))


def rotary_order(rows: int, head_size: int) -> np.ndarray:
    """For each GGUF row of Q or K, the Hugging Face row. One rotates (i, i + half), the other (2i, 2i + 1)."""
    row = np.arange(rows)
    inside = row % head_size
    return row - inside + inside // 2 + inside % 2 * (head_size // 2)


def read_port(folder: Path) -> Port:
    config = json.loads((folder / "config.json").read_text())
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    source = {name: weight.astype(np.float32) for name, weight in load_file(folder / "model.safetensors").items()}
    head_size = config["hidden_size"] // config["num_attention_heads"]

    weights = {"token_embd": source["model.embed_tokens.weight"], "output_norm": source["model.norm.weight"]}
    if "lm_head.weight" in source:
        weights["output"] = source["lm_head.weight"]
    for layer in range(config["num_hidden_layers"]):
        for ours, theirs in LAYER_NAMES.items():
            weight = source[f"model.layers.{layer}.{theirs}.weight"]
            if ours in ("attn_q", "attn_k"):
                weight = weight[rotary_order(len(weight), head_size)]
            weights[f"blk.{layer}.{ours}"] = weight

    vocabulary = tokenizer["model"]["vocab"]
    return Port(
        weights=weights,
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        kv_heads=config["num_key_value_heads"],
        head_size=head_size,
        rope_theta=(config.get("rope_parameters") or config)["rope_theta"],
        epsilon=config["rms_norm_eps"],
        tokens=sorted(vocabulary, key=vocabulary.get),
        merges=[pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]],
        special={token["id"] for token in tokenizer["added_tokens"]},
        begin_token=config["bos_token_id"],
        end_token=config["eos_token_id"],
    )


def write_gguf(port: Port, path: Path, form: str) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(port.layers)
    writer.add_context_length(CONTEXT_LENGTH)
    writer.add_embedding_length(port.weights["token_embd"].shape[1])
    writer.add_feed_forward_length(len(port.weights["blk.0.ffn_up"]))
    writer.add_head_count(port.heads)
    writer.add_head_count_kv(port.kv_heads)
    writer.add_rope_dimension_count(port.head_size)
    writer.add_rope_freq_base(port.rope_theta)
    writer.add_layer_norm_rms_eps(port.epsilon)

    kinds = [gguf.TokenType.CONTROL if i in port.special else gguf.TokenType.NORMAL for i in range(len(port.tokens))]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(port.tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges(port.merges)
    writer.add_bos_token_id(port.begin_token)
    writer.add_eos_token_id(port.end_token)
    writer.add_add_bos_token(False)

    for name, weight in port.weights.items():
        kind = gguf.GGMLQuantizationType[form.upper() if weight.ndim == 2 else "F32"]
        stored = gguf.quants.quantize(np.ascontiguousarray(weight, np.float32), kind)
        writer.add_tensor(f"{name}.weight", stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
