"""Traces of format 1 as release 0.1 wrote them, and the environment variables that they were written under."""

import json
import os
import subprocess
from pathlib import Path

import pytest

STORED = Path(__file__).parent / "traces"

# For each stored trace: the recorder's argument, and the environment of each of its processes.
RUNS = {
    "full": ("", [{"RANK": "0", "WORLD_SIZE": "2"}, {"RANK": "1", "WORLD_SIZE": "2"}]),
    "watch": ("nan", [{"KERNELSCOPE_TRACE_MODE": "watch"}]),
    "aborted": ("abort", [{}]),
    "killed": ("kill", [{}]),
}


def recorded_by(rank):
    """Rows of rank, name, dtype, shape, step, source line and values."""
    return [
        (rank, "tokens", "i64", [2], None, "engine.cpp:1", [2**53 + 1, -1]),
        (rank, "weights", "i4", [3], None, "engine.cpp:2", [1, -1, 7]),
        (rank, "q", "f32", [3, 2], "0", "engine.cpp:3", [[1, 2 + rank], [3, 4], [5, 6]]),
        (rank, "norm", "bf16", [2], "0", "engine.cpp:4", [0.5, -1]),
        (rank, "norm#2", "bf16", [2], "0", "engine.cpp:4", [1.5, -1]),
        (rank, "q#2", "f32", [3, 2], "1", "engine.cpp:3", [[2, 2 + rank], [3, 4], [5, 6]]),
        (rank, "norm#3", "bf16", [2], "1", "engine.cpp:4", [0.5, -2]),
        (rank, "norm#4", "bf16", [2], "1", "engine.cpp:4", [1.5, -2]),
    ]


def rows(shown):
    return [
        (
            t["rank"],
            t["name"],
            t["dtype"],
            t["shape"],
            *map(t["attributes"].get, ("step", "source")),
            t["values"]["data"],
        )
        for t in shown["tensors"]
    ]


@pytest.fixture
def show(kernelscope):
    def run(*arguments):
        result = kernelscope("show", *arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.fixture
def record(build):
    def run(argument="", **variables):
        kept = {key: value for key, value in os.environ.items() if key.endswith(("PATH", "SAN_OPTIONS"))}
        command = [build / "bin" / "released_v0_1_recorder", argument]
        environment = kept | {key: str(value) for key, value in variables.items()}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=True).stdout

    return run


@pytest.fixture(params=["stored", "new"])
def trace(request, record, tmp_path):
    def get(name):
        if request.param == "stored":
            return STORED / name
        argument, processes = RUNS[name]
        for variables in processes:
            record(argument, KERNELSCOPE_TRACE=tmp_path / name, **variables)
        return tmp_path / name

    return get


def test_a_full_trace(trace, show, kernelscope):
    path = trace("full")
    shown = show(path, "--all", "--slice", ":")
    assert (shown["format"], shown["ordered"], shown["warnings"]) == ("trace", True, [])
    assert shown["attributes"]["world_size"] == "2" and "incomplete" not in shown["attributes"]
    assert rows(shown) == recorded_by(0) + recorded_by(1)
    q = shown["tensors"][2]["attributes"]
    assert (json.loads(q["axes"]), q["valid_rows"], q["precision"]) == (["token", "dim"], "2", "tf32")
    assert rows(show(path / "rank1", "--all", "--slice", ":")) == recorded_by(1)
    assert kernelscope("diff", STORED / "full", path, "--exact", "--strict").returncode == 0


def test_a_watched_trace(trace, show, kernelscope):
    path = trace("watch")
    *history, alarm = show(path)["tensors"]
    assert [tensor["name"] for tensor in history] == ["tokens", "weights", "q", "norm", "norm#2"]
    assert (history[2]["dtype"], history[2]["shape"]) == ("f32", [3, 2])
    valid = {"count": 4, "nan_count": 0, "inf_count": 0, "zero_count": 0, "min": 1, "max": 4, "sum": 10}
    assert (valid | {"sum_of_squares": 30}).items() <= history[2]["summary"].items()
    said = alarm["attributes"]
    assert (said["alarm"], json.loads(said["alarm_index"]), said["alarm_row"], said["step"]) == (
        "nan",
        [1, 0],
        "1",
        "1",
    )
    assert show(path, "q#2", "--slice", ":")["tensors"][0]["values"]["data"] == [[2, 2], ["nan", 4], [5, 6]]
    fault = json.loads(kernelscope("diff", STORED / "full" / "rank0", path, "--json").stdout)["first_fault"]
    assert (fault["name"], fault["pattern"]) == ("q#2", "nonfinite")


@pytest.mark.parametrize("name", ["aborted", "killed"])
def test_a_trace_that_was_cut_short(name, show):
    shown = show(STORED / name, "--all", "--slice", ":")
    assert rows(shown) == recorded_by(0)[:5]
    assert shown["attributes"]["incomplete"] == "true" and shown["warnings"]


def test_variables_choose_what_is_traced(record, show, tmp_path):
    def names(**variables):
        record(KERNELSCOPE_TRACE=tmp_path, KERNELSCOPE_TRACE_OVERWRITE=1, **variables)
        return [tensor["name"] for tensor in show(tmp_path)["tensors"]]

    sizes = {"KERNELSCOPE_TRACE_BUDGET": "1G", "KERNELSCOPE_TRACE_RING": "256K", "KERNELSCOPE_TRACE_MODE": "full"}
    assert names(KERNELSCOPE_NAMES="*s,q,-w*", **sizes) == ["tokens", "q", "q#2"]
    assert names(KERNELSCOPE_TRACE_STEPS="1-", KERNELSCOPE_RANKS="0,4-7") == ["q", "norm", "norm#2"]
    limits = {"KERNELSCOPE_TRACE_LIMIT": 3.5, "KERNELSCOPE_TRACE_HISTORY": 100}
    assert names(KERNELSCOPE_TRACE_MODE="watch", **limits) == ["tokens", "weights", "q"]


def test_variables_choose_what_is_printed(record):
    assert "first_level" in record() and "second_level" not in record()
    assert "second_level" in record(KERNELSCOPE_LEVEL=2, KERNELSCOPE_THREADS=1, KERNELSCOPE_SIMD="portable")
    assert 0 < len(record(KERNELSCOPE_PRINT="summary")) < len(record(KERNELSCOPE_PRINT="all"))
    assert record(KERNELSCOPE_PRINT="off") == record(KERNELSCOPE_LEVEL=0) == record(KERNELSCOPE_RANKS=1) == ""
