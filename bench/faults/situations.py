"""Variants of the decoder in which a plain threshold, or a plain noise model, gives the wrong verdict."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from cases import MIN_STRENGTH, Answer, CaseFolder, Stored, fault_strength, first_change, stored_as
from decoder import LAYERS, MLP_WIDTH, PRECISIONS, WIDTH, Engine, Model, make_model, quantise_e4m3, round_to
from faults import FAULT_KINDS, MATMULS, Array, Fault, FaultKind, to_integers

MODELS = 4
EXPERTS = 8
CHOSEN_EXPERTS = 2
ATTEMPTS_PER_FAULT = 12
SUBTLE_STRENGTH = 10.0


def to_tf32(x: Array) -> Array:
    bits = np.ascontiguousarray(x, np.float32).view(np.uint32)
    return ((bits + 0x1000) & 0xFFFFE000).view(np.float32)


@dataclass(frozen=True)
class Operands:
    """How the projections of some layers round their weights and their inputs."""

    name: str
    storage: str
    weights: Callable[[Array], Array]
    inputs: Callable[[Array], Array] = lambda x: x
    layers: tuple[int, ...] = tuple(range(LAYERS))

    def declaration(self) -> tuple[str, ...]:
        return tuple(f"--precision=layers.{layer}.*_proj={self.name}" for layer in self.layers)


OPERANDS = (
    Operands("tf32", "f32", to_tf32, to_tf32),
    Operands("int8", "f16", lambda w: to_integers(w, 127, len(w))),
    Operands("int8", "bf16", lambda w: to_integers(w, 127, len(w))),
    Operands("int4", "f16", lambda w: to_integers(w, 7, 32)),
    Operands("fp8", "bf16", lambda w: quantise_e4m3(w, 0), lambda x: quantise_e4m3(x, 1), (2, 3, 4)),
)


@dataclass
class QuantisedEngine(Engine):
    operands: Operands = OPERANDS[0]

    def _rounds(self, site: str) -> bool:
        return site.endswith("_proj") and self._layer in self.operands.layers

    def _weight(self, site: str) -> Array:
        weight = super()._weight(site)
        return self.operands.weights(weight) if self._rounds(site) else weight

    def _linear(self, site: str, x: Array) -> Array:
        return super()._linear(site, self.operands.inputs(x) if self._rounds(site) else x)


@dataclass
class ExpertsEngine(Engine):
    """Each expert is an eighth of the MLP's neurons."""

    with_indices: bool = True

    def _mlp_block(self, x: Array) -> Array:
        x = self._rms_norm("mlp_norm", x)
        scores = self._linear("mixer", x)
        chosen = np.argsort(-scores, 1, kind="stable")[:, :CHOSEN_EXPERTS]
        if self.with_indices:
            self._trace[self._name("chosen")] = chosen  # type: ignore[assignment]
        shares = np.zeros_like(scores)
        np.put_along_axis(shares, chosen, np.exp(np.take_along_axis(scores, chosen, 1)), 1)
        gate, up = np.hsplit(x @ self._weight("gate_up_proj"), 2)
        hidden = gate / (1 + np.exp(-gate)) * up
        hidden *= np.repeat(shares / shares.sum(1, keepdims=True), MLP_WIDTH // EXPERTS, 1) * 4
        return self._linear("down_proj", round_to(hidden, self.precision.storage))


@dataclass
class Subject:
    """`run` takes a fault, and whether intermediates are kept in f32."""

    precision: str
    reference: Stored
    run: Callable[[Fault | None, bool], Stored]

    def __post_init__(self) -> None:
        self.clean = self.run(None, True)

    def plant(self, kind: FaultKind, rng: np.random.Generator, noise: float) -> tuple[Stored, Answer] | None:
        fault = Fault(
            kind,
            str(rng.choice(kind.sites)),
            int(rng.integers(LAYERS)),
            noise ** rng.random(),
            int(rng.integers(2**32)),
        )
        run = self.run(fault, True)
        first = first_change(self.clean, run)
        if first is None or self.precision not in kind.precisions:
            return None
        strength = fault_strength(self.reference[first], self.clean[first], run[first])
        return (
            (run, Answer(self.precision, first, kind.name, kind.pattern, round(strength, 2)))
            if strength >= MIN_STRENGTH
            else None
        )


def make_subject(engine: Engine, storage: type | None = None) -> Subject:
    exact = replace(engine, precision=PRECISIONS["f32"], reordered=False, _trace={})
    reference = (
        Engine(engine.model, exact.precision, reordered=False) if isinstance(engine, QuantisedEngine) else exact
    ).run()

    def run(fault: Fault | None, fused: bool) -> Stored:
        return stored_as(
            replace(engine, fault=fault, fused=fused, _trace={}).run(), storage or engine.precision.storage
        )

    return Subject(engine.precision.name, reference, run)


def faulty_runs(
    subjects: list[Subject], rng: np.random.Generator, noise: float | None = None, strongest: float = np.inf
) -> Iterator[tuple[Subject, Stored, Answer]]:
    for kind in itertools.cycle([FAULT_KINDS[index] for index in rng.permutation(len(FAULT_KINDS))]):
        for _ in range(ATTEMPTS_PER_FAULT):
            subject = subjects[rng.integers(len(subjects))]
            planted = subject.plant(kind, rng, noise or PRECISIONS[subject.precision].typical_noise)
            if planted and (planted[1].strength or 0) <= strongest:
                yield subject, *planted
                break


def write_plainly(subjects: list[Subject], faults: int, folder: CaseFolder, rng: np.random.Generator) -> None:
    for subject in subjects:
        folder.add(subject.reference, subject.clean, Answer(subject.precision))
    for subject, run, answer in itertools.islice(faulty_runs(subjects, rng), faults):
        folder.add(subject.reference, run, answer)


def models(rng: np.random.Generator) -> list[Model]:
    return [make_model(rng) for _ in range(MODELS)]


def write_widened(folder: CaseFolder, rng: np.random.Generator) -> None:
    """16-bit values that are dumped as f32."""
    engines = [Engine(model, PRECISIONS[name]) for model in models(rng) for name in ("bf16", "f16")]
    write_plainly([make_subject(engine, np.float32) for engine in engines], 16, folder, rng)


def write_experts(folder: CaseFolder, rng: np.random.Generator) -> None:
    """A mixture of experts, with and without the chosen indices in the trace."""
    subjects = []
    for model in models(rng) + models(rng):
        for layer in range(LAYERS):
            model.weights[f"layers.{layer}.mixer"] = rng.normal(0, WIDTH**-0.5, (WIDTH, EXPERTS)).astype(np.float32)
        for name in ("bf16", "f16"):
            subjects.append(make_subject(ExpertsEngine(model, PRECISIONS[name], with_indices=bool(rng.integers(2)))))
    write_plainly(subjects, 32, folder, rng)


def write_quantised(folder: CaseFolder, rng: np.random.Generator) -> None:
    """Coarser operands: undeclared, declared, and with a baseline."""
    for operands in OPERANDS:
        engines = [QuantisedEngine(make_model(rng), PRECISIONS[operands.storage], operands=operands) for _ in range(2)]
        subjects = [make_subject(engine) for engine in engines]
        faults = faulty_runs(subjects, rng, noise=0.2)
        for subject in subjects:
            clean = Answer(operands.name)
            # int8 is hardly coarser than bf16, so there need be no step to note.
            note = None if (operands.name, operands.storage) == ("int8", "bf16") else "noise_step"
            folder.add(subject.reference, subject.clean, replace(clean, note=note, quantised_or_hidden=True))
        for arguments in (operands.declaration(), ("--baseline={case}/baseline.safetensors",)):
            runs = [(subject, subject.clean, Answer("")) for subject in subjects] + list(itertools.islice(faults, 3))
            for subject, run, answer in runs:
                baseline = subject.run(None, False) if "baseline" in arguments[0] else None
                folder.add(
                    subject.reference, run, replace(answer, precision=operands.name, arguments=arguments), baseline
                )


def add_even_noise(x: Array, severity: float, rng: np.random.Generator) -> Array:
    size = np.sqrt(np.mean(x * x, 1, keepdims=True))
    return x + (0.033 * size * rng.normal(size=x.shape)).astype(np.float32)  # type: ignore[no-any-return, unused-ignore]


def write_even_noise(folder: CaseFolder, rng: np.random.Generator) -> None:
    """A bug that adds even noise of fp8's size, against a declared precision and against a baseline."""
    kind = FaultKind("even_noise", "diffuse", MATMULS, add_even_noise)
    for model in models(rng):
        for name in ("bf16", "f16"):
            subject = make_subject(Engine(model, PRECISIONS[name]))
            planted = next(filter(None, (subject.plant(kind, rng, 1) for _ in itertools.count())))
            for run, answer in ((subject.clean, Answer(name)), planted):
                folder.add(subject.reference, run, replace(answer, arguments=(f"--precision={name}",)))
                with_baseline = replace(answer, arguments=("--baseline={case}/baseline.safetensors",))
                folder.add(subject.reference, run, with_baseline, subject.run(None, False))


def write_subtle(folder: CaseFolder, rng: np.random.Generator) -> None:
    """Only faults of three to ten times the noise."""
    subjects = [make_subject(Engine(model, precision)) for model in models(rng) for precision in PRECISIONS.values()]
    for subject, run, answer in itertools.islice(faulty_runs(subjects, rng, strongest=SUBTLE_STRENGTH), 20):
        folder.add(subject.reference, run, answer)
