import json
import resource

import numpy as np
import pytest
import safetensors.numpy

torch = pytest.importorskip("torch")


@pytest.fixture
def put(tmp_path):
    """Saves in the format of the path's extension; by default one small tensor."""

    def save(relative, content=None):
        path = tmp_path / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        elif path.suffix == ".npy":
            np.save(path, np.ones(2))
        elif path.suffix == ".safetensors":
            safetensors.numpy.save_file({name: np.ones(2) for name in content}, path)
        else:
            torch.save(torch.ones(2) if content is None else content, path)

    return save


def ranked(loaded):
    return [(tensor.rank, tensor.name) for tensor in loaded.tensors]


def marked(loaded):
    return [tensor.name for tensor in loaded.tensors if "not_compared" in tensor.attributes]


def test_names_come_from_paths(tmp_path, put, load):
    for path in ("layer10.npy", "layer2.npy", "head/norm.pt", "x.npy", "x.pt", ".hidden.npy", "lora_rank8.npy"):
        put(path)
    put("more.safetensors", ["b", "a"])
    put("README.md", "1 2 3")
    put("ids.3", "1 2 3")
    put("notes.txt", "Run on Tuesday")
    (tmp_path / "latest").symlink_to("head")
    (tmp_path / "head/up").symlink_to("..")
    loaded = load(tmp_path)
    assert loaded.names == [
        "head/norm",
        "ids.3",
        "layer2",
        "layer10",
        "lora_rank8",
        "more.a",
        "more.b",
        "x.npy",
        "x.pt",
    ]
    assert (loaded.format, loaded.ordered) == ("folder", False)
    assert len(loaded.warnings) == 1
    assert 'left out 1 file: "notes.txt"' in loaded.warnings[0]


def test_one_damaged_file_stops_the_folder(tmp_path, put, refusal):
    assert "empty" in refusal(tmp_path)
    put("a.npy")
    for name, content in (("b.npy", ""), ("b.pt", "<html>404</html>"), ("b.txt", "1 2 3\n4 5\n")):
        put(name, content)
        assert f"/{name}: " in refusal(tmp_path)
        (tmp_path / name).unlink()
    (tmp_path / "gone.npy").symlink_to("nowhere")
    assert "gone.npy: cannot open" in refusal(tmp_path)


def test_shards(tmp_path, put, load, refusal):
    index = tmp_path / "model.safetensors.index.json"
    put("one.safetensors", ["w10"])
    put("two.safetensors", ["w2"])
    index.write_text(json.dumps({"weight_map": {"w10": "one.safetensors", "w2": "two.safetensors"}}))
    assert load(index).names == load(tmp_path).names == ["w2", "w10"]
    for shard, words in (("two.safetensors", 'lacks "w10"'), ("../x", "outside"), (index.name, "an index too")):
        index.write_text(json.dumps({"weight_map": {"w10": shard}}))
        assert words in refusal(index)


@pytest.mark.parametrize(
    ("index", "shard"),
    [
        ("pytorch_model.bin.index.json", "pytorch_model-00001-of-00001.bin"),
        ("model.safetensors.index.json", "model-00001-of-00001.safetensors"),
        ("tf_model.h5.index.json", "tf_model-00001-of-00001.h5"),
    ],
)
def test_a_leftover_index_does_not_hide_the_weights(tmp_path, put, load, refusal, index, shard):
    put(index, json.dumps({"weight_map": {"w": shard}}))
    assert shard in refusal(tmp_path)
    put("model.safetensors", ["w"])
    loaded = load(tmp_path)
    assert loaded.names == ["w"]
    assert f'left out 1 file: "{index}"' in loaded.warnings[0]


def test_an_index_that_lacks_some_of_its_shards_is_not_left_over(tmp_path, put, refusal):
    put("model.safetensors.index.json", json.dumps({"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}}))
    put("a.safetensors", ["a"])
    assert 'shard "b.safetensors": cannot open' in refusal(tmp_path)


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("rank{}/x.npy", "x"),
        ("out/rank_{}/x.pt", "out/x"),
        ("x_rank{}.npy", "x"),
        ("rank{}.x.npy", "x"),
        ("x/rank{}.npy", "x"),
        ("rank{}.npy", "tensor"),
    ],
)
def test_ranks_leave_the_name(tmp_path, put, load, pattern, name):
    for rank in (10, 0, 2):
        put(pattern.format(rank))
    assert ranked(load(tmp_path)) == [(0, name), (2, name), (10, name)]


def test_one_file_a_rank_keeps_its_names_and_order(tmp_path, put, load):
    for rank in (0, 1):
        put(f"rank{rank}/dump.pt", {"q": torch.ones(1), "k": torch.ones(1)})
    loaded = load(tmp_path)
    assert (loaded.ordered, ranked(loaded)) == (True, [(0, "q"), (0, "k"), (1, "q"), (1, "k")])


def test_sglang_dumper(tmp_path, put, load, refusal):
    wrapped = {"value": torch.ones(2), "meta": {"positions": torch.ones(1)}}
    put("run/step=0___rank=0___dump_index=9___name=q___layer_id=3.pt", wrapped)
    put("run/step=0___rank=0___dump_index=10___name=non_intrusive__model.layers.3.mlp.output___layer_id=3.pt", wrapped)
    put("run/name=q___layer_id=3___dump_index=11___rank=0___forward_pass_id=1.pt")
    put("run/step=0___rank=1___dump_index=1___name=_kv____phase=a=b.pt", {"value": [torch.ones(1)], "meta": {}})
    loaded = load(tmp_path)
    assert ranked(loaded) == [(0, "layers.3.q"), (0, "model.layers.3.mlp.output"), (0, "layers.3.q#2"), (1, "_kv_.0")]
    assert [tensor.attributes["step"] for tensor in loaded.tensors] == ["0", "0", "1", "0"]
    assert (loaded.format, loaded.ordered) == ("sglang", True)
    put("rerun/step=0___rank=0___dump_index=1___name=q.pt")
    assert "more than one run" in refusal(tmp_path)


def test_sglang_hooks(tmp_path, put, load):
    content = {"model.norm": [torch.ones(1), torch.ones(1)], "lm_head": torch.ones(1)}
    for path in (
        "TP0_PP0_Rank0_pid9/Pass00000.pt",
        "TP0_PP0_Rank0_pid9/Pass00001.pt",
        "TP0_PP1_Rank2_pid8/Pass00000.pt",
    ):
        put(path, content)
    names = ["model.norm.0", "model.norm.1", "lm_head"]
    assert ranked(load(tmp_path)) == [(0, n) for n in names] + [(0, n + "#2") for n in names] + [(2, n) for n in names]
    assert [tensor.attributes["step"] for tensor in load(tmp_path / "TP0_PP0_Rank0_pid9").tensors] == list("000111")


def test_sglang_hooks_mark_a_module_whose_names_come_in_one_run(tmp_path, put, load):
    turned, own = torch.ones(2), torch.zeros(2)
    names = ["layers.0.q", "layers.0.turn", "layers.1.turn", "layers.0.o", "layers.1.q", "layers.1.o"]
    put("Pass00000.pt", {name: turned if "turn" in name else own for name in names})
    for path in (tmp_path, tmp_path / "Pass00000.pt"):
        assert marked(load(path)) == ["layers.0.turn", "layers.1.turn"]


def test_arguments_that_hold_leftovers_are_marked(tmp_path, put, load):
    for side in ("input", "output"):
        for name in ("x", "out", "workspace"):
            put(f"trt/rank0/1.Attention-{side}.{name}.pt")
    names = ["input.out", "input.workspace", "input_after.workspace"]
    assert marked(load(tmp_path / "trt")) == [f"1.Attention-{name}" for name in names]

    call = "flashinfer/20260101_120000_001_pid7_norm_call0001"
    put(f"{call}/inputs.pt", dict.fromkeys(["arg_0", "arg_2", "kwarg_layout", "kwarg_float_workspace"], torch.ones(1)))
    put(f"{call}/metadata.jsonl", json.dumps({"function_signature": "(x: dict[str, int], mode='a,b', out=None)"}))
    names = ["arg_2", "kwarg_float_workspace"]
    assert marked(load(tmp_path / "flashinfer")) == [f"norm_call0001.inputs.{name}" for name in names]


def test_tensorrt_llm(tmp_path, put, load):
    in_order = {
        "1.Model-input.ids": "1.Model-input.ids",
        "1.Model-2.Linear-input.x": "1.Model-2.Linear-input.x",
        "1.Model-2.Linear-output.lora": "1.Model-2.Linear-output",
        "1.Model-2.Linear-output.x": "1.Model-2.Linear-input_after.x",
        "1.Model-10.Norm-output.2": "1.Model-10.Norm-output.2",
        "1.Model-10.Norm-output.10": "1.Model-10.Norm-output.10",
        "1.Model-output.1": "1.Model-output",
        "2.Head-input.x": "2.Head-input.x",
    }
    for stem in in_order:
        put(f"rank3/{stem}.pt")
    loaded = load(tmp_path)
    assert (loaded.format, loaded.ordered) == ("tensorrt-llm", True)
    assert ranked(loaded) == [(3, name) for name in in_order.values()]


def test_flashinfer(tmp_path, put, load):
    put("session.jsonl", "{}")
    put("20260101_235959_999_pid7_Wrapper.run_call0001/outputs.safetensors", ["result"])
    put("20260101_235959_999_pid7_Wrapper.run_call0001/inputs.safetensors", ["arg_0"])
    for call in ("20260102_000000_001_pid7_rope_call0001", "20260102_000000_002_pid7_add_call0001"):
        for flush in (2, 1):
            put(f"{call}/graph_flushes/flush_000{flush}/outputs.pt", {"result": torch.ones(1)})
    loaded = load(tmp_path)
    replays = [f"{name}_call0001.flush_000{flush}.outputs.result" for flush in (1, 2) for name in ("rope", "add")]
    assert loaded.names == ["Wrapper.run_call0001.inputs.arg_0", "Wrapper.run_call0001.outputs.result", *replays]
    assert (loaded.format, loaded.ordered, loaded.warnings) == ("flashinfer", True, [])
    put("20260101_000000_000_pid12_add_call0001/inputs.pt", {"arg_0": torch.ones(1)})
    loaded = load(tmp_path)
    assert ranked(loaded)[-1] == (1, "add_call0001.inputs.arg_0")
    assert "records no ranks" in loaded.warnings[0]


def test_flashinfer_without_process_ids(tmp_path, put, load):
    put("20260101_120000_001_rope_call0001/inputs.safetensors", ["arg_0"])
    put("20260101_120000_002_add_call0001/inputs.safetensors", ["arg_0"])
    loaded = load(tmp_path)
    assert (loaded.format, loaded.names) == ("flashinfer", ["rope_call0001.inputs.arg_0", "add_call0001.inputs.arg_0"])


def test_more_files_than_descriptors_or_mappings(tmp_path, probe):
    """Linux allows 65,530 mappings. The probe holds every tensor at once, and each file is over a page."""
    count = 66_000
    for number in range(count):
        # File systems limit the links to one file.
        if number % 1000 == 0:
            np.save(first := tmp_path / f"{number}.npy", np.full(1, number))
            first.write_bytes(first.read_bytes().replace(b"\x76\0{", b"\x76\x10{" + b" " * 4096))
        else:
            (tmp_path / f"{number}.npy").hardlink_to(first)
    done = probe(tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    assert done.returncode == 0, done.stderr
    codes = [tensor["codes"][0] for tensor in json.loads(done.stdout)["tensors"]]
    assert codes == [number // 1000 * 1000 for number in range(count)]
