#!/usr/bin/env python3
"""Prints the smallest fault of each kind that `replay` and `diff` locate in a decoder of 12 layers, by precision."""

from __future__ import annotations

import argparse
import bisect
import functools
import random
from collections.abc import Callable
from typing import Any

import torch
import transformers
from architectures import GROUPED, untrained, words
from module_faults import rewrite
from planting import PLAN, Case
from runs import Runs
from score_models import FINDERS, module_of
from torch import Tensor, nn

LAYERS = 12
LAST = f"layers.{LAYERS - 1}"
# The sizes that are tried, in percent.
SIZES = (0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100)


def gain(module: Any, size: float) -> None:
    rewrite(module, lambda x, y: y * (1 + size))


def one_channel(module: Any, size: float) -> None:
    def change(x: Tensor, y: Tensor) -> Tensor:
        y[..., 7] *= 1 + size
        return y

    rewrite(module, change)


def one_token(module: Any, size: float) -> None:
    def change(x: Tensor, y: Tensor) -> Tensor:
        y[:, 7] *= 1 + size
        return y

    rewrite(module, change)


def offset(module: Any, size: float) -> None:
    rewrite(module, lambda x, y: y + size * y.std())


def attention_scale(module: Any, size: float) -> None:
    module.scaling *= 1 + size


def residual(module: Any, size: float) -> None:
    rewrite(module, lambda x, y: y + size * x)


# For each, how it is planted and where.
KINDS: dict[str, tuple[Callable[[Any, float], None], str]] = {
    "Gain of a product, first layer": (gain, "layers.0.mlp.up_proj"),
    "Gain of a product, last layer": (gain, f"{LAST}.mlp.up_proj"),
    "Gain of a norm": (gain, f"{LAST}.input_layernorm"),
    "Gain of one channel": (one_channel, f"{LAST}.mlp.up_proj"),
    "Gain of one token": (one_token, f"{LAST}.mlp.up_proj"),
    "Offset, over the spread of the values": (offset, f"{LAST}.mlp.up_proj"),
    "Attention scale": (attention_scale, f"{LAST}.self_attn"),
    "Weight of a residual": (residual, LAST),
}


def is_located(reference: nn.Module, runs: Runs, tokens: Tensor, kind: str, finder: str, percent: float) -> bool:
    plant, place = KINDS[kind]
    run = runs.build([])
    plant(run.get_submodule(place), percent / 100)
    report = FINDERS[finder](Case(kind, reference, run, {"input_ids": tokens}, [], [], runs.declared), True)
    return any(module_of(fault.name) in (place, f"{place}.o_proj") for fault in report.faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--formats", nargs="+", choices=PLAN, default=list(PLAN))
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(args.seed)
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call, unused-ignore]
    reference = untrained("llama", **GROUPED | {"num_hidden_layers": LAYERS}).eval().to(args.device)
    tokens = words(random.Random(args.seed)).to(args.device)
    all_runs = [Runs(reference, form) for form in args.formats]

    def smallest(runs: Runs, kind: str, finder: str) -> str:
        at = bisect.bisect_left(SIZES, True, key=functools.partial(is_located, reference, runs, tokens, kind, finder))
        return f"{SIZES[at]:g}" if at < len(SIZES) else "none"

    print(f"| In percent: `replay` / `diff` | {' | '.join(args.formats)} |\n|{' --- |' * (1 + len(all_runs))}")
    for kind in KINDS:
        cells = [f"{smallest(runs, kind, 'replay')} / {smallest(runs, kind, 'diff')}" for runs in all_runs]
        print(f"| {kind} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
