"""Judges a new output, or new weights, against a fault that `replay --save` wrote. It needs no PyTorch."""

import os
from collections.abc import Mapping
from typing import Any

from . import _core
from ._borrow import borrow
from ._diff import Report, report_from
from ._load import Path, Tensors, load

STEP_FILE = "step.safetensors"
# What the names of the samples begin with.
NOISE, WIDER_NOISE = "noise:", "noise_with_quantised_inputs:"


def judge_output(tensors: Mapping[str, Any], facts: Mapping[str, str], output: object) -> Report:
    """By the verdict of the replay, with the noise that it measured."""
    held = {
        name: borrow(tensors[name]) for name in tensors if name == "expected" or name.startswith((NOISE, WIDER_NOISE))
    }
    actual = borrow(output)
    noise, wider = ([each.view for name, each in held.items() if name.startswith(key)] for key in (NOISE, WIDER_NOISE))
    checker = _core.StepChecker()
    about = _core.About(facts["name"], "")
    checker.check(
        about, held["expected"].view, actual.view, noise, wider, facts["rounding"], "", False, False, "", [], [], 0
    )
    return report_from(checker.report(None, "the saved step", "the output", [], 1.0, True))


def read_output(path: Path) -> object:
    tensors = load(path)
    if len(tensors) != 1:
        raise _core.Error(f"assert_fixed: {os.fsdecode(path)} holds {len(tensors)} tensors; expected the output alone")
    (array,) = tensors.values()
    return array


def fault_in_weights(saved: Tensors, path: Path) -> str:
    name, right = saved.attributes["reference_weight"], borrow(saved["reference_weight"])
    report = report_from(_core.ComparedWeights([(name, right.view)], os.fsdecode(path), []).report())
    statuses = {pair.status for pair in report.tensors if pair.reference_name == name}
    if statuses == {"ok"}:
        return ""
    faults = (repr(fault) for fault in report.faults if report.tensors[fault.position].reference_name == name)
    return "\n".join(faults) or str(report)


def remaining_fault(folder: Path, output: object) -> str:
    """Empty if there is none."""
    saved = load(os.path.join(folder, STEP_FILE))
    if "reference_weight" in saved:
        if not isinstance(output, str | os.PathLike):
            raise TypeError(f"output is a {type(output).__name__}; the fault is in a weight, so expected a file's path")
        return fault_in_weights(saved, output)
    values: Any = read_output(output) if isinstance(output, str | os.PathLike) else output
    if borrow(values).gpu is not None:
        raise _core.Error("assert_fixed: the output is on a GPU; copy it to the host")
    # Other engines have no axis for a batch of one.
    shape = saved["expected"].shape
    if [length for length in values.shape if length != 1] == [length for length in shape if length != 1]:
        values = values.reshape(shape)
    report = judge_output(saved, saved.attributes, values)
    return "" if report.ok else str(report)
