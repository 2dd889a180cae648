import zipfile

import ml_dtypes
import numpy as np
import pytest

ORDINARY = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_random_arrays_keep_their_bits_and_their_order(tmp_path, load, assert_same, save):
    rng = np.random.default_rng(0)
    arrays = {}
    for number in range(300):
        dtype = np.dtype(rng.choice(ORDINARY)).newbyteorder(rng.choice(["<", ">"]))
        shape = rng.integers(0, 4, rng.integers(0, 7)) + (number % 5 != 0)
        values = (rng.random(shape) * 100 + 1j * rng.random(shape)) if dtype.kind == "c" else rng.random(shape) * 100
        arrays[f"{rng.integers(1000)}/é.{number}"] = np.asarray(values, dtype, order=rng.choice(["C", "F"]))
    save(tmp_path / "a.npz", **arrays)
    loaded = load(tmp_path / "a.npz")
    assert_same(loaded.arrays, arrays)
    assert (loaded.format, loaded.ordered, loaded.names) == ("npz", True, list(arrays))


def test_alphabetical_members_say_nothing_of_the_order(tmp_path, load):
    np.savez(tmp_path / "a.npz", layer1=1, layer10=2, layer2=3)
    loaded = load(tmp_path / "a.npz")
    assert (loaded.ordered, loaded.names) == (False, ["layer1", "layer2", "layer10"])


@pytest.mark.parametrize(
    ("numpy_name", "stated"),
    [
        ("bfloat16", None),
        ("float8_e5m2", None),
        ("float8_e4m3fn", "e4m3fn"),
        ("float6_e2m3fn", "e2m3"),
        ("float4_e2m1fn", "e2m1"),
        ("int4", "i4"),
    ],
)
def test_ml_dtypes(tmp_path, load, assert_same, numpy_name, stated):
    array = np.arange(-7, 8).reshape(3, 5).astype(getattr(ml_dtypes, numpy_name)).T
    np.save(tmp_path / "x.y.npy", array)
    assert_same(load(tmp_path / "x.y.npy", dtype=stated).arrays, {"x.y": array})


def test_the_reader_is_chosen_by_content(tmp_path, load):
    with open(tmp_path / "x.safetensors", "wb") as file:
        np.save(file, np.ones(2))
    assert load(tmp_path / "x.safetensors", dtype="u8").format == "npy"


def test_a_pipe(tmp_path, load):
    np.save(tmp_path / "x.npy", np.arange(300_000.0))
    assert load("/dev/stdin", input=(tmp_path / "x.npy").read_bytes()).tensors[0].values[-1] == 299_999


def test_what_is_not_read_is_reported(tmp_path, load):
    np.savez(tmp_path / "a.npz", x=np.ones(2), prompt="hello")
    loaded = load(tmp_path / "a.npz")
    assert loaded.names == ["x"]
    assert "prompt.npy" in loaded.warnings[0]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_flipped_bit_is_caught(tmp_path, refusal, save):
    save(path := tmp_path / "a.npz", x=np.random.default_rng(0).random(1000))
    data = bytearray(path.read_bytes())
    data[4000] ^= 1
    path.write_bytes(data)
    assert 'member "x.npy": damaged' in refusal(path)


def test_other_compression_is_refused_by_name(tmp_path, refusal):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", b"anything")
    assert "compression method 12" in refusal(tmp_path / "a.npz")


def test_raw_bytes(tmp_path, load, refusal):
    # As text, these bytes would be the one number 12345678.
    (path := tmp_path / "x.bin").write_bytes(b"12345678")
    assert load(path, dtype="u8", shape=[2, 4]).arrays["x"].tolist() == [[49, 50, 51, 52], [53, 54, 55, 56]]
    assert load(path, dtype="u4").arrays["x"].tolist()[:4] == [1, 3, 2, 3]
    assert "needs 12 bytes, and the file has 8" in refusal(path, dtype="f32", shape=[3])
    assert "needs 4 bytes, and the file has 8" in refusal(path, dtype="f32", shape=[1])
    path.write_bytes(b"GGUF\0\0\0\0")
    assert load(path, dtype="u8", shape=[8]).format == "raw"
    path.write_bytes(bytes(7))
    assert "not a whole number of f32" in refusal(path, dtype="f32")
    assert "--dtype" in refusal(path)


@pytest.mark.parametrize(("dtype", "numpy_name"), [("bf16", "bfloat16"), ("e4m3fn", "float8_e4m3fn")])
def test_raw_floats_do_not_pass_for_text(tmp_path, load, refusal, assert_same, dtype, numpy_name):
    array = np.array([0.5, -1.3, 1.7, -2.9], getattr(ml_dtypes, numpy_name))
    array.tofile(path := tmp_path / "layers.3.attn")
    assert_same(load(path, dtype=dtype).arrays, {"layers.3.attn": array})
    assert "--dtype" in refusal(path)
