"""Faults that look like rounding, at 6 to 60 times its size. This part needs only NumPy."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import situations
from cases import Answer, CaseFolder, Stored, fault_strength, first_change
from decoder import LAYERS, PRECISIONS, Engine, make_model
from faults import NUMERICAL_KINDS, Fault, FaultKind

# Weaker faults cannot be told from rounding, and stronger ones are easy.
WEAKEST, STRONGEST = 6.0, 60.0
# The largest relative error of one rounding.
ROUNDING = {"f32": 2.0**-24, "f16": 2.0**-11, "bf16": 2.0**-8}
# Severities, in roundings of the run's precision. They span more than the strengths do, as noise grows with depth.
SEVERITY_RANGE = (8.0, 400.0)
EVERY_LAYER_SHARE = 0.35
# About one try in three lands between the two strengths. A kind that misses this often does not fit the model.
ATTEMPTS_PER_FAULT = 12
MODELS = 6
FAULTS = 48


class Subject(Protocol):
    precision: str
    reference: Stored
    clean: Stored


AnySubject = TypeVar("AnySubject", bound=Subject)


@dataclass(frozen=True)
class Draw:
    """The random choices of one try, apart from its place."""

    kind: FaultKind
    severity: float
    every_layer: bool
    seed: int


def draw_fault(kind: FaultKind, precision: str, rng: np.random.Generator) -> Draw:
    severity = min(1.0, ROUNDING[precision] * float(np.exp(rng.uniform(*np.log(SEVERITY_RANGE)))))
    # The same coarse weight in every layer is a quantised model, and no fault.
    every_layer = rng.random() < EVERY_LAYER_SHARE and kind.name != "coarse_weight"
    return Draw(kind, severity, every_layer, int(rng.integers(2**32)))


def answer_for(subject: Subject, run: Stored, draw: Draw) -> Answer | None:
    """None if the fault is too weak or too strong."""
    first = first_change(subject.clean, run)
    if first is None:
        return None
    strength = fault_strength(subject.reference[first], subject.clean[first], run[first])
    if not WEAKEST <= strength <= STRONGEST:
        return None
    return Answer(subject.precision, first, draw.kind.name, draw.kind.pattern, round(strength, 2), draw.every_layer)


def numerical_runs(
    subjects: Sequence[AnySubject],
    plant: Callable[[AnySubject, Draw, np.random.Generator], Stored | None],
    rng: np.random.Generator,
) -> Iterator[tuple[AnySubject, Stored, Answer]]:
    """Yields the kinds in turn, until none gives a new case. `plant` returns None if the kind has no place."""
    seen: set[tuple[int, str | None, str | None, float | None]] = set()

    def new_case(kind: FaultKind) -> tuple[AnySubject, Stored, Answer] | None:
        suitable = [subject for subject in subjects if subject.precision in kind.precisions]
        for index in rng.integers(len(suitable), size=ATTEMPTS_PER_FAULT):
            subject = suitable[index]
            draw = draw_fault(kind, subject.precision, rng)
            run = plant(subject, draw, rng)
            if run is None or (answer := answer_for(subject, run, draw)) is None:
                continue
            if (key := (int(index), answer.fault, answer.first_fault, answer.strength)) not in seen:
                seen.add(key)
                return subject, run, answer
        return None

    kinds = [NUMERICAL_KINDS[index] for index in rng.permutation(len(NUMERICAL_KINDS))]
    while True:
        found_before = len(seen)
        yield from filter(None, map(new_case, kinds))
        if len(seen) == found_before:
            return


def plant_in_decoder(subject: situations.Subject, draw: Draw, rng: np.random.Generator) -> Stored:
    layer = None if draw.every_layer else int(rng.integers(LAYERS))
    return subject.run(Fault(draw.kind, str(rng.choice(draw.kind.sites)), layer, draw.severity, draw.seed), True)


def write_numerical(folder: CaseFolder, rng: np.random.Generator) -> None:
    models = [make_model(rng) for _ in range(MODELS)]
    engines = [Engine(model, PRECISIONS[name]) for model in models for name in ("f32", "f16", "bf16")]
    subjects = [situations.make_subject(engine) for engine in engines]
    for subject in subjects:
        folder.add(subject.reference, subject.clean, Answer(subject.precision))
    for subject, run, answer in itertools.islice(numerical_runs(subjects, plant_in_decoder, rng), FAULTS):
        folder.add(subject.reference, run, answer)
