"""Damaged files, stated limits, and offsets past 32 bits."""

import io
import json
import os
import pickle
import struct
import subprocess
import sys
import zipfile
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy

torch = pytest.importorskip("torch")

PAST_4_GIB = 2**32 + 4096
TAIL = np.arange(1, 9, dtype="u1")


def npy_header(descr, shape):
    np.lib.format.write_array_header_1_0(
        buffer := io.BytesIO(), {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return buffer.getvalue()


def write_sparse(path, head, size):
    with open(path, "wb") as file:
        file.write(head)
        file.seek(size - TAIL.size, os.SEEK_CUR)
        file.write(TAIL)
    return path


def test_a_tensor_past_4_gib(tmp_path, load):
    header = json.dumps({"x": {"dtype": "U8", "shape": [PAST_4_GIB], "data_offsets": [0, PAST_4_GIB]}}).encode()
    for head in (struct.pack("<Q", len(header)) + header, npy_header("|u1", (PAST_4_GIB,))):
        (tensor,) = load(write_sparse(tmp_path / "x", head, PAST_4_GIB)).tensors
        assert (tensor.shape, tensor.values[-9:].tolist()) == ([PAST_4_GIB], [0, *TAIL])


def test_a_zip_member_past_4_gib_and_one_behind_it(tmp_path, load):
    class SkipsZeros(io.FileIO):
        def write(self, data):
            if len(data) < 2**20:
                return super().write(data)
            self.seek(len(data), os.SEEK_CUR)
            return len(data)

    # The pages of these tensors are never touched.
    big = torch.from_file(str(write_sparse(tmp_path / "zeros", b"", PAST_4_GIB)), size=PAST_4_GIB, dtype=torch.uint8)
    with (
        mock.patch("torch.utils.serialization.config.save.compute_crc32", False),
        SkipsZeros(tmp_path / "x.pt", "w") as file,
    ):
        torch.save({"big": big, "after": torch.arange(3)}, file)
    with zipfile.ZipFile(tmp_path / "x.pt") as archive:
        member = archive.getinfo("archive/data/0")
    with open(tmp_path / "x.pt", "r+b") as file:
        file.seek(member.header_offset + 26)
        file.seek(sum(struct.unpack("<HH", file.read(4))) + PAST_4_GIB - TAIL.size, os.SEEK_CUR)
        file.write(TAIL)
    big, after = load(tmp_path / "x.pt").tensors
    assert (big.shape, big.values[-9:].tolist(), after.values.tolist()) == ([PAST_4_GIB], [0, *TAIL], [0, 1, 2])


def test_header_sizes(tmp_path, refusal):
    write_sparse(tmp_path / "x", struct.pack("<Q", 10**8 + 1) + b'{"', 2 * 10**8)
    assert "the limit is 100000000" in refusal(tmp_path / "x")
    write_sparse(tmp_path / "x", b"\x93NUMPY\2\0" + struct.pack("<I", 2**16 + 1), 2**17)
    assert "the limit is 65536" in refusal(tmp_path / "x")
    np.save(tmp_path / "x.npy", np.ones([1] * 9))
    assert "rank is limited to 8" in refusal(tmp_path / "x.npy")


def test_gguf_counts_and_nesting(tmp_path, refusal):
    key = struct.pack("<Q", 1) + b"k" + struct.pack("<I", 9)
    (path := tmp_path / "x.gguf").write_bytes(
        b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + key + struct.pack("<IQ", 9, 1) * 99
    )
    assert "limit of 64 levels" in refusal(path)
    path.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 2**63, 0))
    assert "truncated" in refusal(path)


def test_dequantised_size(tmp_path, refusal):
    values, tq1_0, block_values, block_bytes = 2**34 + 256, 34, 256, 54
    head = b"GGUF" + struct.pack("<IQQQ", 3, 1, 0, 1) + b"x" + struct.pack("<IQIQ", 1, values, tq1_0, 0)
    write_sparse(tmp_path / "x.gguf", head.ljust(64, b"\0"), values // block_values * block_bytes)
    assert "the limit is 64 GiB" in refusal(tmp_path / "x.gguf")


def test_shard_index_size(tmp_path, refusal):
    assert "the limit is 100000000" in refusal(write_sparse(tmp_path / "x.index.json", b'{"weight_map": {', 10**8))


def test_pickle_value_count(tmp_path, refusal):
    with zipfile.ZipFile(tmp_path / "x.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", pickle.PROTO + b"\2" + pickle.MARK * (2**24 + 2) + pickle.STOP)
    assert "the limit is 16777216" in refusal(tmp_path / "x.pt")


def test_folder_depth(tmp_path, load, refusal):
    deepest = tmp_path.joinpath(*"d" * 64)
    (deepest / "e").mkdir(parents=True)
    np.save(deepest / "x.npy", TAIL)
    assert "limit of 64 levels" in refusal(tmp_path)
    (deepest / "e").rmdir()
    assert len(load(tmp_path).tensors) == 1


@pytest.mark.parametrize(("claim", "words"), [(2**36 + 1, "the limit is 64 GiB"), (2**30, "cannot hold")])
def test_inflated_size(tmp_path, refusal, claim, words):
    with zipfile.ZipFile(tmp_path / "x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy_header("|u1", (claim - 128,)))
        archive.getinfo("x.npy").file_size = claim
    assert words in refusal(tmp_path / "x.npz")


@pytest.mark.parametrize("name", ["x.safetensors", "x.npy", "x.npz", "x.pt", "x.pth"])
def test_a_file_cut_anywhere_is_refused(tmp_path, refusal, name):
    path, x = tmp_path / name, np.arange(40.0)
    {
        "x.safetensors": lambda: safetensors.numpy.save_file({"x": x}, path),
        "x.npy": lambda: np.save(path, x),
        "x.npz": lambda: np.savez(path, x=x),
        "x.pt": lambda: torch.save(torch.tensor(x), path),
        "x.pth": lambda: torch.save(torch.tensor(x), path, _use_new_zipfile_serialization=False),
    }[name]()
    data = path.read_bytes()
    for size in (1, 4, 7, 12, 21, 60, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:size])
        assert "truncated" in refusal(path), size


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "No such file"), (b"", "empty"), (bytes(100), "invalid JSON"), (b"<html>404</html>", "<html>")],
)
def test_the_command_line_exits_with_2_and_names_file_and_cause(tmp_path, kernelscope, content, words):
    good, bad = tmp_path / "good.safetensors", tmp_path / "bad.safetensors"
    safetensors.numpy.save_file({"x": np.ones(2)}, good)
    if content is not None:
        bad.write_bytes(content)
    for arguments in (["show", bad], ["diff", good, bad], ["diff", bad, good]):
        done = kernelscope(*arguments)
        assert done.returncode == 2
        assert str(bad) in done.stderr
        assert words in done.stderr.replace(str(bad), "")


@pytest.mark.parametrize("files", ["files", "public"])
def test_conformance(tmp_path, shared, build, files):
    command = [sys.executable, shared / "formats/check_files.py", shared / "formats" / files]
    done = subprocess.run([*command, "--", build / "bin/kernelscope"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
