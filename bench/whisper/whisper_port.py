"""Writes a Hugging Face Whisper model in whisper.cpp's own file format, with f16 matrices."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any

import numpy as np

MAGIC = 0x67676D6C
F32, F16 = 0, 1
# Applied in this order to Hugging Face's names.
RENAMED = {
    "layers.": "blocks.",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}


def integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def token_bytes(tokenizer: Any) -> list[bytes]:
    """The ordinary tokens. Byte-level BPE shows each unprintable byte as a character from U+0100 on."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(0x100) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable} | {chr(0x100 + i): byte for i, byte in enumerate(others)}
    tokens = tokenizer.convert_ids_to_tokens(range(tokenizer.eos_token_id))
    return [bytes(byte_of[letter] for letter in token) for token in tokens]


def weights_of(model: Any) -> dict[str, np.ndarray]:
    """Under whisper.cpp's names."""
    weights = {}
    for name, weight in model.model.state_dict().items():
        for theirs, ours in RENAMED.items():
            name = name.replace(theirs, ours)
        weights[name] = weight.numpy()
    return weights


def weight_bytes(name: str, weight: np.ndarray) -> bytes:
    is_matrix = weight.ndim > 1 and name.endswith(".weight")
    if ".conv" in name and name.endswith(".bias"):
        weight = weight[:, None]
    header = integers(weight.ndim, len(name), F16 if is_matrix else F32, *reversed(weight.shape))
    return header + name.encode() + weight.astype("<f2" if is_matrix else "<f4").tobytes()


def write_model(path: Path, config: Any, processor: Any, weights: dict[str, np.ndarray]) -> None:
    encoder = config.max_source_positions, config.d_model, config.encoder_attention_heads, config.encoder_layers
    decoder = config.max_target_positions, config.d_model, config.decoder_attention_heads, config.decoder_layers
    filters = processor.feature_extractor.mel_filters.T.astype("<f4")
    tokens = token_bytes(processor.tokenizer)
    with path.open("wb") as file:
        file.write(integers(MAGIC, config.vocab_size, *encoder, *decoder, config.num_mel_bins, F16))
        file.write(integers(*filters.shape) + filters.tobytes())
        file.write(integers(len(tokens)) + b"".join(integers(len(token)) + token for token in tokens))
        file.writelines(weight_bytes(name, weight) for name, weight in weights.items())
