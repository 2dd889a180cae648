"""Reshapes, transpositions, padding, fused tensors and decode steps."""

import numpy as np
import pytest


def padded(x, *shape):
    result = np.full(shape, np.nan, np.float32)
    result[tuple(slice(length) for length in x.shape)] = x
    return result


LAYOUTS = {
    "ones": lambda x: x[None, :, None],
    "flat": lambda x: x.ravel(),
    "merged": lambda x: x.reshape(10, 24),
    "finer": lambda x: x.reshape(10, 4, 2, 3),
    "head major": lambda x: x.transpose(1, 0, 2),
    "reversed": lambda x: x.T,
    "merged and transposed": lambda x: x.reshape(10, 24).T,
    "reversed shape only": lambda x: x.reshape(6, 4, 10),
    "padded rows": lambda x: padded(x, 16, 4, 6),
    "padded everywhere": lambda x: padded(x, 11, 5, 8),
    "merged and padded": lambda x: padded(x.reshape(10, 24), 13, 24),
    "padded and transposed": lambda x: padded(x, 16, 4, 6).transpose(1, 0, 2),
    "a larger buffer": lambda x: padded(x.ravel(), 1000),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_passes_and_hides_no_wrong_element(diff, normal, layout):
    x = normal(10, 4, 6)
    report = diff({"x": x}, {"x": LAYOUTS[layout](x)})
    assert report["ok"]
    assert report.tensor("x")["pairing_detail"]
    assert not report.tensor("x")["pairing_guessed"]
    wrong = x.copy()
    wrong[9, 3, 4] += 1
    assert diff({"x": x}, {"x": LAYOUTS[layout](wrong)})["first_fault"]["evidence"]["first"] == [9, 3, 4]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_exact_mode_only_splits_and_merges_axes(diff, normal, layout):
    x = normal(10, 4, 6)
    expected = None if layout in ("ones", "flat", "merged", "finer") else ("x", "mismatch")
    assert diff({"x": x}, {"x": LAYOUTS[layout](x)}, "--exact").fault == expected


def test_transposed_data_in_the_right_shape_is_a_fault(diff, normal):
    x = normal(24, 24)
    assert diff({"x": x}, {"x": x.T}).fault == ("x", "transposed")


def test_one_layer_that_departs_from_its_layout_is_a_fault(diff, model):
    run = {name: value.T for name, value in model().items()}
    run["layers.3.q"] = model()["layers.3.q"].reshape(32, 12)
    assert diff(model(), run).fault[0] == "layers.3.q"


@pytest.mark.parametrize("shape", [(9, 24), (10, 23), (11, 24), (12, 20), (0, 24), (1, 24), ()])
def test_shapes_that_cannot_be_reconciled(diff, normal, shape):
    assert diff({"x": normal(10, 24)}, {"x": normal(*shape)}).fault == ("x", "mismatch")


def test_a_run_that_lacks_rows_is_a_mismatch(diff, normal):
    x = normal(10, 24)
    assert diff({"x": x}, {"x": x[:9]}).fault == ("x", "mismatch")


def test_padding_that_neighbours_show_holds_for_a_faulty_tensor(diff, model):
    run = model({"layers.0.k": lambda x: -x})
    report = diff(model(), {name: padded(value, 15, value.shape[1]) for name, value in run.items()})
    assert report.fault == ("layers.0.k", "scaled")
    assert report.tensor("layers.0.k")["pairing_guessed"]


def test_logits_of_the_last_token_only(diff, normal):
    x = normal(1, 10, 50)
    report = diff({"x": x}, {"x": x[0, -1]})
    assert report["ok"]
    assert "position 9 along axis 1" in report.tensor("x")["pairing_detail"]


FUSIONS = {
    "side by side": lambda q, k, v: np.hstack([q, k, v]),
    "another order": lambda q, k, v: np.hstack([k, v, q]),
    "by head": lambda *parts: np.concatenate([x.reshape(12, 4, -1) for x in parts], 2).reshape(12, -1),
    "padded": lambda q, k, v: padded(np.hstack([q, k, v]), 16, 64),
}


def fused(trace, name, fusion=FUSIONS["side by side"]):
    result = {}
    for key, value in trace.items():
        if key.endswith(".q"):
            result[key[:-1] + name] = fusion(*(trace[key[:-1] + site] for site in "qkv"))
        elif key[-2:] not in (".k", ".v"):
            result[key] = value
    return result


@pytest.mark.parametrize("name", ["qkv", "projections"])
@pytest.mark.parametrize("fusion", FUSIONS)
def test_a_fused_run_is_compared_part_by_part(diff, model, fusion, name):
    assert diff(model(), fused(model(), name, FUSIONS[fusion]), "--strict")["ok"]
    for layer in (0, 3):
        run = fused(model({f"layers.{layer}.v": lambda x: -x}), name, FUSIONS[fusion])
        report = diff(model(), run)
        assert report.fault == (f"layers.{layer}.{name}", "scaled")
        assert report["first_fault"]["reference_name"] == f"layers.{layer}.v"
        assert report["only_in_reference"] == report["only_in_run"] == []


@pytest.mark.parametrize("name", ["qkv", "projections"])
def test_a_fused_reference(diff, model, name):
    assert diff(fused(model(), name), model(), "--strict")["ok"]
    assert diff(fused(model(), name), model({"layers.1.k": lambda x: -x})).fault == ("layers.1.k", "scaled")


@pytest.mark.parametrize("layer", [0, 3])
def test_faulty_parts_are_not_taken_for_padding(diff, model, normal, layer):
    spoil = {f"layers.{layer}.{site}": lambda x: normal(*x.shape) for site in "kv"}
    assert diff(model(), fused(model(spoil), "projections")).fault[0] == f"layers.{layer}.projections"


def test_gate_and_up_interleaved_by_element(diff, normal):
    gate, up = normal(2, 6, 200)
    assert diff({"gate": gate, "up": up}, {"gate_up": np.stack([gate, up], 2).reshape(6, 400)}, "--strict")["ok"]


def test_parts_swapped_in_one_layer_are_a_fault(diff, model):
    run = fused(model(), "qkv")
    run["layers.3.qkv"] = np.hstack([model()[f"layers.3.{site}"] for site in "qvk"])
    assert diff(model(), run).fault[0] == "layers.3.qkv"


def in_steps(trace, rows):
    return {
        name + (f"#{step + 1}" if step else ""): x[part] for step, part in enumerate(rows) for name, x in trace.items()
    }


STEPS = {
    "prompt and tokens": [slice(0, 9), slice(9, 10), slice(10, 11), slice(11, 12)],
    "chunks": [slice(0, 5), slice(5, 10), slice(10, 11), slice(11, 12)],
    "tokens only": [8, 9, 10, 11],
    "tokens from the middle": [5, 6, 7, 8],
    "stopped early": [slice(0, 6), slice(6, 7), slice(7, 8), slice(8, 9)],
    "growing": [slice(0, 9), slice(0, 10), slice(0, 11), slice(0, 12)],
}


@pytest.mark.parametrize("steps", STEPS)
def test_decode_steps_meet_the_rows_of_one_pass(diff, model, steps):
    run = in_steps(model(), STEPS[steps])
    report = diff(model(), run)
    assert report["ok"]
    assert [tensor["name"] for tensor in report["tensors"]] == list(run)
    covered = np.hstack([np.arange(12)[rows] for rows in STEPS[steps]])
    assert report["partly_compared"] == ([] if len(set(covered)) == 12 else list(model()))
    run["layers.1.k#3"] = run["layers.1.k#3"] * 2
    run["layers.0.q#4"] = run["layers.0.q#4"] * 2
    assert diff(model(), run).fault[0] == "layers.1.k#3"


def test_steps_in_the_reference(diff, model):
    reference = in_steps(model(), STEPS["prompt and tokens"])
    assert diff(reference, model(), "--strict")["ok"]
    assert diff(reference, model({"layers.2.v": lambda x: -x})).fault[0] == "layers.2.v"


def test_steps_beyond_the_reference_stay_unpaired(diff, normal):
    x = normal(12, 32)
    report = diff({"x": x[:11]}, in_steps({"x": x}, STEPS["prompt and tokens"]))
    assert report["ok"]
    assert report["only_in_run"] == ["x#4"]


@pytest.mark.parametrize("swapped", [False, True])
def test_rows_that_no_step_reaches_are_listed_and_fail_strict(kernelscope, diff, save, normal, swapped):
    x = normal(14, 32)
    sides = [{"x": x}, in_steps({"x": x[:12]}, STEPS["prompt and tokens"])][:: -1 if swapped else 1]
    assert diff(*sides)["ok"]
    report = diff(*sides, "--strict")
    assert (report["ok"], report.fault, report["partly_compared"]) == (False, None, ["x"])
    assert "compared in only some rows (1): x" in kernelscope("diff", *map(save, sides)).stdout


def test_repeats_of_a_whole_pass_are_not_steps(diff, normal):
    x = normal(12, 32)
    assert diff({"x": x}, {"x": x, "x#2": x})["only_in_run"] == ["x#2"]


def test_steps_of_a_fused_run_with_foreign_names(diff, model):
    def engine(trace):
        trace = {name.replace("layers", "unit").replace("out", "z"): x for name, x in fused(trace, "w").items()}
        return in_steps(trace, STEPS["prompt and tokens"])

    assert diff(model(), engine(model()), "--strict")["ok"]
    run = engine(model({"layers.2.k": lambda x: x * np.float32(np.arange(12) != 10)[:, None]}))
    assert diff(model(), run).fault[0] == "unit.2.w#3"


@pytest.mark.parametrize("name", ["x", "y"])
def test_a_trace_of_one_late_step_meets_that_step(diff, save, normal, name):
    steps = normal(4, 2, 32)
    names = ["x", "x#2", "x#3", "x#4"]
    reference = save(dict(zip(names, steps, strict=True)), details={key: {"step": n} for n, key in enumerate(names)})
    report = diff(reference, save({name: steps[2]}, details={name: {"step": 2}}))
    assert report["ok"]
    assert report.partners == {name: "x#3"}


def test_steps_of_a_padded_batch_use_their_valid_rows(diff, save, normal):
    x = normal(7, 32)
    run = {"x": padded(x[:3], 8, 32), "x#2": padded(x[3:6], 8, 32), "x#3": padded(x[6:], 8, 32)}
    details = {
        name: {"step": step, "valid_rows": rows} for step, (name, rows) in enumerate(zip(run, (3, 3, 1), strict=True))
    }
    assert diff({"x": x}, save(run, details=details), "--strict")["ok"]


def test_imaginary_parts_are_not_padding(diff, normal):
    x = normal(6, 8, 2)
    assert diff({"x": x[..., 0]}, {"x": x}).fault == ("x", "mismatch")


def test_odd_padding_and_swapped_parts_get_notes(diff, normal):
    q, k, v = normal(3, 5, 16)
    assert "taken for padding" in diff({"x": q}, {"x": padded(q, 7, 16)}).notes
    assert "taken for padding" not in diff({"x": q}, {"x": padded(q, 8, 16)}).notes
    assert "in another order" in diff({"q": q, "k": k, "v": v}, {"qkv": np.hstack([q, v, k])}).notes
