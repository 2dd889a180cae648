"""Which tensors are paired: by name, values, role and order."""

import numpy as np
import pytest

SITES = {"q": "alpha", "k": "beta", "v": "gamma", "out": "delta"}


def foreign(name):
    if name == "embedding":
        return "start"
    _, layer, site = name.split(".")
    return f"{SITES.get(site, site)}-{layer}"


def renamed(trace):
    return {foreign(name): value for name, value in trace.items()}


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("model.layers.3.self_attn.o_proj", "layers/3/self_attn/o_proj"),
        ("_orig_mod.module.h.03.MLP.output", "blk_3_mlp"),
        ("transformer.ln_f", "LN-F"),
    ],
)
def test_spelling_does_not_matter_even_when_values_disagree(diff, normal, theirs, ours):
    same = normal(8, 8)
    report = diff({"a": same, theirs: normal(8, 8)}, {"a": same, ours: normal(8, 8)})
    assert report.tensor(ours)["paired_by"] == "normalised_name"
    assert report.fault[0] == ours


def test_a_prefix_of_every_name_is_dropped(diff, model):
    report = diff(model(), {f"my_engine/{name}": value for name, value in model().items()}, "--exact", "--strict")
    assert report["ok"]


def test_names_that_normalise_alike_pair_nothing_in_exact_mode(diff, normal):
    same = normal(4)
    report = diff({"a": same, "x.y": same, "x_y": same}, {"a": same, "X-Y": same}, "--exact")
    assert report["only_in_run"] == ["X-Y"]


@pytest.mark.parametrize("ordered", [True, False])
def test_foreign_names_pair_by_values(diff, save, model, ordered):
    report = diff(model(), save(renamed(model()), ordered), "--strict")
    assert report["ok"]
    assert report.partners == {foreign(name): name for name in model()}
    assert {(tensor["paired_by"], tensor["pairing_guessed"]) for tensor in report["tensors"]} == {("values", False)}


@pytest.mark.parametrize(
    ("name", "method"),
    [("layers.3.k", "role"), ("layers.0.k", "order"), ("layers.0.out", "order"), ("embedding", "order")],
)
def test_a_faulty_tensor_and_the_garbage_after_it_are_paired(diff, model, normal, name, method):
    report = diff(model(), renamed(model({name: lambda x: normal(*x.shape)})))
    assert report.fault[0] == foreign(name)
    assert report.partners == {foreign(name): name for name in model()}
    assert report.tensor(foreign(name))["paired_by"] == method
    assert report.tensor(foreign(name))["pairing_guessed"] == (method == "order")


def test_a_fault_is_found_without_an_order_in_the_run(diff, save, model, normal):
    run = renamed(model({"layers.0.q": lambda x: normal(*x.shape)}))
    assert diff(model(), save(run, ordered=False)).fault[0] == "alpha-0"


def test_a_fault_that_does_not_spread_is_paired_between_meaningless_names(diff, normal):
    reference = {name: normal(8, 16) for name in ("ash", "birch", "cedar", "elm", "fir")}
    run = dict(zip(("one", "two", "three", "four", "five"), reference.values(), strict=True))
    assert diff(reference, run | {"three": normal(8, 16)}).fault[0] == "three"


def test_a_faulty_tensor_of_the_wrong_shape_is_a_mismatch(diff, model):
    run = renamed(model())
    assert diff(model(), run | {"beta-2": run["beta-2"][:7]}).fault == ("beta-2", "mismatch")


def test_a_tensor_that_looks_like_another_keeps_its_role(diff, model):
    def with_copy_of_k(trace):
        return {
            key: value for name, value in trace.items() for key in ([name, name + "copy"] if "k" in name else [name])
        }

    run = model({"layers.3.v": lambda _: model()["layers.3.k"]})
    report = diff(with_copy_of_k(model()), renamed(run))
    assert report.fault[0] == "gamma-3"
    assert report.partners["gamma-3"] == "layers.3.v"


@pytest.mark.parametrize("rename", [renamed, dict])
def test_different_extras_in_the_same_place_are_no_fault(diff, model, normal, rename):
    def with_extra(site):
        trace = {}
        for name, value in model().items():
            trace[name] = value
            if name.endswith(".v"):
                trace[name[:-1] + site] = normal(12, 16)
        return trace

    report = diff(with_extra("gate") | {"loss": normal(3)}, rename(with_extra("scratch")))
    assert report["ok"]
    assert len(report["only_in_run"]) == 5
    assert "taken for different tensors" in report.notes


def test_a_lone_renamed_tensor_with_a_scale_fault_is_paired(diff, normal):
    a, b, c = normal(3, 8, 16)
    assert diff({"a": a, "b": b, "c": c}, {"a": a, "other": -3 * b, "c": c}).fault == ("other", "scaled")


def test_a_name_that_every_layer_reuses(diff, model, normal):
    def reused(name):
        site, _, layer = foreign(name).partition("-")
        return site if layer in ("", "0") else f"{site}#{int(layer) + 1}"

    run = {reused(name): value for name, value in model({"layers.2.k": lambda x: normal(*x.shape)}).items()}
    report = diff(model(), run)
    assert report.fault[0] == "beta#3"
    assert report.partners == {reused(name): name for name in model()}


def test_thousands_of_shuffled_tensors_find_their_partners(diff, save, normal):
    values = normal(3000, 64)
    names = [f"t{index}" for index in np.random.default_rng(2).permutation(len(values))]
    run = dict(zip(names, values.astype(np.float16), strict=True))
    report = diff({f"r{index}": value for index, value in enumerate(values)}, save(run, ordered=False))
    assert report.partners == {name: f"r{index}" for index, name in enumerate(names)}


@pytest.mark.parametrize("options", [(), ("--exact",)])
def test_unrelated_files_are_trouble(kernelscope, save, normal, options):
    result = kernelscope(
        "diff", save({"a": normal(4, 4), "b": normal(9)}), save({"c": normal(4, 4), "d": normal(5)}), *options
    )
    assert result.returncode == 2


def test_exact_mode_does_not_pair_by_values(diff, normal):
    a, b = normal(2, 8, 8)
    assert diff({"a": a, "b": b}, {"a": a, "c": b}, "--exact")["only_in_run"] == ["c"]


def test_two_files_of_one_tensor_pair_whatever_their_shapes(diff, normal, tmp_path):
    np.save(tmp_path / "expected.npy", normal(4, 6))
    np.save(tmp_path / "output.npy", normal(5))
    assert diff(tmp_path / "expected.npy", tmp_path / "output.npy").fault == ("output", "mismatch")


def test_an_extra_just_before_a_real_fault_does_not_take_the_blame(diff, model, normal):
    def with_extra(trace, site):
        return {
            key: value if key == name else normal(12, 16)
            for name, value in trace.items()
            for key in ([name, name[:-1] + site] if name.endswith(".v") else [name])
        }

    run = with_extra(model({"layers.0.out": lambda x: np.roll(x, 1)}), "scratch")
    assert diff(with_extra(model(), "gate") | {"loss": normal(3)}, renamed(run)).fault == ("delta-0", "shifted")


def test_an_activation_full_of_zeros_is_not_paired_with_its_input(diff, normal):
    inputs = normal(8, 32, 64) + np.float32(0.1)
    reference = {f"{site}{n}": value for n, x in enumerate(inputs) for site, value in (("fc", x), ("act", x.clip(0)))}
    report = diff(reference, {f"relu-{n}": x.clip(0).astype(np.float16) for n, x in enumerate(inputs)})
    assert report.partners == {f"relu-{n}": f"act{n}" for n in range(8)}


def test_a_wrong_output_under_another_name_is_paired(diff, normal):
    a, b, c = normal(3, 8, 16)
    assert diff({"a": a, "logits": b}, {"a": a, "out": c}).fault[0] == "out"
