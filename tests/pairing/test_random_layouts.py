"""Seeded properties, with NumPy as the oracle."""

import json

import numpy as np
import pytest


def scrambled(x, rng, ranks):
    """The copies of `x` that an engine with a random layout and spread might hold."""
    x = x.transpose(rng.permutation(x.ndim))
    spread = rng.integers(3)
    if spread == 0:
        return np.array_split(x, ranks, rng.integers(x.ndim))
    if rng.random() < 0.5:
        x = np.concatenate([x, np.full((3, *x.shape[1:]), np.nan, np.float32)])
    if spread == 1:
        return [x] * ranks
    terms = np.float32(rng.integers(-2000, 2000, (ranks - 1, *x.shape)))
    return [*terms, x - terms.sum(axis=0)]


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_every_layout_gives_back_the_reference_exactly(diff, ranks):
    rng = np.random.default_rng(ranks)
    reference, run = {}, [{} for _ in range(ranks)]
    for index in range(150):
        name = "".join(chr(ord("a") + int(digit)) for digit in str(index))
        shape = rng.choice([5, 6, 7, 9, 16], rng.integers(2, 5), replace=False)
        reference[name] = np.float32(rng.integers(-1000, 1000, shape))
        for trace, copy in zip(run, scrambled(reference[name], rng, ranks), strict=True):
            trace[name] = copy
    report = diff(reference, run, "--strict")
    assert [tensor["name"] for tensor in report["tensors"] if tensor["status"] != "ok" or tensor["error"] != 0] == []


@pytest.mark.parametrize("seed", range(20))
def test_arbitrary_sides_get_a_verdict_that_accounts_for_every_tensor(kernelscope, save, seed):
    rng = np.random.default_rng(seed)
    names = ["q", "k", "v", "qkv", "x", "x#2", "x#3", "a.0", "a.1", "a.2", "b-0", "b-1", "b-2", "gate", "up", "gate_up"]

    def tensor():
        shape = rng.choice([0, 1, 1, 2, 2, 3, 4, 4, 8, 12], rng.integers(4))
        values = np.sin(np.arange(shape.prod()) * rng.integers(3)).reshape(shape) * 100
        return values.astype(rng.choice(["f4", "f2", "i4", "?"]))

    def side():
        usual = {str(name): tensor() for name in rng.permutation(names)[:11]} | {"same": np.arange(20.0)}
        return [
            {name: x if rng.random() < 0.8 else tensor() for name, x in usual.items()}
            for _ in range(rng.integers(1, 5))
        ]

    reference, run = side(), side()
    result = kernelscope("diff", save(reference), save(run, seed % 2 == 0), "--json", *["--exact"] * (seed % 5 == 0))
    assert result.returncode in (0, 1), result.stderr
    report = json.loads(result.stdout)
    assert {tensor["name"] for tensor in report["tensors"]} | set(report["only_in_run"]) == set(run[0])
