"""Traces written from docs/trace-format.md with the stock safetensors library, and damaged ones."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file


def write(folder, number, tensors, /, rank=0, **metadata):
    (folder / f"rank{rank}").mkdir(exist_ok=True)
    metadata = {"format": "1", "order": list(tensors)} | metadata
    text = {f"kernelscope.{key}": v if isinstance(v, str) else json.dumps(v) for key, v in metadata.items()}
    save_file(tensors, folder / f"rank{rank}" / f"{number}.safetensors", text)


ONES = np.ones((2, 3), np.float32)


def test_files_are_read_by_number_and_unknown_keys_are_passed_over(kernelscope, tmp_path):
    write(tmp_path, 10, {"b": ONES, "a": ONES}, later="1", tensors={"a": {"step": 4, "later": {"x": [[1]]}}})
    write(tmp_path, 9, {"z": ONES})
    listed = json.loads(kernelscope("show", tmp_path, "--json").stdout)
    assert [tensor["name"] for tensor in listed["tensors"]] == ["z", "b", "a"]
    assert listed["warnings"] == []


def test_packed_tensors_get_their_dtype_back(kernelscope, tmp_path):
    described = {"w": {"holds": "packed", "dtype": "i4", "shape": [3]}}
    write(tmp_path, 0, {"w": np.array([0xF7, 0x08], np.uint8)}, tensors=described)
    save_file({"w": np.array([7, -1, -8], np.int8)}, tmp_path / "plain.safetensors")
    assert kernelscope("diff", tmp_path / "plain.safetensors", tmp_path / "rank0", "--exact").returncode == 0


def test_a_missing_file_is_admitted(kernelscope, tmp_path):
    write(tmp_path, 0, {"a": ONES}, recording="1", status="open")
    write(tmp_path, 2, {"b": ONES}, recording="1", status="complete")
    assert "1 file missing before 2.safetensors" in kernelscope("show", tmp_path, "--json").stdout


def test_a_rank_left_over_from_an_overwritten_run_is_pointed_out(kernelscope, tmp_path):
    write(tmp_path, 0, {"a": ONES}, rank=0, time="9000", replaces="2000")
    write(tmp_path, 0, {"a": ONES}, rank=1, time="1500")
    write(tmp_path, 0, {"a": ONES}, rank=2, time="8000")
    (warning,) = json.loads(kernelscope("show", tmp_path, "--json").stdout)["warnings"]
    assert "rank1: it seems left over" in warning


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"format": "2"}, "a newer one is needed"),
        ({"recording": "other"}, "another run"),
        ({"rank": 1, "world_size": "4"}, "another run"),
        ({"lost": "many"}, "expected a whole number"),
        ({"tensors": "{"}, "kernelscope.tensors"),
        ({"tensors": {"c": {}}}, "which the file lacks"),
        ({"tensors": {"b": {"valid_rows": 3}}}, "up to 2"),
        ({"tensors": {"b": {"axes": ["one"]}}}, "do not fit shape"),
        ({"tensors": {"b": {"holds": "packed", "dtype": "i4", "shape": [1000]}}}, "500 values of U8"),
        ({"tensors": {"b": {"holds": "summary", "dtype": "f32", "shape": [9]}}}, "values of F64"),
        ({"tensors": {"b": {"holds": "sketch", "dtype": "f32", "shape": [9]}}}, "only a newer kernelscope"),
    ],
)
def test_what_cannot_be_trusted_is_refused(kernelscope, tmp_path, metadata, cause):
    write(tmp_path, 0, {"a": ONES})
    write(tmp_path, 1, {"b": ONES}, **metadata)
    result = kernelscope("show", tmp_path)
    assert result.returncode == 2
    assert cause in result.stderr and str(tmp_path) in result.stderr
