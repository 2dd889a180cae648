"""The first tensor of a run that is wrong by more than rounding explains."""

import html
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from . import _core
from ._borrowed import dtype_name
from ._load import Path
from ._measure import Explanation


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


class Written:
    """A report's text, JSON and HTML. Each is built when it is first asked for."""

    def __init__(self, findings: _core.Findings) -> None:
        self._writers = {"text": cache(findings.text), "json": cache(findings.json), "html": cache(findings.html)}

    def __getitem__(self, form: str) -> str:
        return self._writers[form]()

    def __reduce__(self) -> tuple[Any, ...]:
        """The findings cannot be pickled, so a copy is a dict of all three."""
        return dict, ({form: self[form] for form in self._writers},)


@dataclass(frozen=True, repr=False)
class Report:
    """True if it is `ok`. `faults` holds the first fault, then later suspects that it does not explain.

    `verdict` is ok, fault or undecided. For the last, `to_settle` says what would decide it.
    """

    _written: Written | dict[str, str] = field(compare=False)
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

    def __repr__(self) -> str:
        return self._written["text"].rstrip("\n")

    def to_json(self) -> str:
        """What `kernelscope diff --json` prints."""
        return self._written["json"]

    def to_html(self) -> str:
        """What `kernelscope diff --html` writes."""
        return self._written["html"]

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and script apart from the notebook's.
        style = "width: 100%; height: 40em; border: 0; resize: vertical"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.to_html())}"></iframe>'


def report_from(fields: dict[str, Any]) -> Report:
    fields["_written"] = Written(fields["_written"])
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

    Other threads run meanwhile, and Ctrl-C stops it. Raises Error if a file cannot be read, or if there is nothing
    to compare.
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
        sys.stderr is not None and sys.stderr.isatty(),
    )
    return report_from(fields)
