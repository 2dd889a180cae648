"""Generates a few words with SmolLM2 in bf16, as an engine would. It knows nothing of kernelscope."""

import argparse
from typing import Any

import torch
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The quickest way to find a bug in a program is to"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bug", action="store_true", help="use GELU in place of SiLU in layer 17")
    has_bug = parser.parse_args().bug

    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    if has_bug:
        model.model.layers[17].mlp.act_fn = torch.nn.GELU()
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokens = model.generate(**tokenizer(PROMPT, return_tensors="pt"), max_new_tokens=4, do_sample=False)
    print(tokenizer.decode(tokens[0]))


if __name__ == "__main__":
    main()
