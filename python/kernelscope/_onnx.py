"""Tracing an ONNX model. ONNX and ONNX Runtime are imported only when one is traced."""

import importlib.util
import os
from collections.abc import Mapping
from typing import Any

from ._core import Error
from ._load import Path


def trace_onnx(
    path: Path,
    model: Path,
    inputs: Mapping[str, object],
    *,
    provider: str = "cpu",
    optimization: str = "none",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Runs the ONNX file once in ONNX Runtime, records the results of its nodes into a folder, and returns its outputs.

    `inputs` are NumPy arrays by name. `provider` is an execution provider, such as "cuda". With an `optimization` of
    "basic", "extended" or "all", the nodes are those of the graph that ONNX Runtime makes at that level.
    """
    if missing := [name for name in ("onnx", "onnxruntime") if importlib.util.find_spec(name) is None]:
        raise Error(f"onnx: tracing an ONNX model needs more packages: pip install {' '.join(missing)}")
    from . import _onnx_trace

    return _onnx_trace.trace_onnx(path, os.path.abspath(os.fsdecode(model)), inputs, provider, optimization, overwrite)
