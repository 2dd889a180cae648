import gguf
import numpy as np
import pytest

Type = gguf.GGMLQuantizationType
QUANTS = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS TQ1_0 TQ2_0 MXFP4 NVFP4".split()  # noqa: SIM905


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


def test_other_types_are_named(tmp_path, load, refusal):
    other = {"IQ2_XS": random_blocks("IQ2_XS")}
    assert "IQ2_XS is not supported" in refusal(write(tmp_path / "x.gguf", other))
    assert "IQ2_XS is not supported" in load(write(tmp_path / "x.gguf", other | {"x": np.ones(2)})).warnings[0]
    assert "big-endian" in refusal(write(tmp_path / "x.gguf", {"x": np.ones(2)}, endianess=gguf.GGUFEndian.BIG))


def test_a_split_model(tmp_path, load, refusal, assert_same):
    arrays = {f"blk.{number}.weight": np.full(2, number, "f4") for number in range(3)}
    write(tmp_path / "m.gguf", arrays, split_max_tensors=1)
    assert_same(load(tmp_path).arrays, arrays)
    assert "one of 3 parts" in load(tmp_path / "m-00001-of-00003.gguf").warnings[0]
    assert load(tmp_path).warnings == []
    (tmp_path / "m-00002-of-00003.gguf").unlink()
    assert "2 of the 3 parts" in refusal(tmp_path)
