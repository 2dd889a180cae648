import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
pytest.importorskip("torch")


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
