"""The Python package of release 0.1."""

import io
import json
from pathlib import Path

import numpy as np
import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")

X, Y = np.random.default_rng(0).normal(size=(2, 16, 32)).astype(np.float32)


def holds(result, kind, others="", **expected):
    assert isinstance(result, kind) and all(hasattr(result, name) for name in others.split())
    assert {name: getattr(result, name) for name in expected} == expected


def test_looking_at_tensors():
    summary = ks.summarize(np.array([0, 4, np.nan, np.inf], np.float32))
    holds(summary, ks.Summary, dtype="f32", shape=(4,), count=4, finite_count=2, nan_count=1, inf_count=1, zero_count=1)
    holds(summary, ks.Summary, min=0, max=4, min_index=(0,), max_index=(1,), mean=2, stddev=2, sum=4, sum_of_squares=16)

    result = ks.compare(reference=np.array([1.0, 2.0]), run=np.array([1, 5]), rtol=0.5, atol=1, equal_nan=True)
    holds(result, ks.Comparison, ok=False, reference_dtype="f64", run_dtype="i64", shape=(2,), count=2, mse=4.5)
    holds(result, ks.Comparison, mismatch_count=1, nonfinite_count=0, unwritten_count=0, rtol=0.5, atol=1)
    holds(result, ks.Comparison, "max_absolute max_relative max_ulp relative_l2 cosine relative_l2_limit")
    holds(result.first_mismatch, ks.Element, error=3, index=(1,), reference=2, run=5)
    assert not result and ks.compare(X, X)

    how = ks.explain(reference=X, run=2 * X)
    holds(how, ks.Explanation, "measured guesses", pattern="scaled")
    assert how.evidence["factor"] == pytest.approx(2)

    text = io.StringIO()
    options = {"row_sums": True, "notation": "decimal", "digits": 3, "threshold": 9, "edge_items": 1, "line_width": 80}
    ks.show(np.array([1.0, 3.14159, 9.0]), slice="1:2", file=text, **options)
    assert "3.14" in text.getvalue()


def test_assert_close():
    ks.testing.assert_close({"x": [X]}, {"x": [X.copy()]})
    flags = dict.fromkeys(("allow_subclasses", "equal_nan", "check_device", "check_layout", "check_stride"), True)
    ks.testing.assert_close(actual=X + 0.25, expected=X, rtol=0, atol=0.5, check_dtype=False, **flags)
    with pytest.raises(AssertionError, match="my own words"):
        ks.testing.assert_close(X, Y, msg="my own words")


def test_trace_and_diff(tmp_path):
    for name, factor in (("reference", 1), ("run", 2)):
        with ks.trace(path=tmp_path / name, model=None, overwrite=True, rank=0, world_size=1):
            ks.trace_step()
            ks.record("x", X, axes=["token", "dim"], valid_rows=8, precision="bf16")
            ks.record(name="y", tensor=factor * Y)
    options = {"exact": False, "strict": True, "baseline": None, "map": None, "dtype": None, "shape": None}
    report = ks.diff(reference=tmp_path / "reference", run=tmp_path / "run", precision={"y": "f16"}, **options)
    holds(report, ks.Report, ok=False, faults=(report.first_fault,), warnings=(), only_in_reference=(), only_in_run=())
    holds(report.first_fault, ks.Fault, "evidence measured guesses", name="y", pattern="scaled", position=1, rank=None)
    holds(report.first_fault, ks.Fault, last_good="x", weak=False, inherited=0)
    pair = report.tensors[1]
    holds(pair, ks.Pair, name="y", reference_name="y", shape=(16, 32), reference_dtype="f32", run_dtype="f32")
    holds(pair, ks.Pair, precision="f16", status="fault", paired_by="name", pairing_guessed=False)
    holds(pair, ks.Pair, "rank error expected pairing_detail source")
    for note in report.notes:
        holds(note, ks.Note, "kind name text")
    assert not report and json.loads(report.to_json())["compared"] == 2 and report.to_html().startswith("<")
    with pytest.raises(ks.Error):
        ks.diff(tmp_path / "reference", tmp_path / "missing")


def test_the_names_of_a_models_tensors(tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), torch.nn.Tanh())
    with ks.trace(tmp_path, model, modules="0", inputs=True, gradients=True):
        model(torch.ones(2)).sum().backward()
    assert list(ks.load(tmp_path)) == ["0:input", "0", "0:grad", "0.weight:grad"]


def test_load():
    tensors = ks.load(path=Path(__file__).parent / "traces" / "full", dtype=None, shape=None)
    holds(tensors, ks.Tensors, "attributes", format="trace", ordered=True, warnings=())
    assert len(tensors) == 16 and tensors["rank1/q#2"].tolist() == [[2, 3], [3, 4], [5, 6]]
    assert tensors["rank0/norm"].dtype.name == "bfloat16" and tensors.attributes_of("rank0/q")["valid_rows"] == "2"


def test_the_machine():
    work = {"flops": 1, "bytes": 4, "dtype": "f32"}
    timing = ks.benchmark(call=X.sum, cache="warm", device="cpu", uncertainty=0.5, max_seconds=0.01, **work)
    holds(timing, ks.Timing, "samples spread stable throttled warnings", device="cpu", cache="warm", bound_by=None)
    assert timing.min <= timing.median_low <= timing.median <= timing.median_high <= timing.max
    assert timing.bytes_per_second == pytest.approx(4 * timing.flops_per_second) and timing.roofline_share is None

    devices = ks.devices()
    assert isinstance(devices, ks.Devices) and bool(devices.reason) == (len(devices) == 0)
    assert len(json.loads(devices.to_json())["devices"]) == len(devices)
    for device in devices:
        holds(device, ks.Device, "index name uuid pci_bus_id architecture multiprocessors warp_size l2_bytes clock_hz")
        holds(device, ks.Device, "shared_memory_per_block unified_memory peak_bandwidth peak_flops")
        holds(device, ks.Device, "free_bytes total_bytes")
    assert all(map(callable, (ks.include_dir, ks.library_dir, ks.cmake_dir))) and isinstance(ks.__version__, str)
