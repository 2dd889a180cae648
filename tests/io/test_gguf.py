import ctypes
import json
import os
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest

Type = gguf.GGMLQuantizationType
QUANTS = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS TQ1_0 TQ2_0 MXFP4 NVFP4".split()  # noqa: SIM905
QUANTS += ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]


def write(path, tensors, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_int16("shift", -3)
    writer.add_array("nested", [["a"], ["b", "c"]])
    for name, array in tensors.items():
        writer.add_tensor(name, array, raw_dtype=Type.__members__.get(name))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_blocks(name):
    return np.random.default_rng(0).integers(0, 256, (2, 16, 8 * gguf.GGML_QUANT_SIZES[Type[name]][1]), "u1")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_blocks_decode_as_the_gguf_package_does(tmp_path, load):
    blocks = {name: random_blocks(name) for name in QUANTS}
    loaded = load(write(tmp_path / "x.gguf", blocks))
    assert loaded.names == QUANTS
    for tensor in loaded.tensors:
        assert tensor.attributes == {"quantization": tensor.name}
        expected = gguf.dequantize(blocks[tensor.name], Type[tensor.name])
        np.testing.assert_array_equal(tensor.values, expected, tensor.name, strict=True)


def test_plain_types_and_metadata(tmp_path, load, assert_same):
    arrays = {kind: np.arange(24).reshape(2, 3, 4).astype(kind) for kind in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")}
    loaded = load(write(tmp_path / "x.gguf", arrays))
    assert_same(loaded.arrays, arrays)
    assert loaded.attributes == {"general.architecture": "llama", "shift": "-3"}


def write_blocks(path, tensors):
    """For types that the gguf package lacks. A tensor is its type's number, its count of values and its bytes."""
    head, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), 0), b""
    for name, (number, count, blocks) in tensors.items():
        head += struct.pack("<Q", len(name)) + name.encode() + struct.pack("<IQIQ", 1, count, number, len(data))
        data += blocks + bytes(-len(blocks) % 32)
    path.write_bytes(head + bytes(-len(head) % 32) + data)
    return path


def test_blocks_of_one_and_two_bits(tmp_path, load):
    """The lowest bits come first. Q1_0 has the levels -1 and 1, and Q2_0 has -1, 0, 1 and 2."""
    half = np.float16(0.5).tobytes()
    tensors = {"one": (41, 128, half + b"\x0b" + bytes(15)), "two": (42, 64, half + b"\xe4" + b"\x55" * 15)}
    arrays = load(write_blocks(tmp_path / "x.gguf", tensors)).arrays
    assert arrays["one"].tolist() == [0.5, 0.5, -0.5, 0.5] + [-0.5] * 124
    assert arrays["two"].tolist() == [-0.5, 0, 0.5, 1] + [0] * 60


@pytest.mark.parametrize(("name", "number"), [("q8_1", 9), ("q8_K", 15), ("q1_0", 41), ("q2_0", 42)])
def test_blocks_that_ggml_made(tmp_path, load, name, number):
    library = Path(os.environ.get("LLAMA_PREFIX", tmp_path), "lib/libggml-base.so")
    if not library.exists() or not hasattr(ggml := ctypes.CDLL(str(library)), f"quantize_row_{name}_ref"):
        pytest.skip(f"LLAMA_PREFIX names no llama.cpp that has {name}")
    values = np.random.default_rng(0).normal(size=2048).astype("f4")
    count = ctypes.c_int64(values.size)
    blocks = ctypes.create_string_buffer(ggml.ggml_row_size(number, count))
    ggml[f"quantize_row_{name}_ref"](values.ctypes, blocks, count)
    loaded = load(write_blocks(tmp_path / "x.gguf", {"x": (number, values.size, blocks.raw)}))
    assert loaded.warnings == []
    if name == "q8_1":
        # ggml never decodes it, but Q8_0 has the same codes and scales.
        name = "q8_0"
        ggml.quantize_row_q8_0_ref(values.ctypes, blocks, count)
    ggml[f"dequantize_row_{name}"](blocks, values.ctypes, count)
    np.testing.assert_array_equal(loaded.arrays["x"], values, strict=True)


def test_a_models_weights_are_judged_in_every_type(tmp_path, load, kernelscope):
    """Bytes below 60 make every scale finite and under 1."""
    sizes = {int(Type[name]): gguf.GGML_QUANT_SIZES[Type[name]] for name in QUANTS}
    sizes |= {9: (32, 36), 15: (256, 292), 41: (128, 18), 42: (64, 18)}
    rng, count = np.random.default_rng(0), 4096
    blocks = {
        f"blk.{number}.ffn_up.weight": (number, count, rng.integers(40, 60, count // values * size, "u1").tobytes())
        for number, (values, size) in sizes.items()
    }
    arrays = load(quantised := write_blocks(tmp_path / "x.gguf", blocks)).arrays
    wrong = "blk.17.ffn_up.weight"
    arrays[wrong] *= -1
    report = json.loads(kernelscope("diff", write(tmp_path / "plain.gguf", arrays), quantised, "--json").stdout)
    assert {tensor["name"]: tensor["status"] for tensor in report["tensors"]} == dict.fromkeys(blocks, "ok") | {
        wrong: "fault"
    }


def test_other_types_are_named(tmp_path, load, refusal):
    other = {"new": (99, 32, bytes(40))}
    assert "type 99 is not supported" in refusal(write_blocks(tmp_path / "x.gguf", other))
    (warning,) = load(write_blocks(tmp_path / "x.gguf", other | {"x": (0, 1, bytes(4))})).warnings
    assert '"new" (type 99 is not supported)' in warning
    assert "big-endian" in refusal(write(tmp_path / "x.gguf", {"x": np.ones(2)}, endianess=gguf.GGUFEndian.BIG))


def test_blocks_of_another_size_are_not_misread(tmp_path, refusal):
    """A fork has Q2_0 in blocks of 128 values and 34 bytes, and the gguf package has Q8_1 in 40 bytes."""
    forked = {"w": (42, 128 * 64, bytes(34 * 64)), "x": (0, 1024, bytes(4096))}
    assert "the next tensor starts after 2176" in refusal(write_blocks(tmp_path / "x.gguf", forked))
    assert "larger than ggml's" in refusal(write_blocks(tmp_path / "x.gguf", {"w": (9, 32 * 64, bytes(40 * 64))}))


def test_a_first_part_may_hold_only_metadata(tmp_path, load, kernelscope, assert_same):
    arrays = {f"blk.{number}.ffn_up.weight": np.full((2, 4), number + 1, "f4") for number in range(3)}
    (split := tmp_path / "split").mkdir()
    write(split / "m.gguf", arrays, split_max_tensors=2, small_first_shard=True)
    first = split / "m-00001-of-00003.gguf"
    assert not gguf.GGUFReader(first).tensors
    assert_same(load(split).arrays, arrays)
    assert load(split).warnings == []
    assert kernelscope("diff", write(tmp_path / "whole.gguf", arrays), first, "--strict").returncode == 0
    arrays["blk.2.ffn_up.weight"][1] = 0
    assert kernelscope("diff", write(tmp_path / "whole.gguf", arrays), first).returncode == 1


def test_a_split_model(tmp_path, load, refusal, assert_same):
    arrays = {f"blk.{number}.weight": np.full(2, number, "f4") for number in range(3)}
    write(tmp_path / "m.gguf", arrays, split_max_tensors=1)
    assert_same(load(tmp_path).arrays, arrays)
    assert "one of 3 parts" in load(tmp_path / "m-00001-of-00003.gguf").warnings[0]
    assert load(tmp_path).warnings == []
    (tmp_path / "m-00002-of-00003.gguf").unlink()
    assert "2 of the 3 parts" in refusal(tmp_path)
