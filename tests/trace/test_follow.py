"""KERNELSCOPE_FOLLOW, with the example engine as the reference, and with a script whose tensors are read-only."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

SCRIPT = """
import sys, numpy as np, kernelscope as ks
for name, value in np.load(sys.argv[1]).items():
    ks.record(name, value)
print("finished", end="")
sys.exit(int(sys.argv[2]))
"""


def faults(process):
    return re.findall(r"^FAULT at (\S+)", process.stderr, re.M)


@pytest.fixture
def engine(build):
    def run(*flags, **variables):
        environment = os.environ | {f"KERNELSCOPE_{key}": str(value) for key, value in variables.items()}
        command = [build / "bin" / "example_engine", "--cpu", *flags]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    return run


@pytest.fixture
def script(tmp_path):
    pytest.importorskip("kernelscope")

    def run(own, theirs, status=0, attributes=None):
        np.savez(tmp_path / "own.npz", **own)
        metadata = {"format": "1", "order": json.dumps(list(theirs)), "tensors": json.dumps(attributes or {})}
        (tmp_path / "run" / "rank0").mkdir(parents=True, exist_ok=True)
        file = tmp_path / "run" / "rank0" / "000000.safetensors"
        save_file(theirs, file, {f"kernelscope.{key}": value for key, value in metadata.items()})
        command = [sys.executable, "-c", SCRIPT, tmp_path / "own.npz", str(status)]
        environment = os.environ | {"KERNELSCOPE_FOLLOW": str(tmp_path / "run")}
        process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert process.stdout == "finished"
        return process

    return run


@pytest.mark.parametrize("precision", ["bf16", "f32"])
def test_a_right_run_passes(engine, tmp_path, precision):
    engine("--precision", precision, TRACE=tmp_path / "run")
    process = engine("--precision", "f32", FOLLOW=tmp_path / "run")
    assert (process.returncode, process.stderr[:20]) == (0, "OK: 105 steps agree ")


def test_only_the_faulty_step_is_blamed_and_the_reference_goes_on_with_its_values(engine, tmp_path):
    run = engine("--bug", TRACE=tmp_path / "run")
    process = engine("--precision", "f32", FOLLOW=tmp_path / "run")
    assert process.returncode == 1
    assert faults(process) == ["layers.2.attention", "layers.2.attention#2", "layers.2.attention#3"]
    assert process.stdout.split(":")[1] == run.stdout.split(":")[1] != engine().stdout.split(":")[1]


def test_a_run_of_some_steps_is_followed_in_those_and_does_not_pass_as_whole(engine, tmp_path):
    engine(TRACE=tmp_path / "run", TRACE_STEPS=1)
    process = engine("--precision", "f32", FOLLOW=tmp_path / "run")
    assert faults(process) == []
    assert process.stderr.startswith("UNDECIDED") and "checked 33%" in process.stderr


def test_a_run_that_cannot_be_followed_has_no_verdict(engine, tmp_path):
    np.savez(tmp_path / "other.npz", unrelated=np.ones(3))
    engine(TRACE=tmp_path / "watched", TRACE_MODE="watch")
    for run, cause in (("missing", "No such file"), ("other.npz", "no trace point"), ("watched", "only a summary")):
        process = engine(FOLLOW=tmp_path / run)
        assert process.returncode == 2
        assert "KERNELSCOPE_FOLLOW has NO verdict" in process.stderr and cause in process.stderr


def test_nothing_is_blamed_after_a_fault_whose_values_were_not_taken(script):
    own = dict(zip("abc", np.random.default_rng(0).standard_normal((3, 16, 64), "f4"), strict=True))
    process = script(own, own | {"b": own["b"] * 1.001, "c": own["c"] * 1.001})
    assert (process.returncode, faults(process)) == (1, ["b"])
    assert "1 later step is not judged" in process.stderr
    assert script(own, own | {"b": -own["b"]}, status=7).returncode == 7


def test_padding_a_reshape_and_a_declared_precision_are_no_faults(script):
    a, b = np.random.default_rng(0).standard_normal((2, 16, 64), "f4")
    theirs = {"a": np.concatenate([a, b]).reshape(32, 4, 16), "b": b.astype("f2").astype("f4")}
    process = script({"a": a, "b": b}, theirs, attributes={"a": {"valid_rows": 16}, "b": {"precision": "f16"}})
    assert (process.returncode, process.stderr[:11]) == (0, "OK: 2 steps")
    assert faults(script({"a": a, "b": b}, theirs)) == ["a"]
