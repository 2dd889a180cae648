import json
import os
import shutil
import subprocess

import pytest


@pytest.fixture(scope="module")
def record(build, tmp_path_factory):
    program = build / "bin" / "parallel_mlp"
    if not shutil.which("mpirun") or not program.exists():
        pytest.skip("needs Open MPI: the packages openmpi-bin and libopenmpi-dev")

    def run(ranks, *arguments):
        folder = tmp_path_factory.mktemp("mpi") / "trace"
        # Open MPI's own leaks are not under test.
        environment = {**os.environ, "KERNELSCOPE_TRACE": str(folder), "ASAN_OPTIONS": "detect_leaks=0"}
        launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
        shared_memory_only = ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
        subprocess.run([*launcher, *shared_memory_only, program, *arguments], env=environment, check=True, timeout=120)
        return folder

    return run


@pytest.fixture(scope="module")
def reference(record):
    return record(1)


def test_two_ranks_match_one_until_a_rank_goes_missing(kernelscope, record, reference):
    run = record(2)
    result = kernelscope("diff", reference, run, "--json", "--strict")
    assert result.returncode == 0, result.stdout
    layouts = {tensor["name"]: tensor["pairing_detail"] for tensor in json.loads(result.stdout)["tensors"]}
    assert len(layouts) == 21
    assert layouts["layers.3.up"] == "split along axis 1 over 2 ranks"
    assert layouts["layers.3.partial"] == "summed over 2 ranks"
    assert layouts["layers.3.down"] == "replicated on 2 ranks"

    shutil.rmtree(run / "rank1")
    fault = json.loads(kernelscope("diff", reference, run, "--json").stdout)["first_fault"]
    assert (fault["name"], fault["evidence"]["kind"], fault["rank"]) == ("layers.0.up", "missing_rank", 1)


@pytest.mark.parametrize(
    ("bug", "name", "kind", "rank"),
    [
        ("same_shard", "up", "same_shard", 1),
        ("wrong_activation", "activation", None, 1),
        ("wrong_partial", "partial", None, 1),
        ("no_reduce", "down", "replicas_disagree", None),
        ("reduced_twice", "down", "reduced_twice", None),
        ("stale_replica", "residual", "replicas_disagree", 1),
    ],
)
def test_a_bug_is_named_with_its_rank(kernelscope, record, reference, bug, name, kind, rank):
    fault = json.loads(kernelscope("diff", reference, record(2, bug), "--json").stdout)["first_fault"]
    assert (fault["name"], fault["evidence"].get("kind"), fault["rank"]) == (f"layers.2.{name}", kind, rank)
