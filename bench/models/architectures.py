"""Small models of many architectures: with random weights, or the first layers of trained ones."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch
from planting import Case, cases_of
from runs import Inputs
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

WORDS = 256
TOKENS = (19, 37)
MEL_FRAMES = 64
PIXELS = 64
SOUND_SAMPLES = 8000
# Untrained norms are all ones and biases all zeros, which would hide faults in them.
VECTOR_SPREAD = 0.1


def generator_of(rng: random.Random) -> torch.Generator:
    return torch.Generator().manual_seed(rng.getrandbits(32))


def words(rng: random.Random, rows: int = 1) -> Tensor:
    return torch.randint(4, WORDS, (rows, rng.randint(*TOKENS)), generator=generator_of(rng))


def text(rng: random.Random) -> Inputs:
    return {"input_ids": words(rng)}


def translation(rng: random.Random) -> Inputs:
    return {"input_ids": words(rng), "decoder_input_ids": words(rng)}


def smooth(rng: random.Random, *shape: int) -> Tensor:
    """Neighbours are alike, as in pictures and spectra."""
    generator = generator_of(rng)
    coarse = torch.randn(1, shape[0], 8, 8, generator=generator)
    return nn.functional.interpolate(coarse, shape[1:], mode="bicubic") + 0.2 * torch.randn(shape, generator=generator)


def picture(rng: random.Random, pixels: int = PIXELS) -> Inputs:
    return {"pixel_values": smooth(rng, 3, pixels, pixels)}


def spectrum(rng: random.Random) -> Inputs:
    return {"input_features": 0.5 * smooth(rng, 1, 80, MEL_FRAMES)[0], "decoder_input_ids": words(rng)}


def sound(rng: random.Random) -> Inputs:
    time = torch.arange(SOUND_SAMPLES) / 16000
    tones = sum(
        torch.sin(2 * math.pi * rng.uniform(100, 3000) * time) * torch.sin(rng.uniform(5, 40) * time) for _ in range(4)
    )
    return {"input_values": (tones + 0.1 * torch.randn(SOUND_SAMPLES, generator=generator_of(rng)))[None]}


def untrained(kind: str, **settings: Any) -> nn.Module:
    """Matrices keep the size of their inputs, so that attention and routing are not uniform."""
    model: nn.Module = AutoModel.from_config(AutoConfig.for_model(kind, **settings))  # type: ignore[no-untyped-call, unused-ignore]
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d) and isinstance(module.weight, nn.Parameter):
            module.weight.data.normal_(std=module.weight[0].numel() ** -0.5)
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += VECTOR_SPREAD * torch.randn_like(weight)
    return model


def trained(repository: str, **settings: Any) -> nn.Module:
    model: Any = AutoModel.from_pretrained(repository, dtype=torch.float32, **settings)
    if hasattr(model.config, "vocab_size") and "wav2vec2" not in repository:
        model.resize_token_embeddings(2048)
    if "whisper" in repository:
        model.encoder.embed_positions = nn.Embedding.from_pretrained(
            model.encoder.embed_positions.weight[: MEL_FRAMES // 2]
        )  # type: ignore[no-untyped-call, unused-ignore]
        model.config.max_source_positions = MEL_FRAMES // 2
    return model  # type: ignore[no-any-return]


SIZES = {"hidden_size": 96, "intermediate_size": 192, "num_hidden_layers": 3, "num_attention_heads": 3}
TEXT = {**SIZES, "vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = {**TEXT, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
EXPERTS = {**GROUPED, "moe_intermediate_size": 64, "num_experts_per_tok": 2, "initializer_range": 0.08}
HALVES = {"vocab_size": WORDS, "d_model": 96, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2} | {
    f"{half}_{key}": value
    for half in ("encoder", "decoder")
    for key, value in {"layers": 2, "attention_heads": 3, "ffn_dim": 192}.items()
}
T5 = {"vocab_size": WORDS, "d_model": 96, "d_kv": 32, "d_ff": 192, "num_layers": 2, "num_heads": 3}
WAVES = {
    **SIZES,
    "conv_dim": (32,) * 4,
    "conv_stride": (5, 4, 4, 3),
    "conv_kernel": (10, 8, 4, 3),
    "num_conv_pos_embeddings": 16,
}
STATES = {"vocab_size": WORDS, "hidden_size": 64, "num_hidden_layers": 2, "state_size": 16}

Architecture = tuple[Callable[[], nn.Module], Callable[[random.Random], Inputs]]


def small(kind: str, inputs: Callable[[random.Random], Inputs], settings: dict[str, Any], **more: Any) -> Architecture:
    return functools.partial(untrained, kind, **settings | more), inputs


def cut(repository: str, inputs: Callable[[random.Random], Inputs], **settings: Any) -> Architecture:
    return functools.partial(trained, repository, **settings), inputs


# The model of noise was developed on these.
TUNED = {
    "llama": small("llama", text, GROUPED),
    "gemma2": small("gemma2", text, GROUPED, sliding_window=16),
    "qwen3_moe": small("qwen3_moe", text, EXPERTS, num_experts=8),
    "mixtral": small("mixtral", text, EXPERTS, num_local_experts=8),
    "bert": small("bert", text, TEXT),
    "t5": small("t5", translation, T5),
    "vit": small("vit", picture, SIZES, image_size=PIXELS, patch_size=12),
    "resnet": small("resnet", picture, {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [1, 2]}),
    "wav2vec2": small("wav2vec2", sound, WAVES),
    "mamba": small("mamba", text, STATES),
}
TUNED_TRAINED = {
    "minilm": cut("sentence-transformers/all-MiniLM-L6-v2", text, num_hidden_layers=3),
    "whisper": cut("openai/whisper-tiny", spectrum, encoder_layers=2, decoder_layers=2),
}
# These were first run once it was finished.
HELD_OUT = {
    "gpt_neox": small("gpt_neox", text, TEXT),
    "bloom": small("bloom", text, {"vocab_size": WORDS, "hidden_size": 96, "n_layer": 3, "n_head": 3}),
    "olmoe": small("olmoe", text, {**TEXT, "num_experts": 8, "num_experts_per_tok": 2, "initializer_range": 0.08}),
    "modernbert": small("modernbert", text, TEXT, local_attention=16, cls_token_id=1, sep_token_id=2),
    "bart": small("bart", translation, HALVES),
    "swin": small(
        "swin", picture, {"image_size": PIXELS, "embed_dim": 32, "depths": [2, 1], "num_heads": [2, 4]}, window_size=4
    ),
    "convnext": small(
        "convnext", picture, {"num_stages": 2, "hidden_sizes": [32, 64], "depths": [1, 2]}, layer_scale_init_value=0.5
    ),
    "hubert": small("hubert", sound, WAVES, do_stable_layer_norm=True, feat_extract_norm="layer"),
    "mamba2": small("mamba2", text, STATES, num_heads=4, head_dim=32, n_groups=1, chunk_size=16),
}
HELD_OUT_TRAINED = {
    "t5_small": cut("google-t5/t5-small", translation, num_layers=2, num_decoder_layers=2),
    "dinov2": cut(
        "facebook/dinov2-small",
        functools.partial(picture, pixels=70),
        num_hidden_layers=3,
        out_features=["stage3"],
        out_indices=[3],
    ),
}
ARCHITECTURES = TUNED | TUNED_TRAINED | HELD_OUT | HELD_OUT_TRAINED


def cases(name: str, seed: int, device: str = "cpu", wanted: str = "") -> Iterator[Case]:
    build, inputs = ARCHITECTURES[name]
    torch.manual_seed(seed)

    def on_device(rng: random.Random) -> Inputs:
        return {key: value.to(device) for key, value in inputs(rng).items()}

    return cases_of(name, build().to(device), on_device, seed, wanted)
