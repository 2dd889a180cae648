"""The part of a trace that one Python process writes under `kernelscope record`."""

import atexit
import contextlib
import functools
import glob
import os
import signal
import sys
import threading
import time
from collections.abc import Callable

from . import _core
from ._endings import finish_on_termination, watch_endings, worker_number, wrap_in
from ._ranks import distributed_place, has_launcher_rank

# The recorder has each tensor in a file within this many seconds, if the disk keeps up.
WRITING_TIME = 1.0


@functools.cache
def note(text: str) -> None:
    """Tells the user, once the command has ended. A process that outlives it, or has changed its user, says it now."""
    line = _core.printable(text) + "\n"
    try:
        with open(os.environ.get("KERNELSCOPE_RECORD_NOTES", ""), "a", errors="replace") as notes:
            notes.write(line)
    except OSError:
        sys.stderr.write(f"kernelscope: {line}")


def wanted_place() -> tuple[int | None, int | None]:
    """A rank and a world size. The recorder finds another place if that one is taken."""
    rank, world_size = distributed_place()
    if rank is not None or has_launcher_rank():
        return rank, world_size
    number = worker_number()
    if number is None:
        return None, None
    # A model that runs only in a worker must pair with one that runs in a script, which is rank 0.
    parent = sys.modules["multiprocessing"].parent_process()
    return (number if parent is not None and is_recording(parent.pid) else number - 1), None


def is_recording(process: int) -> bool:
    """A recorder keeps its rank's folder open."""
    trace = os.path.join(os.path.realpath(os.environ.get("KERNELSCOPE_TRACE", "")), "")
    files = (os.path.realpath(descriptor) for descriptor in glob.glob(f"/proc/{process}/fd/*"))
    return any(file.startswith(trace) and os.path.isdir(file) for file in files)


def has_handler(process: int, number: int) -> bool:
    with open(f"/proc/{process}/status", "rb") as status:
        return any(line.startswith(b"SigCgt:") and int(line.split()[1], 16) >> (number - 1) & 1 for line in status)


def wait_and_kill(kill: Callable[[int, int], None], process: int, number: int) -> None:
    """A program may kill its workers as soon as it has their results, as SGLang does."""
    with contextlib.suppress(OSError):  # The process has ended, which is for `kill` to report.
        if number in (signal.SIGKILL, signal.SIGTERM) and is_recording(process) and not has_handler(process, number):
            time.sleep(WRITING_TIME)
    kill(process, number)


class ProcessTrace:
    """It starts with the first model, so a launcher and other processes without one leave no folder."""

    def __init__(self, is_in_model: Callable[[], bool]) -> None:
        self.is_in_model = is_in_model
        self.begin_anew()
        os.register_at_fork(after_in_child=self.begin_anew)
        atexit.register(self.finish)
        wrap_in(os, "kill", wait_and_kill)

    def begin_anew(self) -> None:
        self.has_started = False
        self.tracer: _core.Tracer | None = None
        self.lock = threading.Lock()

    def start(self) -> None:
        if self.has_started:
            return
        with self.lock:
            if self.has_started:
                return
            try:
                self.tracer = _core.Tracer(os.environ.get("KERNELSCOPE_TRACE", ""), False, *wanted_place())
            except _core.Error as error:
                # A trace point may have started this very trace.
                if not _core.tracing():
                    note(f"a process is not recorded: {error}")
            self.has_started = True
        finish_on_termination(lambda frame: self.is_in_model())
        watch_endings()

    def finish(self) -> None:
        """The warnings are in the trace too, which is where `record` reads them."""
        tracer, self.tracer = self.tracer, None
        if tracer is not None:
            tracer.finish()
