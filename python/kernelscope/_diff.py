"""The first tensor of a run that is wrong by more than rounding explains."""

import html
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import _core
from ._borrowed import dtype_name
from ._load import Path
from ._measure import Explanation
from ._printed import Printed


@dataclass(frozen=True)
class Pair:
    """One compared pair. `status` is ok, fault, inherited, diverged or unchecked."""

    name: str
    reference_name: str
    rank: int | None
    shape: tuple[int, ...]
    reference_dtype: str
    run_dtype: str
    precision: str
    status: str
    error: float
    expected: float
    paired_by: str
    pairing_guessed: bool
    pairing_detail: str
    source: str
    limit: float = 0.0
    allowances: tuple[str, ...] = ()
    op: str = ""
    inputs: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class Fault(Explanation):
    """`name` is the run's name for the tensor, and `position` its place in `Report.tensors`."""

    name: str
    position: int
    rank: int | None
    last_good: str | None
    weak: bool
    inherited: int

    def __repr__(self) -> str:
        on_rank = "" if self.rank is None else f" on rank {self.rank}"
        return f"FAULT at {_core.printable(self.name)}{on_rank}\n{super().__repr__()}"


@dataclass(frozen=True)
class Note:
    """Something to know that is not a fault. `name` is empty if it is about the whole run."""

    kind: str
    name: str
    text: str


@dataclass(frozen=True)
class Sensitivity:
    """The smallest even error, as a share of a tensor's values, that would have been reported."""

    median: float = 0.0
    worst: float = 0.0
    worst_name: str = ""


@dataclass(frozen=True, repr=False)
class Report(Printed):
    """True if it is `ok`. `faults` holds the first fault, then later suspects that it does not explain.

    `verdict` is ok, fault or undecided. For the last, `to_settle` says what would decide it.
    """

    _json: str = field(compare=False)
    _html: str = field(compare=False)
    ok: bool
    incomplete: bool
    tensors: tuple[Pair, ...]
    faults: tuple[Fault, ...]
    notes: tuple[Note, ...]
    warnings: tuple[str, ...]
    only_in_reference: tuple[str, ...]
    only_in_run: tuple[str, ...]
    partly_compared: tuple[str, ...]
    verdict: str = "ok"
    to_settle: str = ""
    sensitivity: Sensitivity = Sensitivity()
    checked_share: float | None = None

    @property
    def first_fault(self) -> Fault | None:
        return self.faults[0] if self.faults else None

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> str:
        """What `kernelscope diff --json` prints."""
        return self._json

    def to_html(self) -> str:
        """What `kernelscope diff --html` writes."""
        return self._html

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and script apart from the notebook's.
        style = "width: 100%; height: 40em; border: 0; resize: vertical"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self._html)}"></iframe>'


def report_from(fields: dict[str, Any]) -> Report:
    fields["sensitivity"] = Sensitivity(**fields["sensitivity"])
    for key, kind in (("tensors", Pair), ("faults", Fault), ("notes", Note)):
        fields[key] = tuple(kind(**each) for each in fields[key])
    return Report(**fields)


def precision_rules(precision: object) -> list[str]:
    if isinstance(precision, Mapping):
        return [f"{glob}={dtype_name(dtype)}" for glob, dtype in precision.items()]
    return [] if precision is None else [dtype_name(precision)]


def diff(
    reference: Path,
    run: Path,
    *,
    exact: bool = False,
    strict: bool = False,
    require_decided: bool = False,
    baseline: Path | None = None,
    precision: object = None,
    map: Path | None = None,
    dtype: object = None,
    shape: Sequence[int] | None = None,
) -> Report:
    """`kernelscope diff`, with the same options. `precision` is one format, or a mapping from globs to formats.

    Raises Error if a file cannot be read, or if there is nothing to compare.
    """
    fields = _core.diff(
        os.fsdecode(reference),
        os.fsdecode(run),
        bool(exact),
        bool(strict),
        os.fsdecode(baseline or ""),
        precision_rules(precision),
        os.fsdecode(map or ""),
        None if dtype is None else dtype_name(dtype),
        shape,
        bool(require_decided),
    )
    return report_from(fields)
