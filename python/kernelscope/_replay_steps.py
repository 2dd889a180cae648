"""Hands one step to the verdict, and gives the reference the run's values to go on with."""

import collections
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _core
from ._from_torch import borrow
from ._names import source_of
from ._replay_formats import F16, F32, arithmetic_of, coarsest
from ._replay_memory import Level, Mark, Memory, Origin, fills_storage, has_storage, view_like
from ._replay_noise import is_inexact
from ._replay_padding import padded_elements, rows_of, without
from ._replay_run import Counterpart, Point
from ._replay_seams import Finding, Step
from ._replay_shadows import Shadows

# A row with a near-tie is set aside once its error is this many times its noise, which is below any limit for a row.
FLIPPED_ROW = 2


@dataclasses.dataclass
class Call:
    """A module of the reference that is running."""

    name: str
    module: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    padding: Tensor | None
    # Whether it is given rows that a choice picked, whose order the run may have its own way.
    has_gathered_rows: bool = False
    # Whether the run's inputs were found to be the same rows. None if they were not compared.
    has_same_rows: bool | None = None


def flipped_rows(origin: Origin, own: Tensor, actual: Tensor, samples: Sequence[Tensor]) -> tuple[Tensor, bool]:
    """The rows that differ and may have had another choice, and whether it is known which rows had a near-tie."""
    masks = [rows_of(tie.rows, own) for tie in origin.ties]
    known = [mask for mask in masks if mask is not None]
    is_known = len(known) == len(masks) and not origin.marks & Mark.TIES_SPREAD
    doubtful = torch.stack([mask.expand(own.shape) for mask in known]).any(0) if is_known else True
    if not is_inexact(own):
        return (own != actual) & doubtful, is_known
    rounding = coarsest(F32, arithmetic_of(actual.dtype)).relative
    noise = torch.stack([sample - own for sample in samples]).abs().square().mean(0) + (rounding * own.abs()).square()
    error = (actual.to(own.dtype) - own).abs().square().sum(-1, keepdim=True)
    # No choice gives NaN.
    differs = error.isfinite() & (error > FLIPPED_ROW**2 * noise.sum(-1, keepdim=True))
    return differs.expand(own.shape) & doubtful, is_known


def are_equal(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first, second) or bool(((first == second) | (first.isnan() & second.isnan())).all())


def overlaps_itself(tensor: Tensor) -> bool:
    return any(stride == 0 and length > 1 for stride, length in zip(tensor.stride(), tensor.shape, strict=True))


def may_overwrite(tensor: Tensor, memory: Memory, found: Counterpart) -> bool:
    """Whether the tensor's memory is its own, and not that of an input or a weight."""
    origin = memory.origin
    is_changed_in_place = memory.followed in (None, found.values.data_ptr())
    is_own_memory = origin.operations != 0 or (origin.level is Level.ACTIVATION and is_changed_in_place)
    return is_own_memory and has_storage(tensor) and not overlaps_itself(tensor)


def about_module(name: str, module: torch.nn.Module) -> _core.About:
    file, line = source_of(module)
    return _core.About(name, f"{file}:{line}" if file else "")


class Steps:
    def __init__(
        self, shadows: Shadows, weight_faults: Mapping[str, Finding], on_step: Callable[[Step], None] | None
    ) -> None:
        self.shadows, self.memories, self.on_step = shadows, shadows.memories, on_step
        self.checker = _core.StepChecker()
        self.names: list[str] = []
        self.weight_faults = dict(weight_faults)
        # A bit for each operation that leads to a module's tensor, and to one that was compared.
        self.reached = self.checked = 0
        self.begins_wrong = False
        self.unpaired: list[str] = []
        self.noted: collections.Counter[str] = collections.Counter()

    def note_once(self, kind: str, name: str, text: str, to_settle: str = "") -> None:
        if not self.noted[text]:
            self.checker.add_note(kind, name, text, to_settle)
        self.noted[text] += 1

    def pass_over(self, point: Point, is_output: bool) -> None:
        operations = self.memories.of(point.tensor).origin.operations
        if is_output and operations & ~self.reached:
            self.unpaired.append(point.stored_name)
        self.reached |= operations

    def follow(self, point: Point, found: Counterpart, call: Call, op: str, is_shared: bool = False) -> Tensor:
        """Returns the tensor to go on with. One that `is_shared` has other readers, and is left as it is."""
        own, memory = point.tensor.detach(), self.memories.of(point.tensor)
        origin, actual = memory.origin, found.values.to(own.device)
        self.reached |= origin.operations
        if actual.shape != own.shape:
            self.judge(point, found, call, op, origin, own, actual, [])
            return point.tensor
        present = None if found.present is None else found.present.to(own.device)
        values = actual.to(own.dtype) if present is None else torch.where(present, actual.to(own.dtype), own)
        is_new = origin.operations or origin.marks & Mark.RANDOM or found.findings
        if not is_new and are_equal(own, values):
            return point.tensor
        padding = padded_elements(call.padding, own)
        if origin.marks & Mark.RANDOM:
            text = "The reference draws random numbers for it, so it cannot be checked."
            self.note_once("unchecked", found.name, text, "pass the random numbers as an input")
        else:
            self.compare(point, found, call, op, memory, actual, present, padding)
        if padding is not None and is_inexact(own):
            values = torch.where(padding & ~values.isfinite(), own, values)
        in_place = not is_shared and may_overwrite(own, memory, found)
        target = point.tensor if in_place else self.copy_of(point.tensor, memory)
        self.overwrite(target, values, present, found, call)
        return target

    def copy_of(self, tensor: Tensor, memory: Memory) -> Tensor:
        with torch.enable_grad():
            copy = tensor.clone()
        shadows = tuple(torch.empty_like(copy).copy_(view_like(tensor, each)) for each in memory.shadows)
        self.memories.assign(copy, Memory(memory.origin, shadows))
        return copy

    def overwrite(self, target: Tensor, values: Tensor, present: Tensor | None, found: Counterpart, call: Call) -> None:
        """It goes behind autograd's back, so that the backward pass has the run's values too."""
        memory = self.memories.of(target)
        target.data.copy_(values)
        is_whole = has_storage(target) and fills_storage(target)
        # What the run lacks keeps its noise.
        if present is not None or not is_whole:
            for view in (view_like(target, shadow) for shadow in memory.shadows):
                view.copy_(values if present is None else torch.where(present, values, view))
        if is_whole:
            kept = Mark.GATHERED if call.has_gathered_rows else Mark.NONE if is_inexact(target) else Mark.CHOSEN
            level = Level.ACTIVATION if is_inexact(target) else Level.TABLE
            origin = Origin(level, steps=frozenset(range(len(self.names))[-1:]), marks=memory.origin.marks & kept)
            shadows = memory.shadows[: self.shadows.samples] if present is not None else ()
            self.memories.assign(target, Memory(origin, shadows, found.values.data_ptr()))

    def compare(
        self,
        point: Point,
        found: Counterpart,
        call: Call,
        op: str,
        memory: Memory,
        actual: Tensor,
        present: Tensor | None,
        padding: Tensor | None,
    ) -> None:
        own, origin = point.tensor.detach(), memory.origin
        count = max(self.shadows.samples, len(memory.shadows))
        samples = self.shadows.samples_of(own, memory, count) if is_inexact(own) else []
        own, actual, *samples = (without(padding, each) for each in (own, actual, *samples))
        aside = None if present is None else without(padding, ~present)
        if origin.ties:
            aside = self.with_flipped_rows(aside, found.name, origin, own, actual, samples)
        if own.dtype == torch.bool and memory.shadows:
            near_threshold = own != without(padding, view_like(point.tensor, memory.shadows[0]))
            aside = near_threshold if aside is None else aside | near_threshold
        if aside is not None and samples:
            samples = [sample.masked_fill(aside, math.nan) for sample in samples]
        if aside is not None:
            actual = torch.where(aside, own.to(actual.dtype), actual)
        if aside is None or not bool(aside.all()):
            self.checked |= origin.operations
        elif not samples:
            own = actual = own.new_empty(0)
        self.judge(point, found, call, op, origin, own, actual, samples)

    def with_flipped_rows(
        self, aside: Tensor | None, name: str, origin: Origin, own: Tensor, actual: Tensor, samples: Sequence[Tensor]
    ) -> Tensor | None:
        flipped, is_known = flipped_rows(origin, own, actual, samples)
        if aside is not None:
            flipped = flipped & ~aside
        if not bool(flipped.any()):
            return aside
        text = "Rows that differ after a near-tie were set aside, since the run does not show what it chose."
        if is_known and 2 * int(flipped.sum()) <= flipped.numel():
            self.note_once("near_tie", name, text)
        else:
            self.note_once("near_tie", name, f"{text} A fault could hide in them.", "record the run's choices")
        return flipped if aside is None else flipped | aside

    def weight_labels(self, weights: list[str]) -> list[str]:
        formats = {name: self.shadows.weight_format(name) for name in weights}
        return [f"{name}={form.name}" if form else name for name, form in formats.items()]

    def add_step(self, found: Counterpart, call: Call, weights: list[str], actual: Tensor, suspect: bool) -> int:
        """Adds what else is known of the step that the checker has just been given. Returns its position."""
        position = len(self.names)
        self.names.append(found.name)
        wrong_weights = [self.weight_faults.pop(name) for name in weights if name in self.weight_faults]
        for finding in (*found.findings, *wrong_weights):
            self.add_fault(position, finding)
        self.begins_wrong |= suspect and position == 0
        if suspect and isinstance(call.module, torch.nn.modules.dropout._DropoutNd) and bool((actual == 0).any()):
            self.note_once("pairing", found.name, "Dropout seems to be on in the run. Call eval() on it.")
        return position

    def judge(
        self,
        point: Point,
        found: Counterpart,
        call: Call,
        op: str,
        origin: Origin,
        expected: Tensor,
        actual: Tensor,
        samples: Sequence[Tensor],
    ) -> None:
        rounding = coarsest(origin.arithmetic, arithmetic_of(expected.dtype), arithmetic_of(actual.dtype))
        rounding_name = (rounding if rounding.dtype else F16).name
        inputs, weights = [self.names[at] for at in sorted(origin.steps)], sorted(origin.weights)
        borrowed = [borrow(each) for each in (expected, actual, *samples)]
        expected_view, actual_view, *sample_views = (each.view for each in borrowed)
        suspect = self.checker.check(
            found.about or about_module(found.name, call.module),
            expected_view,
            actual_view,
            sample_views[: self.shadows.samples],
            sample_views[self.shadows.samples :],
            rounding_name,
            coarsest(rounding, origin.operands).name if is_inexact(expected) else "",
            bool(origin.marks & Mark.MAY_BE_QUANTISED),
            bool(origin.marks & Mark.DECLARED),
            op,
            inputs,
            self.weight_labels(weights),
            borrowed[0].stream or 0,
        )
        position = self.add_step(found, call, weights, actual, suspect)
        if self.on_step is not None:
            place = (position, found.name, point.stored_name, suspect)
            module = (call.name, call.module, call.args, call.kwargs)
            noise = (samples[: self.shadows.samples], samples[self.shadows.samples :], rounding_name)
            self.on_step(Step(*place, *module, point.name, inputs, weights, expected, actual, *noise))

    def add_fault(self, position: int, finding: Finding) -> None:
        self.checker.add_fault(position, finding.pattern, finding.measured, finding.guesses, dict(finding.evidence))

    def add_unread_weights(self) -> None:
        """Each wrong weight that no step read gets an empty step."""
        nothing = borrow(torch.empty(0, device="cpu")).view
        for name, finding in self.weight_faults.items():
            self.checker.check(
                _core.About(name, ""), nothing, nothing, [], [], "f32", "", False, False, "", [], [name], 0
            )
            self.add_fault(len(self.checker) - 1, finding)

    def checked_share(self) -> float:
        return self.checked.bit_count() / self.reached.bit_count() if self.reached else 1.0
