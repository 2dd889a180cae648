import copy
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")


def test_a_fault_on_rank_1_is_named_under_torchrun(tmp_path):
    script = Path(__file__).with_name("tensor_parallel.py")
    model, x = runpy.run_path(str(script))["whole"]()
    with ks.trace(tmp_path / "reference", model):
        model(x)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    subprocess.run([*torchrun, "--nproc-per-node", "2", script, tmp_path], check=True, timeout=200)

    assert ks.load(tmp_path / "clean")["rank1/0.up"].shape == (24, 128)
    clean = ks.diff(tmp_path / "reference", tmp_path / "clean", strict=True)
    assert clean.ok, clean
    report = ks.diff(tmp_path / "reference", tmp_path / "faulty")
    assert (report.first_fault.name, report.first_fault.rank) == ("1.up", 1), report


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
        with pytest.raises(ks.Error, match="to_local"):
            ks.summarize(split[0].weight)
    finally:
        torch.distributed.destroy_process_group()
