import copy
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")

PROGRAMS = Path(__file__).with_name("programs")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
LAUNCHERS = {
    "torchrun": [*TORCHRUN, "--nproc-per-node", "2"],
    "mpirun": ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", sys.executable],
}


@pytest.fixture(scope="module", params=LAUNCHERS)
def runs(request, tmp_path_factory):
    """The folder of the traces of two ranks. RANK is set as a container would set it, for all its processes."""
    if request.param == "mpirun" and not shutil.which("ompi_info"):
        pytest.skip("Open MPI is not installed")
    folder = tmp_path_factory.mktemp(request.param)
    variables = {"RANK": "0", "GLOO_SOCKET_IFNAME": "lo", "KERNELSCOPE_TRACE": str(folder / "statistics")}
    command = [*LAUNCHERS[request.param], PROGRAMS / "distributed.py", folder]
    subprocess.run(command, env=os.environ | variables, check=True, timeout=300)
    return folder


@pytest.fixture
def program(monkeypatch):
    monkeypatch.syspath_prepend(PROGRAMS)
    return lambda name: runpy.run_path(str(PROGRAMS / name))


@pytest.mark.parametrize(
    ("way", "source", "fault"),
    [
        ("sliced_weights", "sliced_weights.py", "1.up"),
        ("tensor_parallel", "distributed.py", "layers.3.act"),
        ("fully_sharded", "distributed.py", "layers.3.act"),
        ("pipeline", "distributed.py", "layers.3.act"),
    ],
)
def test_ranks_agree_with_one_process_and_a_fault_on_one_is_named(runs, program, tmp_path, way, source, fault):
    model, x = program(source)["whole"]()
    trains = way in ("tensor_parallel", "fully_sharded")
    with ks.trace(tmp_path, model, gradients=trains):
        y = model(x)
        if trains:
            y.square().sum().backward()
    clean = ks.diff(tmp_path, runs / way / "clean", strict=True)
    assert clean.ok, clean
    report = ks.diff(tmp_path, runs / way / "faulty")
    assert (report.first_fault.name, report.first_fault.rank) == (fault, 1), report


def test_the_parts_of_a_dtensor_give_the_whole_or_count_as_lost(runs, program, tmp_path):
    distributed = program("distributed.py")
    with ks.trace(tmp_path):
        distributed["statistics"](distributed["whole"]()[1])
    report = ks.diff(tmp_path, runs / "statistics")
    assert [(tensor.name, tensor.status) for tensor in report.tensors] == [(x, "ok") for x in ("sum", "mean", "rows")]
    assert report.incomplete and any("largest is a DTensor" in warning for warning in report.warnings)
    with pytest.warns(RuntimeWarning) as caught:
        ks.load(runs / "statistics" / "rank1")
    assert any("only part of 3 tensors" in str(warning.message) for warning in caught)


def test_wrappers_and_dtensors_give_the_plain_trace(tmp_path):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
    from torch.distributed.tensor import init_device_mesh, parallel

    model, x = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)), torch.randn(4, 8)
    with ks.trace(tmp_path / "plain", model):
        model(x)
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(checkpoint_wrapper(model[0]), model[1]))
        plan = {"0": parallel.ColwiseParallel(use_local_output=False), "1": parallel.RowwiseParallel()}
        split = parallel.parallelize_module(copy.deepcopy(model), init_device_mesh("cpu", (1,)), plan)
        for name, each in ("wrapped", wrapped), ("split", split):
            with ks.trace(tmp_path / name, each):
                each(x)
            assert list(ks.load(tmp_path / name)) == ["0", "1", "output"]
            assert ks.diff(tmp_path / "plain", tmp_path / name)
        with ks.trace(tmp_path / "compiled"), torch.no_grad():
            torch.compile(lambda w: ks.record("twice", 2 * w), backend="eager", fullgraph=True)(split[0].weight)
        assert ks.load(tmp_path / "compiled")["twice"].tolist() == (2 * model[0].weight).tolist()
        with pytest.raises(ks.Error, match="to_local"):
            ks.summarize(split[0].weight)
    finally:
        torch.distributed.destroy_process_group()
