import argparse
import collections
import dataclasses
import os
import sys
import zipfile
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

torch = pytest.importorskip("torch")

every_container = pytest.mark.parametrize(
    "options",
    [
        {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
        for protocol in (1, 2, 5)
        for zipped in (True, False)
    ],
)


@every_container
def test_random_views_of_one_storage(tmp_path, load, assert_same, options):
    rng = np.random.default_rng(0)
    tensors = {}
    for dtype in (torch.float32, torch.float16, torch.int64, torch.int8, torch.complex128):
        base = (torch.from_numpy(rng.random((5, 6, 7))) * 100).to(dtype)
        base = base * (1 + 2j) if dtype.is_complex else base
        for number in range(20):
            view = base[tuple(slice(rng.integers(4), rng.integers(3, 8), rng.integers(1, 3)) for _ in range(3))]
            view = view.permute(*rng.permutation(3)).expand(rng.integers(1, 3), -1, -1, -1)
            view = view.conj() if number % 2 else view
            tensors[f"{dtype}.{number}"] = view._neg_view() if number % 3 == 0 else view
    torch.save(tensors, tmp_path / "x.pt", **options)
    loaded = load(tmp_path / "x.pt")
    assert_same(loaded.arrays, {name: tensor.numpy(force=True) for name, tensor in tensors.items()})
    assert (loaded.format, loaded.ordered, loaded.names) == ("torch", True, list(tensors))


def test_narrow_floats(tmp_path, load, assert_same):
    codes = np.arange(24, dtype="u1").reshape(4, 6) * 9
    pairs = np.stack([codes & 15, codes >> 4], -1).view(ml_dtypes.float4_e2m1fn)
    fp4 = torch.tensor(codes).view(torch.float4_e2m1fn_x2)
    fp8 = torch.tensor(codes).view(torch.float8_e4m3fn)
    torch.save({"rows": fp4[1:, 2:], "columns": fp4.T, "fp8": fp8[1:].T}, tmp_path / "x.pt")
    expected = {
        "rows": pairs[1:, 2:].reshape(3, 8),
        "columns": pairs.transpose(1, 0, 2),
        "fp8": codes[1:].T.view(ml_dtypes.float8_e4m3fn),
    }
    assert_same(load(tmp_path / "x.pt").arrays, expected)


@every_container
def test_a_whole_module_has_the_names_of_its_state_dict(tmp_path, load, assert_same, options):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Sequential(torch.nn.BatchNorm1d(3)))
    torch.save(model, tmp_path / "x.pt", **options)
    assert_same(load(tmp_path / "x.pt").arrays, {name: value.numpy() for name, value in model.state_dict().items()})


@every_container
def test_tensors_in_objects_and_numpy_arrays(tmp_path, load, assert_same, monkeypatch, options):
    pair = collections.namedtuple("pair", "left right", module=argparse.__name__)
    box = dataclasses.make_dataclass("box", ["inside"])
    box.__module__ = argparse.__name__
    for kind in (pair, box):
        monkeypatch.setattr(argparse, kind.__name__, kind, raising=False)
    x, array = torch.arange(3.0), np.arange(200, 206, dtype=">i2").reshape(2, 3).T
    cycle = [x]
    cycle.append(cycle)
    content = {"box": box(x), "pair": pair(1, x), "array": array, "cycle": cycle, (3, "k"): x, "3.k": x, "seed": 2**70}
    torch.save(content, tmp_path / "x.pt", **options)
    names = ["box.inside", "pair.1", "cycle.0", "3.k", "3.k#2"]
    assert_same(load(tmp_path / "x.pt").arrays, {name: x.numpy() for name in names} | {"array": array})


@every_container
def test_ml_dtypes_arrays(tmp_path, load, assert_same, options):
    names = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float6_e2m3fn", "float4_e2m1fn", "int4"]
    arrays = {name: np.arange(-7, 8).reshape(3, 5).astype(getattr(ml_dtypes, name)) for name in names}
    arrays |= {f"{name}.T": array.T for name, array in arrays.items()}
    torch.save(arrays | {"other": np.ones(2, ml_dtypes.float8_e3m4)}, tmp_path / "x.pt", **options)
    loaded = load(tmp_path / "x.pt")
    assert_same(loaded.arrays, arrays)
    assert '"other" (dtype "float8_e3m4" is not supported)' in loaded.warnings[0]


def test_an_object_gives_each_of_its_tensors_once(tmp_path, load):
    class Output:
        def __reduce__(self):
            logits = torch.ones(1)
            return (
                dict,
                (logits, torch.ones(2)),
                {"logits": logits, "loss": torch.ones(3)},
                None,
                iter([("logits", logits)]),
            )

    torch.save(Output(), tmp_path / "x.pt")
    assert [(tensor.name, tensor.shape) for tensor in load(tmp_path / "x.pt").tensors] == [
        ("logits", [1]),
        ("loss", [3]),
        ("1", [2]),
    ]


def test_a_pickle_is_never_run(tmp_path, load, refusal):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"hook": MakesFolder(), "x": torch.ones(1)}, tmp_path / "x.pt")
    assert load(tmp_path / "x.pt").names == ["x"]
    torch.save(MakesFolder(), tmp_path / "x.pt")
    assert "mkdir" in refusal(tmp_path / "x.pt")
    assert not (tmp_path / "ran").exists()


def test_unreadable_tensors_are_named(tmp_path, load):
    content = {"s": torch.eye(2).to_sparse(), "m": torch.ones(2, device="meta"), "x": torch.ones(1)}
    torch.save(content, tmp_path / "x.pt")
    loaded = load(tmp_path / "x.pt")
    assert loaded.names == ["x"]
    assert '2 tensors: "s" (a sparse tensor' in loaded.warnings[0]


def test_a_big_endian_archive_that_was_zipped_again(tmp_path, load):
    with mock.patch.object(sys, "byteorder", "big"):
        torch.save(torch.from_numpy(np.arange(3, dtype="f4").byteswap()), tmp_path / "x.pt")
    with (
        zipfile.ZipFile(tmp_path / "x.pt") as old,
        zipfile.ZipFile(tmp_path / "y.pt", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in reversed(old.namelist()):
            new.writestr(name, old.read(name))
    assert load(tmp_path / "y.pt").arrays["y"].tolist() == torch.load(tmp_path / "y.pt").tolist() == [0, 1, 2]


def test_limits(tmp_path, refusal):
    deep = wide = torch.ones(1)
    for _ in range(65):
        deep = [deep]
    torch.save(deep, tmp_path / "x.pt")
    assert "limit of 64 levels" in refusal(tmp_path / "x.pt")
    for _ in range(60):
        wide = [wide, wide]
    torch.save(wide, tmp_path / "x.pt")
    assert "repeats its containers" in refusal(tmp_path / "x.pt")
    torch.save({"k" * 4097: torch.ones(1)}, tmp_path / "x.pt")
    assert "limit of 4096 bytes" in refusal(tmp_path / "x.pt")
    torch.save(torch.ones(1).expand(2**40), tmp_path / "x.pt")
    assert "limit of 64 GiB" in refusal(tmp_path / "x.pt")
    torch.save(torch.ones([1] * 9), tmp_path / "x.pt")
    assert "rank is limited to 8" in refusal(tmp_path / "x.pt")
