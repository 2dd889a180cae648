"""Cases from small models of many architectures, built from transformers' configurations with random weights."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from cases import Answer, CaseFolder
from hooks import DTYPES, Subject, faulty_runs, is_right, trace
from miscomputations import miscomputed_runs
from torch import nn
from trained import Inputs, forward

# Each draw of weights and input is run at three precisions.
DRAWS = 8
FAULTS_OF_EACH_CATALOGUE = 12
LAYER_COUNTS = (4, 5, 6)
WIDTH = 128
HEADS = 4
HEAD_WIDTH = WIDTH // HEADS
MLP_WIDTH = 256
VOCABULARY = 320
FEWEST_TOKENS, MOST_TOKENS = 24, 64
# Lower ids are padding and other special tokens.
FIRST_ORDINARY_TOKEN = 4
IMAGE_SIDE = 48
# A matrix multiplies its input's size by this, so attention's scores spread by about 1.5 and are far from uniform.
MATRIX_GAIN = 1.2
NORM_WEIGHT_SPREAD = 0.25
BIAS_SPREAD = 0.1

Settings = dict[str, Any]


def tokens(rng: np.random.Generator) -> Inputs:
    length = rng.integers(FEWEST_TOKENS, MOST_TOKENS + 1)
    return {"input_ids": torch.from_numpy(rng.integers(FIRST_ORDINARY_TOKEN, VOCABULARY, (1, length)))}


def token_pair(rng: np.random.Generator) -> Inputs:
    return tokens(rng) | {"decoder_input_ids": tokens(rng)["input_ids"]}


def image(rng: np.random.Generator) -> Inputs:
    return {"pixel_values": torch.from_numpy(rng.normal(size=(1, 3, IMAGE_SIDE, IMAGE_SIDE))).float()}


def stack(**settings: Any) -> Callable[[int], Settings]:
    """The settings that most architectures share, for a number of layers."""
    shared = {"hidden_size": WIDTH, "num_attention_heads": HEADS, "intermediate_size": MLP_WIDTH}
    return lambda layers: shared | {"num_hidden_layers": layers} | settings


def t5(layers: int) -> Settings:
    sizes = {"d_model": WIDTH, "d_kv": HEAD_WIDTH, "d_ff": MLP_WIDTH, "num_heads": HEADS}
    return sizes | {"num_layers": layers // 2, "num_decoder_layers": layers - layers // 2}


def bart(layers: int) -> Settings:
    settings = {"d_model": WIDTH, "encoder_layers": layers // 2, "decoder_layers": layers - layers // 2}
    for side in ("encoder", "decoder"):
        settings |= {f"{side}_attention_heads": HEADS, f"{side}_ffn_dim": MLP_WIDTH}
    return settings


def convnext(layers: int) -> Settings:
    stages = {"num_stages": 2, "depths": [2, layers - 2], "hidden_sizes": [WIDTH // 2, WIDTH]}
    # The default scale, 1e-6, would switch every block off.
    return stages | {"layer_scale_init_value": 0.5}


def swin(layers: int) -> Settings:
    stages = {"depths": [2, layers - 2], "embed_dim": WIDTH // 2, "num_heads": [HEADS // 2, HEADS]}
    return stages | {"image_size": IMAGE_SIDE, "window_size": 3, "mlp_ratio": 2.0}


@dataclass(frozen=True)
class Architecture:
    settings: Callable[[int], Settings]
    inputs: Callable[[np.random.Generator], Inputs] = tokens
    loader: str = "AutoModelForCausalLM"
    keeps_own_matrices: bool = False
    widest: torch.dtype = torch.float64


GROUPED = {"num_key_value_heads": HEADS // 2}
EXPERTS = GROUPED | {"num_experts_per_tok": 2}
# The grouped product that runs the experts has no f64 kernel.
WIDEST_FOR_EXPERTS = torch.float32

# By transformers' name for the model type.
ARCHITECTURES = {
    "llama": Architecture(stack(**GROUPED)),
    "gpt_neox": Architecture(stack()),
    "gemma2": Architecture(stack(**GROUPED, head_dim=HEAD_WIDTH, query_pre_attn_scalar=HEAD_WIDTH, sliding_window=16)),
    "bert": Architecture(stack(), loader="AutoModel"),
    # T5 does not scale its scores, and its own initialisation makes up for that.
    "t5": Architecture(t5, token_pair, "AutoModel", keeps_own_matrices=True),
    "vit": Architecture(stack(image_size=IMAGE_SIDE, patch_size=8), image, "AutoModel"),
    "convnext": Architecture(convnext, image, "AutoModel"),
    "mamba": Architecture(lambda layers: {"hidden_size": WIDTH, "num_hidden_layers": layers}),
    "qwen2_moe": Architecture(
        stack(**EXPERTS, num_experts=8, moe_intermediate_size=WIDTH, shared_expert_intermediate_size=WIDTH),
        widest=WIDEST_FOR_EXPERTS,
    ),
    "opt": Architecture(stack(ffn_dim=MLP_WIDTH, word_embed_proj_dim=WIDTH)),
    "phi": Architecture(stack()),
    "falcon": Architecture(stack(ffn_hidden_size=MLP_WIDTH)),
    "olmo2": Architecture(stack(**GROUPED)),
    "bart": Architecture(bart, token_pair, "AutoModel"),
    "swin": Architecture(swin, image, "AutoModel"),
    "deberta-v2": Architecture(
        stack(relative_attention=True, pos_att_type=["p2c", "c2p"], position_buckets=32), loader="AutoModel"
    ),
    "granitemoe": Architecture(
        stack(**EXPERTS, num_local_experts=8, attention_multiplier=HEAD_WIDTH**-0.5), widest=WIDEST_FOR_EXPERTS
    ),
    # With rescale_every, RWKV changes its weights when it first runs.
    "rwkv": Architecture(stack(rescale_every=0)),
}


def randomise(model: nn.Module, architecture: Architecture) -> None:
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d) and not architecture.keeps_own_matrices:
            module.weight.normal_(0, MATRIX_GAIN * module.weight[0].numel() ** -0.5)
        for name, parameter in module.named_parameters(recurse=False):
            if name == "bias":
                parameter.add_(BIAS_SPREAD * torch.randn_like(parameter))
            elif name == "weight" and "Norm" in type(module).__name__:
                parameter.add_(NORM_WEIGHT_SPREAD * torch.randn_like(parameter))


def build(name: str, eager: bool, rng: np.random.Generator) -> Any:
    """Without `eager`, attention is the architecture's default, which is sdpa wherever that is supported."""
    architecture = ARCHITECTURES[name]
    torch.manual_seed(int(rng.integers(2**32)))
    settings = architecture.settings(int(rng.choice(LAYER_COUNTS)))
    settings |= {"vocab_size": VOCABULARY, "initializer_range": WIDTH**-0.5}
    config = transformers.AutoConfig.for_model(name, **settings)
    model = getattr(transformers, architecture.loader).from_config(
        config, attn_implementation="eager" if eager else None
    )
    randomise(model.eval().requires_grad_(False), architecture)
    # A checkpoint published in bf16 loses nothing when the engine loads it.
    if rng.random() < 0.5:
        return with_weights_in(with_weights_in(model, torch.bfloat16), torch.float32)
    return model


def with_weights_in(model: nn.Module, dtype: torch.dtype) -> nn.Module:
    """A copy whose buffers, such as rotary frequencies, stay f32, as they do when a checkpoint is loaded."""
    weights = {id(weight): nn.Parameter(weight.to(dtype), requires_grad=False) for weight in model.parameters()}
    return copy.deepcopy(model, weights)


def clean_subjects(name: str, rng: np.random.Generator) -> Iterator[Subject]:
    for draw in range(DRAWS):
        model = build(name, draw % 2 == 1, rng)
        job = forward(ARCHITECTURES[name].inputs(rng))
        reference = trace(with_weights_in(model, ARCHITECTURES[name].widest), job)
        for precision, dtype in DTYPES.items():
            narrow = with_weights_in(model, dtype)
            clean = trace(narrow, job)
            if is_right(reference, clean):
                yield Subject(precision, narrow, job, reference, clean)


def write_untrained(name: str, folder: CaseFolder, rng: np.random.Generator) -> None:
    subjects = list(clean_subjects(name, rng))
    for subject in subjects:
        folder.add(subject.reference, subject.clean, Answer(subject.precision))
    faults = (runs(subjects, FAULTS_OF_EACH_CATALOGUE, rng) for runs in (miscomputed_runs, faulty_runs))
    for subject, run, answer in itertools.chain.from_iterable(faults):
        folder.add(subject.reference, run, answer)
