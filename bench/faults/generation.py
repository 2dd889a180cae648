"""Greedy generation with a KV cache. Once rounding flips a near-tie, two correct runs write different texts."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from cases import MIN_STRENGTH, Answer, CaseFolder, fault_strength, first_change
from faults import FAULT_KINDS
from hooks import DTYPES, Job, Plant, trace
from torch import nn
from trained import MODELS

PROMPTS = 4
PROMPT_LENGTH = 6
STEPS = 10
KINDS = [kind for kind in FAULT_KINDS if kind.name in ("wrong_scale", "sign_flip", "constant_offset", "race")]


class Argmax(nn.Module):  # type: ignore[misc, unused-ignore]
    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        return logits[:, -1:].argmax(-1)


def generate(prompt: torch.Tensor, with_tokens: bool) -> Job:
    def job(model: Any) -> None:
        tokens, cache = prompt, None
        for _ in range(STEPS):
            output = model(input_ids=tokens, past_key_values=cache, use_cache=True)
            choose = model.sampler if with_tokens else model.sampler.forward
            tokens, cache = choose(output.logits), output.past_key_values

    return job


def write_generation(folder: CaseFolder, rng: np.random.Generator) -> None:
    """Faults strike from the second or third step on, while the texts still agree."""
    trained = MODELS["distilgpt2"]
    exact, *models = (trained.load(dtype) for dtype in (torch.float32, DTYPES["bf16"], DTYPES["f16"]))
    for model in (exact, *models):
        model.sampler = Argmax()
    sites = [name for name, module in exact.named_modules() if type(module).__name__ in ("Conv1D", "LayerNorm")]
    for index in range(PROMPTS):
        tokens = trained.inputs(trained.repository, rng)["input_ids"]
        start = rng.integers(tokens.shape[1] - PROMPT_LENGTH)
        job = generate(tokens[:, start : start + PROMPT_LENGTH], with_tokens=index % 2 == 0)
        reference = trace(exact, job)
        for precision, model in zip(("bf16", "f16"), models, strict=True):
            clean = trace(model, job)
            folder.add(reference, clean, Answer(precision))
            kind = KINDS[rng.integers(len(KINDS))]
            plant = Plant(kind, frozenset([str(rng.choice(sites))]), rng.uniform(0.1, 1), int(rng.integers(2**32)))
            run = trace(model, job, replace(plant, first_call=int(rng.integers(2, 4))))
            first = first_change(clean, run)
            if first and (strength := fault_strength(reference[first], clean[first], run[first])) >= MIN_STRENGTH:
                folder.add(reference, run, Answer(precision, first, kind.name, kind.pattern, round(strength, 2)))
