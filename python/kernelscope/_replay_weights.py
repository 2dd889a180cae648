"""Compares a run's weights with the reference's, and gives a replay the values of those that were compared."""

import os
import re
import warnings
from collections.abc import Container, Iterable, Iterator, Mapping

import torch
from torch import Tensor

from . import _core
from ._diff import Fault, Pair, Report, precision_rules, report_from
from ._from_torch import borrow
from ._load import Path, load
from ._names import own_modules, own_tensors
from ._replay_formats import find_format
from ._replay_seams import Finding, RunWeights

Weights = dict[str, Tensor]


def is_plain(tensor: Tensor | None) -> bool:
    """Not codes that need a scale, and not spread over ranks."""
    if tensor is None or type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    return tensor.is_floating_point() and tensor.element_size() > 1 and tensor.numel() > 0 and not tensor.is_meta


def stored_weights(model: torch.nn.Module) -> Weights:
    """What a checkpoint of it would hold. Tied weights have each of their names."""
    found: Weights = {}
    for path, module in own_modules(model):
        buffers = {key: each for key, each in module._buffers.items() if key not in module._non_persistent_buffers_set}
        for key, tensor in (module._parameters | buffers).items():
            if tensor is not None and is_plain(tensor):
                found[f"{path}.{key}" if path else key] = tensor
    return found


def namesakes(reference: torch.nn.Module, run: torch.nn.Module) -> tuple[Weights, Weights]:
    """The parameters that mean the same in both. A module with other tensors, such as scales, may read its own way."""
    ours: Weights = {}
    theirs: Weights = {}
    modules = dict(own_modules(run))
    for path, module in own_modules(reference):
        own, other = dict(own_tensors(path, module)), dict(own_tensors(path, modules.get(path, module)))
        if path not in modules or own.keys() != other.keys():
            continue
        for name, weight in own.items():
            is_alike = is_plain(weight) and is_plain(other[name]) and weight.shape == other[name].shape
            if is_alike and isinstance(weight, torch.nn.Parameter):
                ours[name], theirs[name] = weight, other[name]
    return ours, theirs


class HeldWeights(_core.ComparedWeights):
    """Keeps alive what its views point into, which is a copy where the library cannot read a GPU."""

    owners: list[object]


def compare(reference: Weights, run: Weights | str, precision: object) -> _core.ComparedWeights:
    owners: list[object] = []

    def views(weights: Weights) -> list[tuple[str, _core.View]]:
        borrowed = {name: borrow(weight) for name, weight in weights.items()}
        owners.extend(borrowed.values())
        return [(name, each.view) for name, each in borrowed.items()]

    for device in {each.device for each in (*reference.values(), *(() if isinstance(run, str) else run.values()))}:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    compared = HeldWeights(views(reference), run if isinstance(run, str) else views(run), declared_rules(precision))
    compared.owners = owners
    return compared


def declared_rules(precision: object) -> list[str]:
    """A file states ggml's formats itself. Other spellings become those that `diff` knows."""
    rules = []
    for glob, _, name in (rule.rpartition("=") for rule in precision_rules(precision)):
        form = find_format(name)
        if form is not None and form.name.islower():
            rules.append(f"{glob or '*'}={'int8' if form.name.startswith('q') else form.name}")
    return rules


def finding_of(fault: Fault, pair: Pair, is_used: bool, path: str) -> Finding:
    evidence = {**fault.evidence, "weight": fault.name, "reference_weight": pair.reference_name, "weights": path}
    apart = " The operation itself was judged with the run's weight." if is_used else ""
    return Finding(fault.pattern, [f"The weight {fault.name} is wrong.{apart}", *fault.measured], (), evidence)


def findings_of(report: Report, reference: Weights, used: Container[str], path: str = "") -> dict[str, Finding]:
    """A weight that the run uses in two places is reported at the first."""
    findings: dict[str, Finding] = {}
    seen = set()
    for fault in report.faults:
        pair = report.tensors[fault.position]
        name = pair.reference_name.partition(" + ")[0]
        if (key := (fault.name, id(reference.get(name)))) not in seen:
            seen.add(key)
            findings.setdefault(name, finding_of(fault, pair, name in used, path))
    return findings


class ReadWeights(Mapping[str, Tensor]):
    """The run's values in the reference's layout, each decoded when it is asked for."""

    def __init__(self, reference: Weights, compared: _core.ComparedWeights, parts: Mapping[str, list[int]]) -> None:
        self.reference, self.compared, self.parts = reference, compared, parts

    def __getitem__(self, name: str) -> Tensor:
        positions, own = self.parts[name], self.reference[name].detach()
        dtype = torch.promote_types(own.dtype, torch.float32)
        values = own.to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)
        for position in positions:
            self.compared.read(position, borrow(values).view)
        return values

    def __contains__(self, name: object) -> bool:
        return name in self.parts

    def __iter__(self) -> Iterator[str]:
        return iter(self.parts)

    def __len__(self) -> int:
        return len(self.parts)


def of_file(model: torch.nn.Module, path: str, precision: object) -> RunWeights:
    reference = stored_weights(model)
    compared = compare(reference, path, precision)
    report = report_from(compared.report())
    parts: dict[str, list[int]] = {}
    formats = {}
    for position, pair in enumerate(report.tensors):
        if not compared.has_values(position):
            continue
        if pair.error != 0:
            parts.setdefault(pair.reference_name, []).append(position)
        # The format of a weight that has the reference's name is in the trace, if the program changed it after loading.
        if (pair.error != 0 or pair.name != pair.reference_name) and find_format(pair.precision):
            formats[pair.reference_name] = pair.precision
    judged = {id(reference.get(pair.reference_name)) for pair in report.tensors if pair.status != "unchecked"}
    left = [name for name, weight in reference.items() if id(weight) not in judged]
    text = f"The run's weights were compared with the reference's, and then used. They are from {path}."
    notes = [("weights", "", text, ""), *not_compared(left)]
    return RunWeights(
        ReadWeights(reference, compared, parts),
        formats,
        findings_of(report, reference, parts, os.path.abspath(path)),
        notes,
    )


def not_compared(names: list[str]) -> list[tuple[str, str, str, str]]:
    text = (
        f"The reference keeps its own weight here ({len(names)} in all), so a wrong one would look like a wrong kernel."
    )
    return [("weights", name, text, "") for name in names[:1]]


def of_module(model: torch.nn.Module, run: torch.nn.Module, precision: object) -> RunWeights:
    """Weights that are the reference's, rounded once, are right. That is checked on their own device."""

    def role_of(name: str) -> str:
        return re.sub(r"\d+", "", name)

    ours, theirs = namesakes(model, run)
    changed = {name for name, other in theirs.items() if not torch.equal(ours[name].to(other), other)}
    # On a GPU, a copy in f32 would double the reference's memory.
    rounded = (name for name, other in theirs.items() if other.dtype != ours[name].dtype and ours[name].is_cpu)
    values = {name: theirs[name] for name in rounded if name not in changed}
    if not changed:
        return RunWeights(values)
    # A weight is judged beside its like in other layers.
    roles = set(map(role_of, changed))
    ours = {name: weight for name, weight in ours.items() if role_of(name) in roles}
    report = report_from(compare(ours, {name: theirs[name] for name in ours}, precision).report())
    judged = [pair for pair in report.tensors if pair.status != "unchecked" and pair.name in changed]
    values |= {pair.name: theirs[pair.name] for pair in judged}
    formats = {pair.name: pair.precision for pair in judged if find_format(pair.precision)}
    return RunWeights(values, formats, findings_of(report, ours, values), not_compared(sorted(changed - values.keys())))


def models_named_in(trace: Path) -> Iterable[str]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The report has them.
        tensors = load(trace)
    return dict.fromkeys(filter(None, (tensors.attributes_of(name).get("model") for name in tensors)))


def is_newer(file: str, trace: Path) -> bool:
    """A model that was converted again holds other weights than the run had."""
    parts = [os.fsdecode(trace), *(folder for folder, _, _ in os.walk(os.fsdecode(trace)))]
    return os.path.isfile(file) and os.path.getmtime(file) > max(map(os.path.getmtime, parts))


def run_weights(
    model: torch.nn.Module, run: torch.nn.Module | Path, path: Path | None, precision: object
) -> RunWeights:
    """Those at `path`, or else the run's own, or else those of the file that its trace names."""
    if path is not None:
        return of_file(model, os.fsdecode(path), precision)
    if isinstance(run, torch.nn.Module):
        return of_module(model, run, precision)
    named = list(models_named_in(run))
    if not named or named == [getattr(getattr(model, "config", None), "_name_or_path", None)]:
        return RunWeights()
    reason = "the trace names several models"
    try:
        if len(named) == 1 and is_newer(named[0], run):
            reason = "their file has changed since the trace was recorded; give it as the weights to use it anyway"
        elif len(named) == 1:
            return of_file(model, named[0], precision)
    except _core.Error as error:
        reason = str(error)
    text = f"The run's weights were not compared, so a wrong one would look like a wrong kernel ({reason})."
    return RunWeights(notes=[("weights", "", text, "")])
