"""The command itself, on programs that need neither ggml nor PyTorch."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys

import pytest

RECORDS = """
import os, signal, sys, time
import numpy as np
import kernelscope as ks
for step in range(3):
    ks.trace_step()
    ks.record("a", np.ones(4))
    ks.record("b", np.ones(4))
"""


def python(rest=""):
    return ["--", sys.executable, "-c", RECORDS + rest]


@pytest.fixture(autouse=True)
def needs_the_package(build):
    if not (build / "python" / "kernelscope").is_dir():
        pytest.skip("the Python package is not built")


@pytest.fixture
def names_in(kernelscope):
    return lambda folder: [
        tensor["name"] for tensor in json.loads(kernelscope("show", folder, "--json").stdout)["tensors"]
    ]


@pytest.fixture
def start(build, tmp_path):
    return lambda *words, **options: subprocess.Popen(
        [build / "bin/kernelscope", "record", tmp_path, *words], **options
    )


def test_words_streams_and_status_are_the_commands(kernelscope, tmp_path):
    words = ["--names", "--", "--onnx", "two words", "", "$HOME", "-h"]
    done = kernelscope("record", tmp_path, *python("print(sys.argv[1:], input()); sys.exit(7)"), *words, input="typed")
    assert (done.returncode, done.stdout) == (7, f"{words} typed\n")
    (line,) = done.stderr.splitlines()
    assert line.startswith("kernelscope: recorded 6 tensors in 3 steps (")
    assert line.endswith(f") in {tmp_path}")


def test_names_and_steps_in_a_relative_folder(kernelscope, names_in, tmp_path):
    command = ["sh", "-c", 'cd / && exec "$@"', "sh", *python()[1:]]
    assert kernelscope("record", "run", "--names", "b", "--steps", "1-", "--", *command, cwd=tmp_path).returncode == 0
    assert names_in(tmp_path / "run") == ["b", "b#2"]


def test_an_earlier_trace_is_replaced_only_on_request(kernelscope, names_in, tmp_path):
    kernelscope("record", tmp_path, "--names", "a", "--steps", "0", *python())
    (tmp_path / "notes.txt").write_text("mine")
    refused = kernelscope("record", tmp_path, "--", "echo", "ran")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "add --overwrite" in refused.stderr
    for mistake in ["--", "no-such-program"], ["--steps", "first", "--", "true"]:
        assert kernelscope("record", tmp_path, "--overwrite", *mistake).returncode == 2
    assert names_in(tmp_path) == ["a"]
    assert kernelscope("record", tmp_path, "--overwrite", "--names", "b", "--steps", "0", *python()).returncode == 0
    assert names_in(tmp_path) == ["b"]
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(("link", "reason"), [(None, "is another trace"), ("rank0", "is a link")])
def test_overwriting_spares_another_trace(kernelscope, names_in, tmp_path, link, reason):
    other = tmp_path / ("first" if link else "group2")
    kernelscope("record", other, "--steps", "0", *python())
    if link:
        (tmp_path / link).symlink_to(other / link)
    refused = kernelscope("record", tmp_path, "--overwrite", "--", "echo", "ran")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert reason in refused.stderr
    assert names_in(other) == ["a", "b"]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([], "no command"),
        (["--", "no-such-program"], "cannot run no-such-program"),
        (["--", "/"], "cannot run /: Permission denied"),
        (["--steps", "3-1", "--", "true"], "--steps"),
        (["--", "true"], "nothing was recorded: true ran no PyTorch module, no graph in a shared ggml library"),
        (["--", "sh", "-c", "exit 5"], "nothing was recorded: sh failed with status 5"),
        (["--names", "c", *python()], "nothing was recorded: no tensor has the chosen names and steps"),
    ],
)
def test_trouble(kernelscope, tmp_path, words, reason):
    done = kernelscope("record", tmp_path, *words)
    assert done.returncode == 2
    assert reason in done.stderr.splitlines()[-1]


def test_a_static_build_is_suspected(kernelscope, tmp_path):
    program = tmp_path / "static"
    program.write_text("#!/bin/sh\n# GGML_ASSERT(%s) failed\n")
    program.chmod(0o755)
    assert "seems to link ggml statically" in kernelscope("record", tmp_path, "--", program).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_reaches_the_command(start, number):
    waits = f"signal.signal({number:d}, lambda *_: sys.exit(40))\nprint(flush=True)\nwhile True: time.sleep(0.01)"
    with start(*python(waits), stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        running.send_signal(number)
    assert running.returncode == 40


def test_a_crash_is_passed_on_and_keeps_its_tensors(kernelscope, tmp_path):
    done = kernelscope("record", tmp_path, *python("os.abort()"), cwd=tmp_path)
    assert done.returncode == -signal.SIGABRT
    assert "died of SIGABRT" in done.stderr
    assert "recorded 6 tensors" in done.stderr.splitlines()[-1]


def test_an_alarm_is_told_while_the_command_runs(start, tmp_path):
    """With a tracer of its own, as the recorder of PyTorch has."""
    server = """
import os, select, sys, numpy, kernelscope as ks
with ks.trace(os.environ["KERNELSCOPE_TRACE"]):
    ks.record("x", numpy.array([1, numpy.nan]))
    if not select.select([sys.stdin], [], [], 60)[0]:
        print("nobody was told", file=sys.stderr)
"""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with start(
        "--", sys.executable, "-c", server, env=os.environ | {"KERNELSCOPE_TRACE_MODE": "watch"}, **pipes
    ) as running:
        first_line = running.stderr.readline()
        running.communicate()
    assert "watch mode found nan in x at [1]" in first_line


def test_the_command_does_not_outlive_a_kill(start, tmp_path):
    command = ["--", "sh", "-c", "echo; exec sleep 200"]
    with start(*command, stdout=subprocess.PIPE, env={**os.environ, "TMPDIR": str(tmp_path)}) as running:
        running.stdout.readline()
        running.kill()
        assert running.communicate(timeout=100)[0] == b""


def test_a_terminal_shows_progress(start):
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with start(*python("sys.stdin.read()"), stdin=subprocess.PIPE, stderr=terminal, env=environment):
        os.close(terminal)
        with open(screen, errors="replace") as shown:
            assert any("recorded so far" in line for line in shown)


def test_the_users_libraries_and_paths_stay(kernelscope, tmp_path):
    environment = {**os.environ, "LD_PRELOAD": "libm.so.6", "PYTHONPATH": "/mine"}
    shown = kernelscope("record", tmp_path, "--", "printenv", "LD_PRELOAD", "PYTHONPATH", env=environment).stdout
    preloaded, path = (line.split(":") for line in shown.splitlines())
    assert (preloaded[0], path[1:]) == ("libm.so.6", ["/mine"])


def test_from_an_installation_with_a_space_in_its_path(build, tmp_path):
    prefix = tmp_path / "my tools"
    for part in "cli", "capture/ggml", "capture/python":
        subprocess.run(["cmake", "--install", build / part, "--prefix", prefix], check=True, capture_output=True)
    looks = 'grep -om1 ggml_preload.so /proc/self/maps && ls "${PYTHONPATH%%:*}"'
    command = [prefix / "bin/kernelscope", "record", tmp_path / "run", "--", "sh", "-c", looks]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "ggml_preload.so\nsitecustomize.py\n"
    shutil.rmtree(next(prefix.glob("lib*/**/kernelscope")))
    assert "needs the whole installation" in subprocess.run(command, capture_output=True, text=True).stderr


def test_an_interpreter_without_the_package_is_trouble(kernelscope, tmp_path):
    (tmp_path / "kernelscope.py").write_text("")
    for interpreter, reason in (sys.executable, "needs the Python package"), ("no-python", "cannot run no-python"):
        environment = {**os.environ, "KERNELSCOPE_PYTHON": interpreter, "PYTHONPATH": str(tmp_path)}
        done = kernelscope("record", tmp_path, "--onnx", "model.onnx", env=environment)
        assert done.returncode == 2
        assert reason in done.stderr
