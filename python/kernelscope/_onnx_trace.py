"""Records the results of an ONNX model's nodes, with their edges."""

import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _core, _onnx_runtime
from ._load import Path
from ._onnx_graph import DEQUANTISED, Kind, Node, add_dequantisers, nodes_of, subgraphs
from ._record import Lineage, record_now
from ._trace import trace, trace_step

Array = np.ndarray[Any, Any]
NO_SOURCE = ("", 0)
MASK, POSITIONS, TOKENS = "attention_mask", "position_ids", "input_ids"


class Origin(NamedTuple):
    """As keys, so that they keep their order and come once."""

    inputs: dict[str, None]
    weights: dict[str, None]


def is_floating(array: Array) -> bool:
    return array.dtype.kind not in "biu"


def is_worth_recording(node: Node, array: Array) -> bool:
    """Leaves out shapes, masks, the codes of quantised tensors and their scales. A table of positions is kept."""
    if not is_floating(array):
        return node.kind is Kind.VALUES and array.dtype.itemsize >= 4
    return array.size > 1 or (node.kind is Kind.VALUES and array.ndim > 1)


def with_tokens(lineage: Lineage, feed: Mapping[str, Array], array: Array) -> Lineage:
    """Adds the mask and the positions, for an array that starts with the batch and the tokens."""
    shape = feed[TOKENS].shape if TOKENS in feed else ()
    if len(shape) != 2 or array.shape[:2] != shape or (array.ndim == 2 and is_floating(array)):
        return lineage
    mask, positions = (f"input:{name}" if name in feed and feed[name].ndim == 2 else "" for name in (MASK, POSITIONS))
    return lineage._replace(mask=mask, positions=positions)


def checked_feed(graph: Any, inputs: Mapping[str, object]) -> dict[str, Array]:
    """A tensor comes after the mask and the positions that it names."""
    declared = [each.name for each in graph.input]
    optional = {tensor.name for tensor in graph.initializer}
    needed = [name for name in declared if name not in optional]
    problems = [f'"{name}" is missing' for name in needed if name not in inputs]
    problems += [f'"{name}" is not one of them' for name in inputs if name not in declared]
    if problems:
        raise _core.Error(_core.printable(f"onnx: the model's inputs are {', '.join(needed)}; {problems[0]}"))
    order = dict.fromkeys(name for name in (MASK, POSITIONS, *declared) if name in inputs)
    return {name: np.asarray(inputs[name]) for name in order}


def record_inputs(feed: Mapping[str, Array], model_path: str) -> None:
    for index, (name, array) in enumerate(feed.items()):
        lineage = Lineage("input", model=model_path if index == 0 else "")
        if name != MASK:
            lineage = with_tokens(lineage, feed, array)
        record_now(f"input:{name}", array, NO_SOURCE, lineage=lineage)


def origin_of(node: Node, origins: Mapping[str, Origin]) -> Origin:
    """The recorded tensors that lead to the node, and the weights on the way from them."""
    known = [origins[name] for name in node.inputs if name in origins]
    inputs = {name: None for origin in known for name in origin.inputs}
    weights = {name: None for origin in known for name in origin.weights}
    return Origin(inputs, weights | dict.fromkeys(node.weights))


def record_nodes(
    nodes: list[Node], feed: Mapping[str, Array], results: Mapping[str, Array], outputs: list[str], uses_tf32: bool
) -> None:
    origins = {name: Origin({f"input:{name}": None}, {}) for name in feed}
    for node in nodes:
        origin = origin_of(node, origins)
        for name in node.outputs:
            origins[name] = origin
            array = results.get(name)
            if array is None or not (name in outputs or is_worth_recording(node, array)):
                continue
            lineage = Lineage(node.op, [(each, 0) for each in origin.inputs], list(origin.weights))
            precision = "tf32" if uses_tf32 and array.dtype == np.float32 else ""
            record_now(name, array, NO_SOURCE, None, None, precision, with_tokens(lineage, feed, array))
            origins[name] = origins[name.removesuffix(DEQUANTISED)] = Origin({name: None}, {})


def results_to_fetch(nodes: list[Node], globs: str) -> list[str]:
    computed = (node for node in nodes if node.kind > Kind.WEIGHTS and not node.holds_codes)
    return [name for node in computed for name in node.outputs if _core.matches_globs(globs, name)]


def gaps_in_trace(graph: Any, unread_outputs: list[str]) -> Iterator[str]:
    if closed := sorted({node.op_type for node in graph.node if any(subgraphs(node))}):
        yield f"the nodes inside {' and '.join(closed)} are not recorded, only their final results"
    if unread_outputs:
        yield f"outputs of a type that cannot be read are left out: {', '.join(unread_outputs)}"


def trace_onnx(
    path: Path, model_path: str, inputs: Mapping[str, object], provider: str, optimization: str, overwrite: bool
) -> dict[str, Array]:
    provider = _onnx_runtime.provider_named(provider)
    if optimization not in _onnx_runtime.LEVELS:
        raise ValueError(f"optimization is {optimization!r}; expected one of {', '.join(_onnx_runtime.LEVELS)}")
    model, graph_path = _onnx_runtime.load(model_path), model_path
    feed = checked_feed(model.graph, inputs)
    with tempfile.TemporaryDirectory(prefix="kernelscope-") as scratch:
        if optimization != "none":
            graph_path = _onnx_runtime.optimised(model_path, provider, optimization, scratch)
            model = _onnx_runtime.load(graph_path)
        outputs = [output.name for output in model.graph.output]
        add_dequantisers(model.graph)
        nodes = nodes_of(model.graph, list(feed))
        globs = os.environ.get("KERNELSCOPE_NAMES", "")
        results = _onnx_runtime.run(model, os.path.dirname(graph_path), provider, feed, results_to_fetch(nodes, globs))

    # The trace comes last, so that a model that does not run leaves an earlier one as it was.
    with trace(path, overwrite=overwrite):
        trace_step()
        record_inputs(feed, model_path)
        chosen = {name: array for name, array in results.items() if _core.matches_globs(globs, name)}
        record_nodes(nodes, feed, chosen, outputs, uses_tf32=provider == "CUDAExecutionProvider")
    for text in gaps_in_trace(model.graph, [name for name in outputs if name not in results]):
        warnings.warn(_core.printable(text), RuntimeWarning, stacklevel=3)
    return {name: results[name] for name in outputs if name in results}
