"""`kernelscope record` on Python programs that know nothing of it. Each start of PyTorch costs seconds."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*(cut short|other processes)")
PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(autouse=True)
def bytecode(tmp_path_factory, monkeypatch):
    """Where PyTorch was installed without it, each start would compile for three times as long as it runs."""
    if not Path(torch.__cached__).exists():
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))


def with_path(*folders):
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}


def test_a_program_without_torch_has_its_own_sitecustomize_and_nothing_more(tmp_path, kernelscope):
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    command = [sys.executable, "-c", "import sys, sitecustomize as s; print(s.MINE, sys.path, sorted(sys.modules))"]
    plain = subprocess.run(command, env=with_path(tmp_path), capture_output=True, text=True)
    result = kernelscope("record", tmp_path / "run", "--", *command, env=with_path(tmp_path))
    assert result.stdout == plain.stdout and plain.stdout.startswith("True")
    assert result.returncode == 2 and "nothing was recorded" in result.stderr


def test_another_version_of_the_package_is_named_as_the_reason(tmp_path, kernelscope):
    for package in ("torch", "kernelscope"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").touch()
    command = [sys.executable, "-c", "import torch; print('ran')"]
    result = kernelscope("record", tmp_path / "run", "--", *command, env=with_path(tmp_path))
    assert (result.returncode, result.stdout) == (2, "ran\n")
    assert f"{sys.executable} has no kernelscope package that can record" in result.stderr


def test_each_worker_has_all_its_tensors_and_its_plain_result(tmp_path, kernelscope):
    # The interpreter has no package, only an empty folder of its name, so the hook brings its own.
    (tmp_path / "kernelscope").mkdir()
    command = [sys.executable, PROGRAMS / "workers.py"]
    result = kernelscope("record", tmp_path / "run", "--", *command, env=with_path(tmp_path))
    assert result.returncode == 0, result.stderr
    for rank, how in enumerate(["main", "fork", "spawn", "pool", "killed"]):
        trace = ks.load(tmp_path / "run" / f"rank{rank}")
        assert list(trace)[:5] == ["input", "0", "1", "2", "output"] and list(trace)[-1] == "MSELoss:output", how
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.LayerNorm(8))
        plain = model(torch.full((2, 8), float(rank))).tolist()
        assert trace["output"].tolist() == json.loads(result.stdout)[how] == plain
        assert json.loads(trace.attributes_of("MSELoss:input")["inputs"]) == ["output"]
        assert trace.attributes_of("MSELoss:output")["step"] == "0"
        assert bool(trace.warnings) == (how == "killed"), trace.warnings


def test_what_cannot_be_recorded_is_said_and_the_program_goes_on(tmp_path, kernelscope):
    result = kernelscope("record", tmp_path, "--", sys.executable, PROGRAMS / "odd_models.py")
    assert (result.returncode, result.stdout) == (0, "[6.0, 6.0]\n"), result.stderr
    assert "not recorded. The first reason: NotImplementedError('no count')" in result.stderr
    with pytest.warns(RuntimeWarning) as said:
        assert ks.load(tmp_path)["ReLU:output"].tolist() == [6, 6]
    assert any("the recorder failed" in str(warning.message) for warning in said)


def test_torchrun(tmp_path, kernelscope):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command = [*launch, "--local-addr=127.0.0.1", PROGRAMS / "data_parallel.py", tmp_path]
    result = kernelscope("record", tmp_path / "run", "--", *command)
    assert result.returncode == 0 and "recorded 16 tensors in 2 steps of 2 ranks" in result.stderr, result.stderr
    trace = ks.load(tmp_path / "run")
    assert not trace.warnings
    for rank in range(2):
        assert trace[f"rank{rank}/1#2"].tolist() == json.loads((tmp_path / f"{rank}.json").read_text())


def test_processes_with_one_rank_are_kept_apart_and_overwritten_together(tmp_path, kernelscope):
    program = "import kernelscope as ks, numpy; ks.record('x', numpy.ones(1))"
    twice = ["sh", "-c", 'export RANK=0 WORLD_SIZE=1; "$0" -c "$1"; "$0" -c "$1"', sys.executable, program]
    assert "other processes of the same command are in" in kernelscope("record", tmp_path, "--", *twice).stderr
    assert list(ks.load(tmp_path)) == list(ks.load(tmp_path / "group2")) == ["x"]
    assert kernelscope("record", tmp_path, "--overwrite", "--", sys.executable, "-c", program).returncode == 0
    assert [entry.name for entry in tmp_path.iterdir()] == ["rank0"]


def test_a_server_has_the_positions_of_its_requests_and_no_warm_up(tmp_path, kernelscope):
    result = kernelscope("record", tmp_path, "--", sys.executable, PROGRAMS / "servers.py")
    assert result.returncode == 0 and "calls Model.forward directly" in result.stderr, result.stderr
    for rank, how in enumerate(["called", "by forward", "compiled"]):
        trace = ks.load(tmp_path / f"rank{rank}")
        names = [name for name in trace if name.startswith("model.up")]
        assert [trace.attributes_of(name)["step"] for name in names] == ["0", "1", "2"], how
        positions = [trace[trace.attributes_of(name)["positions"]].tolist() for name in names[:2]]
        assert positions == [[0, 1, 2, 0, 1], [3, 2]] and "positions" not in trace.attributes_of(names[2]), how
        assert trace["input:input_ids"].tolist() == [5, 6, 7, 8, 9] and trace.attributes_of("head#2")["step"] == "1"
        np.testing.assert_allclose(trace["model.up"], ks.load(tmp_path / "rank0")["model.up"], atol=1e-6)
