"""What the verdict never does, over traces. verdict_test.cpp has the same for the pure function."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e5m2

ROLES = ("norm", "qkv", "attn", "proj", "mlp")
NAMES = [f"layers.{layer}.{role}" for layer in range(6) for role in ROLES]
SHAPE = (48, 128)
NOISE = 0.003


class Traces:
    """An f32 reference, and a bf16 run with steady noise. `name` is a tensor of layers 1 to 3."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.reference = {name: self.normal() for name in NAMES}
        self.run = {name: self.noisy(name, NOISE) for name in NAMES}
        self.position = int(self.rng.integers(len(ROLES), 4 * len(ROLES)))
        self.name = NAMES[self.position]

    def normal(self):
        return self.rng.standard_normal(SHAPE).astype(np.float32)

    def noisy(self, name, level):
        return (self.reference[name] + level * self.normal()).astype(bfloat16)

    def spoilt(self, name, kind, size):
        """The same error for a kind, times `size`."""
        rng = np.random.default_rng(kind)
        values, error = self.run[name].astype(np.float32), size * rng.standard_normal(SHAPE)
        part = [np.s_[:], np.s_[7], np.s_[:, 9], np.s_[3, 4]][kind % 4]
        values[part] += size * values[part] if kind >= 4 else error[part]
        return values.astype(bfloat16)

    def spoil_at_random(self):
        self.run[self.name] = self.spoilt(self.name, int(self.rng.integers(7)), 10 ** self.rng.uniform(-2.5, 0.5))


@pytest.fixture(params=range(6))
def traces(request):
    return Traces(request.param)


def statuses(report):
    return [tensor["status"] for tensor in report["tensors"]]


def first_fault(report):
    return report["first_fault"] and report["first_fault"]["name"]


def test_nothing_excuses_a_gross_error(diff, save, traces):
    rough = save({name: traces.noisy(name, 0.5) for name in NAMES})
    growth = traces.rng.uniform(1.1, 1.6)
    creeping = {name: traces.noisy(name, max(2 / growth**back, NOISE)) for back, name in enumerate(NAMES[::-1])}
    gross = [np.zeros(SHAPE), np.full(SHAPE, np.nan), traces.normal()]
    for run in [*(traces.run | {traces.name: values.astype(bfloat16)} for values in gross), creeping]:
        for flags in ([], ["--precision=int4"], ["--baseline", rough]):
            assert diff(traces.reference, {name: run[name] for name in NAMES}, *flags)["verdict"] == "fault"


def test_a_larger_error_never_turns_a_fault_into_a_pass(diff, traces):
    kind = int(traces.rng.integers(7))
    runs = [traces.run | {traces.name: traces.spoilt(traces.name, kind, size)} for size in np.geomspace(1e-3, 30, 12)]
    fails = [not diff(traces.reference, run)["ok"] for run in runs]
    assert fails == sorted(fails) and fails[-1] and not fails[0]


def test_a_finer_declaration_never_turns_a_fault_into_a_pass(diff, traces):
    traces.spoil_at_random()
    formats = ("int4", "fp8", "int8", "bf16", "f32")
    fails = [not diff(traces.reference, traces.run, "--precision", each)["ok"] for each in formats]
    assert fails == sorted(fails)


def test_an_allowance_ends_with_its_scope(diff, traces):
    late = NAMES[traces.position + len(ROLES)]
    traces.run[late] = traces.spoilt(late, 1, 0.2)
    table = traces.normal()
    after_table = diff({"table": table} | traces.reference, {"table": table.astype(float8_e5m2)} | traces.run)
    assert first_fault(after_table) == late

    traces.run[NAMES[0]] = traces.reference[NAMES[0]].astype(bfloat16)
    for name, value in ((NAMES[0], 1e-4), (NAMES[1], 2)):
        traces.reference[name][3, 7], traces.run[name][3, 7] = value, -value
    after_flip = diff(traces.reference, traces.run)
    assert [tensor["name"] for tensor in after_flip["tensors"] if "sign_flip" in tensor["allowances"]] == [NAMES[1]]
    assert first_fault(after_flip) == late


def test_words_in_names_decide_nothing(diff, traces):
    traces.spoil_at_random()
    words = dict(zip(ROLES, traces.rng.permutation(["router", "softmax", "fc1", "fc2", "Gate"]), strict=True))

    def renamed(side):
        return {f"blk{name.split('.')[1]}/{words[name.split('.')[2]]}": values for name, values in side.items()}

    expected = statuses(diff(traces.reference, traces.run))
    assert statuses(diff(renamed(traces.reference), renamed(traces.run))) == expected


def test_scale_and_the_order_of_rows_decide_nothing(diff, traces):
    traces.spoil_at_random()
    order, scale = traces.rng.permutation(SHAPE[0]), np.float32(2.0 ** traces.rng.integers(-40, 41))

    def changed(side):
        return {name: (values[order] * scale).astype(values.dtype) for name, values in side.items()}

    before, after = diff(traces.reference, traces.run), diff(changed(traces.reference), changed(traces.run))
    assert statuses(after) == statuses(before)
    assert after["sensitivity"]["median"] == pytest.approx(before["sensitivity"]["median"], rel=1e-3)


def test_only_what_a_fault_can_reach_inherits_it(diff, traces):
    following, far = NAMES[traces.position + 1], NAMES[traces.position + 2 * len(ROLES)]
    for name in (traces.name, following, far):
        traces.run[name] = traces.spoilt(name, 1, 0.5)
    report = diff(traces.reference, traces.run)
    wrong = {tensor["name"]: tensor["status"] for tensor in report["tensors"] if tensor["status"] != "ok"}
    assert wrong == {traces.name: "fault", following: "inherited", far: "fault"}


def test_a_pass_says_what_it_could_have_seen_and_what_it_left_out(diff, traces):
    report = diff(traces.reference | {"extra": np.ones(5)}, traces.run)
    assert (report["verdict"], report["only_in_reference"]) == ("ok", ["extra"])
    sensitivity = report["sensitivity"]
    assert NOISE < sensitivity["median"] <= sensitivity["worst"] < 10 * NOISE
    for name in (sensitivity["worst_name"], traces.name):
        run = traces.run | {name: traces.noisy(name, 1.2 * sensitivity["worst"])}
        assert diff(traces.reference, run)["verdict"] != "ok"
    run = traces.run | {sensitivity["worst_name"]: traces.noisy(sensitivity["worst_name"], 0.7 * sensitivity["worst"])}
    assert diff(traces.reference, run)["verdict"] == "ok"


@pytest.mark.parametrize("is_faulty", [False, True])
def test_more_tensors_on_one_side_change_nothing(diff, traces, is_faulty):
    if is_faulty:
        traces.run[traces.name] = traces.spoilt(traces.name, int(traces.rng.integers(3)), 1)

    def with_more(side):
        more = {}
        for name, values in side.items():
            more[name] = values
            if traces.rng.random() < 0.5:
                more[f"{name}.view"] = values if traces.rng.random() < 0.5 else traces.normal().astype(values.dtype)
        return more

    expected = traces.name if is_faulty else None
    assert first_fault(diff(with_more(traces.reference), traces.run)) == expected
    assert first_fault(diff(traces.reference, with_more(traces.run))) == expected
