#!/usr/bin/env python3
"""Makes every set of cases, scores `kernelscope diff` and today's thresholds on them, and prints a Markdown table.

The cases take about 20 GB, and are kept so that a second run only scores them. The suites of PyTorch models need
torch and transformers, and the trained ones also scikit-image and espeak-ng. Limits may be fitted to any suite that is
not `held_out`; use --reseed to score those on cases that no fit has seen.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import json
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from cases import CaseFolder
from score import Outcome, Verdict, ask_tool, describe_miss, score
from thresholds import TESTS, first_failures

OURS = "kernelscope"
# Each heading, and the field of a score that stands under it.
COLUMNS = {
    "Located": "located",
    "Called ok": "called_ok",
    "False alarms": "false_alarms",
    "Undecided, plain": "undecided_plain",
    "Undecided, quantised or hidden": "undecided_quantised_or_hidden",
    "Right pattern": "pattern",
}

Outcomes = dict[str, list[Outcome]]
"""By method: ours, then each threshold."""


@dataclass(frozen=True)
class Suite:
    """`writer` is "module.function", and is given `model` first if there is one.

    Modules are imported on demand, as only some need PyTorch.
    """

    name: str
    title: str
    writer: str
    seeds: tuple[int, ...] = (3201,)
    held_out: bool = False
    model: str | None = None

    def write(self, folder: CaseFolder, rng: np.random.Generator) -> None:
        module, function = self.writer.split(".")
        write: Callable[..., None] = getattr(importlib.import_module(module), function)
        (functools.partial(write, self.model) if self.model else write)(folder, rng)


def trained(name: str, held_out: bool = False) -> Suite:
    return Suite(name, name, "trained.write_trained", (3101,), held_out, name)


def numerical(name: str, held_out: bool = False) -> Suite:
    title = f"{name}, faults that look like rounding"
    return Suite(f"numerical-{name}", title, "trained.write_miscomputed", (3401,), held_out, name)


def untrained(name: str, held_out: bool = False) -> Suite:
    return Suite(f"random-{name}", f"{name}, random weights", "untrained.write_untrained", (3501,), held_out, name)


HELD_OUT_TRAINED = ("dinov2-small", "minilm", "flan-t5-small", "roberta", "vit")
TUNING_UNTRAINED = ("llama", "gpt_neox", "gemma2", "bert", "t5", "vit", "convnext", "mamba", "qwen2_moe", "opt")
HELD_OUT_UNTRAINED = ("phi", "falcon", "olmo2", "bart", "swin", "deberta-v2", "granitemoe", "rwkv")


SUITES = (
    Suite("decoder", "Random decoder: f32, f16, bf16, fp8", "make_faults.write_decoder", seeds=(3201, 3202, 3203)),
    Suite("widened", "16 bits dumped as f32", "situations.write_widened"),
    Suite("quantised", "TF32, int8, int4, fp8 in some layers", "situations.write_quantised"),
    Suite("even_noise", "A bug of fp8's size, declared or with a baseline", "situations.write_even_noise"),
    Suite("subtle", "Faults of 3 to 10 times the noise", "situations.write_subtle"),
    Suite("numerical", "Random decoder, faults that look like rounding", "numerical.write_numerical", (3401,)),
    Suite("experts", "Mixture of experts", "situations.write_experts", (3301,)),
    Suite("tiny", "Tensors of a few dozen elements", "tiny.write_tiny"),
    Suite("generation", "distilgpt2 generating with a KV cache", "generation.write_generation"),
    Suite("sparse_traces", "Trained models, traced in other ways", "trained.write_sparse_traces"),
    Suite("quantised_weights", "Trained models with int8 and int4 weights", "trained.write_quantised_weights", (3101,)),
    Suite("coarse", "Right runs of nine models, quantised in seven ways", "coarse.write_coarse", (3601,)),
    *map(trained, ("distilgpt2", "distilbert", "resnet-50", "whisper-tiny", "smollm2", "t5-small")),
    Suite("wav2vec2", "wav2vec2", "trained.write_trained", model="wav2vec2"),
    *map(numerical, ("smollm2", "distilgpt2", "distilbert")),
    *map(untrained, TUNING_UNTRAINED),
    *(trained(name, held_out=True) for name in HELD_OUT_TRAINED),
    *(numerical(name, held_out=True) for name in HELD_OUT_TRAINED),
    *(untrained(name, held_out=True) for name in HELD_OUT_UNTRAINED),
)


def make_cases(suite: Suite, seed: int, root: Path) -> Path:
    path = root / f"{suite.name}-{seed}"
    if not (path / "answers.json").is_file():
        print(f"making {path}", file=sys.stderr)
        shutil.rmtree(path, ignore_errors=True)
        folder = CaseFolder(path)
        suite.write(folder, np.random.default_rng([seed, zlib.crc32(suite.name.encode())]))
        folder.finish()
    return path


def threshold_outcomes(path: Path, answers: dict[str, Any]) -> Outcomes:
    kept = path / "thresholds.json"
    if not kept.is_file():
        kept.write_text(json.dumps({case: first_failures(path / case) for case in answers}))
    failures = json.loads(kept.read_text())
    return {
        test: [
            Outcome(case, answer | {"note": None}, Verdict(failures[case][test])) for case, answer in answers.items()
        ]
        for test in TESTS
    }


def score_cases(path: Path, command: list[str], with_thresholds: bool = True) -> Outcomes:
    answers = json.loads((path / "answers.json").read_text())
    ours = [Outcome(case, answer, ask_tool(command, path / case, answer)) for case, answer in answers.items()]
    for outcome in ours:
        if miss := describe_miss(outcome):
            print(f"{path.name}/{outcome.case} {outcome.answer['precision']} {miss}", file=sys.stderr)
    return {OURS: ours} | (threshold_outcomes(path, answers) if with_thresholds else {})


def score_suite(suite: Suite, args: argparse.Namespace) -> Iterator[Outcomes]:
    for seed in suite.seeds:
        path = make_cases(suite, seed + args.reseed, args.cases)
        yield score_cases(path, [args.program], not args.no_thresholds)
        if args.delete:
            shutil.rmtree(path)


def markdown_row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def row(title: str, parts: list[Outcomes]) -> str:
    scores = {method: score([outcome for part in parts for outcome in part[method]]) for method in parts[0]}
    ours = scores.pop(OURS)
    cells = [title, *(getattr(ours, field) for field in COLUMNS.values())]
    for threshold in scores.values():
        rates = (threshold.located, threshold.false_alarms)
        cells.append(" / ".join(f"{rate.value:.0%}" if rate.total else "-" for rate in rates))
    return markdown_row(cells)


def table_lines(suites: list[Suite], args: argparse.Namespace) -> Iterator[str]:
    headings = ["Cases", *COLUMNS, *(() if args.no_thresholds else TESTS)]
    yield markdown_row(headings)
    yield markdown_row("---" for _ in headings)
    everything = []
    for held_out, total in ((False, "**All of the above**"), (True, "**Architectures kept out of tuning**")):
        group = []
        for suite in suites:
            if suite.held_out == held_out:
                parts = list(score_suite(suite, args))
                yield row(suite.title, parts)
                group += parts
        if group:
            yield row(total, group)
        everything += group
    if everything:
        yield row("**Everything**", everything)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the folder that holds the cases")
    parser.add_argument("--program", default="build/bin/kernelscope")
    parser.add_argument("--reseed", type=int, default=0, metavar="N", help="add N to every seed")
    parser.add_argument("--only", nargs="+", choices=[suite.name for suite in SUITES], metavar="SUITE")
    parser.add_argument("--no-held-out", action="store_true", help="leave out the suites kept out of tuning")
    parser.add_argument("--no-thresholds", action="store_true", help="leave out the thresholds' slow columns")
    keeping = parser.add_mutually_exclusive_group()
    keeping.add_argument("--make-only", action="store_true", help="make the cases, and score nothing")
    keeping.add_argument("--delete", action="store_true", help="delete each suite's cases once they are scored")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    suites = [suite for suite in SUITES if not args.only or suite.name in args.only]
    if args.no_held_out:
        suites = [suite for suite in suites if not suite.held_out]
    if args.make_only:
        for suite in suites:
            for seed in suite.seeds:
                make_cases(suite, seed + args.reseed, args.cases)
        return
    print("\n".join(table_lines(suites, args)))
    if not args.no_thresholds:
        print("\nFor each threshold: located / false alarms.")


if __name__ == "__main__":
    main()
