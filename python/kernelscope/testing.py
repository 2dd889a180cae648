"""Assertions on tensors, kernels and models."""

from collections.abc import Callable

from . import _assertion
from ._check_kernel import KernelCase, KernelCheck, check_kernel
from ._invariance import check_batch_invariant, check_repeatable
from ._load import Path
from ._replay_saved import remaining_fault

__all__ = [
    "KernelCase",
    "KernelCheck",
    "assert_close",
    "assert_fixed",
    "check_batch_invariant",
    "check_kernel",
    "check_repeatable",
]


def assert_close(
    actual: object,
    expected: object,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
    baseline: object = None,
) -> None:
    """Raises AssertionError, with the pattern of the error and its evidence, unless the two are close.

    They are tensors of any libraries, numbers, or sequences, mappings and dataclasses of these. With `rtol` and `atol`
    the verdict is PyTorch's. Without them the limits follow from the dtype and from the size of the expected values.
    `baseline` is the reference as computed in the precision of `actual`: noise like its own is then allowed too.
    `msg` replaces the message, or is a function that rewrites it.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    if (rtol is None) != (atol is None):
        raise ValueError(f"{'rtol' if rtol is None else 'atol'} is missing; give both rtol and atol, or neither")
    if rtol is not None and baseline is not None:
        raise ValueError("both tolerances and a baseline are given; expected one way to set the limits")
    if rtol is not None and atol is not None:
        rtol, atol = float(rtol), float(atol)
        if not (rtol >= 0 and atol >= 0):
            raise ValueError(f"rtol is {rtol} and atol is {atol}; expected 0 or more")
    flags = (allow_subclasses, check_device, check_dtype, check_layout, check_stride)
    try:
        _assertion.check(actual, expected, _assertion.Checks(rtol, atol, bool(equal_nan), *flags, baseline))
    except _assertion.Mismatch as mismatch:
        raise AssertionError(msg(str(mismatch)) if callable(msg) else str(mismatch) if msg is None else msg) from None


def assert_fixed(folder: Path, output: object) -> None:
    """Raises AssertionError unless `output` is right for the fault that `kernelscope replay --save` wrote to `folder`.

    It is the operation's output for the saved inputs, as an array or a file. For a wrong weight it is the model's file.
    """
    __tracebackhide__ = True
    if fault := remaining_fault(folder, output):
        raise AssertionError(fault)
