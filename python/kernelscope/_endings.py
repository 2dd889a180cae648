"""Ends a trace truthfully however its process ends: Python has ways out that skip the recorder's exit handler."""

import atexit
import functools
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any, NoReturn

from . import _core

# The folder of each `trace` whose block is running.
OPEN_TRACES: list[object] = []
# Functions of multiprocessing, each with its module.
POOL_LOOP, PROCESS_START = ("multiprocessing.pool", "worker"), ("multiprocessing.process", "_bootstrap")


def wrap_in(module: ModuleType, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper is given the function that it replaces. The result can still be pickled."""
    plain = getattr(module, name)

    @functools.wraps(plain)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(plain, *arguments, **keywords)

    wrapped.__module__ = module.__name__
    setattr(module, name, wrapped)


def worker_number() -> int | None:
    """multiprocessing counts the workers of a process from 1, in the order in which it made them."""
    multiprocessing = sys.modules.get("multiprocessing")
    identity: tuple[int, ...] = multiprocessing.current_process()._identity if multiprocessing else ()
    return identity[-1] if identity else None


def admit_exception(problem: BaseException) -> None:
    if not isinstance(problem, SystemExit) or problem.code not in (0, None):
        _core.admit_interruption(f"{type(problem).__name__} ended it")


def admit_status(status: object) -> None:
    if status not in (0, None):
        _core.admit_interruption(f"the process ended with status {status}")


def admit_uncaught_exception() -> None:
    """Consoles and test runners keep exceptions that they have caught in the same place."""
    last = getattr(sys, "last_traceback", None)
    if last is None or last.tb_frame.f_back is not None or hasattr(sys, "ps1"):
        return
    problem: Any = sys.last_value
    admit_exception(problem)
    if isinstance(problem, KeyboardInterrupt):  # Python ends by the signal, with no exit handlers of C.
        _core.finish_at_exit()


def finish_and_exit(exit_at_once: Callable[[int], NoReturn], status: int) -> NoReturn:
    """The forked workers of multiprocessing end this way."""
    try:
        admit_status(status)
        if OPEN_TRACES:
            _core.admit_interruption("os._exit ended it")
        _core.finish_at_exit()
    finally:
        exit_at_once(status)


def exit_worker(plain_exit: Callable[[object], NoReturn], status: object = None) -> NoReturn:
    """A spawned worker catches its target's exception, and only its status tells of it."""
    if sys._getframe(2).f_globals.get("__name__") == "multiprocessing.spawn":
        admit_status(status)
    plain_exit(status)


def is_at_task(frame: FrameType | None) -> bool:
    """Not while a worker waits for a task, nor on its way out: a pool both asks its workers to end and signals them."""
    calls = [(each.f_globals.get("__name__", ""), each.f_code.co_name) for each, _ in traceback.walk_stack(frame)]
    if POOL_LOOP in calls:
        inside = calls[: calls.index(POOL_LOOP)]
        return any(not module.startswith("multiprocessing.") for module, _ in inside)
    inside = calls[: calls.index(PROCESS_START)] if PROCESS_START in calls else []
    return bool(inside) and inside[-1][1] == "run" and inside != [("multiprocessing.process", "run")]


def terminate(is_busy: Callable[[FrameType | None], bool], number: int, frame: FrameType | None) -> None:
    if is_busy(frame):
        _core.admit_interruption("the worker was terminated")
    _core.finish_at_exit()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def finish_on_termination(is_busy: Callable[[FrameType | None], bool]) -> None:
    """A pool ends its idle workers with SIGTERM. Python runs a handler only between bytecodes, which may delay the end,
    so other processes get none."""
    is_pool_worker = worker_number() is not None and sys.modules["multiprocessing"].current_process().daemon
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_pool_worker and is_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, functools.partial(terminate, is_busy))


@functools.cache
def watch_exits() -> None:
    """A forked child inherits all of this."""
    wrap_in(os, "_exit", finish_and_exit)
    if worker_number() is not None:
        wrap_in(sys, "exit", exit_worker)
    atexit.register(admit_uncaught_exception)
    os.register_at_fork(after_in_child=watch_endings.cache_clear)


@functools.cache
def watch_endings() -> None:
    """For a process that has begun to record. One that never does is left as it is."""
    watch_exits()
    finish_on_termination(is_at_task)
