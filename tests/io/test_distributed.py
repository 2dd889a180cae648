"""DTensors and distributed checkpoints, as four real processes save them."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
dcp = pytest.importorskip("torch.distributed.checkpoint")

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    subprocess.run([sys.executable, Path(__file__).with_name("save_on_ranks.py"), folder], check=True, timeout=300)
    return folder


def of_rank(loaded, rank):
    return {tensor.name: tensor.values for tensor in loaded.tensors if tensor.rank == rank}


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("placements", "placements"),
        ("placements_checkpoint", "placements"),
        ("sharded_tensor", "sharded_tensor"),
        ("checkpoint", "model"),
        ("checkpoint/.metadata", "model"),
        ("file_each", "model"),
        ("safetensors", "model"),
    ],
)
def test_shards_are_joined(saved, load, assert_same, folder, expected):
    loaded = load(saved / folder)
    assert_same(of_rank(loaded, None), dict(np.load(saved / f"{expected}.npz")))
    assert (loaded.warnings, loaded.attributes) == ([], {})


@pytest.mark.parametrize("folder", ["model", "uncoordinated", "replicas"])
def test_with_replicas_each_rank_has_the_whole(saved, load, assert_same, folder):
    loaded = load(saved / folder)
    for rank in range(4):
        assert_same(of_rank(loaded, rank), dict(np.load(saved / f"{folder.replace('uncoordinated', 'model')}.npz")))
    assert loaded.warnings == []


def test_hugging_face_shards_do_not_state_their_whole(saved, load, assert_same):
    loaded = load(saved / "hugging_face")
    assert_same(of_rank(loaded, None), dict(np.load(saved / "model.npz")))
    assert "a missing last shard" in loaded.warnings[0]


@pytest.mark.parametrize(
    ("reference", "right", "wrong", "name"),
    [
        ("model.npz", "checkpoint", "wrong_checkpoint", "2.weight"),
        ("replicas.npz", "replicas", "wrong_replica", "half"),
    ],
)
def test_a_fault_on_the_last_rank_is_found(saved, kernelscope, reference, right, wrong, name):
    assert kernelscope("diff", saved / reference, saved / right, "--strict").returncode == 0
    assert (
        json.loads(kernelscope("diff", saved / reference, saved / wrong, "--json").stdout)["first_fault"]["name"]
        == name
    )


def test_a_shard_never_passes_for_its_whole(saved, tmp_path, load, kernelscope):
    shutil.copytree(saved / "placements", tmp_path / "most", ignore=shutil.ignore_patterns("rank3.pt"))
    parts = ["placements/rank0.pt", "sharded_tensor/rank1.pt", "terms", "terms/rank0.pt", "checkpoint/__0_0.distcp"]
    for path in [tmp_path / "most", *(saved / part for part in parts)]:
        done = kernelscope("diff", path, path, "--strict", "--json")
        report = json.loads(done.stdout)
        assert (done.returncode, report["incomplete"]) == (1, True), path
    assert '"uneven_rows" has [3, 3] of [10, 3]' in load(saved / "placements/rank0.pt").warnings[0]
    assert "term of a reduction" in load(saved / "terms").warnings[0]


def test_one_ranks_shards_are_compared_with_their_part_of_the_whole(saved, kernelscope):
    for whole, part in [("placements.npz", "placements/rank3.pt"), ("replicas.npz", "wrong_replica/rank2.pt")]:
        for sides in [(whole, part), (part, whole)]:
            report = json.loads(kernelscope("diff", *sides, "--json", cwd=saved).stdout)
            assert (report["verdict"], report["incomplete"]) == ("undecided", True), sides
            assert any("only the shard that" in warning for warning in report["warnings"])
    report = json.loads(kernelscope("diff", "replicas.npz", "wrong_replica/rank3.pt", "--json", cwd=saved).stdout)
    assert report["first_fault"]["name"] == "half"


def test_a_checkpoint_that_lost_a_file_or_its_end_is_refused(saved, tmp_path, refusal):
    data = shutil.copytree(saved / "checkpoint", tmp_path / "copy") / "__2_0.distcp"
    data.write_bytes(data.read_bytes()[:-1])
    assert 'data file "__2_0.distcp": truncated' in refusal(data.parent)
    data.unlink()
    assert 'data file "__2_0.distcp": cannot open' in refusal(data.parent)


def test_a_checkpoint_saved_over_a_larger_one(saved, tmp_path, load):
    folder = shutil.copytree(saved / "checkpoint", tmp_path / "copy")
    state = {"model": {"w": torch.ones(2, 3), "empty": torch.ones(0, 3)}, "step": torch.tensor(7), "rng": np.arange(3)}
    with pytest.warns(UserWarning, match="existing checkpoint"):
        dcp.save(state, checkpoint_id=folder, no_dist=True)
    loaded = load(folder)
    shapes = {"model.empty": [0, 3], "model.w": [2, 3], "rng": [3], "step": []}
    assert {tensor.name: tensor.shape for tensor in loaded.tensors} == shapes
    (warning,) = loaded.warnings
    assert "left out 3 files" in warning


def test_metadata_cannot_name_a_file_outside_its_folder(tmp_path, refusal):
    dcp.save({"w": torch.ones(2)}, checkpoint_id=(folder := tmp_path / "inner"), no_dist=True)
    (folder / "__0_0.distcp").rename(tmp_path / "outer")
    metadata = dcp.FileSystemReader(folder).read_metadata()
    for stored in metadata.storage_data.values():
        stored.relative_path = "a/../../outer"
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))
    assert "outside the folder" in refusal(folder / ".metadata")
