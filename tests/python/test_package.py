"""The package as a whole: what importing it costs, what it ships, and the machine that it finds."""

import ast
import ctypes
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=120, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_import_is_light_and_a_fork_still_works():
    script = """
import os, sys, kernelscope as ks
assert not {"torch", "numpy", "jax", "cupy"} & set(sys.modules)
assert len(os.listdir("/proc/self/task")) == 1
import numpy as np
x = np.ones(1 << 23, np.float32)
ks.testing.assert_close(x, x)
if os.fork() == 0:
    print(ks.summarize(x).sum)
    sys.exit()
assert os.wait()[1] == 0
assert "torch" not in sys.modules and "libcuda.so" not in open("/proc/self/maps").read()
"""
    assert python("-c", script) == f"{float(1 << 23)}\n"


def test_the_command_line_is_included():
    assert python("-m", "kernelscope", "--version") == f"kernelscope {ks.__version__}\n"


def test_the_environment_turns_record_on(tmp_path):
    python("-c", "import kernelscope as ks; ks.record('x', [1.5])", KERNELSCOPE_TRACE=str(tmp_path))
    assert ks.load(tmp_path)["x"].tolist() == [1.5]


def test_the_stub_lists_what_the_module_has():
    stub = ast.parse((Path(ks.__file__).parent / "_core.pyi").read_text())
    declared = {node.name for node in stub.body if hasattr(node, "name")}
    assert declared | {"version"} == {name for name in dir(ks._core) if not name.startswith("_")}


def test_an_extension_records_into_the_same_trace(tmp_path):
    (tmp_path / "extension.cpp").write_text("""
        #include <kernelscope/trace.hpp>
        extern "C" void twice(float* x) {
          for (int i = 0; i < 3; ++i) x[i] *= 2;
          KS_TRACE("inside", kernelscope::view(x, {3}));
        }""")
    flags = [f"-I{ks.include_dir()}", f"-L{ks.library_dir()}", f"-Wl,-rpath,{ks.library_dir()}", "-lkernelscope"]
    subprocess.run(["c++", "-std=c++17", "-shared", "-fPIC", "extension.cpp", *flags], cwd=tmp_path, check=True)
    x = np.ones(3, np.float32)
    with ks.trace(tmp_path / "trace"):
        ks.record("before", x)
        ctypes.CDLL(str(tmp_path / "a.out")).twice(ctypes.c_void_p(x.ctypes.data))
        ks.record("after", x + 1)
    values = [(name, array[0]) for name, array in ks.load(tmp_path / "trace").items()]
    assert values == [("before", 1), ("inside", 2), ("after", 3)]


def test_devices():
    found = ks.devices()
    assert len(found) == len(json.loads(found.to_json())["devices"])
    assert bool(found) != bool(found.reason)


def test_benchmark_on_the_cpu():
    timing = ks.benchmark(lambda: time.sleep(0.002), bytes=1000, device="cpu", max_seconds=0.05)
    assert timing.device == "cpu"
    assert 0.002 <= timing.min <= timing.median <= timing.max
    assert timing.bytes_per_second == pytest.approx(1000 / timing.median)
    with pytest.raises(ZeroDivisionError):
        ks.benchmark(lambda: 1 / 0)
    with pytest.raises(ValueError, match="hot"):
        ks.benchmark(int, cache="hot")


def test_benchmark_waits_for_jax():
    jax = pytest.importorskip("jax")
    x, last = jax.numpy.ones((512, 512)), []

    def call():
        last[:] = [x @ x]
        return {"product": last[0]}

    ks.benchmark(call, max_seconds=0.01)
    assert last[0].is_ready()
