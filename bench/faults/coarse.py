"""Right runs in which some operands are quantised. Undeclared they may be undecided, and they are never a fault."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from cases import Answer, CaseFolder
from hooks import DTYPES, Job, is_matmul, trace
from torch import Tensor, nn
from trained import MODELS, forward
from untrained import ARCHITECTURES, build, with_weights_in

TRAINED = ("smollm2", "distilgpt2", "distilbert")
UNTRAINED = ("llama", "gpt_neox", "gemma2", "bert", "vit", "opt")
# Longer traces would show nothing new.
MOST_LAYERS = 8
GROUP = 32
E4M3_MAX = 448.0


def to_integers(values: Tensor, largest: int, group: int) -> Tensor:
    groups = values.float().reshape(-1, group)
    step = groups.abs().amax(1, keepdim=True).clamp_min(1e-12) / largest
    return ((groups / step).round() * step).reshape(values.shape).to(values.dtype)


def to_fp8(values: Tensor) -> Tensor:
    step = values.float().abs().amax(-1, keepdim=True).clamp_min(1e-12) / E4M3_MAX
    return ((values / step).to(torch.float8_e4m3fn).float() * step).to(values.dtype)


ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "int8": lambda values: to_integers(values, 127, values.shape[-1]),
    "int4": lambda values: to_integers(values, 7, GROUP),
    "fp8": to_fp8,
    "f16": lambda values: values.half().to(values.dtype),
}


@dataclass(frozen=True)
class Scheme:
    """`modules` is a pattern for the names of the products. A cache rounds their outputs after they are traced."""

    format: str
    storage: str
    modules: str = r"\d"
    rounds: tuple[str, ...] = ("weights",)


KEYS_AND_VALUES = r"([kv]_proj|[kv]_lin|\.key|\.value)$"
SCHEMES = (
    Scheme("int8", "f16", rounds=("weights", "inputs")),
    Scheme("int4", "bf16"),
    Scheme("fp8", "bf16", rounds=("weights", "inputs")),
    Scheme("fp8", "f16", r"\.[1-4]\.", ("weights", "inputs")),
    Scheme("int4", "f16", r"mlp|ffn|fc\d|intermediate"),
    Scheme("fp8", "f16", KEYS_AND_VALUES, ("cache",)),
    Scheme("f16", "f32", KEYS_AND_VALUES, ("cache",)),
)


def subjects(rng: np.random.Generator) -> Iterator[tuple[Any, Job]]:
    for name in TRAINED:
        model = MODELS[name].load(torch.float32)
        if hasattr(model, "layers"):
            del model.layers[MOST_LAYERS:]
        yield (
            getattr(model, "transformer", model) if name == "distilgpt2" else model,
            forward(MODELS[name].inputs(MODELS[name].repository, rng)),
        )
    for name in UNTRAINED:
        yield build(name, bool(rng.integers(2)), rng), forward(ARCHITECTURES[name].inputs(rng))


def quantised_job(model: nn.Module, job: Job, scheme: Scheme) -> Job | None:
    """Rounds the model's weights. None if it has no such products."""
    rounded = ROUNDINGS[scheme.format]
    products: list[Any] = [m for name, m in model.named_modules() if is_matmul(m) and re.search(scheme.modules, name)]
    for module in products:
        rows = module.weight if isinstance(module, nn.Linear) else module.weight.T
        if "weights" in scheme.rounds:
            rows.copy_(rounded(rows.clone()))
        if "inputs" in scheme.rounds:
            module.register_forward_pre_hook(lambda _, inputs: (rounded(inputs[0]),))

    def with_cache(traced: nn.Module) -> object:
        for module in products if "cache" in scheme.rounds else ():
            module.register_forward_hook(lambda _, __, output: rounded(output))
        return job(traced)

    return with_cache if products else None


def write_coarse(folder: CaseFolder, rng: np.random.Generator) -> None:
    for exact, job in subjects(rng):
        reference = trace(exact, job)
        for scheme in SCHEMES:
            model = with_weights_in(exact, DTYPES[scheme.storage])
            if coarse_job := quantised_job(model, job, scheme):
                run, name = trace(model, coarse_job), f"{scheme.format} {'+'.join(scheme.rounds)}"
                folder.add(reference, run, Answer(name, quantised_or_hidden=True))
                folder.add(reference, run, Answer(name, arguments=(f"--precision={scheme.format}",)))
