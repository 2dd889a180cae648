"""What release 0.2 added: traces, commands, JSON fields and Python names. Later releases may add more."""

import inspect
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")

STORED = Path(__file__).parent / "traces"
# The recorder's argument for each stored trace.
ENDINGS = {"edges": "", "one_part": "part", "thrown": "throw"}
VALUES = {"tokens": [7, 8], "positions": [0, 1], "mask": [1, 1], "hidden": [[1, 2], [3, 4]]}

# Those before the star may be given by position, in this order.
ARGUMENTS = {
    "diff": "reference run * require_decided",
    "record": "name tensor * op inputs weights mask positions model",
    "replay": "reference run * args kwargs precision gradients require_decided map weights",
    "trace": "path model * modules inputs gradients ops overwrite rank world_size",
    "trace_onnx": "path model inputs * provider optimization overwrite",
    "testing.assert_close": "actual expected * baseline",
    "testing.assert_fixed": "folder output *",
    "testing.check_batch_invariant": "model args kwargs * batch_sizes",
    "testing.check_repeatable": "model args kwargs * runs",
    "testing.check_kernel": "kernel reference inputs sizes writes * fixed skip batch in_place large_offsets precision "
    "seed seconds only",
}
FLAGS = {
    "diff": "--require-decided",
    "record": "--names --steps --ops --overwrite --onnx --input",
    "replay": "--weights --precision --json --html --save --map --require-decided --trust-remote-code",
}


def recorder(build):
    return build / "bin" / "released_v0_2_recorder"


def has(result, names):
    return all(name in result if isinstance(result, dict) else hasattr(result, name) for name in names.split())


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize("name", ENDINGS)
def test_a_trace_opens_whole(name, is_stored, build, kernelscope, tmp_path):
    path = STORED / name if is_stored else tmp_path / name
    if not is_stored:
        environment = {**os.environ, "KERNELSCOPE_TRACE": str(path)}
        subprocess.run([recorder(build), ENDINGS[name]], env=environment, capture_output=True, timeout=120)
    shown = json.loads(kernelscope("show", path, "--all", "--slice", ":", "--json").stdout)
    assert {tensor["name"]: tensor["values"]["data"] for tensor in shown["tensors"]} == VALUES
    assert shown["attributes"].get("incomplete") == (None if name == "edges" else "true")
    tokens, *_, hidden = (tensor["attributes"] for tensor in shown["tensors"])
    assert (tokens["op"], tokens["model"]) == ("input", "model.gguf")
    assert (hidden["op"], hidden["mask"], hidden["positions"]) == ("MUL_MAT", "mask", "positions")
    assert [json.loads(hidden[key]) for key in ("inputs", "weights")] == [["tokens", "positions"], ["embedding=Q4_K"]]


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_function_keeps_its_arguments(name):
    function = ks
    for part in name.split("."):
        function = getattr(function, part)
    placed, named = (each.split() for each in ARGUMENTS[name].split("*"))
    assert list(inspect.signature(function).parameters)[: len(placed)] == placed
    inspect.signature(function).bind(*placed, **dict.fromkeys(named))


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command, kernelscope):
    assert set(FLAGS[command].split()) <= set(kernelscope(command, "--help").stdout.split())


def test_the_fields_of_a_report(kernelscope, tmp_path):
    values = np.random.default_rng(0).normal(size=(16, 32)).astype(np.float32)
    for side, factor in (("reference", 1), ("run", 2)):
        with ks.trace(tmp_path / side):
            ks.record("x", values, op="input")
            ks.record("y", factor * values, op="copy", inputs=["x"])
    report = ks.diff(tmp_path / "reference", tmp_path / "run", require_decided=True)
    assert (report.verdict, report.checked_share, report.tensors[1].op) == ("fault", None, "copy")
    assert has(report, "to_settle") and has(report.tensors[1], "limit allowances inputs weights")
    assert isinstance(report.sensitivity, ks.Sensitivity) and has(report.sensitivity, "median worst worst_name")
    fields = json.loads(kernelscope("diff", tmp_path / "reference", tmp_path / "run", "--json").stdout)
    assert fields["verdict"] == "fault" and has(fields, "to_settle") and has(fields["sensitivity"], "median worst")
    assert has(fields["tensors"][1], "limit allowances op inputs weights") and has(fields["first_fault"], "path")


def test_checks_of_kernels_and_models():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    result = ks.testing.check_kernel(torch.neg, torch.neg, lambda n: (torch.randn(n),), {"n": 8}, only="n=3")
    assert isinstance(result, ks.testing.KernelCheck) and has(result, "sensitivity notes seconds")
    assert isinstance(result.cases[0], ks.testing.KernelCase) and has(result.cases[0], "name kind outcome reason")
    with pytest.raises(AssertionError):
        ks.testing.check_kernel(torch.abs, torch.neg, lambda n: (torch.randn(n),), {"n": 8})

    arguments = (torch.randn(16, 32),)
    for check in (ks.testing.check_repeatable, ks.testing.check_batch_invariant):
        assert has(check(torch.nn.ReLU(), arguments), "trials outputs operations notes")
    reference, run = (torch.nn.Sequential(torch.nn.Tanh(), last) for last in (torch.nn.SiLU(), torch.nn.GELU()))
    assert [fault.name for fault in ks.replay(reference, run, args=arguments).faults] == ["1"]
