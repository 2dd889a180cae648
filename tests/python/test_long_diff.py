"""A diff whose map comes through a pipe lasts for as long as the test wants."""

import copy
import dataclasses
import json
import os
import pickle
import pty
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")

# Longer than the bar waits before it shows.
LONG = 0.6


@pytest.fixture
def side(tmp_path):
    np.save(tmp_path / "x.npy", np.linspace(0, 1, 64))
    return tmp_path / "x.npy"


@pytest.fixture
def rules(tmp_path):
    os.mkfifo(tmp_path / "rules")
    return tmp_path / "rules"


def heed_ctrl_c():
    """A shell has its background jobs ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start_diff(side, rules, **options):
    script = "import sys, kernelscope as ks; ks.diff(sys.argv[1], sys.argv[1], map=sys.argv[2])"
    return subprocess.Popen([sys.executable, "-c", script, side, rules], **options)


def test_other_threads_run_meanwhile(side, rules):
    writer = threading.Timer(0.05, rules.write_text, ["x = x\n"])
    writer.start()
    assert ks.diff(side, side, map=rules).tensors[0].paired_by == "map"
    writer.join()


def test_ctrl_c_ends_a_diff_that_cannot_go_on(side, rules):
    child = start_diff(side, rules, stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c)
    with rules.open("w"):
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate(timeout=60)[1]


@pytest.mark.parametrize("on_terminal", [True, False])
def test_only_a_terminal_gets_a_bar(side, rules, on_terminal):
    reader, writer = pty.openpty() if on_terminal else os.pipe()
    child = start_diff(side, rules, stderr=writer, env=os.environ | {"TERM": "xterm"})
    with rules.open("w") as pipe:
        time.sleep(LONG)
        pipe.write("x = x\n")
    assert child.wait(60) == 0
    os.write(writer, b"$")
    text = b""
    while not text.endswith(b"$"):
        text += os.read(reader, 4096)
    os.close(reader)
    os.close(writer)
    assert (b"% [" in text and text.endswith(b"\r\x1b[K$")) if on_terminal else text == b"$"


def test_each_form_is_written_once_and_only_when_asked(side, monkeypatch):
    written = []
    for form in ("text", "json", "html"):
        monkeypatch.setattr(ks._core.Findings, form, lambda _self, form=form: written.append(form) or form)
    report = ks.diff(side, side)
    assert report and written == []
    assert (report.to_json(), report.to_json(), str(report)) == ("json", "json", "text")
    assert written == ["json", "text"]


def test_a_report_can_be_copied_and_pickled(side):
    report = ks.diff(side, side)
    for other in (pickle.loads(pickle.dumps(report)), copy.deepcopy(report)):
        assert (str(other), other.to_json(), other.to_html()) == (str(report), report.to_json(), report.to_html())
        assert other == report
    assert json.loads(json.dumps(dataclasses.asdict(report)))["verdict"] == "ok"


def test_ctrl_c_ends_a_load_from_a_silent_pipe(rules):
    program = "import sys, kernelscope as ks; ks.load(sys.argv[1])"
    child = subprocess.Popen(
        [sys.executable, "-c", program, rules], stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
    )
    with rules.open("w"):
        child.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]


def test_names_that_are_not_utf8_stay_apart_in_json(tmp_path):
    for name in (b"na\xefve.npy", b"na\xeeve.npy"):
        np.save(tmp_path / os.fsdecode(name), np.linspace(0, 1, 64))
    fields = json.loads(ks.diff(tmp_path, tmp_path).to_json())
    assert sorted(each["name"] for each in fields["tensors"]) == ["na\\xeeve", "na\\xefve"]
