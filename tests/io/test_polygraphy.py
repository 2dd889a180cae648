import json

import numpy as np
import pytest

comparator = pytest.importorskip("polygraphy.comparator")
command = pytest.importorskip("polygraphy.tools._main")
polygraphy_json = pytest.importorskip("polygraphy.json")

ONNX_RUNTIME, TENSORRT = "onnxrt-runner-N0-01/01/26-12:00:00", "trt-runner-N0-01/01/26-12:05:00"


def outputs(seed=0):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(size=(16, 64)).astype("f4") for name in ("stem", "body", "head")}


def save(path, runners):
    results = comparator.RunResults()
    for runner, iterations in runners.items():
        results.add(iterations, runner_name=runner)
    results.save(str(path))
    return path


def test_names_dtypes_and_order(tmp_path, load, assert_same):
    names = ["values", "array", "outputs", 'a "b"\\', "/layer.0/é:0", "lst"]
    kinds = ["f2", "?", "u1", "i8", ">f4", "c8"]
    arrays = {name: np.arange(size).astype(kind) for size, (name, kind) in enumerate(zip(names, kinds, strict=True))}
    path = save(tmp_path / "x.json", {TENSORRT: [arrays]})
    saved = path.read_text()
    for text in (saved, "\ufeff" + saved.replace("\n", "\r\n"), json.dumps(json.loads(saved))):
        path.write_text(text, "utf-8")
        loaded = load(path)
        assert_same(loaded.arrays, arrays)
        assert (loaded.format, loaded.ordered, loaded.names, loaded.warnings) == ("polygraphy", True, names, [])


def test_pytorch_tensors(tmp_path, load, assert_same):
    torch = pytest.importorskip("torch")
    tensors = {name: torch.from_numpy(array).T for name, array in outputs().items()}
    loaded = load(save(tmp_path / "x.json", {TENSORRT: [tensors]}))
    assert_same(loaded.arrays, {name: array.T for name, array in outputs().items()})


def test_one_runner_of_several_is_chosen_by_name(tmp_path, load, probe, kernelscope):
    wrong = outputs()
    wrong["body"][12:] = 0
    path = save(tmp_path / "x.json", {ONNX_RUNTIME: [outputs(1), outputs()], TENSORRT: [outputs(1), wrong]})
    both = load(path)
    assert len(both.tensors) == 12
    assert f"{path}:onnxrt-runner-N0" in both.warnings[0]
    assert b"none of its runners" in probe(f"{path}:tf").stderr
    report = json.loads(kernelscope("diff", f"{path}:onnx", f"{path}:trt", "--json").stdout)
    assert (report["first_fault"]["name"], len(report["tensors"])) == ("body#2", 6)


def test_what_the_command_saves(tmp_path, monkeypatch, load, assert_same):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    monkeypatch.chdir(tmp_path)
    for ending in (".json", ""):
        saving = ["--save-inputs", f"in{ending}", "--save-outputs", f"out{ending}"]
        assert command.main(["run", "m.onnx", "--onnxrt", "--iterations", "2", *saving]) == 0
        first, second = (feed["x"] for feed in polygraphy_json.load_json(str(tmp_path / "in.json")))
        assert_same(load(tmp_path / f"in{ending}").arrays, {"x": first, "x#2": second})
        loaded = load(tmp_path / f"out{ending}")
        assert_same(loaded.arrays, {"y": -first, "y#2": -second})
        assert ([tensor.attributes["step"] for tensor in loaded.tensors], loaded.warnings) == (["0", "1"], [])


def test_damaged_results_are_refused(tmp_path, refusal):
    text = (path := save(tmp_path / "x.json", {TENSORRT: [outputs()]})).read_text()
    start = text.index("k05VTVBZ")
    for damaged, words in [
        (text[: len(text) // 2], "truncated"),
        (text[:-1], "invalid JSON"),
        (text + text, "invalid JSON"),
        (text[: start + 400] + text[start + 404 :], "truncated"),
        (text[: start + 400] + "?" + text[start + 401 :], "not in base64"),
    ]:
        path.write_text(damaged)
        assert words in refusal(path)


def test_only_the_json_around_the_tensors_is_limited(tmp_path, load, refusal):
    size = 76_000_000
    path = save(tmp_path / "x.json", {TENSORRT: [{"x": np.zeros(size, "u1")}]})
    assert path.stat().st_size > 10**8
    assert load(path).tensors[0].shape == [size]
    with open(save(path, {TENSORRT: [outputs()]}), "r+b") as file:
        file.truncate(10**8 + 10**5)
    assert "limited to 100000000 bytes" in refusal(path)
