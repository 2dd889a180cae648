"""The verdict on two tensors under explicit tolerances, which must be the one that PyTorch reaches.

PyTorch converts both tensors to one dtype and rounds each step of `|actual - expected| <= atol + |rtol * expected|` to
it. The library does the same in one pass, where that conversion is exact. The rare other cases take the slow way.
"""

import sys
from typing import Any

from ._borrow import library_of
from ._borrowed import dtype_name
from ._load import numpy_dtype

WIDE_FLOATS = ("f16", "bf16", "f32", "f64")
LARGEST_F16 = 65504


def is_integer(dtype: str) -> bool:
    return dtype[0] in "iu" or dtype == "bool"


def arithmetic_for(actual: str, expected: str, rtol: float, atol: float) -> str | None:
    """The dtype in which the library's test is PyTorch's. None if there is none."""
    if is_integer(actual) and is_integer(expected):
        return "f64" if rtol == atol == 0 else None
    common = "f64" if "f64" in (actual, expected) else "f32"
    if not all(is_integer(dtype) or dtype in WIDE_FLOATS for dtype in (actual, expected)):
        return common  # PyTorch takes no tolerances for floats of 8 bits or fewer.
    # A tolerance near the size of the values reaches to where the limit or the error overflows.
    if is_integer(actual) or is_integer(expected) or rtol + atol / LARGEST_F16 > 0.99:
        return None
    return actual if actual == expected else common


def torch_compares_on_gpu(actual: Any, expected: Any) -> bool:
    """Its verdict there holds for the copies too, where a build without GPU support makes some."""
    return library_of(actual) == library_of(expected) == "torch" and actual.is_cuda and actual.device == expected.device


def atol_on_cpu(atol: float, arithmetic: str) -> float:
    """On the CPU, PyTorch rounds `atol` to a 16-bit type before it adds it. On a GPU it does not."""
    if arithmetic not in ("f16", "bf16"):
        return atol
    return float(numpy_dtype("f32").type(atol).astype(numpy_dtype(arithmetic)))


def is_complex(tensor: Any) -> bool:
    return "complex" in dtype_name(getattr(tensor, "dtype", ""))


def needs_torch(tensor: Any) -> bool:
    """Whether this is a PyTorch tensor whose structure counts too, or whose values are not simply there to be read."""
    return library_of(tensor) == "torch" and (
        tensor.layout != sys.modules["torch"].strided
        or tensor.is_nested
        or tensor.is_quantized
        or tensor.is_meta
        or hasattr(tensor, "__tensor_flatten__")
    )


def as_numpy(tensor: Any) -> Any:
    import numpy as np

    library = library_of(tensor)
    if library == "torch":
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
        if dtype_name(tensor.dtype) == "bfloat16":
            import ml_dtypes

            return tensor.view(sys.modules["torch"].uint16).numpy().view(ml_dtypes.bfloat16)
        return tensor.numpy()
    if library == "cuda":
        raise TypeError(f"these dtypes are compared on the host; copy the {type(tensor).__name__} there")
    return tensor.get() if library == "cupy" else np.from_dlpack(tensor) if library == "dlpack" else np.asarray(tensor)


def slow_failure(actual: Any, expected: Any, rtol: float, atol: float, equal_nan: bool) -> str | None:
    """What is wrong, or None. PyTorch judges its own tensors, and NumPy follows its rules for the others."""
    if library_of(actual) == library_of(expected) == "torch":
        unchecked = {"check_device": False, "check_dtype": False, "check_layout": False}
        try:
            sys.modules["torch"].testing.assert_close(
                actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, **unchecked
            )
        except AssertionError as failure:
            return str(failure)
        return None

    import numpy as np

    x, y = as_numpy(actual), as_numpy(expected)
    inexact = [array.dtype for array in (x, y) if not array.dtype.name.startswith(("int", "uint", "bool"))]
    dtype = np.result_type(*inexact or [np.float32])
    with np.errstate(all="ignore"):
        if inexact:
            x, y = x.astype(dtype), y.astype(dtype)
        close = (x == y) | (equal_nan & (x != x) & (y != y))
        if rtol != 0 or atol != 0:
            x, y = x.astype(dtype), y.astype(dtype)
            error = np.abs(x - y)
            close |= np.isfinite(error) & (error <= atol + np.abs(rtol * y))
    wrong = np.argwhere(~np.atleast_1d(close))
    return f"FAILED: mismatches in {len(wrong)} of {x.size}, the first at {wrong[0].tolist()}" if len(wrong) else None
