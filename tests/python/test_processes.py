"""Every process that records is kept, however it was started and however it ends, or the trace says what it lacks."""

import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

PROGRAM = """
import ctypes, faulthandler, multiprocessing, os, resource, signal, sys
import kernelscope as ks

def work(value=0, then=int):
    ks.record("first", value)
    ks.record("last", value)
    then()

def in_daemon(target):
    worker = multiprocessing.get_context("fork").Process(target=target, daemon=True)
    worker.start()
    worker.join()

def in_worker(method, *arguments):
    worker = multiprocessing.get_context(method).Process(target=work, args=arguments)
    worker.start()
    worker.join()

def fail():
    raise MemoryError

def crash():
    ctypes.string_at(0)

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
"""


@pytest.fixture
def run(tmp_path):
    """Runs the lines under KERNELSCOPE_TRACE. Returns the process, and the report of its trace against itself."""

    def run(lines, **variables):
        program, trace = tmp_path / "program.py", tmp_path / "run"
        program.write_text(PROGRAM + textwrap.indent(lines, "    "))
        environment = os.environ | {"KERNELSCOPE_TRACE": str(trace)} | variables
        done = subprocess.run([sys.executable, program], env=environment, capture_output=True, text=True, timeout=100)
        return done, ks.diff(trace, trace, exact=True)

    return run


def last_values(trace):
    return {name: int(value) for name, value in ks.load(trace).items() if name.endswith("last")}


def test_workers_without_a_rank_are_all_kept(run, tmp_path):
    _, report = run("in_worker('spawn', 5); in_worker('fork', 6); in_worker('fork', 7)")
    assert last_values(tmp_path / "run") == {"rank0/last": 5, "rank1/last": 6, "rank2/last": 7}
    assert not report.incomplete and "rank 0 was taken by another process" in report.warnings[0]

    done, _ = run("work(1)")
    assert "holds an earlier trace" in done.stderr and len(last_values(tmp_path / "run")) == 3
    run("in_worker('fork', 8); in_worker('fork', 9)", KERNELSCOPE_TRACE_OVERWRITE="1")
    assert last_values(tmp_path / "run") == {"rank0/last": 8, "rank1/last": 9}


def test_a_worker_without_a_launcher_has_the_rank_of_torch_distributed(run, tmp_path):
    group = "is_available=lambda: True, is_initialized=lambda: True, get_rank=lambda: 1, get_world_size=lambda: 2"
    _, report = run(f"import types; sys.modules['torch.distributed'] = types.SimpleNamespace({group}); work()")
    assert os.listdir(tmp_path / "run") == ["rank1"] and "1 of 2 ranks missing" in report.warnings[0]


def test_workers_that_start_at_once_are_all_kept(run, tmp_path):
    run("for value in range(6): multiprocessing.get_context('fork').Process(target=work, args=[value]).start()")
    assert sorted(last_values(tmp_path / "run").values()) == list(range(6))


@pytest.mark.parametrize(
    ("lines", "variables"),
    [
        ("in_worker('fork', 1); in_worker('fork', 2)", {"RANK": "0", "WORLD_SIZE": "1"}),
        ("work(1); in_worker('fork', 2)", {}),
    ],
    ids=["one rank twice", "forked while recording"],
)
def test_a_process_that_is_left_out_makes_the_trace_incomplete(run, tmp_path, lines, variables):
    _, report = run(lines, **variables)
    assert last_values(tmp_path / "run") == {"last": 1}
    assert report.incomplete and "is not recorded" in report.warnings[0]


TERMINATE = "lambda: signal.raise_signal(signal.SIGTERM)"


@pytest.mark.parametrize(
    ("lines", "status", "reason"),
    [
        ("work(); os._exit(0)", 0, ""),
        ("work(); ctypes.CDLL(None).quick_exit(0)", 0, ""),
        ("with multiprocessing.get_context('fork').Pool(1) as pool: pool.apply(work)", 0, ""),
        (f"in_daemon(lambda: (work(), multiprocessing.util.Finalize(None, {TERMINATE}, exitpriority=0)))", 0, ""),
        (f"in_daemon(lambda: work(0, {TERMINATE}))", 0, "terminated"),
        ("in_worker('fork', 0, fail)", 0, "status 1"),
        ("in_worker('spawn', 0, fail)", 0, "status 1"),
        ("work(); fail()", 1, "MemoryError"),
        ("work(); raise KeyboardInterrupt", -signal.SIGINT, "KeyboardInterrupt"),
        ("with ks.trace(os.environ['KERNELSCOPE_TRACE']): work(); fail()", 1, "MemoryError"),
        ("with ks.trace(os.environ['KERNELSCOPE_TRACE']): work(); sys.exit(0)", 0, ""),
        ("with ks.trace(os.environ['KERNELSCOPE_TRACE']): work(); os._exit(0)", 0, "os._exit"),
        ("signal.signal(signal.SIGBUS, print); work(0, lambda: signal.raise_signal(signal.SIGBUS))", 0, ""),
        ("faulthandler.enable(); work(); crash()", -signal.SIGSEGV, "SIGSEGV"),
        ("work(); faulthandler.enable(); crash()", -signal.SIGSEGV, "SIGSEGV"),
        ("faulthandler.enable(); work(); signal.raise_signal(signal.SIGBUS)", -signal.SIGBUS, "SIGBUS"),
    ],
)
def test_the_last_tensors_are_kept_and_the_trace_says_how_it_ended(run, lines, status, reason):
    done, report = run(lines)
    assert done.returncode == status, done.stderr
    assert ("Fatal Python error" in done.stderr) == ("faulthandler" in lines)
    assert [tensor.name for tensor in report.tensors] == ["first", "last"]
    assert report.incomplete == bool(reason) and reason in " ".join(report.warnings)


def test_an_alarm_on_a_tensor_that_the_reference_lacks_is_the_fault(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELSCOPE_TRACE_MODE", "watch")
    before, scores = np.linspace(1, 2, 64), np.ones((3, 5))
    scores[2, 1] = np.inf
    with ks.trace(tmp_path / "reference"):
        ks.record("before", before)
    for name, factor in ("run", 1), ("wrong earlier", 100):
        with ks.trace(tmp_path / name):
            ks.record("before", before * factor)
            ks.record("scores", scores)
    report = ks.diff(tmp_path / "reference", tmp_path / "run")
    assert (report.first_fault.name, report.first_fault.last_good) == ("scores", "before")
    assert "inf at [2, 1]" in str(report)
    assert ks.diff(tmp_path / "reference", tmp_path / "wrong earlier").first_fault.name == "before"
