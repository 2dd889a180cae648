"""Looking at tensors in memory. Device memory is read on its library's current stream, and the call waits for it."""

from dataclasses import dataclass
from typing import Literal, TextIO

from . import _core
from ._borrow import borrow, shared_stream
from ._printed import Printed

NOTATIONS = ("decimal", "hex", "bits")


@dataclass(frozen=True, repr=False)
class Summary(Printed):
    """NaN and infinite elements are counted, and left out of everything else."""

    dtype: str
    shape: tuple[int, ...]
    count: int
    finite_count: int
    nan_count: int
    inf_count: int
    zero_count: int
    min: int | float
    max: int | float
    min_index: tuple[int, ...] | None
    max_index: tuple[int, ...] | None
    mean: float
    stddev: float
    sum: float
    sum_of_squares: float


@dataclass(frozen=True)
class Element:
    """One position of a comparison, and the error there."""

    error: float
    index: tuple[int, ...]
    reference: int | float
    run: int | float


@dataclass(frozen=True, repr=False)
class Comparison(Printed):
    """True if it is `ok`. Errors cover the elements that are finite on both sides; mismatches cover all."""

    ok: bool
    reference_dtype: str
    run_dtype: str
    shape: tuple[int, ...]
    count: int
    mismatch_count: int
    nonfinite_count: int
    unwritten_count: int
    first_mismatch: Element | None
    max_absolute: Element | None
    max_relative: Element | None
    max_ulp: Element | None
    mse: float
    relative_l2: float
    cosine: float
    rtol: float
    atol: float
    relative_l2_limit: float

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True, repr=False)
class Explanation(Printed):
    """How a tensor is wrong. `measured` states what the values show; `guesses` suggest a cause, and may be wrong."""

    pattern: str
    measured: tuple[str, ...]
    guesses: tuple[str, ...]
    evidence: dict[str, int | float | str | tuple[int, ...]]


def summarize(tensor: object) -> Summary:
    """Statistics of the whole tensor, in one pass."""
    borrowed = borrow(tensor)
    return Summary(**_core.summarize(borrowed.view, borrowed.stream or 0))


def compare(
    reference: object, run: object, *, rtol: float | None = None, atol: float | None = None, equal_nan: bool = False
) -> Comparison:
    """Compares two tensors of one shape and any dtypes, libraries and devices.

    With neither tolerance, both follow from the coarser dtype and the size of the reference's values. With only one,
    the other is zero.
    """
    x, y = borrow(reference), borrow(run)
    fields = _core.compare(x.view, y.view, rtol, atol, bool(equal_nan), None, shared_stream(x, y)).fields()
    fields.update({key: Element(**value) for key, value in fields.items() if isinstance(value, dict)})
    return Comparison(**fields)


def explain(reference: object, run: object) -> Explanation:
    """Says how `run` differs, once a comparison has failed. Two tensors on one device are read there."""
    x, y = borrow(reference), borrow(run)
    return Explanation(**_core.explain(x.view, y.view, shared_stream(x, y)))


def show(
    tensor: object,
    slice: str = "",
    *,
    row_sums: bool = False,
    notation: Literal["decimal", "hex", "bits"] = "decimal",
    digits: int | None = None,
    threshold: int = 1000,
    edge_items: int = 3,
    line_width: int = 120,
    file: TextIO | None = None,
) -> None:
    """Prints a summary of the whole tensor, then the values in `slice`, which is written as in NumPy: "0, :8"."""
    if notation not in NOTATIONS:
        raise ValueError(f"notation is {notation!r}; expected one of {', '.join(NOTATIONS)}")
    borrowed = borrow(tensor)
    options = (slice, bool(row_sums), NOTATIONS.index(notation), digits, threshold, edge_items, line_width)
    print(_core.to_string(borrowed.view, *options, borrowed.stream or 0).rstrip("\n"), file=file)
