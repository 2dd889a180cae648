"""`check_kernel`: its arguments, its result, and the line that reproduces a failure."""

import contextlib
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import _core
from ._borrowed import dtype_name
from ._printed import Printed

Function = Callable[..., Any]
DEFAULT_SECONDS = 60.0


@dataclass(frozen=True)
class KernelCase:
    """`outcome` is passed, unsupported (the kernel refused it), skipped (it says nothing of it) or not_reached."""

    name: str
    kind: str
    outcome: str
    reason: str


@dataclass(frozen=True, repr=False)
class KernelCheck(Printed):
    """What was tried. `sensitivity` is the even relative error that would have failed the typical case."""

    cases: tuple[KernelCase, ...]
    sensitivity: float
    notes: tuple[str, ...]
    seconds: float


def plain_sizes(sizes: Mapping[str, int | Sequence[int]]) -> dict[str, int | tuple[int, ...]]:
    plain: dict[str, int | tuple[int, ...]] = {}
    for name, size in sizes.items():
        try:
            plain[name] = tuple(map(operator.index, size)) if isinstance(size, Sequence) else operator.index(size)
        except TypeError:
            raise TypeError(f"the size {name} is {size!r}; expected a whole number, or a tuple of them") from None
        if plain[name] == ():
            raise ValueError(f"the size {name} has no value")
    return plain


def argument_numbers(what: str, given: int | Sequence[int], count: int) -> tuple[int, ...]:
    numbers = (given,) if isinstance(given, int) else tuple(given)
    for number in numbers:
        if not isinstance(number, int) or not -count <= number < count:
            raise ValueError(f"{what} has {number!r}; expected the position of one of the {count} arguments")
    return tuple(number % count for number in numbers)


def reproducer(functions: Mapping[str, Function], options: Mapping[str, object]) -> str:
    names = [
        name if (name := getattr(each, "__name__", "")).isidentifier() else role for role, each in functions.items()
    ]
    given = [f"{name}={value!r}" for name, value in options.items() if value]
    return f"ks.testing.check_kernel({', '.join(names + given)})"


def warn_of_gaps(cases: Sequence[KernelCase], seconds: float) -> None:
    """A test shows nothing of a pass but its warnings."""
    if cases[0].outcome != "passed":
        warnings.warn(f"check_kernel: the typical case is {cases[0].outcome}: {cases[0].reason}", stacklevel=3)
    if missed := sum(each.outcome == "not_reached" for each in cases):
        warnings.warn(f"check_kernel: {missed} of {len(cases)} cases were not reached in {seconds:g} s", stacklevel=3)


def check_kernel(
    kernel: Function,
    reference: Function,
    inputs: Function,
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    writes: int | Sequence[int] = (),
    *,
    fixed: int | Sequence[int] = (),
    skip: str | Sequence[str] = (),
    batch: str | None = None,
    in_place: Mapping[int, int] | None = None,
    large_offsets: bool = False,
    precision: object = None,
    seed: int = 0,
    seconds: float = DEFAULT_SECONDS,
    only: str | None = None,
) -> KernelCheck:
    """Tries a kernel on many sizes, layouts and values, and raises AssertionError at the smallest case that fails.

    `inputs(**sizes)` returns the arguments of both functions, as a tuple or a dict. A size that is a number may have
    any value, and one that is a tuple only those. The reference is also called in f64, and how far rounding moves it
    sets the limits. `writes` has the positions of the arguments that the kernel writes, and `fixed` those whose values
    must stay as given.

    `skip` names kinds of check to leave out. `batch` names a size along which a row's bits must not depend on its
    batch. `in_place` maps a written argument to an input whose memory it may share. `precision` is a format that the
    kernel rounds to on purpose, such as "tf32". No case starts after `seconds`. `only` runs one case.
    """
    __tracebackhide__ = True
    import torch

    from ._check_subject import Arguments, Subject, seeded

    functions = {"kernel": kernel, "reference": reference, "inputs": inputs}
    for role, function in functions.items():
        if not callable(function):
            raise TypeError(f"{role} is a {type(function).__name__}; expected a function")
    named = plain_sizes(sizes or {})
    # This first call also starts the GPU, whose generator can be seeded only then.
    with seeded(seed):
        typical = Arguments(
            inputs(**{name: size if isinstance(size, int) else size[0] for name, size in named.items()})
        )
    written = argument_numbers("writes", writes, typical.count)
    pairs = [argument_numbers("in_place", pair, typical.count) for pair in (in_place or {}).items()]
    options: dict[str, Any] = {
        "skip": (skip,) if isinstance(skip, str) else tuple(skip),
        "fixed": argument_numbers("fixed", fixed, typical.count),
        "batch": batch or "",
        "in_place": {output: shared for output, shared in pairs},
        "large_offsets": bool(large_offsets),
        "precision": "" if precision is None else dtype_name(precision),
        "seed": seed % 2**64,
    }
    subject = Subject(kernel, reference, inputs, written, typical)
    with contextlib.nullcontext() if subject.gpu is None else torch.cuda.device(subject.gpu):
        stream = 0 if subject.gpu is None else torch.cuda.current_stream().cuda_stream
        fields = _core.check_kernel(subject, named, stream, *options.values(), float(seconds), only or "")
    if (failing := fields.pop("failing")) is not None:
        line = reproducer(functions, {"sizes": named, "writes": written, **options, "only": failing})
        raise AssertionError(f"{fields['_text']}  To reproduce it:\n    {line}")
    cases = tuple(KernelCase(**each) for each in fields.pop("cases"))
    warn_of_gaps(cases, seconds)
    fields["notes"] = (*fields["notes"], *subject.notes)
    fields["_text"] += "".join(f"  note: {note}\n" for note in subject.notes)
    return KernelCheck(cases=cases, **fields)
