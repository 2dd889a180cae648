"""A perceptron on one sample, whose tensors have a few dozen elements."""

from __future__ import annotations

import numpy as np
from cases import MIN_STRENGTH, Answer, CaseFolder, Stored, fault_strength, stored_as
from decoder import PRECISIONS, round_to
from faults import Array, Corruption, add_constant, flip_sign, scale

DEPTH = 4
NETWORKS = 4
FAULTS_PER_RUN = 2


def zero_tail(x: Array, severity: float, rng: np.random.Generator) -> Array:
    x[..., (x.shape[-1] - 4) // 8 * 8 :] = 0
    return x


def shift(x: Array, severity: float, rng: np.random.Generator) -> Array:
    return np.roll(x, 1)


def swap_halves(x: Array, severity: float, rng: np.random.Generator) -> Array:
    return np.roll(x, x.size // 2)


def spoil_one(x: Array, severity: float, rng: np.random.Generator) -> Array:
    x.flat[rng.integers(x.size)] += rng.choice([-1, 1]) * x.std()
    return x


def saturate(x: Array, severity: float, rng: np.random.Generator) -> Array:
    limit = np.quantile(np.abs(x), 0.8)
    return np.clip(x, -limit, limit)


FAULTS: tuple[tuple[Corruption, str], ...] = (
    (scale, "scaled"),
    (flip_sign, "scaled"),
    (add_constant, "offset"),
    (zero_tail, "unwritten"),
    (shift, "shifted"),
    (swap_halves, "permuted"),
    (spoil_one, "sparse"),
    (saturate, "clamped"),
)


def run(
    x: Array, weights: list[Array], dtype: type, site: str = "", fault: Corruption = scale, seed: int = 0
) -> Stored:
    trace: Stored = {}

    def store(name: str, value: Array) -> Array:
        rng = np.random.default_rng(seed)
        trace[name] = round_to(fault(value, rng.uniform(0.1, 1), rng) if name == site else value, dtype)
        return trace[name]

    x = store("input", x.copy())
    for layer, weight in enumerate(weights):
        x = store(f"tanh{layer}", np.tanh(store(f"dense{layer}", x @ round_to(weight, dtype))))
    store("score", x.sum(keepdims=True))
    return stored_as(trace, dtype)


def write_tiny(folder: CaseFolder, rng: np.random.Generator) -> None:
    count = 0
    for _ in range(NETWORKS):
        width = int(rng.choice([20, 24, 36, 48]))
        x = rng.normal(size=(1, width))
        weights: list[Array] = [rng.normal(0, 1.2 * width**-0.5, (width, width)) for _ in range(DEPTH)]
        reference = stored_as(run(x, weights, np.float64), np.float32)
        for name in ("f32", "f16", "bf16"):
            clean = run(x, weights, PRECISIONS[name].storage)
            folder.add(reference, clean, Answer(name))
            for _ in range(FAULTS_PER_RUN):
                fault, pattern = FAULTS[(count := count + 1) % len(FAULTS)]
                site = f"{rng.choice(['dense', 'tanh'])}{rng.integers(DEPTH)}"
                faulty = run(x, weights, PRECISIONS[name].storage, site, fault, int(rng.integers(2**32)))
                if (strength := fault_strength(reference[site], clean[site], faulty[site])) >= MIN_STRENGTH:
                    folder.add(reference, faulty, Answer(name, site, fault.__name__, pattern, round(strength, 2)))
