"""Compares what two runs of a model return."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from . import _core
from . import _invariance_bits as bits
from . import _invariance_text as text
from ._invariance_bits import NO_BATCH, WHOLE, Batch
from ._invariance_calls import Caller
from ._invariance_watch import Value, Watch

# The rows of the arguments that make a batch, or None for the arguments as they were given.
Rows = tuple[int, ...] | None


class Run(NamedTuple):
    # Copies, since a model may return the same buffer each time. None for an output whose bits cannot be read.
    outputs: dict[str, Tensor | None]
    # What made them, if the run was watched.
    values: dict[str, Value]


@dataclasses.dataclass
class Outputs:
    equal: list[str] = dataclasses.field(default_factory=list)
    # How each differs.
    differing: dict[str, str] = dataclasses.field(default_factory=dict)
    # Why each was not compared.
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)

    def summary(self) -> str:
        if not self.differing:
            return "equal on these inputs, but need not be on others"
        (name, how), *others = self.differing.items()
        return f"{name}: {how}" + (f"; {len(others)} more differ" if others else "")


def run_once(caller: Caller, rows: Rows, watch: Watch | None = None) -> Run:
    outputs = caller.call(rows, watch)
    run = Run(dict.fromkeys(outputs), {})
    for name, tensor in outputs.items():
        if tensor is not None and bits.is_readable(tensor):
            run.outputs[name] = tensor.detach().clone()
            if watch:
                run.values[name] = watch.operand(tensor)
    return run


def compare_output(name: str, ours: Tensor, theirs: Tensor, batch: Batch, result: Outputs) -> None:
    if batch != NO_BATCH and theirs.shape == (batch.size, *ours.shape):
        ours = ours[None]  # The model squeezed it.
    places = bits.regular_places(bits.as_real(ours).shape, bits.as_real(theirs).shape, batch)
    if ours.numel() == theirs.numel() == 0:
        result.skipped[name] = "empty"
    elif batch != NO_BATCH and (not places or places[0] is WHOLE):
        result.skipped[name] = "its shape is not in proportion to the batch"
    elif not places or ours.dtype != theirs.dtype:
        result.differing[name] = f"{ours.dtype}{list(ours.shape)} against {theirs.dtype}{list(theirs.shape)}"
    elif (difference := bits.least_difference(places, ours, theirs)).differing:
        result.differing[name] = text.size_of(difference)
    elif ours.isnan().all():
        result.skipped[name] = "all NaN"
    else:
        result.equal.append(name)


def compare_outputs(first: Run, second: Run, batch: Batch) -> Outputs:
    result = Outputs()
    for name in first.outputs | second.outputs:
        ours, theirs = first.outputs.get(name), second.outputs.get(name)
        if name not in first.outputs or name not in second.outputs:
            # A batch rightly gives a longer list, with an item for each row or for each step of its longest row.
            (result.differing if batch == NO_BATCH else result.skipped)[name] = "only one run returns it"
        elif ours is None or theirs is None:
            result.skipped[name] = "not a dense tensor"
        else:
            compare_output(name, ours, theirs, batch, result)
    return result


def with_reasons(skipped: dict[str, str]) -> str:
    def names_with(reason: str) -> Sequence[str]:
        return [name for name, why in skipped.items() if why == reason]

    reasons = dict.fromkeys(skipped.values())
    return _core.printable("; ".join(f"{text.listed(names_with(reason))} ({reason})" for reason in reasons))


def require_something(outputs: Outputs) -> None:
    if not outputs.equal and not outputs.differing:
        raise _core.Error(f"nothing to compare: {with_reasons(outputs.skipped) or 'the model returns no tensor'}")
