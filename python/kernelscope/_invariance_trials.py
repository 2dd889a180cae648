"""The runs of the two checks. Watching can change what a model does, so the outputs are compared unwatched first."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _core
from . import _invariance_text as text
from ._invariance import Compared, counted
from ._invariance_bits import NO_BATCH, Batch
from ._invariance_calls import Caller
from ._invariance_match import Comparing
from ._invariance_outputs import Outputs, Rows, Run, compare_outputs, require_something, run_once, with_reasons
from ._invariance_text import Finding
from ._invariance_watch import Recording
from ._replay_operators import Does

# Beside the arguments' own size: the smallest batch, and one for which libraries tend to choose other kernels.
DEFAULT_SIZES = (2, 8)
# Of one batch, so many rows run alone. Together they cost about as much as the watched runs.
MOST_ROWS = 32
CHANGED_BY_WATCHING = "the model gives other bits while it is watched, so its operations may not be the usual ones"
NO_OPERATION = Finding(
    "the outputs differ, but no operation was seen to cause it",
    [("causes", "a rare event, state that the first call sets up, or a race that watching hides by waiting")],
)


class Trial(NamedTuple):
    description: str
    first: Rows
    second: Rows
    batch: Batch


class Watched:
    """A trial with both of its runs watched."""

    def __init__(self, caller: Caller, trial: Trial, clears: bool, keep_from: int = 0) -> None:
        recording = Recording(clears, keep_from)
        self.first = run_once(caller, trial.first, recording)
        self.run = Comparing(recording, trial.batch)
        self.second = run_once(caller, trial.second, self.run)
        self.outputs = compare_outputs(self.first, self.second, trial.batch)
        self.faults = self.run.faults()

    @property
    def differs(self) -> bool:
        return bool(self.faults or self.outputs.differing)

    def remaining_cause(self) -> tuple[int, Finding | None]:
        """Where an output that still differs goes astray, and the index of that operation."""
        after_all = len(self.run.recording.operations)
        for name in self.outputs.differing:
            if name not in self.first.values or name not in self.second.values:
                continue
            first, second = self.first.values[name], self.second.values[name]
            if cause := self.run.first_cause(first):
                return cause.index, text.finding_at(cause, self.run)
            return after_all, text.finding_at_output(name, first, second, self.run)
        return after_all, None

    def finding(self) -> Finding:
        """The first place where the runs part, and what else is known."""
        index, remaining = self.remaining_cause()
        if not self.faults:
            return remaining or NO_OPERATION
        if remaining and index < self.faults[0].first.index:
            return Finding(remaining.headline, remaining.details + text.further(self.faults))
        headline, details = text.finding_at(self.faults[0].first, self.run)
        details += text.further(self.faults[1:])
        if not all(fault.is_replaced for fault in self.faults):
            details.append(("", "operations after these were not judged: the copies of results would not fit"))
        elif not self.outputs.differing:
            details.append(("checked", "with these results made equal, the outputs are equal"))
        elif remaining:
            details += [("and then", remaining.headline), ("", "operations after that were not judged")]
        return Finding(headline, details)


class Check:
    def __init__(self, title: str, caller: Caller) -> None:
        self.title, self.caller = title, caller
        self.equal: dict[str, None] = {}
        self.skipped: dict[str, str] = {}
        self.operations: list[int] = []
        self.notes: dict[str, None] = {}

    def add(self, outputs: Outputs) -> None:
        require_something(outputs)
        self.equal |= dict.fromkeys(outputs.equal)
        self.skipped |= outputs.skipped

    def watch(self, trial: Trial, retries: int) -> Watched:
        """If nothing differs, it tries again with uninitialised memory left as it is."""
        watched = Watched(self.caller, trial, clears=True)
        for _ in range(retries):
            if not watched.differs:
                watched = Watched(self.caller, trial, clears=False)
        if watched.faults and not watched.faults[0].is_replaced:
            again = Watched(self.caller, trial, watched.run.clears, keep_from=watched.faults[0].first.index)
            return again if again.faults else watched
        return watched

    def failure(self, trial: Trial, first: Run, outputs: Outputs, retries: int) -> str | None:
        """`first` and `outputs` are from the unwatched runs."""
        watched = self.watch(trial, retries if outputs.differing else 0)
        is_changed = bool(compare_outputs(first, watched.first, NO_BATCH).differing)
        if not outputs.differing and not watched.differs:
            self.note_pass(watched, is_changed)
            return None
        headline, details = watched.finding()
        shown = outputs if outputs.differing or watched.faults else watched.outputs
        details = [("compared", trial.description), *details, ("outputs", shown.summary())]
        # Where equal calls differ, a watched one differs from an unwatched one too.
        if trial.batch != NO_BATCH and not self.repeats(trial):
            details.append(("note", "equal calls differ too, so the batch may not be the cause: see check_repeatable"))
        elif is_changed and (trial.batch != NO_BATCH or not outputs.differing):
            details.append(("note", CHANGED_BY_WATCHING))
        return text.message(self.title, Finding(headline, details))

    def repeats(self, trial: Trial) -> bool:
        for rows in (trial.first, trial.second):
            if compare_outputs(run_once(self.caller, rows), run_once(self.caller, rows), NO_BATCH).differing:
                return False
        return True

    def note_pass(self, watched: Watched, is_changed: bool) -> None:
        self.operations.append(watched.run.equal_operations())
        recorded = [each for each in watched.run.recording.operations if not each.is_opaque]
        if is_changed:
            self.notes[CHANGED_BY_WATCHING] = None
        if any(each.does is Does.DRAW for each in recorded):
            self.notes["it draws random numbers, and every run began with the same state of the generators"] = None
        if self.operations[-1] < len(recorded):
            self.notes["some operations had no equal counterpart, and were judged only by the outputs"] = None

    def passed(self, trials: Sequence[str]) -> Compared:
        notes = [*self.notes, *([f"not compared: {with_reasons(self.skipped)}"] if self.skipped else [])]
        equal = [name for name in self.equal if name not in self.skipped]
        return Compared(tuple(trials), tuple(equal), min(self.operations), tuple(notes))


def is_count(value: object) -> bool:
    return isinstance(value, int) and value >= 2


def repeat(model: Callable[..., Any], args: Any, kwargs: Mapping[str, Any] | None, runs: int) -> Compared | str:
    """What was compared, or the message of a failure."""
    if not is_count(runs):
        raise ValueError(f"runs is {runs!r}; expected an integer of 2 or more")
    caller = Caller(model, args, kwargs)
    check = Check("Not repeatable", caller)
    first, description = run_once(caller, None), f"{runs} runs"
    for number in range(2, runs + 1):
        outputs = compare_outputs(first, run_once(caller, None), NO_BATCH)
        check.add(outputs)
        if outputs.differing:
            description = f"runs 1 and {number}"
            break
    trial = Trial(f"{description}, then two watched runs", None, None, NO_BATCH)
    return check.failure(trial, first, outputs, retries=runs) or check.passed([trial.description])


def split_of(caller: Caller) -> str:
    return f"the batch was taken to be the first axis of {_core.printable(text.listed(caller.batched))}"


def run_rows(caller: Caller, rows: tuple[int, ...]) -> Run:
    try:
        return run_once(caller, rows)
    except Exception as error:
        raise _core.Error(f"the model fails on {counted(len(rows), 'row')}; {split_of(caller)}: {error}") from error


def spread_rows(count: int) -> list[int]:
    return [round(row) for row in np.linspace(0, count - 1, min(count, MOST_ROWS))]


def failure_in_batch(check: Check, size: int, rows: Sequence[int]) -> str | None:
    """The outputs of all these rows are compared. The first, the last and any that differs are also watched."""
    members = tuple(at % check.caller.rows for at in range(size))
    together = run_rows(check.caller, members)
    for row in rows:
        batch = Batch(size, tuple(at for at, member in enumerate(members) if member == row))
        alone = run_rows(check.caller, (row,))
        outputs = compare_outputs(alone, together, batch)
        check.add(outputs)
        if outputs.differing or row in (rows[0], rows[-1]):
            trial = Trial(f"row {row} alone and in a batch of {size}", (row,), members, batch)
            if failure := check.failure(trial, alone, outputs, retries=1):
                return failure
    return None


def vary_batch(
    model: Callable[..., Any], args: Any, kwargs: Mapping[str, Any] | None, sizes: Sequence[int] | None
) -> Compared | str:
    """What was compared, or the message of a failure."""
    caller = Caller(model, args, kwargs)
    if caller.rows == 0:
        raise ValueError("the arguments have no rows; expected a tensor whose first axis is the batch")
    if sizes is None:
        sizes = list(filter(is_count, (caller.rows, *DEFAULT_SIZES)))
    if not isinstance(sizes, Sequence) or not sizes or not all(map(is_count, sizes)):
        raise ValueError(f"batch_sizes is {sizes!r}; expected a list of integers of 2 or more")
    check = Check("Not batch-invariant", caller)
    check.notes[split_of(caller)] = None
    if caller.rows == 1:
        check.notes["every batch held copies of the one row, which may hide that a row depends on others"] = None
    # An error here is the model's own. It also lets the model tune itself and fill its tables.
    caller.call(None)
    trials = []
    for size in dict.fromkeys(sizes):
        rows = spread_rows(min(size, caller.rows))
        if failure := failure_in_batch(check, size, rows):
            return failure
        trials.append(f"{counted(len(rows), 'row')} alone and in a batch of {size}")
    return check.passed(trials)
