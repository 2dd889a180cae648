import json
import os
import subprocess

import numpy as np
import pytest

X = np.linspace(1, 2, 64, dtype=np.float32)


@pytest.mark.parametrize("content", [None, b"", b"\x20\0\0\0\0\0\0\0{"])
def test_a_missing_empty_or_damaged_file_is_trouble(kernelscope, save, tmp_path, content):
    path = tmp_path / "broken.safetensors"
    if content is not None:
        path.write_bytes(content)
    process = kernelscope("diff", save({"x": X}), path)
    assert (process.returncode, process.stdout) == (2, "")
    assert "broken.safetensors" in process.stderr


def test_nothing_to_compare_is_trouble(kernelscope, save):
    process = kernelscope("diff", save({"a": X, "b": X[:5]}), save({"c": X[:7], "d": X[:9]}), "--exact")
    assert process.returncode == 2 and "no tensors pair up" in process.stderr
    broken = save({"x": X * np.nan})
    assert kernelscope("diff", broken, broken).returncode == 2
    empty = save({"x": X[:0]})
    assert kernelscope("diff", empty, empty).returncode == 2
    assert kernelscope("diff", empty, empty, "--exact").returncode == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--precision", "*=f17"], "f17"),
        (["--exact", "--precision", "bf16"], "exact"),
        (["--baseline", "absent"], "absent"),
        (["--baseline", ""], "--baseline"),
    ],
)
def test_bad_flags(kernelscope, save, flags, cause):
    process = kernelscope("diff", save({"x": X}), save({"x": X}), *flags)
    assert process.returncode == 2 and cause in process.stderr


def test_a_page_that_cannot_be_written_is_trouble_and_no_input_is_lost(kernelscope, save, tmp_path):
    path = save({"x": X})
    before = path.read_bytes()
    for target in (tmp_path / "absent" / "page.html", path):
        assert kernelscope("diff", path, path, "--html", target).returncode == 2
    assert path.read_bytes() == before


def test_unpaired_tensors_are_listed_and_fail_only_when_strict(diff):
    reference, run = {"x": X, "extra": X[:3]}, {"x": X}
    assert diff(reference, run)["ok"]
    report = diff(reference, run, "--strict")
    assert (report["ok"], report["first_fault"], report["only_in_reference"]) == (False, None, ["extra"])


def test_a_precision_that_matches_nothing_is_noted(diff):
    assert "mlp*" in diff(X, X, "--precision", "mlp*=int8")["notes"][0]["text"]


def test_names_cannot_drive_the_terminal(kernelscope, save):
    name = "a\x1b[2J\nFAULT"
    process = kernelscope("diff", save({name: X}), save({name: -X}))
    assert process.returncode == 1 and "\x1b" not in process.stdout and "\nFAULT" not in process.stdout


@pytest.fixture
def engine(build, tmp_path):
    """Traces the example engine, and returns the trace's folder."""
    program = build / "bin" / "example_engine"
    if not program.exists():
        pytest.skip("the example engine is not built")

    def trace(name, *flags, **settings):
        settings = os.environ | {"KERNELSCOPE_TRACE": str(tmp_path / name)} | settings
        subprocess.run([program, "--cpu", *flags], env=settings, check=True, capture_output=True)
        return tmp_path / name

    return trace


def test_traces_give_the_source_line_and_summaries_their_limits(kernelscope, engine):
    def report(run):
        return json.loads(kernelscope("diff", reference, run, "--json").stdout)

    reference = engine("reference", "--precision", "f32")
    fault = report(engine("bad", "--bug"))["first_fault"]
    assert fault["pattern"] == "unwritten" and fault["source"].rsplit(":", 1)[1].isdigit()
    watched = report(engine("watched", KERNELSCOPE_TRACE_MODE="watch"))
    assert watched["ok"] and "summaries" in [note["kind"] for note in watched["notes"]]
    watched = report(engine("watched_bad", "--bug", KERNELSCOPE_TRACE_MODE="watch"))["first_fault"]
    assert (watched["name"], watched["pattern"]) == (fault["name"], "unwritten")


@pytest.mark.parametrize("watched_is_run", [True, False])
def test_summaries_pair_beside_tensors_that_they_lack(kernelscope, engine, watched_is_run):
    full = engine("full")
    watched = engine("watched", KERNELSCOPE_TRACE_MODE="watch", KERNELSCOPE_NAMES="layers.*.q,layers.*.attention")
    report = json.loads(kernelscope("diff", *((full, watched) if watched_is_run else (watched, full)), "--json").stdout)
    assert report["ok"] and report["only_in_reference" if watched_is_run else "only_in_run"]
