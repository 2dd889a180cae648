"""The flags, exit statuses and JSON fields of release 0.1. Later releases may add fields."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

TRACE = Path(__file__).parent / "traces" / "full"
X, Y = np.random.default_rng(0).normal(size=(2, 16, 32)).astype(np.float32)


def has(fields, names):
    return set(names.split()) <= fields.keys()


@pytest.fixture
def run(kernelscope, tmp_path):
    """Checks the exit status, and returns the JSON if it was asked for."""
    np.savez(tmp_path / "reference.npz", x=X, y=Y)

    def checked(status, *arguments):
        result = kernelscope(*arguments, cwd=tmp_path)
        assert result.returncode == status, result.stdout + result.stderr
        assert result.stderr if status == 2 else result.stdout
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return checked


@pytest.fixture
def diff(run, tmp_path):
    def against_the_reference(status, *flags, **tensors):
        np.savez(tmp_path / "run.npz", **tensors)
        return run(status, "diff", "reference.npz", "run.npz", "--json", *flags)

    return against_the_reference


def test_version_help_and_trouble(run):
    assert re.search(r"\d+\.\d+\.\d+", run(0, "--version"))
    assert "diff" in run(0, "--help")
    run(2, "diff", "reference.npz")
    run(2, "diff", "reference.npz", "missing.npz")
    run(2, "show", "reference.npz", "--no-such-flag")


def test_the_fields_of_diff(diff, tmp_path):
    report = diff(1, "--html", "page.html", x=X, y=2 * Y)
    assert (tmp_path / "page.html").read_text().startswith("<")
    expected = {"ok": False, "compared": 2, "reference": "reference.npz", "run": "run.npz", "exact": False}
    expected |= {"strict": False, "warnings": [], "only_in_reference": [], "only_in_run": []}
    assert expected.items() <= report.items()
    assert all(has(note, "kind name text") for note in report["notes"])

    fault = report["first_fault"]
    expected = {"name": "y", "reference_name": "y", "pattern": "scaled", "position": 1, "rank": None, "source": None}
    assert (expected | {"weak": False, "last_good": "x", "inherited": 0}).items() <= fault.items()
    assert report["faults"] == [fault] and fault["error"] > fault["expected"] and has(fault, "measured guesses")
    assert fault["evidence"]["factor"] == pytest.approx(2)

    expected = {"name": "x", "reference_name": "x", "rank": None, "shape": [16, 32], "status": "ok", "error": 0}
    expected |= {"reference_dtype": "f32", "run_dtype": "f32", "precision": "f32", "paired_by": "name"}
    assert (expected | {"pairing_guessed": False}).items() <= report["tensors"][0].items()
    assert has(report["tensors"][0], "expected pairing_detail source")


def test_the_flags_of_diff(diff, tmp_path):
    assert diff(0, x=X, y=Y.astype(np.float16))["first_fault"] is None
    assert diff(1, "--exact", x=X, y=Y.astype(np.float16))["first_fault"]["name"] == "y"
    assert diff(0, x=X)["only_in_reference"] == ["y"]
    assert diff(1, "--strict", x=X)["first_fault"] is None
    assert diff(0, "--precision", "f16", "--precision", "y=bf16", x=X, y=Y)["tensors"][1]["precision"] == "bf16"
    assert diff(0, "--baseline", "reference.npz", x=X, y=Y)["ok"]
    (tmp_path / "rules").write_text("y = out\n")
    assert diff(0, "--map", "rules", x=X, out=Y)["tensors"][1]["paired_by"] == "map"


def changed(where, value):
    copy = Y.copy()
    copy[where] = value
    return copy


PATTERNS = {
    "transposed": Y.T.reshape(Y.shape),
    "permuted": Y[np.random.default_rng(1).permutation(16)],
    "shifted": np.roll(Y, 1, axis=0),
    "offset": Y + 1,
    "region": changed(np.s_[8:, 16:], X[8:, 16:]),
    "unwritten": changed(np.s_[8:], 0),
    "nonfinite": changed((3, 4), np.nan),
    "clamped": Y.clip(-1, 1),
    "sparse": changed(([1, 9, 14], [20, 3, 11]), [50, -70, 90]),
    "diffuse": Y + X / 4,
    "mismatch": np.ones((7, 5), np.float32),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_names_of_patterns(pattern, diff):
    assert diff(1, "--exact", x=X, y=PATTERNS[pattern])["first_fault"]["pattern"] == pattern


def test_show(run, tmp_path):
    np.arange(6, dtype=np.int16).tofile(tmp_path / "six.bin")
    for shape in ("2,3", "2x3", "[2, 3]", "(2, 3,)"):
        shown = run(0, "show", "six.bin", "--dtype", "i16", "--shape", shape, "--json")
        assert shown["tensors"][0]["values"]["data"] == [[0, 1, 2], [3, 4, 5]]
    assert {"path": "six.bin", "format": "raw", "warnings": []}.items() <= shown.items()
    assert has(shown, "ordered attributes")
    assert run(0, "diff", "six.bin", "six.bin", "--dtype", "i16", "--shape", "6", "--json")["compared"] == 1
    run(2, "show", "six.bin", "--dtype", "i16", "--shape", "2,,3")

    flags = ("--slice", "token=:2", "--axes", "dim,token", "--all", "--histogram", "--heat-map", "--headroom")
    (q,) = run(0, "show", TRACE, "q", "--ranks", "1", "--json", *flags)["tensors"]
    assert {"name": "q", "rank": 1, "dtype": "f32", "shape": [3, 2]}.items() <= q.items()
    assert has(q["summary"], "count finite_count nan_count inf_count zero_count min max min_index max_index")
    assert has(q["summary"], "mean stddev sum sum_of_squares") and has(q["slice"], "text shape summary")
    values = {"complete": True, "axes": [1, 0], "indices": [[0, 1], [0, 1]], "data": [[1, 3], [3, 4]]}
    assert values.items() <= q["values"].items()
    assert sum(q["histogram"]["counts"]) == 4 and q["histogram"]["edges"][0] == 1
    assert has(q["heat_map"], "cell_rows cell_columns cells")
    assert has(q["headroom"]["e4m3fn"], "factor overflow_count vanish_count subnormal_count scaled_vanish_count")

    texts = {run(0, "show", "reference.npz", "x", flag) for flag in ("--hex", "--bits", "--digits=2", "--row-sums")}
    assert len(texts) == 4


def test_devices(run):
    machine = run(0, "devices", "--json")
    assert has(machine, "cpu_path cpu_threads") and (machine["reason"] is None) == bool(machine["devices"])
    assert has(machine["versions"], "driver driver_api runtime")
    assert has(machine["topology"], "peer_access nvlink same_numa_node")
    for device in machine["devices"]:
        assert has(device, "index name uuid pci_bus_id architecture family multiprocessors warp_size clock_hz l2_bytes")
        assert has(device, "shared_memory_per_block unified_memory free_bytes total_bytes least_priority")
        assert has(device, "greatest_priority peak_bandwidth peak_flops problem")
