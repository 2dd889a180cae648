import json
import os
import subprocess

import pytest


def test_timeline_is_strict_json_whose_tracks_nest(build, tmp_path):
    path = tmp_path / "timeline.json"
    assert subprocess.check_output([build / "bin/profiled_program", path], text=True) == "evaluated 1\n"
    events = json.loads(path.read_text(encoding="utf-8"))["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    spans = {event["name"]: event for event in events if event["ph"] == "X"}
    assert list(spans) == ["outer", 'quote " newline \\x0a invalid \\xff', "first", "second", "worker"]
    outer, inner, first, second, worker = spans.values()

    assert outer["tid"] == inner["tid"] == first["tid"] != worker["tid"]
    assert outer["ts"] <= inner["ts"] <= inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"] <= first["ts"]
    assert tracks[second["tid"]] == tracks[first["tid"]] + " (overlapping)"
    assert tracks[worker["tid"]] != tracks[first["tid"]]


def test_compiled_out_it_evaluates_nothing(build):
    assert subprocess.check_output([build / "bin/unprofiled_program"], text=True) == "evaluated 0\n"


def test_a_tool_sees_nvtx_ranges(build):
    listener = build / "lib/libnvtx_listener.so"
    if not listener.exists():
        pytest.skip("only CUDA builds have NVTX")
    environment = {**os.environ, "NVTX_INJECTION64_PATH": str(listener)}
    lines = subprocess.check_output([build / "bin/profiled_program"], env=environment, text=True).splitlines()
    assert lines[:4] == ["push outer", "push quote", "pop", "pop"]
    assert lines[4:10] == ["start first 1", "start second 2", "end 1", "end 2", "push worke", "pop"]
