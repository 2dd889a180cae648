"""Sides that cut the same tokens into other steps and batches. A causal model in NumPy is the oracle: each token's rows
come from one pass over its sequence, and are then laid out as an engine would."""

import collections
import functools
import json

import numpy as np
import pytest
from safetensors import safe_open

WIDTH, HEADS, LAYERS, VOCABULARY = 48, 4, 3, 90
A = [5, 17, 3, 44, 9, 61, 28, 70, 12, 33, 81]
B = [7, 52, 19, 66, 23, 8, 40]
C = [5, 17, 3, 80, 14, 35, 2]
GENERATOR = np.random.default_rng(3)
EMBEDDING = GENERATOR.standard_normal((VOCABULARY, WIDTH))
WEIGHTS = GENERATOR.standard_normal((LAYERS, 4, WIDTH, WIDTH)) / WIDTH**0.5


@functools.cache
def forward(ids):
    """Each tensor with the tokens first. Scores are [tokens, heads, keys]."""
    count = len(ids)
    x = EMBEDDING[list(ids)] + np.sin(np.outer(np.arange(count), np.arange(WIDTH)))
    rows = {"embedding": x}
    for layer, weight in enumerate(WEIGHTS):
        q, k, v = ((x @ weight[part]).reshape(count, HEADS, -1) for part in range(3))
        scores = np.exp(np.einsum("thd,khd->thk", q, k) / 4) * np.tri(count)[:, None]
        scores /= scores.sum(-1, keepdims=True)
        context = np.einsum("thk,khd->thd", scores, v).reshape(count, WIDTH)
        x = 1.5 * np.sin(x + 2 * context @ weight[3])
        rows |= {f"{layer}.q": q, f"{layer}.scores": scores, f"{layer}.context": context, f"{layer}.out": x}
    return rows | {"logits": x @ EMBEDDING.T}


def fed(ids, begin=0, end=None):
    """A row of a batch: for each token, its sequence and position. Padding is None."""
    return [(tuple(ids), position) for position in range(begin, len(ids) if end is None else end)]


def in_steps(ids, *ends):
    return [[fed(ids, begin, end)] for begin, end in zip((0, *ends), (*ends, len(ids)), strict=True)]


def left_padded(*rows):
    return [[None] * (max(map(len, rows)) - len(row)) + row for row in rows]


@pytest.fixture
def record(save, normal):
    """Writes steps, each a batch of rows. `keeps` gives the columns that the last layer keeps in a step."""

    def values_of(name, batch, keys):
        def row(token):
            value = forward(token[0])[name][token[1]] if token else 3 * normal(*forward((0,))[name][0].shape)
            return np.pad(value, [(0, 0), (0, keys)])[:, :keys] if "scores" in name else value

        return np.float32([[row(token) for token in tokens] for tokens in batch])

    def write(steps, *, flat=False, keeps=None, spoil=None, attributes=("positions", "mask", "step"), shift=None):
        tensors, details, uses = {}, {}, collections.Counter()

        def store(name, value, **known):
            uses[name] += 1
            stored = name if uses[name] == 1 else f"{name}#{uses[name]}"
            tensors[stored] = value
            details[stored] = {key: text for key, text in known.items() if text is not None and key in attributes}
            return stored

        for step, batch in enumerate(steps):
            store("tokens", np.int32([[t[0][t[1]] if t else 0 for t in row] for row in batch]), step=step)
            places = np.int32([[t[1] if t else 1 for t in row] for row in batch]) + (shift or {}).get(step, 0)
            real = np.int32([[t is not None for t in row] for row in batch])
            known = {"step": step, "mask": None if real.all() else store("mask", real, step=step)}
            known["positions"] = store("positions", places, step=step) if "positions" in attributes else None
            keys = 1 + max(t[1] for row in batch for t in row if t)
            for name in forward((0,)):
                if keeps and name == f"{LAYERS - 1}.out":
                    batch = [[row[column] for column in keeps(step, len(row))] for row in batch]
                    picked = np.int32([[t[1] for t in row] for row in batch])
                    known = {"step": step, "positions": store("kept", picked, step=step)}
                if not batch[0] and name == "logits":
                    continue
                value = values_of(name, batch, keys) if batch[0] else np.zeros((1, 0, WIDTH), np.float32)
                value = (spoil or {}).get((step, name), lambda same: same)(value)
                if flat:
                    value = value.reshape(len(batch) * len(batch[0]), *value.shape[2:])
                elif value.ndim == 4:
                    value = value.swapaxes(1, 2)
                layer, _, site = name.rpartition(".")
                store(f"{site[::-1]}-{layer}" if flat else name, value, **known)
        return save(tensors, details=details)

    return write


def read_back(path):
    with safe_open(path, "numpy") as file:
        tensors = {name: file.get_tensor(name) for name in json.loads(file.metadata()["kernelscope.order"])}
        return tensors, json.loads(file.metadata()["kernelscope.tensors"])


def last(step, count):
    return [count - 1]


def doubled(value):
    return 2 * value


def assert_clean(report, tensors):
    assert (report["verdict"], report.fault) == ("ok", None)
    floats = [tensor for tensor in report["tensors"] if tensor["run_dtype"] == "f32"]
    assert len([tensor for tensor in floats if "scores" not in tensor["reference_name"]]) == tensors
    assert max(tensor["error"] for tensor in floats) < 1e-6


TENSORS = 2 + 3 * LAYERS
CUTS = {"whole": (), "tokens": tuple(range(1, len(A))), "threes": (3, 6, 9), "decode": (8, 9, 10), "heads": (HEADS,)}


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(
    ("reference", "run"),
    [("whole", "tokens"), ("tokens", "whole"), ("threes", "decode"), ("decode", "threes"), ("tokens", "heads")],
)
def test_steps_that_are_cut_elsewhere(diff, record, reference, run, flat):
    expected, steps = record(in_steps(A, *CUTS[reference])), in_steps(A, *CUTS[run])
    assert_clean(diff(expected, record(steps, flat=flat)), TENSORS * len(steps))
    step = len(steps) - 1
    report = diff(expected, record(steps, flat=flat, spoil={(step, "1.context"): doubled}))
    assert report.fault == (("txetnoc-1" if flat else "1.context") + (f"#{step + 1}" if step else ""), "scaled")


def test_a_last_layer_that_keeps_some_rows_or_none(diff, record):
    def keeps(step, count):
        return [[], [], [1, 3]][step]

    expected, steps = record(in_steps(A)), in_steps(A, 4, 7)
    report = diff(expected, record(steps, flat=True, keeps=keeps))
    assert_clean(report, 3 * TENSORS - 4)
    assert report.tensor("stigol-")["pairing_detail"].endswith("positions 8, 10")
    assert report["partly_compared"] == ["2.out", "logits"]
    assert not [name for name in report["only_in_run"] if name.startswith(("tuo", "stigol"))]
    spoilt = record(steps, flat=True, keeps=keeps, spoil={(2, "2.out"): doubled})
    assert diff(expected, spoilt).fault == ("tuo-2#3", "scaled")


def test_generation_with_and_without_a_cache(diff, record):
    cached, uncached = in_steps(A, 8, 9, 10), [[fed(A, 0, end)] for end in range(8, 12)]
    for reference, run in [(cached, uncached), (uncached, cached)]:
        expected = record(reference, keeps=last)
        assert_clean(diff(expected, record(run, keeps=last)), 4 * TENSORS)
        for step in range(4):
            # Without a cache, the first row is one that every step computes anew.
            spoil = {(step, "1.out"): lambda value: np.concatenate([-value[:, :1], value[:, 1:]], 1)}
            assert diff(expected, record(run, keeps=last, spoil=spoil)).fault[0] == "1.out" + f"#{step + 1}" * (
                step > 0
            )


@pytest.mark.parametrize(
    "steps",
    [
        [[fed(C)], [fed(A)], [fed(B)]],
        [[fed(B) + fed(C) + fed(A)]],
        [left_padded(fed(C), fed(A), fed(B))],
        [[fed(B, 0, 5) + fed(C, 0, 5)], [fed(B, 5, 6) + fed(C, 5, 6)], [fed(A) + fed(B, 6) + fed(C, 6)]],
        [[fed([0, 0])], [fed(A)], [fed(B, 0, 6), fed(C, 0, 6)], [fed(B, 6), fed(C, 6)]],
    ],
)
def test_sequences_are_told_apart(diff, record, steps):
    expected = record([[fed(A)], [fed(B)], [fed(C)]])
    compared = len(steps) - (steps[0] == [fed([0, 0])])
    assert_clean(diff(expected, record(steps, flat=True)), TENSORS * compared)
    report = diff(expected, record(steps, spoil={(len(steps) - 1, "1.q"): doubled}))
    assert report.fault == ("1.q" + f"#{len(steps)}" * (len(steps) > 1), "scaled")


@pytest.mark.parametrize("in_reference", [("positions", "mask"), ("mask",), ()])
@pytest.mark.parametrize("swapped", [False, True])
def test_padding_is_left_out_if_either_side_declares_it(diff, record, in_reference, swapped):
    def compare(**options):
        sides = [in_reference, ("positions", "mask")][:: -1 if swapped else 1]
        return diff(record(steps, attributes=sides[0]), record(steps, attributes=sides[1], **options))

    steps = [left_padded(fed(A), fed(B))]
    report = compare()
    assert_clean(report, TENSORS)
    assert "padding is left out: 4 of the reference's 22 tokens, and 4 of the run's 22" in report.notes

    def first_real_token(value):
        value[1, 4] *= -1
        return value

    report = compare(spoil={(0, "1.context"): first_real_token})
    assert report.fault[0] == "1.context"
    assert "positions 0..10 of sequence 0, 0..6 of sequence 1" in report.tensor("1.context")["pairing_detail"]


def test_a_pass_without_attributes_takes_the_tokens_of_the_other_side(diff, record):
    def keeps(step, count):
        return range(count // 2, count)

    assert_clean(diff(record(in_steps(A), attributes=()), record(in_steps(A, 6), flat=True, keeps=keeps)), 2 * TENSORS)


def test_passes_that_are_not_counted_as_steps(diff, record):
    run = record(in_steps(A, 3, 6, 9), attributes=("positions",))
    assert_clean(diff(record(in_steps(A, 5)), run), 4 * TENSORS)


def test_as_many_heads_as_tokens_are_not_misread(diff, record):
    report = diff(record(in_steps(A[:HEADS])), record(in_steps(A[:HEADS], 2), flat=True))
    assert (report["verdict"], {tensor["error"] for tensor in report["tensors"]}) == ("ok", {0})
    assert {"0.q", "0.scores"} <= set(report["only_in_reference"])


def test_scores_are_compared_only_where_the_steps_are_the_same(diff, record):
    expected = record(in_steps(A, 8, 9))
    report = diff(expected, record(in_steps(A, 8)))
    assert [name for name in report.partners if "1.scores" in name] == ["1.scores"]
    assert "0.scores#2 and 2 more cannot be cut into tokens" in report.notes
    assert diff(expected, record(in_steps(A, 8), spoil={(0, "1.scores"): doubled})).fault[0] == "1.scores"


@pytest.mark.parametrize("flat", [False, True])
def test_different_prompts_are_named_as_such(diff, record, flat):
    report = diff(record(in_steps(A)), record(in_steps([1, *A]), flat=flat))
    assert (report.fault, report["first_fault"]["evidence"]) == (("tokens", "mismatch"), {"kind": "tokens"})
    assert report["first_fault"]["measured"] == [
        "the two sides were fed different tokens: at position 0 the reference has 5 and the run 1, "
        "where the run's is an extra token"
    ]


def test_a_prompt_that_is_fed_in_pieces_is_still_a_prompt(diff, record):
    def keeps(step, count):
        return [0] if step == len(A) - 1 else []

    other = [*A[:7], 1, *A[8:]]
    for steps, options, name in [((3, 6, 9), {}, "tokens#3"), (CUTS["tokens"], {"keeps": keeps}, "tokens#8")]:
        report = diff(record(in_steps(A)), record(in_steps(other, *steps), **options))
        assert report.fault == (name, "mismatch")
        assert report["first_fault"]["measured"][0].endswith("at position 7 the reference has 70 and the run 1")


def test_ids_that_are_recorded_before_their_positions(diff, record, save):
    tensors, details = read_back(record(in_steps(A, 3, 7)))
    for ids, latest in [("tokens", "positions"), ("tokens#2", "positions"), ("tokens#3", "positions#2")]:
        details[ids]["positions"] = latest
    assert_clean(diff(record(in_steps(A)), save(tensors, details=details)), 3 * TENSORS)


def test_a_sequence_is_compared_up_to_another_generated_token(diff, record):
    other = [*A[:9], 1, 2]
    report = diff(record(in_steps(A)), record(in_steps(other, 8, 9, 10)))
    assert (report["verdict"], report["to_settle"]) == ("undecided", "feed both the same tokens")
    assert "fed different tokens: at position 9 the reference has 33 and the run 1" in report.notes
    assert "logits#2" in report.partners and "logits#3" in report["only_in_run"]


@pytest.mark.parametrize("shift", [{1: 1, 2: 1}, {1: -9, 2: -10}])
def test_wrong_positions_are_a_fault_and_not_another_sequence(diff, record, shift):
    assert diff(record(in_steps(A)), record(in_steps(A, 9, 10), shift=shift)).fault[0] == "positions#2"


@pytest.mark.parametrize(
    ("attributes", "problem"),
    [
        ({"positions": "gone"}, "gone is not in the trace"),
        ({"positions": "x"}, "x is not a matrix of whole numbers"),
        ({"positions": "places", "mask": "short"}, "short does not cover the tokens of its step"),
    ],
)
def test_attributes_that_make_no_sense_get_a_note(diff, save, normal, attributes, problem):
    tensors = {"places": np.arange(6), "short": np.ones((1, 4), np.int32), "x": normal(6, 16)}
    report = diff(tensors, save(tensors, details={"x": attributes}))
    assert (report["verdict"], report["compared"]) == ("ok", 3)
    assert f"the run's positions or mask cannot be used: {problem}" in report.notes


def test_ranks_are_joined_after_their_rows_are_picked(diff, record, save):
    tensors, details = read_back(record(in_steps(A, 3, 7)))
    ranks = [
        {name: np.split(value, 2, -1)[rank] if "context" in name else value for name, value in tensors.items()}
        for rank in range(2)
    ]
    expected = record(in_steps(A, 5))
    assert_clean(diff(expected, save(ranks, details=details)), 3 * TENSORS)
    ranks[1]["1.context#2"] = 2 * ranks[1]["1.context#2"]
    fault = diff(expected, save(ranks, details=details))["first_fault"]
    assert (fault["name"], fault["rank"]) == ("1.context#2", 1)
