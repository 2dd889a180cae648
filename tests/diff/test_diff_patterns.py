"""Each fault is planted with NumPy, so the expected evidence is what was planted."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e4m3fnuz

ROWS, COLUMNS = 45, 128


def assigned(index, value):
    def spoil(x):
        x[index] = value
        return x

    return spoil


def per_block(x):
    return x * np.random.default_rng(0).uniform(0.5, 2, (ROWS, 4)).repeat(32, 1)


def heads(x):
    return x.reshape(ROWS, 4, 32)


FAULTS = {
    "transpose": (lambda x: x.T, "transposed", {"permutation": [1, 0]}),
    "head_major": (lambda x: heads(x).swapaxes(0, 1), "permuted", {"shape": [ROWS, 4, 32], "permutation": [1, 0, 2]}),
    "heads": (lambda x: heads(x)[:, [2, 1, 3, 0]], "permuted", {"group": 32, "permutation": [2, 1, 3, 0]}),
    "halves": (lambda x: np.roll(heads(x), 16, 2), "permuted", {"kind": "swapped_halves", "group": 32}),
    "interleave": (lambda x: x.reshape(ROWS, 2, 64).swapaxes(1, 2), "permuted", {"kind": "interleaved", "group": 128}),
    "rows": (lambda x: x[[1, 0, *range(2, ROWS)]], "permuted", {"axis": 0}),
    "late_rows": (lambda x: np.roll(x, 1, 0), "shifted", {"shift": 1, "axis": 0}),
    "early_columns": (lambda x: np.roll(x, -3, 1), "shifted", {"shift": -3, "axis": 1}),
    "factor": (lambda x: x * 1.03, "scaled", {"factor": pytest.approx(1.03, abs=1e-3)}),
    "sign": (lambda x: -x, "scaled", {"factor": pytest.approx(-1, abs=1e-3)}),
    "row_gain": (lambda x: x * np.linspace(1, 2, ROWS)[:, None], "scaled", {"per": "row"}),
    "column_gain": (lambda x: x * np.linspace(1, 2, COLUMNS), "scaled", {"per": "column"}),
    "block_gain": (per_block, "scaled", {"block": [1, 32]}),
    "constant": (lambda x: x + 0.25, "offset", {"offset": pytest.approx(0.25, abs=1e-3)}),
    "bias": (lambda x: x + np.linspace(-1, 1, COLUMNS), "offset", {"per": "column"}),
    "tail": (assigned(np.s_[32:], 0), "unwritten", {"begin": [32, 0], "end": [ROWS, COLUMNS], "tile": 16}),
    "corner": (assigned(np.s_[32:, 96:], 0), "unwritten", {"begin": [32, 96], "count": 13 * 32}),
    "stale": (assigned(np.s_[:, 64:96], np.sin(np.arange(ROWS * 32)).reshape(ROWS, 32)), "region", {"end": [ROWS, 96]}),
    "nan": (assigned(np.s_[7, 9], np.nan), "nonfinite", {"first": [7, 9], "nan_count": 1, "inf_count": 0}),
    "overflow": (lambda x: np.where(abs(x) > 3, x * np.inf, x), "nonfinite", {"threshold": pytest.approx(3, abs=0.1)}),
    "clip": (lambda x: x.clip(-2, 2.5), "clamped", {"lower": -2, "upper": 2.5}),
    "race": (assigned(([3, 40], [100, 5]), 9), "sparse", {"count": 2, "first": [3, 100]}),
    "unrelated": (lambda x: np.random.default_rng(1).normal(size=x.shape), "diffuse", {}),
}


@pytest.fixture
def x(rng):
    return rng.normal(size=(ROWS, COLUMNS)).astype(np.float32)


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_pattern_and_evidence(diff, x, name, dtype):
    spoil, pattern, evidence = FAULTS[name]
    fault = diff(x, spoil(x.copy()).reshape(x.shape).astype(dtype))["first_fault"]
    assert fault["pattern"] == pattern
    assert {key: fault["evidence"].get(key) for key in evidence} == evidence


@pytest.mark.parametrize(("factor", "guess"), [(8.0, "sqrt(64)"), (32**-0.5, "1 / sqrt(32)"), (4.0, "world size")])
def test_a_factor_is_recognised_as_a_guess(diff, x, factor, guess):
    fault = diff(x, (x * factor).astype(bfloat16))["first_fault"]
    assert guess in " ".join(fault["guesses"])
    assert guess not in " ".join(fault["measured"])


def test_fnuz_read_as_fn(diff, x):
    fault = diff(x, x.astype(float8_e4m3fnuz).view(float8_e4m3fn).astype(np.float32))["first_fault"]
    assert fault["pattern"] == "scaled"
    assert "fnuz" in fault["guesses"][0]


def test_bytes_read_as_another_dtype(diff, x):
    evidence = diff(x, x.astype(bfloat16).view(np.float16))["first_fault"]["evidence"]
    assert (evidence["written_as"], evidence["read_as"]) == ("bf16", "f16")
    evidence = diff(x, x.ravel().view(bfloat16)[: x.size].reshape(x.shape))["first_fault"]["evidence"]
    assert (evidence["written_as"], evidence["read_as"]) == ("f32", "bf16")


def test_copy_of_an_earlier_tensor(diff, x):
    reference = {"input": x, "other": x + 1, "output": np.tanh(x[::-1] * x)}
    fault = diff(reference, reference | {"output": x})["first_fault"]
    assert (fault["name"], fault["evidence"]["copy_of"]) == ("output", "input")


def rotated(x, interleaved=False, first_position=0):
    angles = (np.arange(ROWS) + first_position)[:, None, None] * 100.0 ** (-np.arange(16) / 16)
    a, b = (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :16], np.s_[..., 16:])
    turned = (heads(x)[a] + 1j * heads(x)[b]) * np.exp(1j * angles)
    result = np.empty_like(heads(x))
    result[a], result[b] = turned.real, turned.imag
    return result.reshape(x.shape)


@pytest.mark.parametrize(
    ("mistake", "named"), [({"interleaved": True}, "interleaved"), ({"first_position": 1}, "angle")]
)
def test_rotation(diff, x, mistake, named):
    report = diff({"q": x, "rope": rotated(x)}, {"q": x, "rope": rotated(x, **mistake)})
    assert report["first_fault"]["evidence"]["rotation"] == named


def test_an_outlier_channel_is_no_permutation(diff, x, rng):
    x[:, 5] *= 300
    assert diff(x, x + rng.normal(size=x.shape).astype(np.float32))["first_fault"]["pattern"] != "permuted"


@pytest.mark.parametrize("shape", [(), (1,), (3,), (1, 1, 5), (17,), (2, 3, 4, 5), (1000, 1), (2,) * 8, (600_001,)])
def test_any_shape(diff, rng, shape):
    x = np.asarray(rng.uniform(1, 2, shape), np.float32)
    assert diff(x, x.astype(bfloat16))["ok"]
    spoiled = x.copy()
    spoiled.flat[-1] += 3
    fault = diff(x, spoiled.astype(bfloat16))["first_fault"]
    assert fault["evidence"]["first"] == [length - 1 for length in shape]
