import json
import os
import pty
import random
import subprocess

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file


@pytest.fixture
def saved(tmp_path):
    def save(**tensors):
        save_file(tensors, tmp_path / "t.safetensors")
        return tmp_path / "t.safetensors"

    return save


@pytest.fixture
def show(kernelscope):
    def text(*arguments):
        result = kernelscope("show", *arguments)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return text


@pytest.fixture
def tensors(show):
    return lambda *arguments: json.loads(show(*arguments, "--json"), parse_constant=pytest.fail)["tensors"]


def on_terminal(build, arguments, **environment):
    reader, writer = pty.openpty()
    command = [build / "bin" / "kernelscope", "show", *arguments]
    subprocess.run(command, stdout=writer, env={"TERM": "xterm", **environment}, check=True, timeout=60)
    text = os.read(reader, 1 << 16).decode()
    os.close(reader)
    os.close(writer)
    return text


def test_the_table_has_a_row_for_each_tensor(show, saved):
    path = saved(
        layer10=np.array([[0, 1], [np.nan, 5]], np.float32),
        layer2=np.array([2**63 - 1], np.int64),
        none=np.zeros((0, 3), np.float16),
    )
    assert show(path).splitlines() == [
        f"{path}: safetensors, 3 tensors",
        "name     shape   dtype                  min                  max       mean   std  zeros  nan",
        "layer2   [1]     i64    9223372036854775807  9223372036854775807  9.223e+18     0",
        "layer10  [2, 2]  f32                      0                    5          2  2.16  25.0%    1",
        "none     [0, 3]  f16                      -                    -          -     -",
    ]
    assert "2 of 3 tensors" in show(path, "layer*")


def test_json_values_are_exact_and_strict(tensors, saved):
    floats = np.array([0.1, -0.0, np.nan, np.inf, -np.inf], ml_dtypes.bfloat16)
    path = saved(f=floats, i=np.array([2**64 - 1], np.uint64), b=np.array(True), e=np.zeros((2, 0), np.int8))
    data = {tensor["name"]: tensor["values"]["data"] for tensor in tensors(path, "--all")}
    assert data == {"f": [float(floats[0]), 0, "nan", "inf", "-inf"], "i": [2**64 - 1], "b": True, "e": []}
    assert np.signbit(data["f"][1])
    summary = tensors(path, "f")[0]["summary"]
    assert (summary["nan_count"], summary["inf_count"], summary["max_index"]) == (1, 2, [0])


def test_json_says_which_values_it_left_out(tensors, saved):
    x = np.arange(5000, dtype=np.int32).reshape(50, 100)
    values = tensors(saved(x=x))[0]["values"]
    assert not values["complete"]
    assert values["indices"] == [[0, 1, 2, 47, 48, 49], [0, 1, 2, 97, 98, 99]]
    assert values["data"] == x[np.ix_(*values["indices"])].tolist()


def test_slices_select_what_numpy_selects(kernelscope, saved):
    x = np.arange(120, dtype=np.int32).reshape(4, 5, 6)
    path, rng = saved(x=x), random.Random(1)

    def item():
        ends = [rng.choice(["", "", rng.randint(-7, 7)]) for _ in range(2)]
        return str(rng.randint(-4, 3)) if rng.random() < 0.3 else f"{ends[0]}:{ends[1]}:{rng.choice([1, 2, -1, -3, 9])}"

    for _ in range(60):
        items = [item() for _ in range(rng.randint(1, 3))]
        if rng.random() < 0.4:
            items.insert(rng.randint(0, len(items)), "...")
        text = ", ".join(items)
        expected = eval(f"x[{text}]")
        result = kernelscope("show", path, f"--slice={text}", "--json")
        if expected.size == 0:
            assert result.returncode == 2 and "selects nothing" in result.stderr
            continue
        tensor = json.loads(result.stdout)["tensors"][0]
        assert tensor["values"]["data"] == expected.tolist(), text
        if "slice" in tensor:
            assert tensor["slice"]["summary"]["sum"] == expected.sum()
            assert np.array_equal(eval("x" + tensor["slice"]["text"]), expected)


def test_the_histogram_is_numpys(show, tensors, saved):
    x = np.random.default_rng(0).normal(size=300_000).astype(np.float32)
    path = saved(x=np.append(x, np.float32("nan")), ids=np.array([3, 3, 5], np.int8), wide=np.array([-1e308, 1e308]))
    bins = tensors(path, "x", "--histogram")[0]["histogram"]
    assert np.allclose(bins["edges"], np.linspace(x.min(), x.max(), 21), atol=1e-6)
    assert bins["counts"] == np.histogram(x.astype(np.float64), bins["edges"])[0].tolist()
    assert "not counted: 1 NaN or inf" in show(path, "x", "--histogram")
    assert show(path, "ids", "--histogram").splitlines()[2:] == [
        "value  count",
        "    3      2  " + "#" * 40,
        "    4      0",
        "    5      1  " + "#" * 20,
    ]
    assert tensors(path, "wide", "--histogram")[0]["histogram"]["counts"] == [1] + [0] * 18 + [1]


def test_the_heat_map_hides_no_outlier(show, tensors, saved):
    x = np.random.default_rng(0).normal(size=(4, 250, 300)).astype(np.float32)
    heat = tensors(saved(x=x), "--heat-map")[0]["heat_map"]
    assert (heat["cell_rows"], heat["cell_columns"]) == (32, 8)
    padded = np.pad(np.abs(x).reshape(1000, 300), [(0, 24), (0, 4)])
    assert heat["cells"] == padded.reshape(32, 32, 38, 8).max(axis=(1, 3)).tolist()
    small = np.array([[9, -1e-30, 0], [np.nan, -np.inf, 5]], np.float32)
    assert show(saved(x=small), "--heat-map").splitlines()[3:5] == ["[0, :] |@@..  |", "[1, :] |NNII++|"]


@pytest.mark.parametrize(
    ("name", "narrow"), [("f16", np.float16), ("e4m3fn", ml_dtypes.float8_e4m3fn), ("e5m2", ml_dtypes.float8_e5m2)]
)
def test_headroom_counts_what_a_cast_would_do(tensors, saved, name, narrow):
    ties = np.array([464, 61440, 65520, 2**-25, 2**-10, 2**-17, 2**-14, 2**-6], np.float32)
    spread = np.exp2(np.random.default_rng(0).uniform(-30, 20, 5000)).astype(np.float32)
    x = np.concatenate([-spread, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.zeros(3, np.float32)])
    factor = float(ml_dtypes.finfo(narrow).max) / float(np.abs(x).max())
    with np.errstate(all="ignore"):
        cast, scaled = (values.astype(narrow).astype(np.float64) for values in (x, x * factor))
    assert tensors(saved(x=np.append(x, np.float32("inf"))), "--headroom")[0]["headroom"][name] == {
        "factor": factor,
        "overflow_count": np.sum(~np.isfinite(cast)),
        "vanish_count": np.sum((cast == 0) & (x != 0)),
        "subnormal_count": np.sum((cast != 0) & (np.abs(x) < float(ml_dtypes.finfo(narrow).smallest_normal))),
        "scaled_vanish_count": np.sum((scaled == 0) & (x != 0)),
    }


@pytest.mark.parametrize("values", [[], [np.nan], [0, 0], [7], 7, [5e-324, 1e-323], [-1.7e308, 1.7e308]])
def test_charts_take_degenerate_tensors(show, tensors, saved, values):
    arguments = [saved(x=np.array(values, np.float64)), "--histogram", "--heat-map", "--headroom", "--all"]
    assert "e4m3fn" in show(*arguments)
    assert sum(tensors(*arguments)[0]["histogram"]["counts"]) == np.isfinite(values).sum()


def test_colour_needs_a_terminal_and_respects_no_color(build, show, saved):
    arguments = [saved(x=np.array([1, np.nan], np.float32)), "--heat-map", "--all"]
    assert "\x1b[" in on_terminal(build, arguments)
    assert "\x1b[" in on_terminal(build, arguments, NO_COLOR="")
    assert "\x1b" not in on_terminal(build, arguments, NO_COLOR="1") + show(*arguments)


def test_control_characters_in_names_are_escaped(kernelscope, show, tensors, saved):
    name = "a\x1b[2J\nb"
    path = saved(**{name: np.ones(1), "other": np.ones(1)})
    for text in show(path), show(path, name), kernelscope("show", path, "missing").stderr:
        assert r"a\x1b[2J\x0ab" in text and "\x1b" not in text
    assert tensors(path)[0]["name"] == name


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["layers.1.k"], 'no tensor is named "layers.1.k"; expected a name or a glob, such as layers.1.q, embed'),
        (["embed", "--slice", "5"], "index 5 on axis 0 of [3]; expected -3 to 2"),
        (["embed", "--slice", "head=1"], 'no axis is named "head"; expected a number'),
        (["--ranks", "2"], "no tensor is from the ranks asked for"),
        (["--digits", "x"], "expected 1 to 17"),
        (["--hex", "--bits"], "expected one of"),
        (["--hex", "--json"], "--json gives exact values"),
    ],
)
def test_a_bad_request_says_what_was_expected(kernelscope, saved, arguments, words):
    result = kernelscope("show", saved(**{"layers.1.q": np.ones(9), "embed": np.ones(3)}), *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def test_one_tensors_trouble_does_not_hide_the_others(kernelscope, saved):
    result = kernelscope("show", saved(long=np.arange(9), short=np.arange(3)), "--slice", "7")
    assert result.returncode == 2
    assert "\n7\n" in result.stdout and "short: slice: index 7" in result.stderr


def test_warnings_are_shown(show, tmp_path):
    np.save(tmp_path / "x.npy", np.ones(2))
    np.savez(tmp_path / "y.npz", text=np.array(["a"]), numbers=np.ones(2))
    warnings = json.loads(show(tmp_path, "--json"))["warnings"]
    assert warnings and all(f"warning: {warning}" in show(tmp_path) for warning in warnings)


def test_a_trace_of_several_ranks(build, show, tensors, tmp_path):
    for rank in "01":
        environment = {"KERNELSCOPE_TRACE": tmp_path / "trace", "RANK": rank, "WORLD_SIZE": "2"}
        subprocess.run([build / "bin" / "example_engine", "--cpu"], env=environment, check=True, capture_output=True)
    name = tensors(tmp_path / "trace")[0]["name"]
    assert "from 2 ranks, in execution order\nrank  " in show(tmp_path / "trace")
    assert [tensor["rank"] for tensor in tensors(tmp_path / "trace", name)] == [0, 1]
    assert show(tmp_path / "trace", name, "--ranks", "1").startswith(f"[rank 1] {name}  [")


def test_a_watch_trace_has_summaries_and_an_alarm(build, show, tensors, tmp_path):
    def record(folder, **environment):
        environment["KERNELSCOPE_TRACE"] = tmp_path / folder
        subprocess.run([build / "bin" / "example_engine", "--cpu"], env=environment, check=True, capture_output=True)
        return tmp_path / folder

    full, watch = record("full"), record("watch", KERNELSCOPE_TRACE_MODE="watch", KERNELSCOPE_TRACE_LIMIT="4")
    assert "summary only" in show(watch) and "alarm: " in show(watch) and "warning: " in show(watch)
    assert "no values: watch mode" in show(watch, "embedding", "--histogram")
    kept, whole = (tensors(trace, "embedding")[0] for trace in (watch, full))
    assert "values" not in kept and kept["shape"] == whole["shape"]
    assert kept["summary"] == pytest.approx({**whole["summary"], "min_index": None, "max_index": None})


@pytest.mark.parametrize("valid", [0, 1])
def test_padding_rows_stay_out_until_a_slice_asks(show, tensors, tmp_path, valid):
    path, x = tmp_path / "t.safetensors", np.array([[1, 2], [np.nan, 9]], np.float32)
    attributes = json.dumps({"x": {"valid_rows": valid, "axes": ["seq", "dim"]}})
    save_file({"x": x, "y": np.ones(1)}, path, {"kernelscope.format": "1", "kernelscope.tensors": attributes})
    assert f"valid rows: {valid}" in show(path) and "nan" not in show(path).split("\n", 1)[1]
    assert tensors(path, "x")[0]["values"]["data"] == x[:valid].tolist()
    assert tensors(path, "x", "--slice", "seq=1")[0]["values"]["data"] == ["nan", 9]
