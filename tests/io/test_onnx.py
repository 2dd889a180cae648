import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
helper, from_array, Tensor = onnx.helper, onnx.numpy_helper.from_array, onnx.TensorProto

UNREAD_TYPES = {"UNDEFINED", "STRING", "INT2", "UINT2"}
WEIGHTS = {name: np.arange(12, dtype="f4").reshape(3, 4) + shift for shift, name in enumerate(["z", "a", "m"])}


def model_of(nodes, initializers, **more):
    return helper.make_model(helper.make_graph(nodes, "graph", [], [], initializers, **more))


def chain():
    """The initializers are not listed in the order of their use."""
    nodes = [helper.make_node("Add", ["x", name], [f"after_{name}"]) for name in WEIGHTS]
    return model_of(nodes, [from_array(WEIGHTS[name], name) for name in sorted(WEIGHTS)])


@pytest.mark.parametrize("raw", [True, False])
def test_every_type_has_the_values_that_onnx_gives(tmp_path, load, assert_same, raw):
    tensors = []
    for name in sorted(set(Tensor.DataType.keys()) - UNREAD_TYPES):
        number = Tensor.DataType.Value(name)
        values = np.arange(-7, 8) * (1 + 2j if "COMPLEX" in name else 1)
        values = (2.0**values if "E8M0" in name else values).astype(helper.tensor_dtype_to_np_dtype(number))
        tensors.append(
            from_array(values.reshape(3, 5), name) if raw else helper.make_tensor(name, number, [3, 5], values)
        )
    onnx.save(model_of([], tensors), tmp_path / "x.onnx")
    loaded = load(tmp_path / "x.onnx")
    assert_same(loaded.arrays, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors})
    assert (loaded.format, loaded.warnings) == ("onnx", [])


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 300)])
@pytest.mark.parametrize("name", ["logits", None])
def test_a_tensor_file(tmp_path, load, assert_same, shape, name):
    array = np.random.default_rng(0).random(shape)
    onnx.save_tensor(from_array(array, name), tmp_path / "output_0.pb")
    assert_same(load(tmp_path / "output_0.pb").arrays, {name or "output_0": array})


def test_a_sequence_file(tmp_path, load, assert_same):
    (tmp_path / "x.pb").write_bytes(onnx.numpy_helper.from_list(list(WEIGHTS.values()), "list").SerializeToString())
    assert_same(load(tmp_path / "x.pb").arrays, dict(zip("012", WEIGHTS.values(), strict=True)))


def test_weights_come_in_the_order_of_their_use(tmp_path, load):
    onnx.save(chain(), tmp_path / "x.onnx")
    loaded = load(tmp_path / "x.onnx")
    assert (loaded.ordered, loaded.names) == (True, list(WEIGHTS))


def test_constants_branches_and_functions(tmp_path, load):
    one = np.ones(1, "f4")
    branch = helper.make_graph([], "branch", [], [], [from_array(one, "inner")])
    nodes = [
        helper.make_node("Constant", [], ["constant"], value=from_array(one)),
        helper.make_node("ConstantOfShape", ["shape"], ["filled"], value=from_array(one)),
        helper.make_node("If", ["test"], ["chosen"], then_branch=branch, else_branch=branch),
        helper.make_node("Constant", [], ["listed"], value_floats=[1.0, 2.0]),
    ]
    sparse = helper.make_sparse_tensor(from_array(one, "sparse"), from_array(np.zeros(1, "i8")), [4])
    model = model_of(nodes, [from_array(np.array(["word"]), "words")], sparse_initializer=[sparse])
    default = helper.make_attribute("scale", from_array(one))
    model.functions.append(helper.make_function("own", "f", [], [], nodes[:1], [], attribute_protos=[default]))
    onnx.save(model, tmp_path / "x.onnx")
    loaded = load(tmp_path / "x.onnx")
    assert sorted(loaded.names) == ["constant", "constant#2", "f.scale", "filled.value", "inner", "inner#2"]
    assert all(f'"{name}" (' in loaded.warnings[0] for name in ("listed", "words", "sparse"))


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data(tmp_path, load, refusal, assert_same, one_file):
    path, data = tmp_path / "x.onnx", tmp_path / "m"
    options = {"all_tensors_to_one_file": one_file, "location": data.name, "size_threshold": 0}
    onnx.save(chain(), path, save_as_external_data=True, **options)
    for loaded in (load(path), load(tmp_path)):
        assert_same(loaded.arrays, WEIGHTS)
        assert loaded.warnings == []
    data.write_bytes(data.read_bytes() + bytes(5))
    assert "5 bytes belong to no tensor" in load(path).warnings[0]
    data.write_bytes(data.read_bytes()[:-6])
    assert 'data file "m": truncated' in refusal(path)
    data.unlink()
    assert 'data file "m": cannot open' in refusal(path)


def test_external_data_stays_inside_the_folder(tmp_path, load, refusal):
    for folder in ("model", "blobs"):
        (tmp_path / folder).mkdir()
    np.ones(2, "f4").tofile(data := tmp_path / "blobs/data")
    (tmp_path / "model/link").symlink_to(data)
    path = tmp_path / "model/x.onnx"
    for location in (str(data), "../blobs/data", "link"):
        tensor = Tensor(name="w", dims=[2], data_type=Tensor.FLOAT, data_location=Tensor.EXTERNAL)
        tensor.external_data.add(key="location", value=location)
        path.write_bytes(model_of([], [tensor]).SerializeToString())
        assert "outside the folder" in refusal(path)
    # As in Hugging Face's cache, where the model is a link too.
    path.symlink_to(path.rename(tmp_path / "blobs/model"))
    assert load(path).arrays["w"].tolist() == [1, 1]


def test_values_must_fill_the_shape(tmp_path, load, refusal):
    path = tmp_path / "x.pb"
    for values in ({"raw_data": bytes(8)}, {"float_data": [1, 2]}, {"float_data": [1] * 4}, {"name": "x"}):
        onnx.save_tensor(Tensor(dims=[3], data_type=Tensor.FLOAT, **values), path)
        assert "needs 12 bytes" in refusal(path)
    onnx.save_tensor(Tensor(dims=[1], data_type=Tensor.FLOAT, raw_data=bytes(4), float_data=[1, 2]), path)
    assert "8 bytes belong to no tensor" in load(path).warnings[0]


def test_a_cut_file_is_refused(tmp_path, refusal):
    for name, message in (("x.onnx", chain()), ("x.pb", from_array(WEIGHTS["a"], "a"))):
        data = message.SerializeToString()
        for size in (1, 7, len(data) // 2, len(data) - 1):
            (tmp_path / name).write_bytes(data[:size])
            assert "truncated" in refusal(tmp_path / name), size


def test_the_depth_of_graphs_is_limited(tmp_path, refusal):
    model = chain()
    graph = model.graph
    for _ in range(65):
        graph = graph.node.add().attribute.add().g
        graph.name = "branch"
    (tmp_path / "x.onnx").write_bytes(model.SerializeToString())
    assert "limit of 64 levels" in refusal(tmp_path / "x.onnx")
