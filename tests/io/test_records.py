"""Files that were saved to again and again, and bytes that belong to no tensor."""

import io
import pickle
import zipfile

import gguf
import numpy as np
import pytest
import safetensors.numpy

torch = pytest.importorskip("torch")

WRITERS = {
    "npy": np.save,
    "npz": lambda file, array: np.savez(file, x=array),
    "zip": lambda file, array: torch.save(torch.from_numpy(array), file),
    "legacy": lambda file, array: torch.save(torch.from_numpy(array), file, _use_new_zipfile_serialization=False),
}
ARRAYS = [np.arange(5.0), np.arange(40_000, dtype="i4").reshape(2, -1), np.ones((0, 3), "f2"), np.arange(5.0) + 1]


def record(form, array):
    WRITERS[form](file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("form", ["npy", "zip", "legacy"])
def test_every_record_is_read(tmp_path, load, assert_same, form):
    for array in ARRAYS:
        with open(tmp_path / "x", "ab") as file:
            WRITERS[form](file, array)
    loaded = load(tmp_path / "x")
    assert_same(loaded.arrays, {str(position): array for position, array in enumerate(ARRAYS)})
    assert (loaded.ordered, loaded.warnings) == (True, [])


@pytest.mark.parametrize("save", [lambda file, **named: torch.save(named, file), np.savez], ids=["torch", "npz"])
def test_records_keep_their_names(tmp_path, load, save):
    with open(tmp_path / "x", "wb") as file:
        for step in range(2):
            save(file, q=np.full(1, step), k=np.full(1, step + 5))
    loaded = load(tmp_path / "x")
    assert [(name, *array) for name, array in loaded.arrays.items()] == [("q", 0), ("k", 5), ("q#2", 1), ("k#2", 6)]
    assert loaded.warnings == []


def test_a_fault_in_a_later_record_is_found(tmp_path, kernelscope):
    arrays = np.random.default_rng(0).normal(size=(3, 16, 64)).astype("f4")
    (tmp_path / "reference.pt").write_bytes(b"".join(record("zip", array.copy()) for array in arrays))
    arrays[1, 12:] = 0
    (tmp_path / "run.pt").write_bytes(b"".join(record("zip", array.copy()) for array in arrays))
    assert kernelscope("diff", tmp_path / "reference.pt", tmp_path / "run.pt").returncode == 1


@pytest.mark.parametrize("form", WRITERS)
def test_a_cut_record_is_never_passed_over(tmp_path, probe, form):
    first, last = record(form, ARRAYS[0]), record(form, ARRAYS[1])
    for size in (1, 9, 100, len(last) // 2, len(last) - 1):
        (tmp_path / "x").write_bytes(first + last[:size])
        done = probe(tmp_path / "x")
        assert b"to no tensor" in done.stdout or (done.returncode == 2 and b"truncated" in done.stderr), size


@pytest.mark.parametrize("form", [*WRITERS, "safetensors", "gguf"])
def test_bytes_after_the_end_are_counted(tmp_path, load, form):
    path = tmp_path / "x"
    if form == "gguf":
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_tensor("x", ARRAYS[0])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    else:
        path.write_bytes(record(form, ARRAYS[0]) if form in WRITERS else safetensors.numpy.save({"x": ARRAYS[0]}))
    assert load(path).warnings == []
    path.write_bytes(path.read_bytes() + b"?" * 77)
    assert load(path).warnings == [f"{path}: 77 bytes belong to no tensor"]


def test_a_record_of_another_format_is_counted(tmp_path, load):
    (path := tmp_path / "x").write_bytes(record("legacy", ARRAYS[0]) + (other := record("zip", ARRAYS[3])))
    assert load(path).warnings == [f"{path}: {len(other)} bytes belong to no tensor"]


def test_a_record_without_tensors_is_named(tmp_path, load):
    with open(tmp_path / "x", "wb") as file:
        np.save(file, np.ones(2))
        np.save(file, np.array([None]))
    assert 'left out 1 record: "1"' in load(tmp_path / "x").warnings[0]


def test_what_an_archive_holds_beside_its_object_is_reported(tmp_path, load):
    tagged = torch.ones(2)
    tagged.scale = torch.ones(5)
    torch.save({"x": tagged}, path := tmp_path / "x.pt")
    assert "left out 20 bytes of values with no name" in load(path).warnings[0]
    torch.save({"x": torch.ones(2)}, path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("x/more.pkl", pickle.dumps(np.ones(2)))
    assert 'left out 1 member: "x/more.pkl"' in load(path).warnings[0]
