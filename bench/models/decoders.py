"""The models that faults are planted in: two trained decoders, and a Mixtral with random weights."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch
from planting import Case, cases_of
from runs import Inputs
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

SENTENCES = (
    "The ferry left the harbour twenty minutes late because of fog.",
    "Nobody on the night shift could explain why the pump had stopped.",
    "She measured the shelf twice and still cut it 3 cm too short.",
    "In 1987 the village had two bakeries, a school and no traffic lights.",
    "def mean(values): return sum(values) / len(values)",
    "Could you tell me which platform the train to the coast leaves from?",
    "Copper conducts heat well, which is why good pans are made of it.",
    "After the rain, the path was so muddy that we turned back.",
    "The committee will publish its figures on Friday, if they are ready.",
    "Add the flour slowly, and stir until no lumps are left.",
)
# Five sentences always fill the longest prompt.
SENTENCES_JOINED = 5
PROMPT_LENGTHS = (19, 37)
# The logits of every token would be most of the trace.
LOGITS_KEPT = 2
MIXTRAL_TOKENS = 45
MIXTRAL = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_local_experts": 8,
    "initializer_range": 0.08,  # Large enough that attention and routing are not uniform.
}


def prompt(tokenizer: Any, rng: random.Random) -> Inputs:
    text = " ".join(rng.sample(SENTENCES, SENTENCES_JOINED))
    tokens = tokenizer(text, return_tensors="pt", truncation=True, max_length=rng.randint(*PROMPT_LENGTHS)).input_ids
    return {"input_ids": tokens, "logits_to_keep": LOGITS_KEPT}


def trained(repository: str, layers: int, name: str, seed: int) -> Iterator[Case]:
    model = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32, num_hidden_layers=layers)
    return cases_of(name, model, functools.partial(prompt, AutoTokenizer.from_pretrained(repository)), seed)


def mixtral(name: str, seed: int) -> Iterator[Case]:
    torch.manual_seed(seed)
    config = AutoConfig.for_model("mixtral", **MIXTRAL)
    model = AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call, unused-ignore]

    def random_prompt(rng: random.Random) -> Inputs:
        return {"input_ids": torch.tensor([rng.choices(range(config.vocab_size), k=MIXTRAL_TOKENS)])}

    return cases_of(name, model, random_prompt, seed)


# Each takes its name, which seeds its faults, and the seed.
DECODERS: dict[str, Callable[[str, int], Iterator[Case]]] = {
    "smollm2": functools.partial(trained, "HuggingFaceTB/SmolLM2-135M-Instruct", 8),
    "distilgpt2": functools.partial(trained, "distilbert/distilgpt2", 6),
    "experts": mixtral,
}
