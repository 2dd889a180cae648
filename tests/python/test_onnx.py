import json
import sys

import numpy as np
import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
node = onnx.helper.make_node

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(12, 64)).astype(np.float32)
W, V = RANDOM.normal(size=(2, 64, 64)).astype(np.float32) / 8
B = RANDOM.normal(size=64).astype(np.float32)
EXPECTED = {"product": X @ W, "sum": X @ W + B, "active": np.maximum(X @ W + B, 0), "y": np.maximum(X @ W + B, 0) @ V}


def save(file, nodes, weights, element=onnx.TensorProto.FLOAT, **options):
    x, y = (onnx.helper.make_tensor_value_info(name, element, [12, 64]) for name in "xy")
    constants = [onnx.numpy_helper.from_array(values, name) for name, values in weights.items()]
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(onnx.helper.make_graph(nodes, "test", [x], [y], constants), opset_imports=opsets)
    model.ir_version = 10
    file.parent.mkdir(exist_ok=True)
    onnx.save(model, file, **options)
    return file


def perceptron(folder, **options):
    nodes = [
        node("Cast", ["w"], ["wide_w"], to=onnx.TensorProto.FLOAT),
        node("MatMul", ["x", "wide_w"], ["product"]),
        node("Add", ["product", "b"], ["sum"]),
        node("Relu", ["sum"], ["active"]),
        node("Shape", ["x"], ["shape"]),
        node("Reshape", ["active", "shape"], ["reshaped"]),
        node("MatMul", ["reshaped", "v"], ["y"]),
    ]
    return save(folder / "model" / "model.onnx", nodes, {"w": W.astype(np.float64), "b": B, "v": V}, **options)


def listed(path, name, key):
    return json.loads(ks.load(path).attributes_of(name).get(key, "[]"))


def test_nodes_have_their_values_and_edges(tmp_path):
    file = perceptron(tmp_path)
    outputs = ks.trace_onnx(tmp_path / "run", file, {"x": X})
    trace = ks.load(tmp_path / "run")
    assert list(trace) == ["input:x", "product", "sum", "active", "reshaped", "y"] and list(outputs) == ["y"]
    for name, values in EXPECTED.items():
        np.testing.assert_allclose(trace[name], values, atol=1e-5)
    assert trace.attributes_of("input:x")["model"] == str(file) and trace.attributes_of("sum")["op"] == "Add"
    assert listed(tmp_path / "run", "product", "weights") == ["w=f64"]
    assert listed(tmp_path / "run", "reshaped", "inputs") == ["active"]


@pytest.mark.parametrize("optimization", ["none", "all"])
def test_external_weights_and_fusion(tmp_path, optimization):
    file = perceptron(tmp_path, save_as_external_data=True, location="weights", size_threshold=0)
    ks.trace_onnx(tmp_path / "run", file, {"x": X}, optimization=optimization)
    trace = ks.load(tmp_path / "run")
    np.testing.assert_allclose(trace["y"], EXPECTED["y"], atol=1e-5)
    assert ("FusedGemm" in [trace.attributes_of(name)["op"] for name in trace]) == (optimization == "all")


@pytest.mark.parametrize("how", ["dynamic", "QDQ", "QOperator"])
def test_a_quantised_model_shows_its_precision_and_passes(tmp_path, how):
    quantization = pytest.importorskip("onnxruntime.quantization")
    nodes = [node("MatMul", ["x", "w"], ["product"]), node("MatMul", ["product", "v"], ["y"])]
    file, narrow = save(tmp_path / "model.onnx", nodes, {"w": W, "v": V}), tmp_path / "narrow.onnx"
    if how == "dynamic":
        quantization.quantize_dynamic(file, narrow, per_channel=True)
    else:
        batches = iter([{"x": X}])
        reader = type("Reader", (), {"get_next": lambda self: next(batches, None)})()
        quantization.quantize_static(file, narrow, reader, quant_format=quantization.QuantFormat[how])
    ks.trace_onnx(tmp_path / "reference", file, {"x": X})
    ks.trace_onnx(tmp_path / "run", narrow, {"x": X})
    trace = ks.load(tmp_path / "run")
    assert {array.dtype for array in trace.values()} == {np.dtype(np.float32)}
    rounded = [item for name in list(trace)[1:] for item in listed(tmp_path / "run", name, "weights")]
    assert "w_quantized=int8" in rounded and any(item.startswith("x_") and item.endswith("=int8") for item in rounded)
    if how == "dynamic":
        assert [trace.attributes_of(name)["op"] for name in trace] == ["input", "MatMulInteger", "MatMulInteger"]
    report = ks.diff(tmp_path / "reference", tmp_path / "run")
    assert report.verdict == "ok" and len(report.tensors) >= 3, report


def test_integer_sums_are_left_out_until_they_are_scaled(tmp_path):
    nodes = [
        node("DynamicQuantizeLinear", ["x"], ["codes", "scale", "zero"]),
        node("MatMulInteger", ["codes", "w", "zero"], ["sums"]),
        node("Add", ["sums", "b"], ["biased"]),
        node("Cast", ["biased"], ["floats"], to=onnx.TensorProto.FLOAT),
        node("Mul", ["floats", "scale"], ["y"]),
    ]
    weights = {"w": np.eye(64, dtype=np.uint8), "b": np.ones(64, np.int32)}
    ks.trace_onnx(tmp_path / "run", save(tmp_path / "model.onnx", nodes, weights), {"x": X})
    trace = ks.load(tmp_path / "run")
    assert {name: trace.attributes_of(name)["op"] for name in trace} == {"input:x": "input", "y": "MatMulInteger"}


def test_packed_weights_have_their_own_width(tmp_path):
    product = node("MatMulNBits", ["x", "w", "scales"], ["y"], domain="com.microsoft", K=64, N=64, block_size=32)
    product.attribute.append(onnx.helper.make_attribute("bits", 4))
    weights = {"w": np.full((64, 2, 16), 0x99, np.uint8), "scales": np.ones((64, 2), np.float32)}
    outputs = ks.trace_onnx(tmp_path / "run", save(tmp_path / "model.onnx", [product], weights), {"x": X})
    np.testing.assert_allclose(outputs["y"], X @ np.ones((64, 64)), atol=1e-4)
    assert listed(tmp_path / "run", "y", "weights") == ["w=int4", "scales=f32"]


def test_nodes_may_come_before_their_inputs(tmp_path):
    nodes = [
        node("Relu", ["product"], ["active"]),
        node("Neg", ["active"], ["y"]),
        node("MatMul", ["x", "w"], ["product"]),
    ]
    ks.trace_onnx(tmp_path / "run", save(tmp_path / "model.onnx", nodes, {"w": W}), {"x": X})
    assert list(ks.load(tmp_path / "run")) == ["input:x", "product", "active", "y"]
    assert listed(tmp_path / "run", "active", "inputs") == ["product"]
    nodes[2].input[0] = "y"
    with pytest.raises(ks.Error, match="computed from itself"):
        ks.trace_onnx(tmp_path / "loop", save(tmp_path / "model.onnx", nodes, {"w": W}), {"x": X})


def test_bf16(tmp_path):
    x = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
    file = save(tmp_path / "model.onnx", [node("Identity", ["x"], ["y"])], {}, onnx.TensorProto.BFLOAT16)
    ks.trace_onnx(tmp_path / "run", file, {"x": x})
    assert ks.load(tmp_path / "run")["y"].tobytes() == x.tobytes()


def test_a_branch_has_what_it_takes_from_outside_as_inputs(tmp_path):
    def branch(op):
        result = onnx.helper.make_tensor_value_info(op, onnx.TensorProto.FLOAT, None)
        return onnx.helper.make_graph([node(op, ["active", "b"], [op])], op, [], [result])

    nodes = [
        node("Relu", ["x"], ["active"]),
        node("If", ["on"], ["y"], then_branch=branch("Add"), else_branch=branch("Sub")),
    ]
    with pytest.warns(RuntimeWarning, match="inside If"):
        ks.trace_onnx(tmp_path / "run", save(tmp_path / "model.onnx", nodes, {"b": B, "on": np.array(True)}), {"x": X})
    assert (listed(tmp_path / "run", "y", "inputs"), listed(tmp_path / "run", "y", "weights")) == (
        ["active"],
        ["b=f32"],
    )


def test_an_output_that_is_no_tensor_is_named(tmp_path):
    file = save(tmp_path / "model.onnx", [node("Relu", ["x"], ["y"]), node("SequenceConstruct", ["y"], ["list"])], {})
    model = onnx.load(file)
    model.graph.output.append(onnx.helper.make_tensor_sequence_value_info("list", onnx.TensorProto.FLOAT, None))
    onnx.save(model, file)
    with pytest.warns(RuntimeWarning, match="left out: list"):
        assert list(ks.trace_onnx(tmp_path / "run", file, {"x": X})) == ["y"]


def test_bad_input_leaves_an_earlier_trace(tmp_path):
    file = perceptron(tmp_path)
    ks.trace_onnx(tmp_path / "run", file, {"x": X})
    (tmp_path / "junk.onnx").write_text("not a model")
    for model, inputs, options, message in [
        (file, {}, {}, '"x" is missing'),
        (file, {"x": X, "z": X}, {}, '"z" is not one of them'),
        (file, {"x": X[:3]}, {}, "cannot run the model.*x"),
        (file, {"x": X}, {"provider": "abacus"}, 'no provider "abacus"; it has .*CPU'),
        (tmp_path / "junk.onnx", {"x": X}, {}, "cannot read .*junk.onnx"),
    ]:
        with pytest.raises(ks.Error, match=message):
            ks.trace_onnx(tmp_path / "run", model, inputs, overwrite=True, **options)
    assert len(ks.load(tmp_path / "run")) == 6


def test_the_command(tmp_path, kernelscope, monkeypatch):
    monkeypatch.setenv("KERNELSCOPE_PYTHON", sys.executable)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "onnx.py").write_text("raise SystemExit('imported from the working folder')")
    np.save(tmp_path / "x.npy", X)
    file, first, second = perceptron(tmp_path), tmp_path / "first", tmp_path / "second"
    result = kernelscope("record", first, "--onnx", file, "--input", f"x={tmp_path}/x.npy", "--names", "product,y")
    assert result.returncode == 0 and "recorded 3 tensors" in result.stderr, result.stderr
    assert (listed(first, "y", "inputs"), listed(first, "y", "weights")) == (["product"], ["b=f32", "v=f32"])
    assert kernelscope("record", second, "--onnx", file, "--input", f"x={first}").returncode == 0
    assert ks.diff(first, second, exact=True).ok
    again = kernelscope("record", second, "--onnx", file, "--input", f"x={first}")
    assert again.returncode == 2 and "add --overwrite" in again.stderr
