"""Write small, valid files for the fuzzers to start from, with the real libraries: make_seeds.py OUT."""

import argparse
import io
import json
import pickle
import sys
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import gguf
import ml_dtypes
import numpy as np
import onnx
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from polygraphy.comparator import RunResults
from polygraphy.json import to_json
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

QUANTS = [kind.name for kind, (values, _) in gguf.GGML_QUANT_SIZES.items() if values > 1]
TEXTS = [
    "1.5e-3 -2\nnan inf\n",
    "# note\nTitle;;\nq;k\n1.234,5;-0,25\n;;\n3;4\r\n",
    ',0,1\n0,"1,234.5",0x1.8p1\n1,TRUE,1.#INF\n',
    "0: 1.5\n1: 18446744073709551615\n",
    "1,05\n-2,5\n",
    "1\t#N/A\n\u22122\t1\u00a0000 # end\n",
]
TRACE = {
    "format": "1",
    "status": "stopped",
    "lost": "2",
    "notes": '["n"]',
    "tensors": json.dumps(
        {
            "a": {"step": 1, "axes": ["x", ""], "valid_rows": 1},
            "s": {"holds": "summary", "dtype": "f16", "shape": [3]},
            "p": {"holds": "packed", "dtype": "i4", "shape": [3]},
        }
    ),
}
FOLDERS = [
    ["step=0___rank=1___dump_index=2___name=non_intrusive__x___layer_id=3.pt", "forward_pass_id=1___name=y.pt"],
    ["TP0_PP0_Rank0_pid12/Pass00001.pt", "TP1_PP0_Rank1_pid13/Pass00001.pt"],
    ["rank0/1.A-2.B-input.x.pt", "rank0/1.A-2.B-output.x.pt", "rank0/1.A-2.B-output.1.pt"],
    ["20260101_120000_123_pid7_f_call0001/inputs.pt", "2_1_3_pid8_f_call2/graph_flushes/flush_0001/outputs.pt"],
    ["rank0/x.npy", "x_rank-1.pt", "m-00001-of-00001.gguf", "m.safetensors.index.json", "x.bin", "x.txt"],
    ["a/.metadata", "b/__1.metadata", "shard-00001-model-00001-of-00002.safetensors"],
    ["0000000000.json", "0000000001.json"],
]


def written(save: Callable[..., None], *arguments: Any, **options: Any) -> bytes:
    save(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def torch_objects() -> Iterator[Any]:
    base = torch.arange(6.0).reshape(2, 3)
    z = torch.complex(base, base)
    tagged = base.clone()
    tagged.note = 1
    yield {"t": base.T, 3: [base[1], None, 2**70, 1.5], (1, "k"): base.shape}
    yield (z.conj(), z.clone().conj().imag, tagged)
    yield torch.nn.Linear(2, 1)
    yield {"array": np.eye(2).T, "args": argparse.Namespace(x=base), "sparse": base.to_sparse()}
    yield [torch.arange(4, dtype=torch.uint8).view(kind) for kind in (torch.float4_e2m1fn_x2, torch.float8_e5m2)]


def gguf_file(folder: Path, name: str) -> bytes:
    writer = gguf.GGUFWriter(path := folder / "seed.gguf", "llama")
    writer.add_custom_alignment(8)
    writer.add_float32("f", 1.5)
    writer.add_array("nested", [["a"], ["b"]])
    writer.add_tensor("plain", np.ones((2, 1), "f2"))
    kind = gguf.GGMLQuantizationType[name]
    writer.add_tensor(name, np.ones((1, gguf.GGML_QUANT_SIZES[kind][1]), "u1"), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    data = path.read_bytes()
    path.unlink()
    return data


def shards() -> list[Any]:
    """What each of two ranks holds of one DTensor."""
    held = []
    for rank in range(2):
        torch.distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=2)
        held.append({"w": DTensor.from_local(torch.ones(2, 3), init_device_mesh("cpu", (2,)), [Shard(1)])})
        torch.distributed.destroy_process_group()
    return held


def save_checkpoints(folder: Path) -> None:
    """Their data files lie among the seeds, where the target looks for them."""
    warnings.filterwarnings("ignore", "torch.distributed is disabled")
    state = {"a": {"w": torch.ones(2, 3), "b": torch.tensor(1)}, "array": np.ones(2)}
    for form in SerializationFormat:
        writer = dcp.FileSystemWriter(folder / form.value, serialization_format=form)
        dcp.save(state, storage_writer=writer, no_dist=True)
        metadata = dcp.FileSystemReader(folder / form.value).read_metadata()
        for stored in metadata.storage_data.values():
            stored.relative_path = f"{form.value}/{stored.relative_path}"
        (folder / f"{form.value}.metadata").write_bytes(pickle.dumps(metadata))


def onnx_tensors() -> list[onnx.TensorProto]:
    """The last has its values in the first seed."""
    kinds = ["FLOAT", "COMPLEX128", "INT64", "BFLOAT16", "INT4", "FLOAT6E2M3"]
    tensors = [onnx.helper.make_tensor(k, onnx.TensorProto.DataType.Value(k), [1, 3], [1, 2, 3]) for k in kinds]
    external = onnx.numpy_helper.from_array(np.ones(2, "f2"), "external")
    onnx.external_data_helper.set_external_data(external, "0", offset=2, length=4)
    external.ClearField("raw_data")
    return [*tensors, onnx.numpy_helper.from_array(np.ones((2, 1), "i2"), "raw"), external]


def onnx_model(tensor: onnx.TensorProto) -> onnx.ModelProto:
    constant = onnx.helper.make_node("Constant", [], ["c"], value=tensor)
    branch = onnx.helper.make_graph([constant], "branch", [], [])
    node = onnx.helper.make_node("If", [tensor.name], ["y"], then_branch=branch)
    function = onnx.helper.make_function("own", "f", [], [], [constant], [])
    return onnx.helper.make_model(onnx.helper.make_graph([node], "g", [], [], [tensor]), functions=[function])


def polygraphy_files() -> list[str]:
    results = RunResults()
    results.add([{"y": np.ones(2)}] * 2, runner_name="onnxrt-runner-N0-01/01/26-12:00:00")
    results.add([{"y": torch.ones(2)}], runner_name="custom")
    return [to_json(results), to_json([{"x": np.ones(3, "u1")}])]


def dump_logs():
    def call(path, depth):
        inputs = {"args": [{"value": f"./{path}_inputs_args_0.safetensors"}]}
        children = [call(f"{path}.layers.{number}", depth - 1) for number in (0, 3) if depth]
        return {"module_path": path, "inputs": inputs, "children": children}

    signature = "(x: dict[str, int], /, mode='a,b', out=None, *, lse=None) -> None"
    return [call("Model", 2), {"dump_dir": "dumps/rmsnorm_call0001", "function_signature": signature}]


def main(out: Path) -> None:
    out.mkdir(parents=True)
    seeds = defaultdict(list)
    x = np.arange(6).reshape(2, 3)

    for kind in (torch.float32, torch.bool, torch.complex64, torch.float4_e2m1fn_x2):
        tensors = {"b": torch.zeros(2, 8, dtype=torch.uint8).view(kind), "a": torch.zeros(0)}
        seeds["safetensors"].append(safetensors.torch.save(tensors, {"kernelscope.order": '["b", "a"]'}))

    tensors = {"a": torch.ones(2, 1), "s": torch.ones(8, dtype=torch.float64), "p": torch.ones(2, dtype=torch.uint8)}
    seeds["safetensors"].append(safetensors.torch.save(tensors, {f"kernelscope.{k}": v for k, v in TRACE.items()}))

    for array in (x.astype("<f4"), x.astype(">c16").T, x.astype(ml_dtypes.int4), x.astype(ml_dtypes.bfloat16)):
        seeds["npy"] += [written(np.lib.format.write_array, array, version) for version in ((1, 0), (2, 0))]
    seeds["zip"] += [written(save, a=x, b=x.T, s=np.array("s")) for save in (np.savez, np.savez_compressed)]
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 64):
        seeds["zip"].append(written(np.savez, a=x, b=x))

    for content in torch_objects():
        for protocol in (1, 2, 5):
            for target, zipped in (("zip", True), ("pickle", False)):
                options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
                torch.save(content, buffer := io.BytesIO(), **options)
                seeds[target].append(buffer.getvalue())

    for target, zipped in (("zip", True), ("pickle", False)):
        buffer = io.BytesIO()
        for content in shards():
            torch.save(content, buffer, _use_new_zipfile_serialization=zipped)
        seeds[target].append(buffer.getvalue())
    seeds["npy"].append(written(np.save, x) * 2)
    np.savez(buffer := io.BytesIO(), a=x)
    np.savez(buffer, a=x)
    seeds["zip"].append(buffer.getvalue())
    offsets = {"DCP_SHARDING_INFO": '{"a": {"saved_offsets": [2, 0]}}'}
    seeds["safetensors"].append(safetensors.torch.save({"a": torch.ones(2, 1)}, offsets))

    save_checkpoints(out / "checkpoint")
    messages = [*onnx_tensors(), onnx.numpy_helper.from_list([x, x])]
    seeds["onnx_tensor"] = [message.SerializeToString() for message in messages]
    seeds["onnx_model"] = [onnx_model(tensor).SerializeToString() for tensor in onnx_tensors()]
    seeds["polygraphy"] = [text.encode() for text in polygraphy_files()]
    seeds["gguf"] = [gguf_file(out, name) for name in QUANTS]
    seeds["text"] = [text.encode(encoding) for text in TEXTS for encoding in ("utf-8", "utf-16")]
    seeds["folder"] = ["\n".join(paths).encode() for paths in FOLDERS]
    seeds["folder"].append(json.dumps({"metadata": {}, "weight_map": {"x": "a/b.safetensors"}}).encode())
    seeds["dump_log"] = [json.dumps(log).encode() for log in dump_logs()]
    seeds["any"] = [files[-1] for files in seeds.values()] + [x.tobytes()]

    for target, files in seeds.items():
        (out / target).mkdir()
        for number, data in enumerate(files):
            (out / target / str(number)).write_bytes(data)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
