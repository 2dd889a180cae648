"""Programs on ggml that are not llama.cpp."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).resolve().parent


@pytest.fixture(scope="module")
def program(llama, tmp_path_factory):
    path, lib = tmp_path_factory.mktemp("program") / "own_graph", llama.prefix / "lib"
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{HERE.parents[1]}/include", f"-I{llama.prefix}/include"]
    libraries = [f"-L{lib}", f"-Wl,-rpath,{lib}", "-lggml-cpu", "-lggml-base", "-ldl"]
    subprocess.run(["c++", *flags, HERE / "own_graph.cpp", *libraries, "-o", path], check=True)
    return path


@pytest.fixture
def hidden_calls(llama, monkeypatch):
    """ggml's functions are then found before those of `record`, as in a static build."""
    monkeypatch.setenv("LD_PRELOAD", str(llama.prefix / "lib/libggml-base.so"))


def assert_is_the_graph(recording):
    for first, step in zip((1, -5), recording.steps(), strict=True):
        x = np.arange(first, first + 12).reshape(3, 4)
        y = x @ np.arange(16).reshape(4, 4).T
        expected = {"x": x, "y": y, "middle": y[:, 1:3], "y.add": 2 * y[:, 1:3], "y.scale": -2 * y[:, 1:3]}
        assert list(step) == list(expected)
        for name, values in expected.items():
            np.testing.assert_array_equal(step[name]["values"], values)
        assert [tensor["op"] for tensor in step.values()] == ["input", "MUL_MAT", "VIEW", "ADD", "SCALE"]
        assert [tensor["inputs"] for tensor in step.values() if "inputs" in tensor] == [
            [step[name]["stored"]] for name in ("x", "y", "middle", "y.add")
        ]
        assert step["y"]["weights"] == ["layer.weight=F32"]


@pytest.mark.parametrize("callback", [[], ["model.gguf"]])
def test_a_strided_view_a_reused_name_and_work_in_place(program, record, unwatched, callback):
    recording = record([program, *callback])
    assert_is_the_graph(recording)
    assert recording.stdout == unwatched([program, *callback])


def test_the_header_records_a_program_whose_calls_are_hidden(program, record, hidden_calls):
    assert "nothing was recorded" in record([program], status=2).stderr
    recording = record([program, "/models/own.gguf"])
    assert_is_the_graph(recording)
    assert recording.steps()[0]["x"]["model"] == "/models/own.gguf"


# Its tensors are all zeros. Reading the null graph would crash.
OTHER_GGML = """
#include <stdio.h>
static char zeros[4096] __attribute__((aligned(16)));
#define GIVES_ZEROS(name) void* ggml_##name(void) { return zeros + 2048; }
GIVES_ZEROS(init) GIVES_ZEROS(free) GIVES_ZEROS(new_tensor_2d) GIVES_ZEROS(view_2d) GIVES_ZEROS(add)
GIVES_ZEROS(set_name) GIVES_ZEROS(set_input) GIVES_ZEROS(new_graph_custom) GIVES_ZEROS(build_forward_expand)
GIVES_ZEROS(op_desc) GIVES_ZEROS(type_name) GIVES_ZEROS(nbytes) GIVES_ZEROS(backend_tensor_get)
GIVES_ZEROS(backend_buffer_is_host) GIVES_ZEROS(backend_buffer_name) GIVES_ZEROS(backend_sched_set_eval_callback)
int ggml_backend_sched_graph_compute(void* scheduler, void* graph) { return puts("computed") < 0; }
"""
CALLER = """
int ggml_backend_sched_graph_compute(void*, void*);
int main(void) { return ggml_backend_sched_graph_compute(0, 0); }
"""


@pytest.mark.parametrize(
    ("rest", "reason"), [("GIVES_ZEROS(row_size)", "an unknown struct layout"), ("", "no function ggml_row_size")]
)
def test_an_unknown_ggml_is_refused_and_the_program_goes_on(record, tmp_path, rest, reason):
    library, program = tmp_path / "libggml.so", tmp_path / "program"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=OTHER_GGML + rest, text=True, check=True
    )
    subprocess.run(["cc", "-xc", "-", "-xnone", library, "-o", program], input=CALLER, text=True, check=True)
    recording = record([program], status=2)
    assert recording.stdout == b"computed\n"
    assert f"ggml is not recorded: the program's ggml has {reason}" in recording.stderr
