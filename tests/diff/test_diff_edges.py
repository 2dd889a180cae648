"""What diff makes of a trace that says which tensor feeds which."""

import json

import numpy as np
import pytest

LAYERS = 6
NOISE = {"norm": 1, "left": 1, "right": 1, "gate": 4, "sum": 1}
INPUTS = {"norm": ["sum"], "left": ["norm"], "right": ["norm"], "gate": ["left", "right"], "sum": ["gate"]}
ROUNDING = 2e-4


class Model:
    """Layers of two parallel branches. Tensors are unrelated, and have the noise that their job gives."""

    def __init__(self, rng):
        self.rng = rng
        self.reference, self.run, self.attributes = {}, {}, {}
        for layer in range(LAYERS):
            for job, noise in NOISE.items():
                name = f"layers.{layer}.{job}"
                self.reference[name] = rng.standard_normal((48, 64)).astype(np.float32)
                self.set_noise(name, noise * ROUNDING)
                source_layer = layer - (job == "norm")
                inputs = [f"layers.{source_layer}.{source}" for source in INPUTS[job]] if source_layer >= 0 else []
                self.attributes[name] = {"op": job.upper(), "inputs": inputs}

    def set_noise(self, name, size):
        self.run[name] = (self.reference[name] + size * self.rng.standard_normal((48, 64))).astype(np.float16)


@pytest.fixture
def model(rng):
    return Model(rng)


@pytest.fixture
def judge(kernelscope, save, model):
    def run(edges_in="run"):
        edges = {"kernelscope.format": "1", "kernelscope.tensors": json.dumps(model.attributes)}
        paths = [save(getattr(model, side), **(edges if side == edges_in else {})) for side in ("reference", "run")]
        process = kernelscope("diff", *paths, "--json")
        assert process.returncode in (0, 1), process.stderr
        return json.loads(process.stdout)

    return run


def statuses(report):
    return {tensor["name"]: tensor["status"] for tensor in report["tensors"]}


def faults(report):
    return [name for name, status in statuses(report).items() if status == "fault"]


@pytest.mark.parametrize("side", ["reference", "run", None])
def test_a_right_run_passes(judge, side):
    assert judge(side)["verdict"] == "ok"


@pytest.mark.parametrize("side", ["reference", "run"])
def test_an_error_is_held_against_its_own_inputs_and_not_a_noisy_bystander(judge, model, side):
    model.set_noise("layers.3.left", 9 * ROUNDING)
    assert faults(judge(None)) == []
    assert faults(judge(side)) == ["layers.3.left"]


def test_a_fault_in_a_parallel_branch_is_its_own(judge, model):
    for job in ("left", "right", "gate"):
        model.set_noise(f"layers.2.{job}", 0.3)
    assert faults(judge(None)) == ["layers.2.left"]
    report = judge()
    assert faults(report) == ["layers.2.left", "layers.2.right"]
    assert statuses(report)["layers.2.gate"] == "inherited"


def test_an_error_is_inherited_from_far_back(judge, model):
    model.attributes["layers.5.gate"]["inputs"].append("layers.1.right")
    for name in ("layers.1.right", "layers.5.gate"):
        model.set_noise(name, 0.3)
    assert faults(judge(None)) == ["layers.1.right", "layers.5.gate"]
    assert faults(judge()) == ["layers.1.right"]


def test_the_last_good_tensor_is_an_input(judge, model):
    model.set_noise("layers.2.right", 0.3)
    assert judge(None)["first_fault"]["last_good"] == "layers.2.left"
    assert judge()["first_fault"]["last_good"] == "layers.2.norm"


def test_edges_and_weights_lead_through_tensors_without_a_partner(judge, model):
    for layer in range(LAYERS):
        del model.reference[f"layers.{layer}.left"]
    for job in ("gate", "sum"):
        model.set_noise(f"layers.5.{job}", 0.01)
    assert faults(judge()) == ["layers.5.gate"]
    model.attributes["layers.5.left"]["weights"] = ["blk.5.weight=Q8_0"]
    assert judge()["verdict"] == "ok"


@pytest.mark.parametrize("unknown", ["missing", "layers.3.left", "layers.5.sum"])
def test_an_input_that_is_not_earlier_in_the_trace_leaves_it_to_the_order(judge, model, unknown):
    model.set_noise("layers.3.left", 9 * ROUNDING)
    model.attributes["layers.3.left"]["inputs"].append(unknown)
    assert judge()["verdict"] == "ok"


def test_a_product_has_the_noise_of_both_factors(judge, model, rng):
    for layer in range(LAYERS):
        left, right, gate = (f"layers.{layer}.{job}" for job in ("left", "right", "gate"))
        for name in (left, right):
            model.set_noise(name, 3 * ROUNDING)
        model.reference[gate] = model.reference[left] * model.reference[right]
        model.run[gate] = model.run[left].astype(np.float32) * model.run[right].astype(np.float32)
    assert judge()["verdict"] == "ok"


@pytest.mark.parametrize(("rows", "verdict"), [(1, "ok"), (48, "fault")])
def test_one_row_alone_may_be_as_rough_as_the_worst_of_many(judge, model, rows, verdict):
    model.set_noise("layers.3.left", 12 * ROUNDING)
    for side in (model.reference, model.run):
        side.update({name: values[:rows] for name, values in side.items()})
    assert judge()["verdict"] == verdict


def test_one_row_is_not_excused_for_more(judge, model):
    model.set_noise("layers.3.left", 60 * ROUNDING)
    for side in (model.reference, model.run):
        side.update({name: values[:1] for name, values in side.items()})
    assert faults(judge()) == ["layers.3.left"]


@pytest.mark.parametrize(("form", "bits"), [("Q3_K", 3), ("Q4_0", 4), ("Q5_K", 5), ("Q6_K", 6), ("Q8_0", 8)])
def test_the_precision_of_a_product_follows_the_bits_of_its_weights(judge, model, form, bits):
    model.attributes["layers.0.left"]["weights"] = [f"left.weight={form}"]
    tensors = {tensor["name"]: tensor for tensor in judge()["tensors"]}
    assert tensors["layers.0.left"]["precision"] == f"int{bits}"


def test_a_pass_under_quantised_weights_says_what_it_may_hide(judge, model):
    assert "replay" not in json.dumps(judge()["notes"])
    model.attributes["layers.0.left"]["weights"] = ["left.weight=Q4_K"]
    notes = [note["text"] for note in judge()["notes"]]
    assert "replay" in notes[0]
    assert not any("bits show" in note for note in notes)


def test_one_scale_for_a_table_with_an_outlier_is_rounding(judge, model, rng):
    name = "layers.0.norm"
    step = np.float32(0.9)
    model.run[name] = np.round(model.reference[name] / step) * step
    model.attributes[name]["weights"] = ["table=int8"]
    assert judge()["verdict"] == "ok"
    model.run[name] = model.reference[name] + rng.uniform(-step / 2, step / 2, (48, 64)).astype(np.float32)
    assert judge()["verdict"] != "ok"
