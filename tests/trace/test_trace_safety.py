"""Traces of programs that crash, are killed or run out of room, read back with the stock safetensors library."""

import json
import os
import random
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors import safe_open

# Set to 1 for the full counts, and for a check on time that needs a quiet machine. It takes minutes.
THOROUGH = os.environ.get("KERNELSCOPE_TEST_THOROUGH") == "1"


@pytest.fixture
def start(build):
    def start(folder, threads=1, points=10, elements=100, pause=0, ending="return", file_limit=None, **variables):
        def limit():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            if file_limit:
                resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))

        command = [build / "bin" / "trace_workload", *map(str, (threads, points, elements, pause, ending))]
        environment = os.environ | {"KERNELSCOPE_TRACE": str(folder)} | variables
        # AddressSanitizer's own handler would count as the program's.
        environment["ASAN_OPTIONS"] = environment.get("ASAN_OPTIONS", "") + ":handle_segv=0"
        if ending == "fork":  # In the child, all that the parent's threads held looks leaked.
            environment["ASAN_OPTIONS"] += ":detect_leaks=0"
        needs_limits = file_limit or ending in ("abort", "segfault")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=environment, preexec_fn=limit if needs_limits else None, **pipes)

    return start


def finish(process):
    errors = process.communicate(timeout=600)[1]
    return process.returncode, errors


def checked_counts(folder):
    """How many tensors each thread has, after checking the name, order and values of every one."""
    counts = {}
    for path in sorted((folder / "rank0").glob("*.safetensors")):
        with safe_open(path, "numpy") as file:
            order = json.loads(file.metadata()["kernelscope.order"])
            assert sorted(order) == sorted(file.keys())
            for name in order:
                thread = name.split("#")[0]
                point = counts.get(thread, 0)
                assert name == (f"{thread}#{point + 1}" if point else thread)
                values = file.get_tensor(name)
                assert values.tobytes() == np.arange(point, point + values.size, dtype=np.int32).tobytes()
                counts[thread] = point + 1
    return counts


def shown(kernelscope, folder):
    result = kernelscope("show", folder)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def size_of(folder):
    return sum(path.stat().st_size for path in (folder / "rank0").iterdir())


def test_threads_lose_nothing(start, tmp_path):
    points = 125_000 if THOROUGH else 2500
    assert finish(start(tmp_path, threads=8, points=points, elements=4)) == (0, "")
    assert checked_counts(tmp_path) == {str(thread): points for thread in range(8)}


@pytest.mark.parametrize("ending", ["return", "abort"])
def test_threads_lose_no_large_tensor(start, tmp_path, ending):
    finish(start(tmp_path, threads=3, points=3, elements=1_200_001, ending=ending, KERNELSCOPE_THREADS="3"))
    assert checked_counts(tmp_path) == {"0": 3, "1": 3, "2": 3}


@pytest.mark.parametrize(("ending", "number"), [("abort", signal.SIGABRT), ("segfault", signal.SIGSEGV)])
def test_a_crash_keeps_everything_and_stays_a_crash(start, kernelscope, tmp_path, ending, number):
    assert finish(start(tmp_path, ending=ending))[0] == -number
    assert checked_counts(tmp_path) == {"0": 10}
    assert f"cut short: the program died of {number.name}" in shown(kernelscope, tmp_path)


def test_kills_at_random_moments(start, kernelscope, tmp_path):
    def kill(seed):
        chance = random.Random(seed)
        folder = tmp_path / str(seed)
        elements = chance.choice([1, 1000, 100_000, 600_000])
        process = start(folder, points=10**9, elements=elements, pause=max(2000, elements // 50))
        first = process.stdout.readline()
        time.sleep(chance.uniform(0, 2 if THOROUGH else 0.9))
        process.kill()
        times = [float(line) for line in [first, *process.stdout]]
        finish(process)
        kept = checked_counts(folder).get("0", 0)
        assert kept <= len(times) + 1
        if THOROUGH and kept < len(times):
            assert times[-1] - times[kept] < 1, "more than the last second is missing"
        assert "cut short" in shown(kernelscope, folder)
        for path in (folder / "rank0").iterdir():
            path.unlink()
        return kept

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(kill, range(200 if THOROUGH else 12))) > 0


def test_a_tensor_reaches_the_disk_although_no_other_follows(start, tmp_path):
    process = start(tmp_path, pause=60_000_000)
    process.stdout.readline()
    deadline = time.monotonic() + 30
    while not checked_counts(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.05)
    process.kill()
    finish(process)
    assert checked_counts(tmp_path) == {"0": 1}


def test_a_failing_disk_is_reported_once_and_the_program_goes_on(start, kernelscope, tmp_path):
    status, errors = finish(start(tmp_path, points=400, elements=25_000, file_limit=50_000))
    assert status == 0
    assert errors.count("\n") == 1 and "File too large" in errors
    assert "recording stopped early: cannot write" in shown(kernelscope, tmp_path)
    assert not (tmp_path / "rank0" / ".partial").exists()


def test_a_limit_on_file_size_loses_no_tensor_that_fits(start, tmp_path):
    assert finish(start(tmp_path, points=30, elements=25_000, file_limit=250_000)) == (0, "")
    assert checked_counts(tmp_path) == {"0": 30}
    assert not list((tmp_path / "rank0").glob(".*"))


def test_an_unusable_folder_is_reported_once_and_the_program_goes_on(start, tmp_path):
    finish(start(tmp_path, points=3))
    for folder, cause in [("/dev/null/trace", "cannot create"), (tmp_path, "holds an earlier trace")]:
        status, errors = finish(start(folder, threads=4))
        assert status == 0
        assert errors.count("\n") == 1 and cause in errors and "NOT traced" in errors
    assert checked_counts(tmp_path) == {"0": 3}


@pytest.mark.parametrize("elements", [1, 5000])
def test_the_budget_holds_and_is_used(start, kernelscope, tmp_path, elements):
    status, errors = finish(start(tmp_path, points=5000, elements=elements, KERNELSCOPE_TRACE_BUDGET="200K"))
    assert status == 0 and errors.count("\n") == 1 and "budget" in errors
    assert 160 * 1024 < size_of(tmp_path) <= 200 * 1024
    assert checked_counts(tmp_path)["0"] > 0
    assert "recording stopped early: the budget" in shown(kernelscope, tmp_path)


def test_watch_mode_stays_bounded_on_disk(start, kernelscope, tmp_path):
    watch = {"KERNELSCOPE_TRACE_MODE": "watch", "KERNELSCOPE_TRACE_HISTORY": "50"}
    assert finish(start(tmp_path, points=60_000, elements=8, **watch)) == (0, "")
    assert size_of(tmp_path) < 100_000
    text = shown(kernelscope, tmp_path)
    assert "0#60000" in text and "0#59951" in text and "of 60000 trace points" in text and "missing" not in text


def test_a_forked_child_leaves_the_trace_alone(start, kernelscope, tmp_path):
    status, errors = finish(start(tmp_path / "trace", ending="fork"))
    assert status == 0
    assert errors.count("forked child") == 1 and "another process is recording" in errors
    assert checked_counts(tmp_path / "trace") == {"0": 10, "1": 2}
    assert "was forked from it, and is not recorded" in shown(kernelscope, tmp_path / "trace")
    assert checked_counts(tmp_path / "trace-child") == {"0": 3}
