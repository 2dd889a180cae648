import os
import pty
import subprocess
import time

import pytest


@pytest.fixture
def slow_diff(build, save, normal, tmp_path):
    """Runs a diff that outlasts the bar's delay, since its map comes late through a pipe. Returns standard error."""
    side = save({"x": normal(8, 8)})

    def run(terminal, delay):
        reader, writer = pty.openpty() if terminal else os.pipe()
        rules = tmp_path / "rules"
        os.mkfifo(rules)
        command = [build / "bin" / "kernelscope", "diff", side, side, "--map", rules]
        environment = {**os.environ, "TERM": terminal or "xterm"}
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=writer, env=environment)
        with open(rules, "w") as pipe:
            time.sleep(delay)
            pipe.write("x = x\n")
        assert child.wait(60) == 0
        os.write(writer, b"$")
        text = b""
        while not text.endswith(b"$"):
            text += os.read(reader, 4096)
        os.close(reader)
        os.close(writer)
        return text[:-1].decode()

    return run


def test_long_work_draws_a_bar_and_erases_it(slow_diff):
    text = slow_diff("xterm", 0.6)
    assert "% [" in text
    assert text.endswith("\r\x1b[K")
    assert "\n" not in text


@pytest.mark.parametrize("terminal", [None, "dumb"])
def test_pipes_and_dumb_terminals_get_no_bar(slow_diff, terminal):
    assert slow_diff(terminal, 0.6) == ""
