"""Graphs that differ: copies, tensors that one side lacks, misleading names, and channels in another order."""

import numpy as np
import pytest

LAYERS = 5
SITES = {
    "norm": "pre",
    "q": "mm_a",
    "k": "mm_b",
    "v": "mm_c",
    "out": "mm_d",
    "gate": "mm_e",
    "up": "mm_f",
    "sum": "end",
}
INTERLEAVED = np.arange(16).reshape(2, 8).T.ravel()
ORDERS = {
    "interleaved halves": INTERLEAVED,
    "separated pairs": np.argsort(INTERLEAVED),
    "half of each head": np.r_[0, 4, 1, 5, 2, 6, 3, 7, 8:16],
    "any order": np.random.default_rng(0).permutation(16),
}


def decoder(spoil=None, noise=0.0, seed=0):
    """A trace in which errors spread. `spoil` maps a name, or a site of every layer, to f(value, trace so far).

    The noise is only in what is recorded, so that its level is known.
    """
    weights, rounding = np.random.default_rng(seed), np.random.default_rng(seed + 1)
    trace = {}

    def store(name, value):
        change = (spoil or {}).get(name) or (spoil or {}).get(name.rpartition(".")[2])
        value = change(value, trace) if change else value
        trace[name] = np.float32(value + noise * np.nanstd(value) * rounding.standard_normal(value.shape))
        return value

    def project(x, width=64):
        return x @ weights.standard_normal((x.shape[1], width)) / x.shape[1] ** 0.5

    x = store("embedding", weights.standard_normal((24, 64)))
    for layer in range(LAYERS):
        at = f"layers.{layer}."
        normed = store(at + "norm", x / x.std() * weights.uniform(0.3, 1.7, 64))
        q, k, v = (store(at + site, project(normed)) for site in "qkv")
        x = x + store(at + "out", project(np.tanh(q * k) + v)) / 2
        gate, up = store(at + "gate", project(x / x.std())), store(at + "up", project(x / x.std()))
        x = store(at + "sum", x + project(np.tanh(gate).clip(0) * up) / 2)
    store("logits", project(x, 96))
    return trace


def foreign(name):
    if not name.startswith("layers."):
        return {"embedding": "start", "logits": "result"}.get(name, name)
    _, layer, site = name.split(".")
    return f"{SITES.get(site, site)}-{layer}"


def renamed(trace):
    return {foreign(name): value for name, value in trace.items()}


def inserted(trace, site, name, make, before=False):
    """With one more tensor beside that of `site`, in each layer."""
    result = {}
    for key, value in trace.items():
        extra = {key.removesuffix(site) + name: np.float32(make(value))} if key.endswith(site) else {}
        result |= extra | {key: value} if before else {key: value} | extra
    return result


def reordered(trace, sites, order=INTERLEAVED, layers=range(LAYERS)):
    names = [f"layers.{layer}.{site}" for layer in layers for site in sites]
    return trace | {name: trace[name].reshape(24, -1, 16)[..., order].reshape(24, -1) for name in names}


def garbage(value, _):
    return np.random.default_rng(7).standard_normal(value.shape) * value.std()


def first_wrong(report, limit=0.4):
    """The reference's name in the first pair with a gross error. It does not depend on the verdict."""
    return next((each["reference_name"] for each in report["tensors"] if each["error"] > limit), None)


TRUE_PARTNERS = {foreign(name): name for name in decoder()}


@pytest.mark.parametrize("rename", [dict, renamed])
def test_copies_are_one_tensor_under_its_first_name(diff, rename):
    reference = inserted(decoder(), "out", "dropout", lambda x: x)
    run = rename(inserted(decoder(), "q", "heads", lambda x: x.reshape(24, 4, 16)))
    report = diff(reference, run, "--strict")
    assert report["ok"]
    assert list(report.partners.values()) == list(decoder())
    assert list(report.partners) == list(rename(decoder()))


def test_a_spare_copy_takes_no_neighbour(diff, normal):
    reference = inserted(decoder(), "out", "dropout", lambda x: x)
    run = inserted(decoder(), "out", "biased", lambda x: x + 0.05 * normal(64))
    assert diff(reference, renamed(run)).partners == TRUE_PARTNERS


def test_a_copy_that_differs_in_one_element_is_listed(diff, normal):
    x = normal(64, 256)
    other = x.copy()
    other[40, 77] += 1e-3
    assert diff({"x": x}, {"x": x, "same": x, "other": other})["only_in_run"] == ["other"]


def test_copies_with_equal_names_are_each_compared(diff, normal):
    x = normal(8, 32)
    assert diff({"a": x, "b": x, "c": x}, {"a": x, "b": -x}).fault[0] == "b"


@pytest.mark.parametrize("layer", [0, 2])
def test_a_kernel_that_does_nothing_is_not_a_copy(diff, layer):
    run = decoder({f"layers.{layer}.out": lambda _, trace: trace[f"layers.{layer}.v"]})
    assert first_wrong(diff(decoder(), renamed(run))) == f"layers.{layer}.out"


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("name", ["final", "model.final"])
def test_agreement_outweighs_a_name(diff, normal, name, noise):
    def ending(trace, **last):
        return {key: value for key, value in trace.items() if key != "logits"} | last | {"logits": trace["logits"]}

    bare, weight = normal(24, 64), 1 + normal(64) / 2
    right = bare * weight + np.float32(noise) * normal(24, 64)
    reference = ending(decoder(), **{name: bare * weight})
    report = diff(reference, renamed(ending(decoder(noise=noise), final=bare, weighted=right)))
    assert report.partners == TRUE_PARTNERS | {"weighted": name}
    assert diff(reference, renamed(ending(decoder(noise=noise), final=bare))).partners["final"] == name


def test_a_name_holds_where_the_error_spreads(diff):
    """The run skips a step in every layer, and so agrees with the reference's input to it."""
    reference = inserted(decoder(), "norm", "input", lambda x: x**3, before=True)
    assert first_wrong(diff(reference, decoder({"norm": lambda x, _: x**3}))) == "layers.0.norm"


@pytest.mark.parametrize("noise", [0, 0.05, 0.25])
def test_neighbours_that_only_one_side_has_stay_unpaired(diff, normal, noise):
    reference = inserted(decoder(), "up", "activation", np.tanh)
    run = inserted(decoder(noise=noise), "up", "product", lambda x: x * normal(*x.shape))
    run = inserted(run, "norm", "bare", lambda x: x * (1 + normal(64) / 2), before=True)
    report = diff(reference, renamed(run))
    assert report.partners == TRUE_PARTNERS
    assert "taken for different tensors" in report.notes


@pytest.mark.parametrize("noise", [0, 0.15])
@pytest.mark.parametrize(("sites", "layer"), [(("gate", "up"), 0), (("gate", "up"), 4), ("kv", 1), ("kv", 3)])
def test_tensors_swapped_in_one_layer_keep_their_roles(diff, sites, layer, noise):
    first, second = (f"layers.{layer}.{site}" for site in sites)
    right = decoder()
    run = decoder({first: lambda *_: right[second], second: lambda *_: right[first]}, noise)
    assert diff(right, renamed(run)).partners == TRUE_PARTNERS


def test_a_name_that_a_layer_reuses_and_tensors_without_a_name(diff):
    def engine(trace):
        names = {f"layers.{n}.up": f"mm_e-{n}#2" for n in range(LAYERS)}
        names |= {f"layers.{n}.out": f"node_{20 * n + 7}" for n in range(LAYERS)}
        return {names.get(name) or foreign(name): value for name, value in trace.items()}

    for name in ("layers.2.up", "layers.2.out"):
        run = engine(decoder({name: garbage}))
        report = diff(decoder(), run)
        assert report.partners == dict(zip(run, decoder(), strict=True))
        assert next(each for each in report["tensors"] if each["reference_name"] == name)["paired_by"] == "role"


@pytest.mark.parametrize("rename", [dict, renamed])
@pytest.mark.parametrize("sites", ["q", "qk"])
@pytest.mark.parametrize("order", ORDERS)
def test_an_order_of_channels_in_every_layer_is_a_convention(diff, order, sites, rename):
    report = diff(decoder(), rename(reordered(decoder(), sites, ORDERS[order])), "--strict")
    assert report["ok"]
    assert {each["error"] for each in report["tensors"]} == {0}
    assert "convention" in report.notes


def test_a_convention_is_found_in_noise(diff):
    report = diff(decoder(), renamed(reordered(decoder(noise=0.25), "qk")))
    assert (report.partners, first_wrong(report)) == (TRUE_PARTNERS, None)


def test_a_convention_holds_for_shards_and_fused_parts(diff):
    run = reordered(decoder(), "qk")
    assert diff(decoder(), [{name: np.hsplit(x, 2)[rank] for name, x in run.items()} for rank in (0, 1)])["ok"]
    fused = {}
    for name, value in run.items():
        if name.endswith(".v"):
            name, value = name[:-1] + "qkv", np.hstack([fused.pop(name[:-1] + site) for site in "qk"] + [value])
        fused[name] = value
    assert diff(decoder(), fused, "--strict")["ok"]


def test_the_rows_of_weights_may_have_a_convention(diff, save, normal):
    weights = {f"layers.{layer}.{site}": normal(64, 48) for layer in range(3) for site in "qv"}
    rows = np.arange(64).reshape(4, 16)[:, INTERLEAVED].ravel()
    run = {name: x[rows] if name.endswith("q") else x for name, x in weights.items()}
    assert diff(save(weights, ordered=False), save(renamed(run), ordered=False), "--strict")["ok"]


@pytest.mark.parametrize("rename", [dict, renamed])
@pytest.mark.parametrize("layer", [0, 3])
def test_a_layer_that_breaks_the_convention_is_at_fault(diff, layer, rename):
    run = reordered(decoder(), "qk", layers=set(range(LAYERS)) - {layer})
    assert diff(decoder(), rename(run))["first_fault"]["reference_name"] == f"layers.{layer}.q"


@pytest.mark.parametrize("layer", [0, 3])
def test_an_order_in_one_layer_is_a_fault(diff, layer):
    assert diff(decoder(), renamed(reordered(decoder(), "qk", layers=[layer]))).fault[0] == f"mm_a-{layer}"


def test_an_order_in_a_lone_tensor_is_a_fault(diff):
    run = decoder()
    run["embedding"] = run["embedding"].reshape(24, 4, 16)[..., INTERLEAVED].reshape(24, 64)
    assert diff(decoder(), reordered(run, "qk")).fault[0] == "embedding"


@pytest.mark.parametrize("site", "qv")
def test_an_order_that_spoils_what_follows_is_a_fault(diff, site):
    run = decoder({site: lambda x, _: x.reshape(24, 4, 16)[..., INTERLEAVED].reshape(24, 64)})
    assert diff(decoder(), renamed(run))["first_fault"]["reference_name"] == f"layers.0.{site}"


def test_an_exact_diff_knows_no_convention(diff):
    assert diff(decoder(), reordered(decoder(), "qk"), "--exact").fault[0] == "layers.0.q"


def drawn_case(seed):
    """A run with foreign names or the reference's, and for odd seeds the name of its one fault."""
    rng = np.random.default_rng(seed)
    fault = str(rng.choice(list(decoder()))) if seed % 2 else None
    changes = [garbage, lambda x, _: 2 * x, lambda x, _: np.roll(x, 1), lambda x, _: 0 * x]
    run = decoder({fault: changes[rng.integers(4)]}, noise=0.002, seed=seed)
    return decoder(seed=seed), renamed(run) if rng.random() < 0.7 else run, fault, rng


def blamed(report):
    return report["first_fault"] and report["first_fault"]["reference_name"]


@pytest.mark.parametrize("seed", range(40))
def test_more_tensors_on_one_side_change_nothing(diff, seed):
    *sides, fault, rng = drawn_case(seed)
    side = rng.integers(2)
    items = list(sides[side].items())
    for letter in "abcdefgh":
        place = rng.integers(len(items))
        value = items[place][1]
        if rng.random() < 0.5:
            value = rng.standard_normal(value.shape, np.float32)
        items.insert(place + 1, (f"extra_{letter}", value))
    assert blamed(diff(*sides)) == fault
    sides[side] = dict(items)
    report = diff(*sides)
    # An unrelated tensor beside one that is garbage may take its place, so there only the verdict is certain.
    assert blamed(report) == fault or (fault and blamed(report).startswith("extra_"))


@pytest.mark.parametrize("seed", range(20))
def test_other_words_on_both_sides_change_nothing(diff, seed):
    reference, run, _, rng = drawn_case(seed)
    reference = inserted(reference, "out", "dropout", lambda x: x)
    letters = "abcdefghijklmnopqrstuvwxyz"
    cipher = str.maketrans(letters, "".join(rng.permutation(list(letters))))
    plain = diff(reference, run)
    report = diff(*({name.translate(cipher): x for name, x in side.items()} for side in (reference, run)))
    assert blamed(report) == (blamed(plain) and blamed(plain).translate(cipher))
    assert [each["error"] for each in report["tensors"]] == [each["error"] for each in plain["tensors"]]


def test_a_spoilt_last_tensor_is_not_paired_with_one_layer_that_is_loosely_like_it(diff):
    reference, noise = decoder(), np.random.default_rng(3).standard_normal((24, 64))
    run = inserted(decoder({"layers.4.up": garbage}), "out", "extra", lambda x: x[::-1])
    del reference["logits"], run["logits"]
    run["last"] = np.float32(garbage(noise, None))
    reference["final"] = np.float32(run["layers.4.extra"] + 0.35 * run["layers.4.extra"].std() * noise)
    assert diff(reference, renamed(run))["first_fault"]["reference_name"] == "layers.4.up"
