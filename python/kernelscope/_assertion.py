"""The steps of `assert_close`: pairing the items of containers, then their attributes, then their values."""

import cmath
import dataclasses
import numbers
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import _closeness, _core
from ._borrow import borrow, library_of, shared_stream
from ._borrowed import dtype_name

MAX_RANK = 8
ROUNDING_HINT = (
    "Rounding could be the cause: these limits know the dtype, and not the operation. To settle it, pass `baseline=`, "
    "the reference as computed in this dtype, or test the operation with `check_kernel`."
)


class Mismatch(Exception):
    """Carries the text of a failure up to `assert_close`."""


class Checks(NamedTuple):
    rtol: float | None
    atol: float | None
    equal_nan: bool
    allow_subclasses: bool
    device: bool
    dtype: bool
    layout: bool
    stride: bool
    baseline: Any = None


def is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def mismatch(text: str, place: str) -> Mismatch:
    return Mismatch(f"{text}\nin item {place}" if place else text)


def items_of(actual: Any, expected: Any, place: str) -> Iterator[tuple[Any, Any, str]]:
    keys: Sequence[Any]
    if is_sequence(actual) and is_sequence(expected):
        if len(actual) != len(expected):
            raise mismatch(f"FAILED: the length is {len(actual)}; expected {len(expected)}", place)
        keys = range(len(actual))
    elif isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() != expected.keys():
            raise mismatch(f"FAILED: the keys are {list(actual)}; expected {list(expected)}", place)
        keys = list(expected)
    elif type(actual) is type(expected) and dataclasses.is_dataclass(actual):
        for name in (field.name for field in dataclasses.fields(actual) if field.compare):
            yield from items_of(getattr(actual, name), getattr(expected, name), f"{place}.{name}")
        return
    else:
        yield actual, expected, place
        return
    for key in keys:
        yield from items_of(actual[key], expected[key], f"{place}[{key!r}]")


def is_number(value: object) -> bool:
    """Python's, or a NumPy scalar of any dtype."""
    return isinstance(value, numbers.Number) or (library_of(value) is None and getattr(value, "shape", None) == ())


def number_failure(actual: Any, expected: Any, rtol: float, atol: float, checks: Checks) -> str | None:
    """As in PyTorch, numbers are tested in Python's own arithmetic."""
    actual, expected = (value.item() if hasattr(value, "item") else value for value in (actual, expected))
    if checks.dtype and type(actual) is not type(expected):
        return f"FAILED: the type is {type(actual).__name__}; expected {type(expected).__name__}"
    if actual == expected or (checks.equal_nan and cmath.isnan(actual) and cmath.isnan(expected)):
        return None
    error = abs(actual - expected)
    if not isinstance(actual, bool) and cmath.isfinite(error) and error <= atol + rtol * abs(expected):
        return None
    return f"FAILED: the value is {actual!r}; expected {expected!r} within rtol {rtol:.3g}, atol {atol:.3g}"


Attributes = Iterator[tuple[str, object, object]]


def shape_and_dtype(actual: Any, expected: Any, library: str | None, checks: Checks) -> Attributes:
    if library == "torch" and (actual.is_nested or expected.is_nested):
        yield "nestedness", actual.is_nested, expected.is_nested
    elif hasattr(actual, "shape") and hasattr(expected, "shape"):
        yield "shape", list(actual.shape), list(expected.shape)
    if checks.dtype and hasattr(actual, "dtype") and hasattr(expected, "dtype"):
        ours, theirs = (dtype_name(getattr(x.dtype, "name", x.dtype)) for x in (actual, expected))
        yield "dtype", ours, theirs


def strides_of(value: Any, library: str | None) -> object:
    """In elements. None if the value has none."""
    if library in ("numpy", "cupy"):
        return [stride // value.itemsize for stride in value.strides]
    return value.stride() if library == "torch" and not _closeness.needs_torch(value) else None


def placement(actual: Any, expected: Any, library: str | None, checks: Checks) -> Attributes:
    if checks.device and library in ("torch", "cupy"):
        yield "device", actual.device, expected.device
    if checks.layout and library == "torch":
        yield "layout", actual.layout, expected.layout
    if checks.stride:
        ours, theirs = strides_of(actual, library), strides_of(expected, library)
        if ours is not None and theirs is not None:
            yield "stride", ours, theirs


def attribute_failure(actual: Any, expected: Any, checks: Checks) -> str | None:
    """Devices, layouts and strides are compared only within one library, since each has its own way to name them."""
    library = library_of(actual) if library_of(actual) == library_of(expected) else None
    if library in ("dlpack", "cuda"):
        return None
    found = [*shape_and_dtype(actual, expected, library, checks), *placement(actual, expected, library, checks)]
    for name, ours, theirs in found:
        if ours != theirs:
            hint = "" if name in ("shape", "nestedness") else f" (check_{name}=False allows that)"
            return f"FAILED: the {name} is {ours}; expected {theirs}{hint}"
    return None


def with_explanation(failure: str, actual: object, expected: object) -> str:
    try:
        x, y = borrow(expected), borrow(actual)
        return failure + "\n" + str(_core.explain(x.view, y.view, shared_stream(x, y))["_text"]).rstrip("\n")
    except (_core.Error, MemoryError) as error:  # The verdict must reach the test, whatever happens here.
        return f"{failure}\nno pattern could be found: {error}"


def slow_failure(actual: Any, expected: Any, rtol: float, atol: float, checks: Checks) -> str | None:
    failure = _closeness.slow_failure(actual, expected, rtol, atol, checks.equal_nan)
    return None if failure is None else with_explanation(failure, actual, expected)


def value_failure(actual: Any, expected: Any, checks: Checks) -> str | None:
    x, y = borrow(expected), borrow(actual)
    shape, types = x.view.shape, (y.view.dtype, x.view.dtype)
    if y.view.shape != shape:
        return f"FAILED: the shape is {list(y.view.shape)}; expected {list(shape)}"
    if checks.dtype and types[0] != types[1]:
        return f"FAILED: the dtype is {types[0]}; expected {types[1]} (check_dtype=False allows that)"
    if 0 in shape:
        return None
    rtol, atol, arithmetic = checks.rtol, checks.atol, None
    if rtol is not None and atol is not None:
        arithmetic = _closeness.arithmetic_for(*types, rtol, atol)
        if arithmetic is None:
            return slow_failure(actual, expected, rtol, atol, checks)
        if (x.gpu is None or x.gpu != y.gpu) and not _closeness.torch_compares_on_gpu(actual, expected):
            atol = _closeness.atol_on_cpu(atol, arithmetic)
    stream = shared_stream(x, y)
    result = _core.compare(x.view, y.view, rtol, atol, checks.equal_nan, arithmetic, stream)
    if result.ok():
        return None
    advice = ""
    if checks.baseline is not None:
        other = borrow(checks.baseline)
        shared_stream(other, y)
        if not (advice := _core.why_baseline_does_not_excuse(result, y.view, x.view, other.view, stream)):
            return None
    elif _core.could_be_rounding(result, x.view, stream):
        advice = ROUNDING_HINT
    return f"{with_explanation(result.fields()['_text'], actual, expected)}\n{advice}".rstrip("\n")


def tensor_failure(actual: Any, expected: Any, checks: Checks) -> str | None:
    if len(getattr(actual, "shape", ())) + _closeness.is_complex(actual) > MAX_RANK:
        actual, expected = actual.reshape(-1, actual.shape[-1]), expected.reshape(-1, actual.shape[-1])
        if checks.baseline is not None:
            checks = checks._replace(baseline=checks.baseline.reshape(actual.shape))
    is_unusual = any(_closeness.is_complex(x) or _closeness.needs_torch(x) for x in (actual, expected))
    if is_unusual and checks.rtol is not None and checks.atol is not None:
        return slow_failure(actual, expected, checks.rtol, checks.atol, checks)
    return value_failure(actual, expected, checks)


def are_plain_and_alike(actual: Any, expected: Any) -> bool:
    """The usual case, which leaves only values to check. On a GPU the general way costs as much as reading 100 MB."""
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and type(actual) is type(expected) is torch.Tensor
        and actual.layout is expected.layout is torch.strided
        and actual.dtype is expected.dtype
        and actual.is_floating_point()
        and actual.device == expected.device
        and not (actual.is_meta or actual.is_nested or expected.is_nested or actual.ndim > MAX_RANK)
        and actual.shape == expected.shape
    )


def item_failure(actual: Any, expected: Any, checks: Checks) -> str | None:
    if actual is None or expected is None:
        return (
            None if actual is expected else f"FAILED: got {type(actual).__name__}; expected {type(expected).__name__}"
        )
    if not all(library_of(value) or is_number(value) for value in (actual, expected)):
        raise TypeError(f"cannot compare {type(actual).__name__} with {type(expected).__name__}")
    if library_of(actual) is None and library_of(expected) is None:
        if checks.rtol is not None and checks.atol is not None:
            return number_failure(actual, expected, checks.rtol, checks.atol, checks)
    elif not checks.allow_subclasses and type(actual) is not type(expected):
        raise TypeError(f"{type(actual).__name__} is not {type(expected).__name__}, and allow_subclasses is False")
    return attribute_failure(actual, expected, checks) or tensor_failure(actual, expected, checks)


def has_values(value: Any) -> bool:
    return value is not None and (getattr(value, "is_nested", False) or 0 not in getattr(value, "shape", ()))


def baselines_by_place(baseline: object, expected: object) -> dict[str, object]:
    if baseline is None:
        return {}
    try:
        items = list(items_of(baseline, expected, ""))
    except Mismatch as mismatch:
        raise ValueError(
            f"the baseline is unlike the expected values: {str(mismatch).removeprefix('FAILED: ')}"
        ) from None
    for own, theirs, place in items:
        shapes = [None if is_sequence(each) else list(getattr(each, "shape", ())) for each in (own, theirs)]
        if shapes[0] != shapes[1]:
            raise ValueError(f"the baseline{place} has the shape {shapes[0]}; expected {shapes[1]}")
    return {place: own for own, _, place in items}


def check(actual: object, expected: object, checks: Checks) -> None:
    """Raises Mismatch."""
    baselines = baselines_by_place(checks.baseline, expected)
    if not checks.stride and are_plain_and_alike(actual, expected) and has_values(actual):
        if (failure := value_failure(actual, expected, checks)) is not None:
            raise Mismatch(failure)
        return
    compared = False
    for ours, theirs, place in items_of(actual, expected, ""):
        if (failure := item_failure(ours, theirs, checks._replace(baseline=baselines.get(place)))) is not None:
            raise mismatch(failure, place)
        compared = compared or has_values(ours)
    if not compared and checks.rtol is None:
        raise Mismatch("FAILED: there are no elements to compare (with rtol and atol given, that passes)")
