import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from ml_dtypes import float8_e4m3fn as fp8_e4m3

sys.path.insert(0, str(Path(__file__).parents[2] / "bench" / "faults"))
from cases import stored_as  # noqa: E402
from decoder import LAYERS, PRECISIONS, WIDTH, Engine, make_model  # noqa: E402
from faults import FAULT_KINDS, Fault  # noqa: E402
from situations import EXPERTS, ExpertsEngine  # noqa: E402


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(5)
    made = make_model(rng)
    for layer in range(LAYERS):
        made.weights[f"layers.{layer}.mixer"] = rng.normal(0, WIDTH**-0.5, (WIDTH, EXPERTS)).astype(np.float32)
    return made


@pytest.fixture(scope="module")
def reference(model):
    return Engine(model, PRECISIONS["f32"], reordered=False).run()


def run(model, precision, fault=None, engine=Engine, **options):
    if fault:
        name, site, layer = fault
        fault = Fault(next(kind for kind in FAULT_KINDS if kind.name == name), site, layer, 0.5, 3)
    return stored_as(engine(model, PRECISIONS[precision], fault, **options).run(), PRECISIONS[precision].storage)


def notes(report, kind):
    return [note for note in report["notes"] if note["kind"] == kind]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_clean_run_passes_and_a_fault_is_named(diff, model, reference, precision):
    assert diff(reference, run(model, precision))["ok"]
    report = diff(reference, run(model, precision, ("wrong_scale", "v_proj", 2)))
    fault = report["first_fault"]
    assert (fault["name"], fault["pattern"], fault["last_good"]) == ("layers.2.v_proj", "scaled", "layers.2.k_proj")
    assert (report["compared"], len(report["faults"])) == (len(reference), 1)


def test_precision_is_inferred_from_the_bits(diff, model, reference):
    report = diff(reference, stored_as(run(model, "bf16"), np.float32))
    assert report["ok"]
    assert {tensor["precision"] for tensor in report["tensors"]} == {"bf16"}


def test_a_step_in_noise_is_a_note_until_something_is_declared(diff, save, model, reference):
    fp8 = run(model, "fp8")
    step = notes(diff(reference, fp8), "noise_step")[0]
    assert step["name"] == "layers.0.q_proj" and "fp8" in step["text"]
    declared = diff(reference, fp8, "--precision", "bf16", "--precision", "*_proj=fp8")
    assert declared["ok"] and not declared["notes"]
    assert diff(reference, fp8, "--precision", "bf16")["first_fault"]["name"] == "layers.0.q_proj"
    assert diff(reference, fp8, "--baseline", save(run(model, "fp8", fused=False)))["ok"]
    assert diff(reference, fp8, "--baseline", save(run(model, "bf16")))["first_fault"]["name"] == "layers.0.q_proj"


def test_a_narrow_accumulator_is_a_fault(diff, model, reference):
    fault = diff(reference, run(model, "bf16", ("bf16_accumulator", "down_proj", 0)))["first_fault"]
    assert fault["name"] == "layers.0.down_proj" and "accumulator" in fault["guesses"][0]


@pytest.mark.parametrize("with_indices", [True, False])
def test_a_flipped_expert_is_no_fault_and_hides_none(diff, model, with_indices):
    exact = ExpertsEngine(model, PRECISIONS["f32"], reordered=False, with_indices=with_indices).run()
    clean = diff(exact, run(model, "bf16", None, ExpertsEngine, with_indices=with_indices))
    assert clean["ok"] and notes(clean, "near_tie")
    faulty = diff(exact, run(model, "bf16", ("sign_flip", "o_proj", 5), ExpertsEngine, with_indices=with_indices))
    assert faulty["first_fault"]["name"] == "layers.5.o_proj" and notes(faulty, "near_tie")


@pytest.mark.parametrize("with_tokens", [True, False])
@pytest.mark.parametrize(("lead", "is_fault"), [(1e-4, False), (2.0, True)])
def test_the_next_token_may_differ_only_at_a_near_tie(diff, rng, with_tokens, lead, is_fault):
    table, logits = rng.normal(size=(500, 64)).astype(np.float32), rng.normal(size=(1, 1, 500)).astype(np.float32)
    logits[..., [10, 20]] = 6 + lead, 6

    def steps(token, dtype):
        trace = {"embed": table[None, :1], "logits": logits, "token": np.array([[token]])}
        if not with_tokens:
            del trace["token"]
        return stored_as(trace | {"embed#2": table[None, [token]], "logits#2": np.roll(logits, token)}, dtype)

    report = diff(steps(10, np.float32), steps(20, bfloat16))
    assert report["ok"] != is_fault
    if not is_fault:
        assert notes(report, "near_tie")[0]["name"] == "logits"
        assert report["tensors"][-1]["status"] == "diverged"


def test_a_later_fault_of_its_own_is_listed(diff, rng):
    reference = {name: rng.normal(size=(32, 64)).astype(np.float32) for name in "abcde"}
    report = diff(reference, reference | {"b": reference["b"] * 2, "d": np.roll(reference["d"], 1, 0)})
    assert [(fault["name"], fault["pattern"]) for fault in report["faults"]] == [("b", "scaled"), ("d", "shifted")]


def test_differing_inputs_are_said_to(kernelscope, save, rng):
    paths = [save({name: rng.normal(size=(32, 64)) for name in "ab"}) for _ in range(2)]
    assert "the inputs or the weights themselves may differ" in kernelscope("diff", *paths).stdout


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e-30), (np.float16, 1e-9), (np.float64, 1e-200)])
def test_zeros_do_not_pass_for_tiny_values(diff, rng, dtype, size):
    x = (rng.normal(size=(8, 64)) * size).astype(np.float64 if dtype == np.float64 else np.float32)
    assert diff(x, np.zeros_like(x, dtype))["first_fault"]["pattern"] == "unwritten"


@pytest.mark.parametrize("size", [1e-200, 1.0, 1e200])
def test_f64_does_not_pass_through_f32(diff, rng, size):
    x = rng.normal(size=(32, 64)) * size
    assert diff(x, x * (1 + 2e-16))["ok"]
    assert not diff(x, x * (1 + 1e-10))["ok"]


def test_masks_may_be_spelt_differently_but_not_moved(diff, rng):
    x, visible = rng.normal(size=(32, 32)).astype(np.float32), np.tri(32, dtype=bool)
    reference = np.where(visible, x, np.finfo(np.float32).min)
    for mask in (-np.inf, -65504):
        assert diff(reference, np.where(visible, x, mask).astype(np.float16))["ok"]
        assert not diff(reference, np.where(visible, x * 1.1, mask).astype(np.float16))["ok"]
        assert not diff(reference, np.where(np.tri(32, k=1, dtype=bool), x, mask).astype(np.float16))["ok"]


def test_a_real_overflow_is_no_mask(diff, rng):
    x = rng.normal(size=(8, 64)).astype(np.float32)
    x[2, 3] = -90000
    with np.errstate(over="ignore"):
        assert "do not fit f16" in diff(x, x.astype(np.float16))["first_fault"]["guesses"][0]


def test_an_underflow_is_called_one(diff, rng):
    x = rng.normal(size=(8, 64)).astype(np.float32)
    assert "underflow f16" in notes(diff(x * 5e-8, (x * 5e-8).astype(np.float16)), "noise_step")[0]["text"]
    fault = diff(x * 1e-8, (x * 1e-8).astype(np.float16))["first_fault"]
    assert fault["evidence"]["underflow_count"] == x.size and "underflow" in fault["guesses"][0]
    assert "underflow_count" not in diff(x, -x.astype(np.float16))["first_fault"]["evidence"]


def test_nan_on_both_sides_is_noted(diff):
    x = np.array([1, np.nan, 3], np.float32)
    assert notes(diff(x, x), "nonfinite")


def test_integers_and_bools_are_exact(diff):
    large = np.arange(40) + 2**60
    assert diff(large, large.astype(np.uint64))["ok"]
    assert diff(large, large + (np.arange(40) == 7))["first_fault"]["evidence"]["first"] == [7]
    assert not diff(large % 2 == 0, large % 3 == 0)["ok"]


def test_quantised_codes_may_differ_by_the_noise(diff, rng):
    x = rng.normal(size=(32, 64)).astype(np.float32)

    def trace(values, error=0):
        return {"x": values, "codes": (np.round(values.astype(np.float32) * 25) + error).astype(np.int8)}

    assert diff(trace(x), trace(x.astype(bfloat16)))["ok"]
    assert diff(trace(x), trace(x.astype(bfloat16), 1))["first_fault"]["name"] == "codes"


def test_exact_compares_values_across_dtypes(diff):
    x = np.array([1.5, np.nan, -0.0, np.inf], np.float32)
    assert diff(x, np.array([1.5, np.nan, 0, np.inf], bfloat16), "--exact")["ok"]
    assert not diff(x, np.nextafter(x, 2, dtype=np.float32), "--exact")["ok"]
    assert not diff(np.array([2**53 + 1]), np.array([2.0**53]), "--exact")["ok"]


def test_every_simd_level_and_thread_count_agrees_with_numpy(diff, rng):
    # Every value is 1 or -1, so the local scale is the same everywhere: see docs/method.md.
    x = rng.choice(np.array([-1, 1], np.float32), (2100, 4099))
    run = x + rng.normal(0, 1e-3, x.shape).astype(np.float32)
    expected = np.sqrt(np.mean((run - x) ** 2, dtype=np.float64) / (1 + 1.25**2 * (1 + 0.7**2)))
    for level, threads in (("portable", 3), ("avx2", 1), ("avx512", 2)):
        settings = os.environ | {"KERNELSCOPE_SIMD": level, "KERNELSCOPE_THREADS": str(threads)}
        assert diff(x, run, env=settings)["tensors"][0]["error"] == pytest.approx(expected, rel=5e-3)


def test_a_kernel_that_drops_a_tile_is_not_taken_for_int4(diff, rng):
    a, b = rng.normal(size=(64, 4096)).astype(np.float32), rng.normal(size=(4096, 64)).astype(np.float32)
    for dtype in (np.float32, bfloat16):
        assert not diff(a @ b, (a[:, :-32] @ b[:-32]).astype(dtype))["ok"]


def test_noise_cannot_creep_up_to_garbage(diff, rng):
    reference = {f"h{i}": rng.normal(size=(32, 64)) for i in range(40)}
    noisy = {name: x + rng.normal(0, 0.002 * 1.17**i, x.shape) for i, (name, x) in enumerate(reference.items())}
    assert not diff(reference, stored_as(noisy, bfloat16))["ok"]


def test_a_baseline_of_garbage_excuses_nothing(diff, save, rng):
    x, garbage, other = rng.normal(size=(3, 32, 64))
    assert not diff(x, garbage, "--baseline", save({"x": other}))["ok"]


@pytest.mark.parametrize(("right", "wrong"), [(256, 255), (4096, 4080), (0.125, 0.109375), (5e37, 2.5e37)])
def test_few_bits_in_f32_are_no_excuse(diff, right, wrong):
    assert not diff(np.full((16, 64), right, np.float32), np.full((16, 64), wrong, np.float32))["ok"]


def test_f32_dumped_as_f64(diff, rng):
    x = rng.normal(size=(32, 64))
    report = diff(x, x.astype(np.float32).astype(np.float64))
    assert report["ok"] and "f32" in notes(report, "precision")[0]["text"]


def test_a_sign_that_rounding_flips_may_switch_a_gradient(diff, rng):
    z, gradient = rng.normal(size=(2, 32, 64)).astype(np.float32)
    z[3, 5], gradient[3, 5], gradient[4, 5], z[4, 5] = 1e-4, 2, 2, 1
    rounded = z.astype(bfloat16)
    rounded[3, 5] = -1e-4
    reference, run = ({"z": x, "dz": (gradient * (x > 0)).astype(x.dtype)} for x in (z, rounded))
    assert notes(report := diff(reference, run), "near_tie") and report["ok"]
    run["dz"][4, 5] = 0
    assert not diff(reference, run)["ok"]


def attention_layers(rng, dtype, query_sizes, spoil=lambda layer, x: x):
    """Each layer has its own input. K has a bias, so large queries make large scores that differ little."""
    trace = {}
    for layer, size in enumerate(query_sizes):
        q, k, v = rng.normal(size=(3, 64, 64))
        q[:, :48], k[:, :48] = size * q[:, :48], 4 + k[:, :48] / size
        q, k, v = (x.astype(dtype).astype(np.float64) for x in (q, k, v))
        scores = np.exp((q @ k.T - (q @ k.T).max(1, keepdims=True)) / 8)
        results = {"q": q, "k": k, "v": v, "out": spoil(layer, scores / scores.sum(1, keepdims=True) @ v)}
        trace |= {f"layers.{layer}.{site}": x.astype(dtype) for site, x in results.items()}
    return trace


def test_a_softmax_over_far_larger_values_may_amplify_their_noise(diff):
    def traces(sizes, **options):
        reference = attention_layers(np.random.default_rng(1), np.float32, sizes)
        return reference, attention_layers(np.random.default_rng(1), np.float16, sizes, **options)

    swollen = [1, 1, 1, 1, 20]
    report = diff(*traces(swollen))
    assert report["ok"]
    assert report["tensors"][-1]["error"] > 8 * report["tensors"][-5]["error"]
    (step,) = notes(report, "noise_step")
    assert step["name"] == "layers.4.out" and "layers.4.q" in step["text"]
    assert diff(*traces(swollen), "--precision", "f16")["verdict"] == report["verdict"] == "undecided"

    def scaled(layer, x):
        return x * (1.05 if layer == 4 else 1)

    def rough(layer, x):
        return x + (layer == 5) * np.random.default_rng(2).normal(0, 0.5 * x.std(), x.shape)

    assert diff(*traces(swollen, spoil=scaled))["first_fault"]["name"] == "layers.4.out"
    assert diff(*traces([*swollen, 1], spoil=rough))["first_fault"]["name"] == "layers.5.out"


def test_what_is_left_of_a_massive_activation_keeps_its_noise(diff, rng):
    reference = {f"block{i}": rng.normal(size=(64, 128)) for i in range(6)}
    for i in range(5):
        reference[f"block{i}"][3, 70] = 400

    def verdict(row, column, error):
        run = stored_as(reference, bfloat16)
        run["block5"][row, column] += error
        return diff(reference, run)["ok"]

    assert verdict(3, 70, 3)
    assert not verdict(3, 71, 3)
    assert not verdict(3, 70, 100)
    assert not verdict(4, 70, 3)
    assert not verdict(slice(None), 70, -reference["block5"][:, 70].astype(bfloat16))
    # Nothing is massive in inputs that are merely larger as a whole.
    reference |= {f"block{i}": 400 * rng.normal(size=(64, 128)) for i in range(5)}
    assert not verdict(3, 70, 3)


@pytest.mark.parametrize("tied", [1, 60])
def test_a_choice_that_falls_moves_the_later_ones_up_and_no_others(diff, rng, tied):
    scores = rng.normal(size=(64, 8)).astype(np.float32)
    scores[:tied] = [3.002, 3.001, 3, 2.995, 0, 0, 0, 0]
    rounded = scores.copy()
    rounded[:tied, 0] = 2.99

    def trace(values):
        return {"x": np.ones((64, 128), np.float32), "router": values, "chosen": np.argsort(-values, 1)[:, :3]}

    run = trace(rounded)
    assert diff(trace(scores), run, "--precision", "router=int8")["ok"]
    run["chosen"][0, 2] = 5
    assert diff(trace(scores), run, "--precision", "router=int8")["first_fault"]["name"] == "chosen"


def test_a_stray_element_must_stand_above_the_peaks_before_it(diff, rng):
    reference = {f"h{i}": rng.normal(size=(64, 128)) for i in range(8)}
    run = {name: x + rng.normal(0, 0.02, x.shape) for name, x in reference.items()}
    for layer, error in enumerate([0.2, 0.3, 0.45, 0.7], 3):
        reference[f"h{layer}"][layer, layer] = 0.1
        run[f"h{layer}"][layer, layer] = 0.1 + error
    assert diff(reference, stored_as(run, bfloat16), "--precision=int8")["ok"]
    run["h6"][6, 6] += 2
    assert diff(reference, stored_as(run, bfloat16), "--precision=int8")["first_fault"]["name"] == "h6"


def test_one_rough_tensor_does_not_excuse_every_later_one(diff, rng):
    reference = {"stem": rng.normal(size=(64, 64))} | {f"h{i}": rng.normal(size=(64, 64)) for i in range(12)}
    run = stored_as(reference, bfloat16)
    run["stem"] = (reference["stem"] + rng.normal(0, 0.012, (64, 64))).astype(bfloat16)
    run["stem"][5] += rng.normal(0, 0.1, 64).astype(bfloat16)
    run["stem"][9, 9] += 0.4
    assert diff(reference, run)["ok"]
    run["h10"][20] += rng.normal(0, 0.2, 64).astype(bfloat16)
    assert diff(reference, run)["first_fault"]["name"] == "h10"


def test_an_activation_may_expose_the_noise_of_a_large_channel(diff, rng):
    x = rng.normal(size=(64, 128)).astype(np.float32)
    x[:, 9] = -100 - 100 * abs(x[:, 9])
    x[5, 9] = 0.1
    noisy = x.copy()
    noisy[5, 9] += 0.8
    reference, run = ({"x": side, "relu": side.clip(0)} for side in (x, noisy.astype(bfloat16)))
    assert diff(reference, run)["ok"]
    run["relu"][5, 10] += 5
    assert diff(reference, run)["first_fault"]["name"] == "relu"


@pytest.mark.parametrize(("other_error", "is_fault"), [(0.02, False), (0.15, True)])
def test_a_noisy_token_does_not_spoil_a_flip_and_a_wrong_one_does(diff, rng, other_error, is_fault):
    scores = np.tile(np.arange(8.0), (64, 1))
    scores[5, 6] = 7 - 1e-4
    reference = {"x": rng.normal(size=(64, 128)), "router": scores, "mixed": rng.normal(size=(64, 128))}
    run = reference | {"mixed": reference["mixed"] + rng.normal(0, 0.004, (64, 128))}
    run["mixed"][5] = rng.normal(size=128)
    run["mixed"][20] += rng.normal(0, other_error, 128)
    report = diff(reference, stored_as(run, bfloat16))
    assert report["ok"] != is_fault
    if not is_fault:
        assert "in row 5 of 64" in notes(report, "near_tie")[0]["text"]


def test_an_undecided_run_says_what_would_settle_it(kernelscope, diff, save, model, reference):
    fp8 = run(model, "fp8")
    report = diff(reference, fp8)
    assert (report["verdict"], report["ok"]) == ("undecided", True)
    assert "undecided_step" in next(each for each in report["tensors"] if "q_proj" in each["name"])["allowances"]
    first_line = kernelscope("diff", save(reference), save(fp8)).stdout.splitlines()[0]
    assert first_line.startswith("UNDECIDED") and "--precision" in first_line and "--baseline" in first_line
    assert not diff(reference, fp8, "--require-decided")["ok"]
    assert diff(reference, fp8, "--require-decided", "--precision=*_proj=fp8")["verdict"] == "ok"


def layers_of_products(rng, spoil):
    """Six layers of a norm and a product. The run's products go through `spoil`, with their layer."""
    reference = {
        f"layers.{layer}.{role}": rng.normal(size=(48, 128)) for layer in range(6) for role in ("norm", "proj")
    }
    spoilt = {name: spoil(int(name.split(".")[1]), x) for name, x in reference.items() if name.endswith("proj")}
    return stored_as(reference, np.float32), stored_as(reference | spoilt, np.float16)


@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        (lambda layer, x, noise: 0.06 * noise, "undecided"),
        (lambda layer, x, noise: 0.06 * noise + 0.03 * x, "fault"),
        (lambda layer, x, noise: 0.06 * noise + 0.03, "fault"),
        (lambda layer, x, noise: 0.06 * noise * np.linspace(0, 2, 48)[:, None], "fault"),
        (lambda layer, x, noise: 0.06 * noise * (np.arange(128) < 16) * 3, "fault"),
        (lambda layer, x, noise: 0.47 * noise, "fault"),
        (lambda layer, x, noise: 0.06 * noise * (layer == 0), "fault"),
    ],
    ids=["even", "gain", "bias", "by_position", "by_channel", "too_large", "one_layer"],
)
def test_a_step_without_evidence_must_look_like_rounding(diff, rng, error, verdict):
    report = diff(*layers_of_products(rng, lambda layer, x: x + error(layer, x, rng.normal(size=x.shape))))
    assert report["verdict"] == verdict
    assert verdict != "fault" or report["first_fault"]["name"] == "layers.0.proj"


@pytest.mark.parametrize(("weights", "verdict"), [(["n=F32", "w=Q4_K"], "ok"), (["w=Q8_0"], "undecided")])
def test_the_weights_dtype_is_evidence_for_a_step(kernelscope, save, rng, weights, verdict):
    reference, quantised = layers_of_products(rng, lambda layer, x: x + rng.normal(0, 0.15, x.shape))
    attributes = json.dumps({name: {"weights": weights} for name in quantised if name.endswith("proj")})
    paths = save(reference), save(quantised, **{"kernelscope.format": "1", "kernelscope.tensors": attributes})
    report = json.loads(kernelscope("diff", *paths, "--json").stdout)
    assert report["verdict"] == verdict
    assert "weights_dtype" in report["tensors"][1]["allowances"]


@pytest.mark.parametrize(
    "round_trip", [lambda x: np.round(x * 127) / 127, lambda x: (x * 448).astype(fp8_e4m3) / 448.0]
)
def test_values_on_a_grid_are_evidence_for_a_step(diff, rng, round_trip):
    def quantised(layer, x):
        largest = abs(x).max(1, keepdims=True)
        return round_trip(x / largest).astype(np.float64) * largest

    report = diff(*layers_of_products(rng, quantised))
    assert report["verdict"] == "ok" and "narrow_grid" in report["tensors"][1]["allowances"]


def test_the_order_within_a_top_k_set_means_nothing(diff, rng):
    scores = rng.normal(size=(64, 8)).astype(np.float32)

    def trace(chosen):
        weights = np.take_along_axis(scores, chosen, 1)
        return {"x": np.ones((64, 128), np.float32), "scores": scores, "weights": weights, "chosen": chosen}

    best = np.argsort(-scores, 1)
    assert diff(trace(best[:, :3]), trace(np.sort(best[:, :3])))["verdict"] == "ok"
    assert diff(trace(best[:, :3]), trace(best[:, 1:4]))["verdict"] == "fault"


def test_an_activation_keeps_the_errors_of_the_values_that_it_shrinks(diff, rng):
    x = rng.normal(-2, 1, (64, 128))
    noisy = x + rng.normal(0, 0.004, x.shape)

    def trace(values, slope=1.702):
        return {"x": values, "act": values / (1 + np.exp(-slope * values))}

    report = diff(trace(x), stored_as(trace(noisy), np.float16), "--precision=x=bf16")
    assert report["verdict"] == "ok" and "activation" in report["tensors"][1]["allowances"]
    assert not diff(trace(x), stored_as(trace(noisy, 1.5), np.float16), "--precision=x=bf16")["ok"]


def test_truncation_is_no_rounding_where_both_sides_round_alike(diff, rng):
    a, b = rng.normal(size=(2, 64, 128)).astype(bfloat16)
    exact = a.astype(np.float32) + b.astype(np.float32) * np.float32(0.37)
    truncated = (exact.view(np.uint32) & 0xFFFF0000).view(np.float32)
    reference, run = ({"a": a, "b": b, "sum": total.astype(bfloat16)} for total in (exact, truncated))
    assert diff(reference, run)["first_fault"]["name"] == "sum"
