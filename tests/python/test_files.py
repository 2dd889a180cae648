import gc
import html
import json
import os

import ml_dtypes
import numpy as np
import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file

NARROW = ["bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn", "float6_e3m2fn"]


def test_load_gives_what_pytorch_saved(tmp_path):
    x = torch.randn(4, 6)
    saved = {"f32": x, "view": x.T[1::2], "scalar": x[0, 0], "empty": x[:0], "mask": x > 0, "ids": x.long()}
    saved["complex"] = torch.complex(x, -x).T
    torch.save(saved | {"bf16": x.bfloat16()}, tmp_path / "file.pt")
    tensors = ks.load(tmp_path / "file.pt")
    assert (list(tensors), tensors.format) == ([*saved, "bf16"], "torch")
    arrays = dict(tensors)
    del tensors
    gc.collect()
    for name, tensor in saved.items():
        np.testing.assert_array_equal(arrays[name], tensor.numpy(), strict=True)
        assert not arrays[name].flags.writeable
    np.testing.assert_array_equal(arrays["bf16"], x.numpy().astype(ml_dtypes.bfloat16), strict=True)


@pytest.mark.parametrize("name", NARROW)
def test_narrow_types_come_back_from_a_trace(tmp_path, name):
    x = np.linspace(0.5, 6, 24).reshape(4, 6).astype(getattr(ml_dtypes, name)).T
    with ks.trace(tmp_path):
        ks.record("x", x)
    np.testing.assert_array_equal(ks.load(tmp_path)["x"], x, strict=True)


def test_raw_bytes_under_a_name_that_is_not_utf8(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.bin")
    np.arange(6, dtype=np.int16).tofile(path)
    for dtype in ("i16", np.int16, np.dtype("int16"), torch.int16):
        assert ks.load(path, dtype=dtype, shape=(2, 3))[path.stem].tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(ks.Error, match="missing.npy"):
        ks.load(tmp_path / "missing.npy")


def test_skipped_files_are_reported(tmp_path):
    np.save(tmp_path / "a.npy", np.ones(2))
    (tmp_path / "b.xyz").write_bytes(bytes(range(200)))
    with pytest.warns(RuntimeWarning, match="b.xyz"):
        assert list(ks.load(tmp_path)) == ["a"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_conformance_files_load_as_their_twins(shared):
    folder = shared / "formats" / "files"
    entries = [entry for entry in json.loads((folder / "manifest.json").read_text()) if "twin" in entry]
    plain = [entry for entry in entries if not entry.get("flags") and not entry.get("args")]
    assert len(plain) > 20
    for entry in plain:
        tensors, twins = ks.load(folder / entry["file"]), ks.load(folder / entry["twin"])
        for name in twins:
            assert twins[name].size == 0 or ks.compare(twins[name], tensors[name], atol=0, equal_nan=True), entry


def test_report(tmp_path):
    a, b, c = torch.randn(3, 32, 32)
    name = "<b>\x1b"
    save_file({"1": a, f"2{name}": b, "3": c, "4": a + 1}, tmp_path / "reference.safetensors")
    save_file({"1": a.bfloat16(), f"2{name}": (b * 4).bfloat16(), "3": c.bfloat16()}, tmp_path / "run.safetensors")
    report = ks.diff(tmp_path / "reference.safetensors", tmp_path / "run.safetensors")
    fault = report.first_fault
    assert not report
    assert (fault.name, fault.pattern, fault.last_good, fault.rank) == (f"2{name}", "scaled", "1", None)
    assert fault.evidence["factor"] == pytest.approx(4, rel=0.01)
    assert (report.tensors[fault.position].status, report.tensors[0].run_dtype) == ("fault", "bf16")
    assert report.only_in_reference == ("4",)
    assert report.incomplete is False
    assert json.loads(report.to_json())["first_fault"]["name"] == fault.name
    assert "FAULT at 2<b>" in str(report)
    assert "\x1b" not in str(report) + str(fault)
    assert html.unescape(report._repr_html_().split('srcdoc="')[1].split('"')[0]) == report.to_html()


def test_options_reach_the_diff(tmp_path):
    x = torch.randn(64, 64)
    paths = tmp_path / "reference.safetensors", tmp_path / "run.safetensors"
    save_file({"x": x, "extra": x[:3] + 1}, paths[0])
    save_file({"x": x * (1 + 0.003 * torch.randn(64, 64))}, paths[1])
    assert not ks.diff(*paths)
    assert ks.diff(*paths, precision=torch.bfloat16).first_fault is None
    assert ks.diff(*paths, precision={"x*": "bf16"})
    assert ks.diff(*paths, baseline=paths[1])
    assert not ks.diff(*paths, precision="bf16", strict=True)
    save_file({"x": x.bfloat16()}, paths[1])
    assert ks.diff(*paths)
    assert not ks.diff(*paths, exact=True)
    save_file({"y": x}, paths[1])
    (tmp_path / "rules.txt").write_text("x = y\n")
    assert ks.diff(*paths, map=tmp_path / "rules.txt").tensors[0].paired_by == "map"
