#!/usr/bin/env python3
"""Makes every set of cases, scores `kernelscope diff` and today's thresholds on them, and prints a Markdown table.

The cases take about 15 GB, and are kept so that a second run only scores them. The trained models need torch,
transformers, scikit-image and espeak-ng. No limit was fitted to the seeds below.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import json
import shutil
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cases import CaseFolder
from score import Outcome, Verdict, ask_tool, describe_miss, score
from thresholds import TESTS, first_failures

OURS = "kernelscope"


@dataclass(frozen=True)
class Suite:
    """`writer` is "module.function". Modules are imported on demand, as only some need PyTorch."""

    name: str
    title: str
    writer: str
    seeds: tuple[int, ...] = (3201,)
    held_out: bool = False

    def write(self, folder: CaseFolder, rng: np.random.Generator) -> None:
        module, function = self.writer.split(".")
        write: Callable[..., None] = getattr(importlib.import_module(module), function)
        (functools.partial(write, self.name) if function == "write_trained" else write)(folder, rng)


def trained(name: str, held_out: bool = False) -> Suite:
    return Suite(name, name, "trained.write_trained", (3101,), held_out)


SUITES = (
    Suite("decoder", "Random decoder: f32, f16, bf16, fp8", "make_faults.write_decoder", seeds=(3201, 3202, 3203)),
    Suite("widened", "16 bits dumped as f32", "situations.write_widened"),
    Suite("quantised", "TF32, int8, int4, fp8 in some layers", "situations.write_quantised"),
    Suite("even_noise", "A bug of fp8's size, declared or with a baseline", "situations.write_even_noise"),
    Suite("subtle", "Faults of 3 to 10 times the noise", "situations.write_subtle"),
    Suite("experts", "Mixture of experts", "situations.write_experts", (3301,)),
    Suite("tiny", "Tensors of a few dozen elements", "tiny.write_tiny"),
    Suite("generation", "distilgpt2 generating with a KV cache", "generation.write_generation"),
    Suite("sparse_traces", "Trained models, traced in other ways", "trained.write_sparse_traces"),
    Suite("quantised_weights", "Trained models with int8 and int4 weights", "trained.write_quantised_weights", (3101,)),
    *map(trained, ("distilgpt2", "distilbert", "resnet-50", "whisper-tiny", "smollm2", "t5-small")),
    Suite("wav2vec2", "wav2vec2", "trained.write_trained"),
    *(trained(name, held_out=True) for name in ("dinov2-small", "minilm", "flan-t5-small", "roberta", "vit")),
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


def score_cases(path: Path, command: list[str]) -> dict[str, list[Outcome]]:
    answers = json.loads((path / "answers.json").read_text())
    kept = path / "thresholds.json"
    if not kept.is_file():
        kept.write_text(json.dumps({case: first_failures(path / case) for case in answers}))
    failures = json.loads(kept.read_text())
    outcomes = {
        OURS: [Outcome(case, answer, ask_tool(command, path / case, answer)) for case, answer in answers.items()]
    }
    for test in TESTS:
        outcomes[test] = [
            Outcome(case, answer | {"note": None}, Verdict(failures[case][test])) for case, answer in answers.items()
        ]
    for outcome in outcomes[OURS]:
        if miss := describe_miss(outcome):
            print(f"{path.name}/{outcome.case} {outcome.answer['precision']} {miss}", file=sys.stderr)
    return outcomes


def row(title: str, parts: list[dict[str, list[Outcome]]]) -> str:
    scores = {method: score([outcome for part in parts for outcome in part[method]]) for method in (OURS, *TESTS)}
    cells = [title, scores[OURS].located, scores[OURS].false_alarms, scores[OURS].pattern]
    for test in TESTS:
        rates = (scores[test].located, scores[test].false_alarms)
        cells.append(" / ".join(f"{rate.value:.0%}" if rate.total else "-" for rate in rates))
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the folder that holds the cases")
    parser.add_argument("--program", default="build/bin/kernelscope")
    parser.add_argument("--reseed", type=int, default=0, metavar="N", help="add N to every seed")
    parser.add_argument("--only", nargs="+", choices=[suite.name for suite in SUITES], metavar="SUITE")
    args = parser.parse_args()

    lines = [
        f"| Cases | Located | False alarms | Right pattern | {' | '.join(TESTS)} |",
        "| --- " * (4 + len(TESTS)) + "|",
    ]
    for held_out, total in ((False, "**All of the above**"), (True, "**Architectures kept out of tuning**")):
        everything = []
        for suite in SUITES:
            if suite.held_out == held_out and (not args.only or suite.name in args.only):
                paths = [make_cases(suite, seed + args.reseed, args.cases) for seed in suite.seeds]
                parts = [score_cases(path, [args.program]) for path in paths]
                lines.append(row(suite.title, parts))
                everything += parts
        if everything:
            lines.append(row(total, everything))
    print("\n".join(lines), "\n\nFor each threshold: located / false alarms.")


if __name__ == "__main__":
    main()
