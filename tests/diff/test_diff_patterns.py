"""Each fault is planted with NumPy, so the expected evidence is what was planted."""

import os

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


def per_tile():
    return np.random.default_rng(0).uniform(0.5, 2, (3, 2)).repeat(16, 0).repeat(64, 1)[:ROWS]


def noise(size):
    return np.random.default_rng(2).normal(0, size, (ROWS, COLUMNS))


def zero_point(x):
    """Each row's offset is the sum of its inputs, times a step that differs a little from column to column."""
    return x + noise(1)[:, :1] * (1 + noise(0.15)[0])


def uneven_from(row):
    return (np.arange(ROWS) >= row)[:, None] * (1 + np.arange(ROWS)[:, None] % 3) ** 2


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
    "one_channel": (lambda x: x * (1 + (np.arange(COLUMNS) == 70) / 2), "scaled", {"per": "column", "groups": [70]}),
    "tile_gain": (lambda x: x * per_tile(), "scaled", {"block": [16, 64]}),
    "zero_point": (zero_point, "offset", {"per": "row"}),
    "group_offset": (lambda x: x + per_block(np.ones_like(x)), "offset", {"block": [1, 32]}),
    "local_offset": (lambda x: x + assigned(np.s_[7, 32:64], 1)(0 * x), "region", {"block": [1, 32], "groups": [29]}),
    "edge": (
        lambda x: np.pad(x[:32, :112], ((0, 13), (0, 16))),
        "unwritten",
        {"boxes": 2, "count": ROWS * COLUMNS - 32 * 112, "tile": 16},
    ),
    "diagonal_tiles": (
        assigned(np.arange(ROWS)[:, None] // 3 == np.arange(COLUMNS) // 8, 0),
        "unwritten",
        {"count": ROWS * 8, "boxes": None},
    ),
    "some_heads": (lambda x: x + noise(0.3) * np.repeat([1, 0, 1, 0], 32), "region", {"heads": [0, 2], "head": 32}),
    "window": (lambda x: x + noise(0.02) * uneven_from(24), "region", {"onset": 24, "end": [ROWS, COLUMNS]}),
    "old_state": (lambda x: x + noise(1) * 0.8 ** np.arange(ROWS)[:, None], "region", {"trend": "fades"}),
    "nan_and_factor": (
        lambda x: np.where(abs(x) > 3, np.nan, 2 * x),
        "nonfinite",
        {"factor": pytest.approx(2, abs=1e-3)},
    ),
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


def rotated(x, interleaved=False, first_position=0, dtype=np.float64):
    angles = (np.arange(ROWS) + first_position)[:, None, None] * (100.0 ** (-np.arange(16) / 16)).astype(dtype).astype(
        float
    )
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


def test_an_edge_is_told_as_its_rows_and_its_columns(diff, x):
    fault = diff(x, FAULTS["edge"][0](x))["first_fault"]
    assert fault["measured"][0] == "The run holds zeros in rows 32..44 of 45; and in columns 112..127 of 128."


def guesses(fault):
    return " ".join(fault["guesses"])


def test_nan_from_fnuz_read_as_fn_blames_no_softmax(diff, x):
    scales = abs(x).max(1, keepdims=True) / 240
    codes = (x / scales).astype(float8_e4m3fnuz)
    fault = diff(x, codes.view(float8_e4m3fn).astype(np.float32) * scales)["first_fault"]
    assert fault["pattern"] == "nonfinite" and fault["evidence"]["factor"] == pytest.approx(2, abs=0.01)
    assert "fnuz" in guesses(fault) and "softmax" not in guesses(fault)


@pytest.mark.parametrize("size", [1e-9, 1e-3, 1, 1e4])
def test_unrelated_values_of_any_size_have_no_factor(diff, x, size):
    fault = diff(x, noise(size).astype(np.float32))["first_fault"]
    assert fault["pattern"] == "diffuse" and "unrelated" in guesses(fault)


@pytest.mark.parametrize("factor", [1e-9, 1 + 1e-10, 1e9])
def test_an_extreme_factor(diff, factor):
    evidence = diff(noise(1), noise(1) * factor)["first_fault"]["evidence"]
    assert evidence["factor"] - 1 == pytest.approx(factor - 1, rel=1e-3)
    assert evidence["factor"] == pytest.approx(factor, rel=1e-3)


def test_a_sum_that_lacks_terms_is_told_from_coarse_weights(diff, rng):
    inputs, weights = rng.normal(size=(ROWS, 256)), rng.normal(size=(256, COLUMNS))
    right = (inputs @ weights).astype(np.float32)
    short = diff(right, (inputs[:, :224] @ weights[:224]).astype(np.float32))["first_fault"]
    assert short["evidence"]["missing_share"] == pytest.approx(1 / 8, rel=0.15)
    coarse = diff(right, (inputs @ weights.round(1)).astype(np.float32), "--precision=f32")["first_fault"]
    assert coarse["pattern"] == "diffuse" and "missing_share" not in coarse["evidence"]
    assert "weights" in guesses(coarse)


def test_coarse_weights_on_inputs_with_a_mean_are_no_missing_bias(diff, rng):
    inputs, weights = rng.normal(size=(ROWS, 256)) + rng.normal(0, 20, 256), rng.normal(size=(256, COLUMNS))
    right = (inputs @ weights).astype(np.float32)
    assert "bias" not in guesses(diff(right, (inputs @ weights.round(1)).astype(bfloat16), "--exact")["first_fault"])
    assert "bias" in guesses(diff(right, (right + 30 * noise(1)[0]).astype(bfloat16))["first_fault"])


@pytest.mark.parametrize("branch", [0.05, 1])
@pytest.mark.parametrize(("times", "mistake"), [(0, "lost"), (2, "too often")])
def test_a_residual_that_is_lost_or_doubled(diff, x, branch, times, mistake):
    update = noise(branch).astype(np.float32)
    reference = {"stream": x, "update": update, "sum": x + update}
    fault = diff(reference, reference | {"sum": (times * x + update).astype(bfloat16)})["first_fault"]
    assert (fault["pattern"], fault["evidence"]["follows"]) == ("diffuse", "stream")
    assert fault["evidence"]["follows_factor"] == pytest.approx(times - 1, abs=0.01) and mistake in guesses(fault)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_small_values_that_are_flushed(diff, x, dtype):
    fault = diff(x, (x * (abs(x) > 0.1)).astype(dtype), "--exact")["first_fault"]
    assert (fault["pattern"], fault["evidence"]["flushed_count"]) == ("diffuse", (abs(x) <= 0.1).sum())
    assert fault["evidence"]["flushed_up_to"] == abs(x)[abs(x) <= 0.1].max()


def test_an_approximate_activation(diff, x):
    reference = {"input": x, "silu": x / (1 + np.exp(-x))}
    fault = diff(reference, reference | {"silu": x * (x + 3).clip(0, 6) / 6}, "--precision=f32")["first_fault"]
    assert (fault["pattern"], fault["evidence"]["function_of"]) == ("diffuse", "input")


def test_rotary_frequencies_that_are_rounded(diff, x):
    fault = diff(rotated(x), rotated(x, dtype=bfloat16).astype(np.float16), "--precision=f16")["first_fault"]
    assert (fault["pattern"], fault["evidence"]["rotation"], fault["evidence"]["head"]) == ("diffuse", "angle", 32)


def test_attention_with_the_wrong_scale(diff, rng):
    q, k, v = rng.normal(size=(3, 64, 64))

    def attention(scale):
        weights = np.exp(scale * q @ k.T) * np.tri(64)
        return (weights / weights.sum(1, keepdims=True) @ v).astype(np.float32)

    fault = diff(attention(1 / 8), attention(1.1 / 8), "--precision=f32")["first_fault"]
    assert (fault["pattern"], fault["evidence"]["spared"]) == ("diffuse", "first") and "scale" in guesses(fault)


def test_results_that_are_cut_off_and_not_rounded(diff, x):
    cut = (x.view(np.uint32) & 0xFFFF0000).view(np.float32).astype(bfloat16)
    fault = diff(x.astype(bfloat16), cut, "--exact")["first_fault"]
    assert (fault["pattern"], fault["evidence"]["larger_count"]) == ("scaled", 0) and "zero" in guesses(fault)


def test_choices_that_differ(diff, rng):
    scores = rng.normal(size=(96, 64))
    reference, run = (np.argsort(side, 1)[:, :8].astype(np.int32) for side in (scores, scores + noise(0.2)[0, :64]))
    fault = diff(reference, run, "--exact")["first_fault"]
    assert (fault["pattern"], fault["evidence"]["count"]) == ("diffuse", (reference != run).sum())
    assert fault["evidence"]["changed_rows"] == (np.sort(reference) != np.sort(run)).any(1).sum()
    assert "rotary" not in guesses(fault) and "rotation" not in fault["evidence"]


def test_no_explanation_depends_on_the_number_of_threads(diff, rng):
    x = rng.normal(size=(700, 3001)).astype(np.float32)
    run = (x * np.linspace(1, 2, 3001)).astype(bfloat16)
    one, three = (diff(x, run, env=os.environ | {"KERNELSCOPE_THREADS": n})["first_fault"] for n in "13")
    assert one == three and one["evidence"]["per"] == "column"


@pytest.mark.parametrize("factor", [1e-4, 1.25])
def test_a_factor_in_a_large_f32_tensor_leaves_only_rounding(diff, rng, factor):
    x = rng.normal(size=(4, 256, 256)).astype(np.float32)
    evidence = diff(x, x * np.float32(factor))["first_fault"]["evidence"]
    assert evidence["factor"] == pytest.approx(factor, rel=1e-6) and evidence["residual"] < 1e-6


def test_errors_whose_squares_no_float_holds_are_located(diff, rng):
    x = rng.normal(size=(300, 512)).astype(np.float32).clip(0)
    run = x.copy()
    run[7, np.argmin(x[7])] = 1e-30
    fault = diff(x, run, "--exact")["first_fault"]
    assert (fault["pattern"], fault["evidence"]["worst"]) == ("sparse", [7, np.argmin(x[7])])
