"""Runs an ONNX model in ONNX Runtime so that the results of its nodes can be read."""

import contextlib
import ctypes
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnx.inliner
import onnxruntime

from ._core import Error, printable

LEVELS = {
    "none": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
READABLE = [
    f"tensor({name})"
    for name in ["float", "double", "float16", "bfloat16", "bool", "int8", "uint8", "int16", "int32", "int64"]
]
# What goes wrong comes as an exception, so the log would only repeat it.
ONLY_FATAL = 4


@contextlib.contextmanager
def reporting(action: str) -> Iterator[None]:
    """The exceptions of ONNX Runtime and of protobuf have no narrower base in common."""
    try:
        yield
    except Exception as problem:
        raise Error(f"onnx: cannot {action}: {printable(' '.join(str(problem).split()))}") from problem


def provider_named(name: str) -> str:
    """ONNX Runtime itself would fall back to the CPU."""
    available: list[str] = onnxruntime.get_available_providers()
    for provider in available:
        if name.lower() in (provider.lower(), provider.lower().removesuffix("executionprovider")):
            return provider
    raise Error(f'onnx: this ONNX Runtime has no provider "{printable(name)}"; it has {", ".join(available)}')


def load(path: str) -> Any:
    """External weights stay in their files."""
    with reporting(f"read {printable(path)}"):
        model = onnx.load(path, format="protobuf", load_external_data=False)
        return onnx.inliner.inline_local_functions(model) if model.functions else model


def open_session(model: Any, folder: str, provider: str, options: Any) -> Any:
    """`folder` holds the external weights."""
    options.log_severity_level = ONLY_FATAL
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    with reporting("load the model"):
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, [provider], enable_fallback=False)
    if provider not in session.get_providers():
        raise Error(f"onnx: {provider} did not start; check that its libraries and its device are there")
    return session


def optimised(path: str, provider: str, level: str, scratch: str) -> str:
    """The file of the graph that ONNX Runtime makes of the model. To ask the model for every result would keep its
    nodes from being fused, so that graph is the one to record."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = LEVELS[level]
    options.log_severity_level = ONLY_FATAL
    options.optimized_model_filepath = result = os.path.join(scratch, "optimised.onnx")
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimised.weights")
    with reporting("optimise the model"):
        onnxruntime.InferenceSession(path, options, [provider], enable_fallback=False)
    return result


def as_value(array: np.ndarray[Any, Any]) -> Any:
    array = np.require(array, array.dtype.newbyteorder("="), "C")
    if array.dtype == ml_dtypes.bfloat16:
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), onnx.TensorProto.BFLOAT16)
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)


def as_array(value: Any) -> np.ndarray[Any, Any]:
    if value.data_type() != "tensor(bfloat16)":
        array: np.ndarray[Any, Any] = value.numpy()
        return array
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, ml_dtypes.bfloat16).reshape(value.shape())


def run(
    model: Any, folder: str, provider: str, feed: Mapping[str, np.ndarray[Any, Any]], wanted: Iterable[str]
) -> dict[str, np.ndarray[Any, Any]]:
    """Those of the wanted values and of the model's outputs that are tensors of numbers. Changes the model."""
    outputs = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in outputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = LEVELS["none"]
    session = open_session(model, folder, provider, options)
    names = [output.name for output in session.get_outputs() if output.type in READABLE]
    with reporting("run the model"):
        values = session.run_with_ort_values(names, {name: as_value(array) for name, array in feed.items()})
        return {name: as_array(value) for name, value in zip(names, values, strict=False)}
