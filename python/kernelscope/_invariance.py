"""Checks that a PyTorch model gives the same bits on every run, and in every batch."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


@dataclasses.dataclass(frozen=True)
class Compared:
    """What a check that passed has compared."""

    # Such as "4 rows alone and in a batch of 8".
    trials: tuple[str, ...]
    # The names of the outputs that were equal in every trial.
    outputs: tuple[str, ...]
    # How many operations gave equal results, in the trial that had the fewest.
    operations: int
    # What it could not look at.
    notes: tuple[str, ...]

    def __str__(self) -> str:
        equal = f"Equal bits in {counted(len(self.outputs), 'output')} and {counted(self.operations, 'operation')}"
        return "\n  ".join([f"{equal}: {'; '.join(self.trials)}", *self.notes])


def check_repeatable(
    model: Callable[..., Any], args: Any = (), kwargs: Mapping[str, Any] | None = None, *, runs: int = 3
) -> Compared:
    """Raises AssertionError unless `model(*args, **kwargs)` gives the same bits in each of `runs` runs.

    The message names the first operation whose result differs although its inputs are equal. Every run gets its own
    copy of the arguments and the same state of PyTorch's random generators.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    from . import _invariance_trials  # It imports PyTorch.

    return passed(_invariance_trials.repeat(model, args, kwargs, runs))


def check_batch_invariant(
    model: Callable[..., Any],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    batch_sizes: Sequence[int] | None = None,
) -> Compared:
    """Raises AssertionError unless a row of the arguments gives the same bits alone as within batches.

    The message names the first operation whose result differs although its inputs are equal. The batch is the first
    axis of the first tensor, and of every tensor whose first axis is as long. Its rows are repeated to fill larger
    `batch_sizes`. The default is its own size, 2 and 8.
    """
    __tracebackhide__ = True
    from . import _invariance_trials

    return passed(_invariance_trials.vary_batch(model, args, kwargs, batch_sizes))


def passed(outcome: Compared | str) -> Compared:
    __tracebackhide__ = True
    if isinstance(outcome, str):
        raise AssertionError(outcome)
    return outcome
