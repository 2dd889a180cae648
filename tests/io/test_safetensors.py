import json
import struct

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")

ENTRY = {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]}


def by_hand(path, header, data=bytes(4)):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def test_the_stated_order(tmp_path, load):
    def saved(metadata):
        safetensors.numpy.save_file({name: np.ones(1) for name in ("l10", "l2", "a")}, tmp_path / "x", metadata)
        return load(tmp_path / "x")

    loaded = saved({"note": "é"})
    assert (loaded.ordered, loaded.names, loaded.attributes) == (False, ["a", "l2", "l10"], {"note": "é"})
    loaded = saved({"kernelscope.order": '["l10", "a", "l2"]'})
    assert (loaded.ordered, loaded.names, loaded.warnings) == (True, ["l10", "a", "l2"], [])
    loaded = saved({"kernelscope.order": '["gone", "l10", "l10"]'})
    assert loaded.names == ["l10", "a", "l2"]
    assert "lacks 2 tensors" in loaded.warnings[0]
    assert '"gone"' in loaded.warnings[1]


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ({"a": ENTRY, "b": ENTRY}, "overlap"),
        (f'{{"a": {json.dumps(ENTRY)}, "a": {{"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}}}}', "two tensors"),
        ({"a": ENTRY | {"shape": [-4]}}, '"-4"'),
        ({"a": ENTRY | {"shape": [4.0]}}, '"4.0"'),
        ({"a": ENTRY | {"shape": [1] * 8 + [4]}}, "rank is limited to 8"),
        ({"a": ENTRY | {"data_offsets": [4, 0]}}, "data_offsets are 4 and 0"),
        ({"a": {"dtype": "U8"}}, "expected a dtype, a shape"),
        ({"a\x1b[2J": 1}, "a\\x1b[2J"),
        ({"a": ENTRY, "__metadata__": {"kernelscope.order": "[1]"}}, "list of strings"),
        ('{"a": {"x": ' + "[" * 100_000, "limit of 64 levels"),
        ('{"a": ', "invalid JSON"),
        ({}, "no tensors"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(tmp_path, refusal, header, words):
    assert words in refusal(by_hand(tmp_path / "x.safetensors", header))


@pytest.mark.parametrize("dtype", ["f64", "f32", "f16", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "bool"])
def test_the_stock_libraries_open_what_is_saved(tmp_path, load, assert_same, dtype):
    (tmp_path / "x.bin").write_bytes(np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 48, "u1"))
    loaded = load(tmp_path / "x.bin", dtype=dtype, save=tmp_path / "y.npy")
    assert_same({"x": np.load(tmp_path / "y.npy")}, loaded.arrays)
    load(tmp_path / "x.bin", dtype=dtype, save=tmp_path / "y.safetensors")
    assert_same(safetensors.numpy.load_file(tmp_path / "y.safetensors"), loaded.arrays)


@pytest.mark.parametrize(
    "dtype", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0", "e2m3", "e3m2", "e2m1", "i4", "u4"]
)
def test_npy_widens_what_numpy_lacks(tmp_path, load, dtype):
    (tmp_path / "x.bin").write_bytes(bytes(range(256)) * 3)
    loaded = load(tmp_path / "x.bin", dtype=dtype, save=tmp_path / "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), loaded.arrays["x"].astype("f4"))


def test_strided_views_of_mixed_dtypes_are_saved_in_order(tmp_path, load):
    tensors = {
        'say "é"\n': torch.arange(3, dtype=torch.uint8),
        "several chunks": torch.arange(1100 * 1000.0).reshape(1100, 1000).T,
        "bf16": torch.arange(6.0).bfloat16().expand(2, 6),
        "fp8": torch.arange(6.0).to(torch.float8_e4m3fn)[::2],
        "scalar": torch.tensor(2**60 + 1),
        "none": torch.zeros(2, 0),
    }
    torch.save(tensors, tmp_path / "x.pt")
    load(tmp_path / "x.pt", save=tmp_path / "y.safetensors")
    torch.testing.assert_close(safetensors_torch.load_file(tmp_path / "y.safetensors"), tensors, rtol=0, atol=0)
    assert load(tmp_path / "y.safetensors").names == list(tensors)


def test_bf16_is_saved_as_ml_dtypes_saves_it(tmp_path, load):
    np.save(tmp_path / "x.npy", array := np.array(1.5, ml_dtypes.bfloat16))
    load(tmp_path / "x.npy", save=tmp_path / "y.npy")
    assert np.load(tmp_path / "y.npy").view(ml_dtypes.bfloat16) == array
