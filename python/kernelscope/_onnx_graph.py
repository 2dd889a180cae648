"""What feeds what in an ONNX graph, and which of its values are worth recording."""

import enum
import graphlib
import heapq
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import onnx

from ._core import Error, printable

# By ONNX's name for the element type. Wider integers are indices and shapes, which say nothing of precision.
WEIGHT_FORMATS = {
    "DOUBLE": "f64",
    "FLOAT": "f32",
    "FLOAT16": "f16",
    "BFLOAT16": "bf16",
    "FLOAT8E4M3FN": "fp8",
    "FLOAT8E4M3FNUZ": "fp8",
    "FLOAT8E5M2": "e5m2",
    "FLOAT8E5M2FNUZ": "e5m2",
    "FLOAT4E2M1": "fp4",
    "INT8": "int8",
    "UINT8": "int8",
    "INT4": "int4",
    "UINT4": "int4",
}
# They take the shape of their input, and none of its values.
SHAPE_OPERATORS = ("Shape", "Size")
QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear")
INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")
# Operators with a quantised result, and which of their inputs is its scale. The zero point follows that.
RESULT_SCALES = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), 6),
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"), 3),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool"), 3),
    "QGemm": 7,
    "QLinearConcat": 0,
}
# They pack their weights into bytes, with this many bits each unless an attribute says otherwise.
PACKING_OPERATORS = {"MatMulNBits": 4, "GatherBlockQuantized": 4, "MatMulBnb4": 4}
DEQUANTISED = ":dequantized"


class Kind(enum.IntEnum):
    """What a value depends on. A node's results have the highest kind among its inputs."""

    WEIGHTS = enum.auto()
    SHAPES = enum.auto()
    VALUES = enum.auto()


class Node(NamedTuple):
    op: str
    # Without those that only give a shape, and with those that its subgraphs take from outside.
    inputs: list[str]
    outputs: list[str]
    kind: Kind
    # Each as NAME=FORMAT: its constant inputs, and what it rounds.
    weights: list[str]
    # Codes and their sums mean nothing without their scales, and two right runs differ in them.
    holds_codes: bool


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_inputs(node: Any) -> list[str]:
    """Names that a subgraph defines itself are among them, and match nothing outside."""
    inner = [name for graph in subgraphs(node) for each in graph.node for name in all_inputs(each)]
    passed_on = [output.name for graph in subgraphs(node) for output in graph.output]
    return list(dict.fromkeys(name for name in (*node.input, *inner, *passed_on) if name))


def constants_of(graph: Any) -> dict[str, Any]:
    """With those of its subgraphs."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
        for inner in subgraphs(node):
            constants |= constants_of(inner)
    return constants


def integer_attribute(node: Any, name: str, default: int) -> int:
    return int(next((attribute.i for attribute in node.attribute if attribute.name == name), default))


def format_of(element_type: int) -> str | None:
    return WEIGHT_FORMATS.get(onnx.TensorProto.DataType.Name(element_type))


def weights_of(node: Any, constants: dict[str, Any]) -> list[str]:
    """A single number, such as an epsilon or a scale, is no weight."""
    bits = integer_attribute(node, "bits", PACKING_OPERATORS[node.op_type]) if node.op_type in PACKING_OPERATORS else 8
    weights = []
    for name in all_inputs(node):
        if name in constants and math.prod(constants[name].dims) > 1 and (form := format_of(constants[name].data_type)):
            weights.append(f"{name}={'int4' if form == 'int8' and bits < 8 else form}")
    if form := rounds_to(node, constants):
        weights.append(f"{node.output[0]}={form}")
    return weights


def rounds_to(node: Any, constants: dict[str, Any]) -> str | None:
    """The format that the node quantises its input or its result to."""
    if node.op_type in RESULT_SCALES or node.op_type.startswith("DynamicQuantize"):
        return "int8"
    if node.op_type != "QuantizeLinear":
        return None
    zero_point = constants.get(node.input[2]) if len(node.input) > 2 else None
    stated = integer_attribute(node, "output_dtype", 0) or onnx.TensorProto.UINT8
    element_type = stated if zero_point is None else zero_point.data_type
    return format_of(element_type) or onnx.TensorProto.DataType.Name(element_type).lower()


def has_quantised_result(node: Any) -> bool:
    """QGemm gives floats unless it has a scale for its result."""
    position = RESULT_SCALES.get(node.op_type)
    return position is not None and len(node.input) > position and bool(node.input[position])


def add_dequantisers(graph: Any) -> None:
    """Gives each quantised result a copy in floats, right after it, which is recorded in its place."""
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if has_quantised_result(node):
            scale = RESULT_SCALES[node.op_type]
            inputs = [node.output[0], *node.input[scale : scale + 2]]
            graph.node.insert(index + 1, onnx.helper.make_node("DequantizeLinear", inputs, [inputs[0] + DEQUANTISED]))


def in_order(nodes: list[Any]) -> Iterator[Any]:
    """Each after its inputs, and otherwise as in the file. ONNX requires that of a file, but ONNX Runtime does not, and
    its own converter to f16 puts new nodes at the end."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {index: [makers[name] for name in all_inputs(node) if name in makers] for index, node in enumerate(nodes)}
    sorter = graphlib.TopologicalSorter(needs)
    try:
        sorter.prepare()
    except graphlib.CycleError as cycle:
        raise Error(f'onnx: "{printable(nodes[cycle.args[1][0]].output[0])}" is computed from itself') from None
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        first = heapq.heappop(ready)
        sorter.done(first)
        yield nodes[first]


class IntegerArithmetic:
    """Follows a product of quantised values, node by node, up to the node that makes floats of it again."""

    def __init__(self) -> None:
        self.makers: dict[str, str] = {}
        # Scales that were measured on an input, and the sums of integer products with the operator that made each.
        self.scales: set[str] = set()
        self.sums: dict[str, str] = {}

    def operator_for(self, op_type: str, inputs: list[str], outputs: list[str]) -> str:
        """The node that makes floats of quantised values stands for the one that computed them."""
        op = next((self.sums[name] for name in inputs if name in self.sums), op_type)
        if outputs and outputs[0].endswith(DEQUANTISED):
            op = self.makers.get(outputs[0].removesuffix(DEQUANTISED), op)
        return op

    def add(self, op_type: str, op: str, varying_inputs: list[str], outputs: list[str]) -> None:
        self.makers |= dict.fromkeys(outputs, op_type)
        # A bias may be added before the scale is applied.
        if op in INTEGER_PRODUCTS and op_type in (op, "Add", "Cast"):
            self.sums[outputs[0]] = op
        if op_type == "DynamicQuantizeLinear":
            self.scales.update(outputs[1:])
        elif varying_inputs and self.scales.issuperset(varying_inputs):
            self.scales.update(outputs)

    def holds_codes(self, node: Any) -> bool:
        if node.op_type in QUANTISERS or has_quantised_result(node):
            return True
        return any(name in self.sums or name in self.scales for name in node.output)


def nodes_of(graph: Any, fed: list[str]) -> list[Node]:
    constants = {name: tensor for name, tensor in constants_of(graph).items() if name not in fed}
    kinds = dict.fromkeys(fed, Kind.VALUES)
    integers = IntegerArithmetic()
    nodes = []
    for node in in_order(list(graph.node)):
        inputs, outputs = all_inputs(node), [name for name in node.output if name]
        kind = max((kinds.get(name, Kind.WEIGHTS) for name in inputs), default=Kind.WEIGHTS)
        weights = weights_of(node, constants)
        if node.op_type in SHAPE_OPERATORS:
            inputs, kind, weights = [], min(kind, Kind.SHAPES), []
        op = integers.operator_for(node.op_type, inputs, outputs)
        integers.add(node.op_type, op, [name for name in inputs if kinds.get(name) is Kind.VALUES], outputs)
        nodes.append(Node(op, inputs, outputs, kind, weights, integers.holds_codes(node)))
        kinds |= dict.fromkeys(outputs, kind)
    return nodes
