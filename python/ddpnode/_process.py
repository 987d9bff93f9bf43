"""What ddpnode keeps for as long as the process lives: the thread that logs, and the work for its end."""

import atexit
import contextlib
import faulthandler
import functools
import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from typing import Literal, TypeVar

from ddpnode import _core
from ddpnode._errors import Error

T = TypeVar("T")

_logger = logging.getLogger("ddpnode")
_at_end: list[Callable[[], object]] = []
_failures: list[BaseException] = []
_is_first_start = threading.Lock()  # never released
has_ended = False
"""True in the exit handlers that run after ours."""


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """Runs `make` on first use, and keeps its result. The child of a fork makes its own.

    A signal handler that uses it meanwhile runs `make` a second time, and then that result is the one for all.
    """
    made: dict[int, T] = {}
    locks: dict[int, threading.RLock] = {}

    @functools.wraps(make)
    def get() -> T:
        process = os.getpid()
        with locks.setdefault(process, threading.RLock()):
            if process not in made:
                made.setdefault(process, make())
        return made[process]

    return get


def start() -> None:
    """Must come before any call of `_core` that may log."""
    if not _is_first_start.acquire(blocking=False):
        return
    if is_child():
        from multiprocessing import util

        finalize = functools.partial(util.Finalize, None, exitpriority=-1000)
        finalize(_end_child)
        util.register_after_fork(_end_child, finalize)  # a child drops its finalizers once it has imported main
    if not has_ended:
        thread = threading.Thread(target=_pass_records_on, name="ddpnode log", daemon=True)
        with contextlib.suppress(RuntimeError):  # Python 3.12 starts no thread in an exit handler
            thread.start()
            _at_end[:0] = [functools.partial(thread.join, 1), _core.close_records]
            return
    _core.close_records()  # so they go to stderr


def is_child() -> bool:
    """Whether `multiprocessing` started this process. It names a child before the child imports the main module."""
    return multiprocessing.current_process().name != "MainProcess"


def log(level: Literal["info", "warning", "error"], message: str) -> None:
    """Never waits for a handler, which may hang on a file system."""
    _core.log(level, os.fsencode(message))


def at_end(work: Callable[[], object]) -> None:
    """Runs `work` when this process ends, after all that is added later. If it raises, the exit code is not 0."""
    start()
    _at_end.append(work)


def run_and_log_failure(work: Callable[[], object]) -> None:
    """For work whose exception nobody could catch. That goes to the log, and the exit code is not 0."""
    try:
        work()
    except BaseException as error:
        _failures.append(error)
        _core.forbid_exit_code_0()
        log("error", str(error) if isinstance(error, Error) else f"what was saved may not be safe: {error!r}")


def _pass_records_on() -> None:
    while record := _core.next_record():
        level, message = record
        try:
            getattr(_logger, level)("%s", message)
        except Exception as error:
            print(f"ddpnode: {level}: {message} (logging failed: {error!r})", file=sys.stderr)


def _end() -> None:
    global has_ended
    while _at_end:
        run_and_log_failure(_at_end.pop())
    has_ended = True


def _end_child() -> None:
    """A forked child of `multiprocessing` runs no exit handlers."""
    _end()
    if _failures:
        sys.stdout.flush()
        os._exit(1)


def _forget_parent() -> None:
    global _is_first_start
    _is_first_start = threading.Lock()
    _at_end.clear()
    _failures.clear()


if _core.keeper_pipe() >= 0:  # so `ddpnode run` can ask a rank that hangs where it is
    faulthandler.register(_core.STACK_SIGNAL, _core.keeper_pipe())
atexit.register(_end)
os.register_at_fork(after_in_child=_forget_parent)
