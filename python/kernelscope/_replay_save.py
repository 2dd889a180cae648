"""`replay --save`: a folder for each fault, with the step's tensors and a script that checks a fix."""

import pathlib
import re
from collections.abc import Callable, Mapping

import torch
from safetensors.torch import save_file
from torch import Tensor

from ._diff import Fault, Report
from ._names import own_modules, own_tensors, tensors_in
from ._replay_saved import NOISE, STEP_FILE, WIDER_NOISE, judge_output
from ._replay_seams import Step

# Neither script holds any text of the user's.
OPERATION_SCRIPT = '''\
"""Fails until the operation of fault.txt is right.

Call your implementation in `operation`, or run it elsewhere and give its output: python check.py OUTPUT.npy
step.safetensors has the tensors, in the reference's layout: input:*, argument:*, weight:*, expected and actual.
"""

import sys
from pathlib import Path

import kernelscope as ks

HERE = Path(__file__).parent


def operation(tensors):
    return tensors["actual"]  # What the run gave.


output = sys.argv[1] if len(sys.argv) > 1 else operation(ks.load(HERE / "step.safetensors"))
ks.testing.assert_fixed(HERE, output)
print("OK")
'''
WEIGHT_SCRIPT = '''\
"""Fails until the weight of fault.txt is right: python check.py [WEIGHTS]

WEIGHTS is a GGUF or safetensors file, by default the one that the run loaded. step.safetensors has the right weight as
reference_weight, and the run's as weight:*.
"""

import sys
from pathlib import Path

import kernelscope as ks

HERE = Path(__file__).parent

weights = sys.argv[1] if len(sys.argv) > 1 else ks.load(HERE / "step.safetensors").attributes["weights"]
ks.testing.assert_fixed(HERE, weights)
print("OK")
'''
LONGEST_FOLDER_NAME = 100


def copy_of(tensor: Tensor) -> Tensor:
    copy = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    return torch.view_as_real(copy) if copy.is_complex() else copy


def weights_of(model: torch.nn.Module) -> dict[str, Tensor]:
    return {name: weight for path, module in own_modules(model) for name, weight in own_tensors(path, module)}


class Saver:
    """Watches a second replay, for which the first has said which steps to keep."""

    def __init__(self, folder: pathlib.Path, report: Report, reference: torch.nn.Module) -> None:
        self.folder, self.report, self.reference = folder, report, reference
        # During the replay, the reference has the run's.
        self.own_weights = weights_of(reference)
        self.wanted = {name for fault in report.faults for name in report.tensors[fault.position].inputs}
        self.inputs: dict[str, Tensor] = {}
        self.unsaved = dict(enumerate(report.faults, 1))

    def keep(self, step: Step) -> None:
        for number in [number for number, fault in self.unsaved.items() if fault.position == step.position]:
            self.write(number, self.tensors_of(step), step.rounding)
        if step.name in self.wanted:
            self.inputs[step.name] = copy_of(step.actual)

    def tensors_of(self, step: Step) -> dict[str, Tensor]:
        weights = weights_of(self.reference)
        tensors = {"expected": step.expected, "actual": step.actual}
        tensors |= {f"input:{name}": self.inputs[name] for name in step.inputs if name in self.inputs}
        tensors |= dict(tensors_in("argument", dict(enumerate(step.args))) + tensors_in("argument", step.kwargs))
        tensors |= {f"weight:{name}": weights[name] for name in step.weights}
        for key, samples in ((NOISE, step.noise), (WIDER_NOISE, step.noise_with_quantised_inputs)):
            tensors |= {f"{key}{at}": sample for at, sample in enumerate(samples)}
        return {name: copy_of(tensor) for name, tensor in tensors.items()}

    def write(self, number: int, tensors: dict[str, Tensor], rounding: str) -> None:
        fault = self.unsaved.pop(number)
        pair = self.report.tensors[fault.position]
        place = (
            self.folder / re.sub(r"[^\w.-]+", "_", f"{number:02}-{fault.name}", flags=re.ASCII)[:LONGEST_FOLDER_NAME]
        )
        place.mkdir()
        facts = {"name": fault.name, "reference_name": pair.reference_name, "rounding": rounding}
        script = self.add_weight(fault, tensors, facts) if "weight" in fault.evidence else add_operation(tensors, facts)
        save_file(tensors, place / STEP_FILE, {key: valid_text(value) for key, value in facts.items()})
        heading = f"{pair.op}: the reference's {pair.reference_name}\n"
        (place / "fault.txt").write_text(f"{fault!r}\n{valid_text(heading)}", encoding="utf-8")
        if script:
            (place / "check.py").write_text(script, encoding="utf-8")

    def add_weight(self, fault: Fault, tensors: dict[str, Tensor], facts: dict[str, str]) -> str:
        name = str(fault.evidence["reference_weight"])
        if name not in self.own_weights:
            return ""
        tensors["reference_weight"] = copy_of(self.own_weights[name])
        facts |= {"reference_weight": name, "weights": str(fault.evidence["weights"])}
        return WEIGHT_SCRIPT


def valid_text(text: str) -> str:
    """A name from a file need not be UTF-8."""
    return text.encode("utf-8", "backslashreplace").decode()


def add_operation(tensors: dict[str, Tensor], facts: Mapping[str, str]) -> str:
    """The script, or nothing for a fault that the output does not show, such as ranks that disagree."""
    if judge_output(tensors, facts, tensors["actual"]).ok:
        # The other layers showed that this run does not quantise a product's inputs.
        for name in [name for name in tensors if name.startswith(WIDER_NOISE)]:
            del tensors[name]
    return "" if judge_output(tensors, facts, tensors["actual"]).ok else OPERATION_SCRIPT


def save_faults(
    folder: pathlib.Path,
    report: Report,
    reference: torch.nn.Module,
    replay_again: Callable[[Callable[[Step], None]], object],
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.txt").write_text(f"{report}\n", encoding="utf-8")
    saver = Saver(folder, report, reference)
    if report.faults:
        replay_again(saver.keep)
    # A wrong weight that no step reads has no step of its own.
    for number in [number for number, fault in saver.unsaved.items() if "weight" in fault.evidence]:
        saver.write(number, {}, "")
