"""The tests that people apply today. Each names the first tensor that fails it."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy the name bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

Values = NDArray[np.float64]

# The defaults of torch.testing.assert_close: rtol and atol.
ASSERT_CLOSE = {"float32": (1.3e-6, 1e-5), "float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5)}


def passes_assert_close(x: Values, y: Values, dtype: str) -> bool:
    return bool(np.allclose(y, x, *ASSERT_CLOSE.get(dtype, (0, 0))))


def passes_allclose(x: Values, y: Values, dtype: str) -> bool:
    return bool(np.allclose(y, x, 1e-2, 1e-2))


def passes_cosine(x: Values, y: Values, dtype: str) -> bool:
    return bool(x @ y >= 0.999 * np.sqrt((x @ x) * (y @ y)))


def passes_sglang(x: Values, y: Values, dtype: str) -> bool:
    return bool(2 * (x @ y) >= (1 - 1e-3) * (x @ x + y @ y))


TESTS: dict[str, Callable[[Values, Values, str], bool]] = {
    "assert_close": passes_assert_close,
    "allclose 1e-2": passes_allclose,
    "cosine 0.999": passes_cosine,
    "SGLang 1e-3": passes_sglang,
}


def first_failures(case: Path) -> dict[str, str | None]:
    """Masks are left out, as a person would leave them out."""
    found: dict[str, str | None] = dict.fromkeys(TESTS)
    files: list[Any] = [safe_open(case / f"{role}.safetensors", "np") for role in ("reference", "run")]
    for name in json.loads(files[0].metadata()["kernelscope.order"]):
        reference, run = (file.get_tensor(name) for file in files)
        x, y = reference.astype(np.float64).ravel(), run.astype(np.float64).ravel()
        if (masked := x < -1e9).any():
            x, y = x[~masked], y[~masked]
        with np.errstate(all="ignore"):
            for test, passes in TESTS.items():
                if found[test] is None and not (np.isfinite(y).all() and passes(x, y, run.dtype.name)):
                    found[test] = name
        if None not in found.values():
            break
    return found
