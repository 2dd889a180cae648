"""Words where two runs part."""

import collections
import linecache
import re
from collections.abc import Iterable
from typing import NamedTuple

from . import _core
from ._invariance_bits import NO_BATCH, Batch, Difference, batch_axis
from ._invariance_match import EXACT, Comparing, Match, differing_scalars, is_real
from ._invariance_watch import Operation, Value, Watch
from ._replay_operators import Does

MOST_LISTED = 8
UNSEEN_CODE = "code that cannot be watched, such as an extension, compiled code or a CUDA graph"


class Finding(NamedTuple):
    headline: str
    # Labels and their texts.
    details: list[tuple[str, str]]


def labels_of(batch: Batch) -> tuple[str, str]:
    return ("one run", "another") if batch == NO_BATCH else ("alone", "in the batch")


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return ", ".join(names[:MOST_LISTED]) + more


def name_of(operation: Operation) -> str:
    site = operation.site
    return f"{site.operator} in {site.module}" if site.module else site.operator


def line_of(operation: Operation) -> str:
    site = operation.site
    return f"{site.file}:{site.line}" if site.file else "a line of PyTorch's own"


def types_of(values: list[Value]) -> str:
    return listed(f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}" for value in values)


def call_of(operation: Operation) -> str:
    return f"({types_of(operation.operands)}) -> {types_of(operation.results)}"


def scalar_of(operation: Operation, name: str) -> str:
    return repr(operation.scalars[name].value) if name in operation.scalars else "not given"


def size_of(difference: Difference) -> str:
    return (
        f"{difference.differing} of {difference.elements} elements differ, by up to {difference.largest_error:.3g} "
        f"among values up to {difference.largest_value:.3g}"
    )


def origin_of(value: Value, run: Watch) -> str:
    if value.sources:
        maker = run.operations[value.sources[-1].operation]
        return f"{name_of(maker)}, at {line_of(maker)}"
    return f"the model's {value.name}" if value.name else "no operator of this run"


def reason_for(value: Value, run: Comparing) -> str:
    """Why a recorded value is not in the second run."""
    makers = [run.recording.operations[source.operation] for source in value.sources]
    if run.unequal_ancestors(value):
        if is_real(value) or run.batch == NO_BATCH:
            return "that result was not found equal either"
        return "that result differs too, as indices and counts rightly do between batches"
    if value.name:
        return "the model keeps this tensor from one call to the next"
    if not makers:
        return f"it is an argument, state from an earlier call, or the work of {UNSEEN_CODE}"
    if makers[-1].does is Does.COMMUNICATE:
        return "the results of a collective are not compared"
    if any(maker.is_opaque for maker in makers):
        return f"that memory was left uninitialised, or filled by {UNSEEN_CODE}"
    other_rows = "" if run.batch == NO_BATCH else "rows were moved or a view chose other rows, or "
    return f"that result was equal, so {other_rows}it was changed by {UNSEEN_CODE}"


def origins(label: str, first: Value, second: Value, run: Comparing) -> list[tuple[str, str]]:
    ours, theirs = origin_of(first, run.recording), origin_of(second, run)
    if ours != theirs:
        one, other = labels_of(run.batch)
        return [(label, f"{one}: from {ours}"), ("", f"{other}: from {theirs}")]
    return [(label, f"comes from {ours}"), ("", reason_for(first, run))]


def place_of(operation: Operation) -> list[tuple[str, str]]:
    code = linecache.getline(operation.site.file, operation.site.line).strip()
    return [("at", line_of(operation)), *([("", code)] if code else [])]


def other_operators(operation: Operation, run: Comparing) -> Finding:
    paired = {match.second.index for match in run.matches.values()}
    extra = [each for each in run.operations if each.index not in paired and not each.is_opaque]
    nearby = [each for each in extra if each.site.module == operation.site.module]
    instead = [each for each in nearby if each.does not in EXACT] or nearby
    one, other = labels_of(run.batch)
    details = [*place_of(operation), (one, f"{operation.site.operator}{call_of(operation)}")]
    details += [(other, f"{each.site.operator}{call_of(each)}, at {line_of(each)}") for each in instead[:MOST_LISTED]]
    headline = f"the runs take different operators from {name_of(operation)} on, and their results stay apart"
    return Finding(headline, details)


def with_equal_inputs(match: Match) -> str:
    name = name_of(match.first)
    at = match.faulty[0] if match.faulty else match.equal_results.index(False)
    if not match.expected[at]:
        return f"the result of {name} cannot be lined up between the runs; the cause is there or after it"
    if match.combines_rows(at):
        return f"{name} combines the rows of the batch"
    if match.first.does is Does.DRAW:
        return f"{name} draws other random numbers"
    return f"{name} gives other bits for equal inputs"


def is_reshaped(first: Value, second: Value) -> bool:
    return first.shape != second.shape and batch_axis(first.shape, second.shape) is None


def finding_at(operation: Operation, run: Comparing) -> Finding:
    match = run.matches.get(operation.index)
    if match is None:
        return other_operators(operation, run)
    one, other = labels_of(run.batch)
    details = [*place_of(operation), (one, call_of(operation)), (other, call_of(match.second))]
    if match.difference:
        details.append(("result", size_of(match.difference)))
    if match.equal_inputs:
        return Finding(with_equal_inputs(match), details)
    for name in differing_scalars(operation, match.second, run.batch):
        details.append((name, f"{one}: {scalar_of(operation, name)}; {other}: {scalar_of(match.second, name)}"))
    if not match.equal_scalars or len(operation.operands) != len(match.second.operands):
        return Finding(f"{name_of(operation)} is called with other arguments", details)
    unequal = [at for at, place in enumerate(match.places) if place is None]
    if run.batch != NO_BATCH and any(is_reshaped(operation.operands[at], match.second.operands[at]) for at in unequal):
        details.append(("cause", "an operand's shape differs by more than the batch, as it does with other padding"))
        return Finding(f"the runs cannot be lined up from {name_of(operation)} on", details)
    for at in unequal:
        details += origins(f"operand {at}", operation.operands[at], match.second.operands[at], run)
    only_indices = not any(is_real(operation.operands[at]) for at in unequal)
    if run.batch != NO_BATCH and only_indices and match.difference and operation.does not in EXACT:
        return Finding(f"{name_of(operation)} gives other bits, and only its integer inputs differ", details)
    return Finding(f"the runs part at an operand of {name_of(operation)}, so the cause may lie before it", details)


def finding_at_output(name: str, first: Value, second: Value, run: Comparing) -> Finding:
    return Finding(f"the runs are first seen to part at {name}", origins(name, first, second, run))


def further(faults: list[Match]) -> list[tuple[str, str]]:
    """Layers that differ only in their numbers share a line."""
    kinds = collections.defaultdict(list)
    for match in faults:
        kinds[re.sub(r"(?<=[. ])\d+(?=[. ])", "*", name_of(match.first))].append(match.first)
    texts = [f"{len(ops)} x {kind}" if len(ops) > 1 else name_of(ops[0]) for kind, ops in kinds.items()]
    if len(texts) > MOST_LISTED:
        rest = list(kinds.values())[MOST_LISTED:]
        operators = listed(dict.fromkeys(ops[0].site.operator for ops in rest))
        texts[MOST_LISTED:] = [f"{sum(map(len, rest))} more: {operators}"]
    return [("" if at else "likewise", text) for at, text in enumerate(texts)]


def message(title: str, finding: Finding) -> str:
    width = max(len(label) for label, _ in finding.details)
    lines = [f"{title}: {finding.headline}", *(f"  {label:{width}}  {text}" for label, text in finding.details)]
    return "\n".join(map(_core.printable, lines))
