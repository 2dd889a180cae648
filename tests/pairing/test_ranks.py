import itertools

import ml_dtypes
import numpy as np
import pytest


def partial_sums(x, ranks):
    terms = np.random.default_rng(3).standard_normal((ranks, *x.shape), np.float32) / ranks**0.5
    return list(terms + (x - terms.sum(axis=0)) / np.float32(ranks))


def parallel(trace, ranks):
    """Q is split by columns, K by rows, V is a partial sum, and the rest is replicated."""
    spreads = {
        "q": lambda x: np.array_split(x, ranks, axis=1),
        "k": lambda x: np.array_split(x, ranks, axis=0),
        "v": lambda x: partial_sums(x, ranks),
    }
    copies = {name: spreads.get(name[-1], lambda x: [x] * ranks)(x) for name, x in trace.items()}
    return [{name: parts[rank].copy() for name, parts in copies.items()} for rank in range(ranks)]


def blame(report):
    fault = report["first_fault"]
    return fault and (fault["name"], fault["evidence"].get("kind"), fault["rank"])


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_each_spread_is_worked_out(diff, model, ranks):
    report = diff(model(), parallel(model(), ranks), "--strict")
    assert report["ok"]
    assert [report.tensor(f"layers.4.{site}")["pairing_detail"] for site in ("q", "k", "v", "out")] == [
        f"split along axis 1 over {ranks} ranks",
        f"split along axis 0 over {ranks} ranks",
        f"summed over {ranks} ranks",
        f"replicated on {ranks} ranks",
    ]


@pytest.mark.parametrize("layer", [0, 3])
@pytest.mark.parametrize(("ranks", "rank"), [(2, 0), (2, 1), (4, 2)])
@pytest.mark.parametrize("site", ["q", "k", "v", "out"])
def test_the_rank_at_fault_is_named(diff, model, normal, site, ranks, rank, layer):
    name = f"layers.{layer}.{site}"
    run = parallel(model({name: lambda x: normal(*x.shape)}), ranks)
    for other, right in enumerate(parallel(model(), ranks)):
        run[other][name] = normal(*right[name].shape) if other == rank else right[name]
    assert blame(diff(model(), run)) == (name, "replicas_disagree" if site == "out" else None, rank)


@pytest.mark.parametrize("options", [(), ("--exact",)])
def test_one_element_of_one_replica(diff, normal, options):
    x = normal(64, 256)
    wrong = x.copy()
    wrong[50, 200] += 0.01
    assert blame(diff({"x": x}, [{"x": x}, {"x": x}, {"x": wrong}, {"x": x}], *options)) == (
        "x",
        "replicas_disagree",
        2,
    )


def test_replicas_may_round_differently(diff, normal):
    x = normal(64, 256)
    run = [{"x": (x * factor).astype(ml_dtypes.bfloat16)} for factor in (1, 1.0001)]
    report = diff({"x": x}, run)
    assert report["ok"]
    assert "not bit for bit" in report.tensor("x")["pairing_detail"]


def test_replicas_may_differ_in_their_padding(diff, normal):
    x = normal(13, 32)
    assert diff({"x": x}, [{"x": np.vstack([x, normal(3, 32)])} for _ in range(2)])["ok"]


@pytest.mark.parametrize("ranks", [2, 8])
def test_every_rank_holds_shard_0(diff, model, ranks):
    run = parallel(model(), ranks)
    for trace in run:
        trace["layers.0.q"] = run[0]["layers.0.q"]
    report = diff(model(), run)
    assert blame(report) == ("layers.0.q", "same_shard", 1)
    assert "every rank holds shard 0" in " ".join(report["first_fault"]["measured"])


@pytest.mark.parametrize("ranks", [2, 8])
@pytest.mark.parametrize("name", ["layers.0.out", "layers.2.v"])
def test_a_sum_reduced_twice(diff, model, ranks, name):
    run = parallel(model(), ranks)
    for trace in run:
        trace[name] = model()[name] * (ranks if name.endswith("out") else 1)
    report = diff(model(), run)
    assert blame(report) == (name, "reduced_twice", None)
    assert report.fault[1] == "scaled"


def test_a_missing_all_reduce(diff, model):
    run = parallel(model(), 4)
    for trace, term in zip(run, partial_sums(model()["layers.2.out"], 4), strict=True):
        trace["layers.2.out"] = term
    report = diff(model(), run)
    assert blame(report) == ("layers.2.out", "replicas_disagree", None)
    assert "all-reduce is missing" in " ".join(report["first_fault"]["measured"])


@pytest.mark.parametrize("reference_ranks", [1, 4])
@pytest.mark.parametrize("rank", [0, 2, 3])
def test_a_missing_rank(diff, model, rank, reference_ranks):
    run = parallel(model(), 4)
    run[rank] = None
    report = diff(model() if reference_ranks == 1 else parallel(model(), 4), run)
    assert blame(report)[1:] == ("missing_rank", rank)


def test_a_rank_that_stops_early(diff, model):
    run = parallel(model(), 2)
    run[1] = dict(list(run[1].items())[:9])
    assert blame(diff(model(), run)) == ("layers.2.q", "missing_rank", 1)


def stages(trace):
    names = list(trace)
    return [{name: trace[name] for name in ["embedding", *part]} for part in (names[1:9], names[9:13], names[13:])]


def test_pipeline_stages(diff, model):
    report = diff(model(), stages(model({"layers.2.k": lambda x: -x})))
    assert [tensor["name"] for tensor in report["tensors"]] == list(model())
    assert blame(report) == ("layers.2.k", None, 1)


def test_what_goes_from_stage_to_stage_is_not_the_models_input_or_output(diff, save, model):
    def as_models(trace, cuts):
        """Every stage computes a table, which on the first follows a tensor of its own."""
        items, ranks = list(trace.items()), []
        for first, last in itertools.pairwise(cuts):
            given, *layers = items[first : last + 1]
            layers.insert(0 if first else 1, ("table", items[0][1] * 3))
            ranks.append({"x": given[1], **dict(layers), "y": layers[-1][1]})
        details = {name: {"op": "Layer"} for name in [*trace, "table"]}
        return save(ranks, details=details | {"x": {"op": "input"}, "y": {"op": "Model", "inputs": ["layers.4.out"]}})

    whole = as_models(model(), [0, 20])
    report = diff(whole, as_models(model(), [0, 8, 12, 20]))
    assert report["ok"] and {"x", "y"} < {tensor["name"] for tensor in report["tensors"]}
    spoiled = as_models(model({"layers.2.k": lambda x: -x}), [0, 8, 12, 20])
    assert blame(diff(whole, spoiled)) == ("layers.2.k", None, 1)


def test_ranks_with_experts_of_their_own_are_no_pipeline(diff, save, normal):
    x, experts = normal(12, 32), normal(2, 12, 32)
    details = {"norm": {"op": "Norm"}, "sum": {"op": "Add"}}
    details |= {f"expert.{rank}": {"op": "Linear", "inputs": ["norm"]} for rank in range(2)}
    ranks = [{"norm": x, f"expert.{rank}": experts[rank], "sum": experts.sum(0) * (2 - rank)} for rank in range(2)]
    whole = {"norm": x, "expert.0": experts[0], "expert.1": experts[1], "sum": experts.sum(0)}
    assert blame(diff(whole, save(ranks, details=details))) == ("sum", "replicas_disagree", 0)


def test_a_missing_pipeline_stage(diff, model):
    first, _, last = stages(model())
    assert blame(diff(model(), [first, None, last])) == ("layers.3.q", "missing_rank", 1)


def test_pipeline_and_tensor_parallel_at_once(diff, model):
    assert diff(model(), [rank for stage in stages(model()) for rank in parallel(stage, 2)], "--strict")["ok"]


@pytest.mark.parametrize(("reference_ranks", "run_ranks"), [(2, 2), (2, 4), (4, 2), (2, 1)])
def test_a_reference_of_several_ranks(diff, model, reference_ranks, run_ranks):
    def side(ranks, **spoil):
        return parallel(model(**spoil), ranks) if ranks > 1 else model(**spoil)

    assert diff(side(reference_ranks), side(run_ranks), "--strict")["ok"]
    for name in ("layers.1.q", "layers.1.v", "layers.1.out"):
        assert diff(side(reference_ranks), side(run_ranks, spoil={name: lambda x: x * 1.1})).fault[0] == name


@pytest.mark.parametrize("fused_reference", [False, True])
@pytest.mark.parametrize("ranks", [2, 8])
def test_fused_qkv_with_fewer_kv_heads_than_ranks(diff, normal, ranks, fused_reference):
    q, k, v = normal(12, 128), normal(12, 32), normal(12, 32)
    heads = [[np.hsplit(x, 2)[rank * 2 // ranks] for x in (k, v)] for rank in range(ranks)]
    run = [{"qkv": np.hstack([own, *shared])} for own, shared in zip(np.hsplit(q, ranks), heads, strict=True)]
    reference = {"qkv": np.hstack([q, k, v])} if fused_reference else {"q": q, "k": k, "v": v}
    assert diff(reference, run, "--strict")["ok"]
    run[1]["qkv"][5, -1] += 1
    fault = diff(reference, run)["first_fault"]
    assert (fault["name"], fault["rank"]) == ("qkv", 1)


def test_a_vocabulary_padded_to_divide_evenly(diff, normal):
    x = normal(6, 101)
    assert diff({"x": x}, [{"x": part} for part in np.hsplit(np.hstack([x, normal(6, 3)]), 4)])["ok"]


def test_shards_by_head_in_another_layout_and_dtype(diff, normal):
    x = normal(1, 4, 10, 8).astype(np.float16).astype(np.float32)
    first, second = np.split(x[0].transpose(1, 0, 2), 2, axis=1)
    assert diff({"x": x}, [{"x": first}, {"x": second.astype(np.float16)}])["ok"]


def test_a_shard_of_the_wrong_shape_names_its_rank(diff, model):
    run = parallel(model(), 4)
    run[2]["layers.1.q"] = run[2]["layers.1.q"][:5]
    assert blame(diff(model(), run)) == ("layers.1.q", "shape", 2)


def test_replicas_may_differ_in_rows_declared_invalid(diff, save, normal):
    x = normal(16, 32)
    run = [{"x": np.vstack([x[:13], normal(3, 32)])} for _ in range(2)]
    assert diff({"x": x}, save(run, details={"x": {"valid_rows": 13}}))["ok"]


def test_nan_after_a_fault_does_not_make_partial_sums_look_replicated(diff, model):
    run = parallel(model({"layers.0.out": lambda x: x * np.nan}), 2)
    assert diff(model(), run).fault == ("layers.0.out", "nonfinite")


def test_one_rank_on_its_own_is_compared_with_its_shard(diff, save, model):
    trace = {name: value for name, value in model().items() if not name.endswith(".v")}
    report = diff(trace, save(parallel(trace, 2)) / "rank1", "--strict")
    assert report["ok"]
    assert report.tensor("layers.0.q")["pairing_detail"] == "1 of 2 shards along axis 1"


def padded_shards(x, ranks, axis, length):
    widths = [(0, 0)] * x.ndim
    shards = []
    for shard in np.array_split(x, ranks, axis):
        widths[axis] = (0, length - shard.shape[axis])
        shards.append(np.pad(shard, widths, constant_values=np.nan))
    return shards


def grid(x, ways, axes):
    return [shard for group in np.array_split(x, ways[0], axes[0]) for shard in np.array_split(group, ways[1], axes[1])]


UNUSUAL_SPREADS = {
    "columns padded to a tile": lambda x: padded_shards(x, 4, 1, x.shape[1] // 4 + 4),
    "rows padded to a tile": lambda x: padded_shards(x, 2, 0, 8),
    "uneven rows padded to the longest": lambda x: padded_shards(x, 5, 0, 3),
    "rows, then columns": lambda x: grid(x, (2, 2), (0, 1)),
    "columns, then rows": lambda x: grid(x, (2, 4), (1, 0)),
    "an uneven grid": lambda x: grid(x, (5, 3), (0, 1)),
    "each shard padded to the whole": lambda x: padded_shards(x, 2, 1, x.shape[1]),
    "a grid of padded rows": lambda x: [s for rows in padded_shards(x, 2, 0, 8) for s in np.hsplit(rows, 2)],
    "a grid padded both ways": lambda x: [s for r in padded_shards(x, 2, 0, 8) for s in padded_shards(r, 2, 1, 24)],
    "a grid padded at its end": lambda x: grid(np.pad(x, [(0, 4), (0, 0)]), (2, 2), (0, 1)),
}


def on_ranks(trace, spread):
    return [dict(zip(trace, shards, strict=True)) for shards in zip(*map(spread, trace.values()), strict=True)]


def spread_over_ranks(trace, spread):
    return on_ranks(trace, UNUSUAL_SPREADS[spread])


@pytest.mark.parametrize("spread", UNUSUAL_SPREADS)
def test_padded_shards_and_grids_pass(diff, model, spread):
    report = diff(model(), spread_over_ranks(model(), spread), "--strict")
    assert report["ok"]
    assert {tensor["error"] for tensor in report["tensors"]} == {0}


@pytest.mark.parametrize("rank", [0, -1])
@pytest.mark.parametrize("spread", UNUSUAL_SPREADS)
def test_one_element_of_a_padded_shard_or_a_grid(diff, model, spread, rank):
    run = spread_over_ranks(model(), spread)
    run[rank]["layers.2.q"] = run[rank]["layers.2.q"].copy()
    run[rank]["layers.2.q"][1, 1] += 1
    report = diff(model(), run)
    assert (*report.fault, report["first_fault"]["rank"]) == ("layers.2.q", "sparse", rank % len(run))


@pytest.mark.parametrize("spread", UNUSUAL_SPREADS)
def test_garbage_takes_the_spread_of_its_role(diff, model, normal, spread):
    run = spread_over_ranks(model({"layers.2.q": lambda x: normal(*x.shape)}), spread)
    assert diff(model(), run).fault == ("layers.2.q", "diffuse")


def test_an_exact_diff_joins_a_grid_and_drops_no_padding(diff, model):
    assert diff(model(), spread_over_ranks(model(), "rows, then columns"), "--exact")["ok"]
    assert (
        diff(model(), spread_over_ranks(model(), "uneven rows padded to the longest"), "--exact").fault[1] == "mismatch"
    )


def test_ranks_that_differ_in_their_number_of_axes(diff, normal):
    x = normal(8, 32)
    assert diff({"x": x}, [{"x": x[:, :16]}, {"x": x[0]}, {"x": x[0]}, {"x": x[0, 0]}]).fault == ("x", "mismatch")


def test_shards_cut_as_by_chunk_and_then_padded(diff, normal):
    x = normal(50, 32)
    run = [{"x": np.vstack([x[start : start + 13], normal(16, 32)])[:16]} for start in range(0, 50, 13)]
    assert diff({"x": x}, run)["ok"]


@pytest.mark.parametrize(("shape", "ways", "axes"), [((1, 4, 12, 16), (2, 4), (2, 1)), ((2, 64), (2, 2), (1, 0))])
def test_a_grid_whose_shards_would_also_fit_in_a_row(diff, normal, shape, ways, axes):
    x = normal(*shape)
    assert diff({"x": x}, [{"x": shard} for shard in grid(x, ways, axes)])["ok"]


@pytest.mark.parametrize("layers", [1, 6])
def test_a_bad_replica_of_a_shard_is_not_taken_for_padding(diff, normal, layers):
    reference = {f"h{layer}": normal(12, 64) for layer in range(layers)}
    run = [{name: np.hsplit(x, 2)[rank % 2] for name, x in reference.items()} for rank in range(4)]
    assert diff(reference, run)["ok"]
    run[3]["h0"] = run[3]["h0"] * 2
    assert blame(diff(reference, run)) == ("h0", "replicas_disagree", 3)


@pytest.mark.parametrize(("layers", "ranks"), [(1, 2), (6, 2), (6, 4)])
def test_values_that_repeat_do_not_make_a_fault_padding(diff, normal, layers, ranks):
    reference = {f"h{layer}": np.tile(normal(1, 12, 64), (ranks, 1, 1)) for layer in range(layers)}
    run = {name: np.pad(x, [(0, 0), (0, 4), (0, 0)]) for name, x in reference.items()}
    run["h0"][1:] = np.nan
    assert diff(reference, [run] * ranks).fault == ("h0", "nonfinite")


@pytest.mark.parametrize("shape", [(12, 64), (1, 12, 64)])
def test_one_layer_may_not_have_a_grid_of_its_own(diff, normal, shape):
    reference = {f"h{layer}": normal(*shape) for layer in range(6)}
    run = [{name: grid(x, (2, 2), (-2, -1))[rank] for name, x in reference.items()} for rank in range(4)]
    assert "reshaped" not in diff(reference, run).tensor("h3")["pairing_detail"]
    run[1]["h3"], run[2]["h3"] = run[2]["h3"], run[1]["h3"]
    assert diff(reference, run).fault[0] == "h3"


@pytest.mark.parametrize("width", [100, 101])
def test_one_token_in_a_padded_batch_of_shards(diff, normal, width):
    x = normal(1, width)
    padded = np.pad(x, [(0, 15), (0, -width % 4)])
    assert diff({"x": x}, [{"x": shard} for shard in np.hsplit(padded, 4)])["ok"]


SUMMED_GRIDS = {
    "neighbours add up": lambda x: [term for rows in np.vsplit(x, 2) for term in partial_sums(rows, 2)],
    "groups add up": lambda x: [rows for term in partial_sums(x, 3) for rows in np.array_split(term, 5)],
    "padded": lambda x: [rows for term in partial_sums(x, 2) for rows in padded_shards(term, 2, 0, 8)],
}


@pytest.mark.parametrize("spread", SUMMED_GRIDS)
def test_shards_of_partial_sums(diff, model, spread):
    run = on_ranks(model(), SUMMED_GRIDS[spread])
    assert diff(model(), run, "--strict")["ok"]
    run[3]["layers.2.q"] = run[3]["layers.2.q"] * np.float32(np.nan)
    assert blame(diff(model(), run)) == ("layers.2.q", None, 3)


@pytest.mark.parametrize("fill", [0, np.nan, 1e3])
@pytest.mark.parametrize(("rows", "ranks"), [(32, 4), (24, 4), (32, 2), (64, 4)])
def test_padding_may_fill_half_the_ranks_or_more(diff, model, normal, rows, ranks, fill):
    run = on_ranks(model(), lambda x: np.vsplit(np.vstack([x, fill * normal(rows - 12, x.shape[1])]), ranks))
    assert diff(model(), run, "--strict")["ok"]
    run[0]["layers.2.q"][1, 1] += 1
    assert blame(diff(model(), run)) == ("layers.2.q", None, 0)


@pytest.mark.parametrize("ways", [1, 2])
def test_replicas_that_go_wrong_for_good_are_not_padding(diff, model, normal, ways):
    def group(trace):
        return on_ranks(trace, lambda x: np.vsplit(np.pad(x, [(0, 4), (0, 0)]), ways))

    report = diff(model(), group(model()) + group(model({"layers.0.k": lambda x: normal(*x.shape)})))
    assert blame(report)[:2] == ("layers.0.k", "replicas_disagree")


def test_a_lone_padded_replica_is_not_padding(diff, normal):
    x = normal(13, 32)
    assert blame(diff({"x": x}, [{"x": np.pad(x, [(0, 3), (0, 0)])}, {"x": normal(16, 32)}]))[2] == 1
