#!/usr/bin/env python3
"""Writes the fault-localisation benchmark: OUT/NNN/{reference,run}.safetensors and OUT/answers.json.

A third of the cases are clean. The rest carry one planted fault that makes the error at
its first tensor at least three times that of the clean run.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cases import MIN_STRENGTH, Answer, CaseFolder, fault_strength, stored_as
from decoder import LAYERS, PRECISIONS, Engine, Model, Trace, make_model
from faults import FAULT_KINDS, Fault, FaultKind

MODELS = 10
CLEAN_CASES = MODELS * len(PRECISIONS)
FAULT_CASES = 80
EVERY_LAYER_SHARE = 0.25
ATTEMPTS_PER_FAULT = 8
SUBTLE_CANDIDATES = 4


@dataclass(frozen=True)
class Subject:
    """A model with its f32 reference and its clean run at each precision."""

    model: Model
    reference: Trace
    clean: dict[str, Trace]


@dataclass(frozen=True)
class Case:
    subject: Subject
    run: Trace
    answer: Answer


def make_subject(rng: np.random.Generator) -> Subject:
    model = make_model(rng)
    reference = Engine(model, PRECISIONS["f32"], reordered=False).run()
    clean = {name: Engine(model, precision).run() for name, precision in PRECISIONS.items()}
    return Subject(model, reference, clean)


def plant(kind: FaultKind, subject: Subject, rng: np.random.Generator) -> Case | None:
    """Plants `kind` at a random place; returns None if it drowns in rounding noise."""
    precision = PRECISIONS[rng.choice(kind.precisions)]
    fault = Fault(
        kind,
        site=str(rng.choice(kind.sites)),
        layer=None if rng.random() < EVERY_LAYER_SHARE else int(rng.integers(LAYERS)),
        severity=precision.typical_noise ** rng.random(),
        seed=int(rng.integers(2**32)),
    )
    run, clean = Engine(subject.model, precision, fault).run(), subject.clean[precision.name]
    first = next((name for name in run if not np.array_equal(run[name], clean[name])), None)
    if first is None:
        return None
    strength = fault_strength(subject.reference[first], clean[first], run[first])
    if strength < MIN_STRENGTH:
        return None
    answer = Answer(precision.name, first, kind.name, kind.pattern, round(strength, 2), fault.layer is None)
    return Case(subject, run, answer)


def clean_cases(subjects: list[Subject]) -> Iterator[Case]:
    for subject in subjects:
        for precision, run in subject.clean.items():
            yield Case(subject, run, Answer(precision, quantised_or_hidden=PRECISIONS[precision].fp8_operands))


def fault_cases(subjects: list[Subject], rng: np.random.Generator) -> Iterator[Case]:
    """Yields the fault kinds in turn, without end.

    Random faults are mostly gross, so every second case is the subtlest of several.
    """
    seen: set[Answer] = set()

    def attempts(kind: FaultKind) -> Iterator[Case]:
        for _ in range(ATTEMPTS_PER_FAULT):
            case = plant(kind, subjects[rng.integers(len(subjects))], rng)
            if case and case.answer not in seen:
                seen.add(case.answer)
                yield case

    kinds = itertools.cycle(FAULT_KINDS[index] for index in rng.permutation(len(FAULT_KINDS)))
    for kind, candidates in zip(kinds, itertools.cycle([1, SUBTLE_CANDIDATES])):
        cases = itertools.islice(attempts(kind), candidates)
        yield from sorted(cases, key=lambda case: case.answer.strength or 0)[:1]


def write_decoder(folder: CaseFolder, rng: np.random.Generator) -> None:
    subjects = [make_subject(rng) for _ in range(MODELS)]
    names = [f"{number:03}" for number in rng.permutation(CLEAN_CASES + FAULT_CASES)]
    cases = itertools.chain(clean_cases(subjects), fault_cases(subjects, rng))
    for name, case in zip(names, cases, strict=False):
        run = stored_as(case.run, PRECISIONS[case.answer.precision].storage)
        folder.add(case.subject.reference, run, case.answer, name=name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new or empty folder")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.out.exists() and any(args.out.iterdir()):
        parser.error(f"{args.out} is not empty")
    folder = CaseFolder(args.out)
    write_decoder(folder, np.random.default_rng(args.seed))
    folder.finish()
    print(f"{CLEAN_CASES} clean and {FAULT_CASES} faulty cases in {args.out}")


if __name__ == "__main__":
    main()
