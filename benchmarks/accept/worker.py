"""A process that runs tasks, and the handle by which the runner controls it."""

import contextlib
import faulthandler
import multiprocessing
import os
import pkgutil
import signal
import sys
import traceback
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from benchmarks.accept.task import Result, Status, Task
from benchmarks.errors import Skipped

_OUTPUT_BYTES = 4000
_runner: Connection
"""Within a worker, its connection to the runner."""


class Message(Enum):
    WANTS_MACHINE = auto()
    HAS_MACHINE = auto()
    RETURNS_MACHINE = auto()


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Within a task: have every other worker paused. A timing compiles beside the others, and then measures alone."""
    _runner.send(Message.WANTS_MACHINE)
    _runner.recv()
    try:
        yield
    finally:
        _runner.send(Message.RETURNS_MACHINE)


def _attempt(task: Task) -> Result:
    try:
        return pkgutil.resolve_name(task.function)(*task.arguments)
    except Skipped as reason:
        return Result(Status.SKIPPED, str(reason))
    except Exception as failure:  # A device can fail in any layer of the compiler or the driver.
        traceback.print_exc()
        first_line = str(failure).strip().partition("\n")[0]
        return Result(Status.FAILED, f"{type(failure).__name__}: {first_line[:300]}")
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


def _serve(connection: Connection, environment: dict[str, str], log: Path) -> None:
    global _runner
    _runner = connection
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the runner ends its workers.
    with log.open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    faulthandler.enable()
    with contextlib.suppress(EOFError):
        while True:
            connection.send(_attempt(connection.recv()))


class Worker:
    """A fresh process for the group of this task. What it prints goes to `log`."""

    def __init__(self, task: Task, log: Path) -> None:
        self.group, self.on_device = task.group, task.on_device
        self.task: Task | None = None
        self.seconds = 0.0
        """How long the present task has run, without its pauses."""
        self.wants_machine = False
        self._log, self._log_start = log, 0
        log.touch()
        environment = {**task.environment, **({} if task.on_device else {"JAX_PLATFORMS": "cpu"})}
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, environment, log))
        self._process.start()
        theirs.close()

    def send(self, message: Task | Message) -> None:
        with contextlib.suppress(OSError):  # If the process has died, `receive` says so.
            self.connection.send(message)

    def start(self, task: Task) -> None:
        self.task, self.seconds, self._log_start = task, 0.0, self._log.stat().st_size
        self.send(task)

    def receive(self) -> Result | Message | None:
        """What the process has to say, if anything. Its death is a failed result."""
        with contextlib.suppress(EOFError, OSError):
            if self.connection.poll():
                return self.connection.recv()
            if self._process.is_alive():
                return None
        self._process.join(1)
        code = self._process.exitcode
        cause = signal.strsignal(-code) if code and code < 0 else f"exit status {code}"
        return Result(Status.FAILED, f"The process died ({cause}).")

    def finish(self, result: Result) -> Result:
        """Become idle, and add the task's time and output to its result."""
        self.task, self.wants_machine = None, False
        output = self._log.read_bytes()[self._log_start :][-_OUTPUT_BYTES:].decode(errors="replace")
        return replace(result, seconds=round(self.seconds, 1), output=output)

    def pause(self) -> None:
        self._signal_family("suspend")

    def resume(self) -> None:
        self._signal_family("resume")

    def kill(self) -> None:
        self._signal_family("kill")
        self._process.join(5)  # A TPU is free for the next process only once this one has gone.
        self.connection.close()

    def _signal_family(self, action: str) -> None:
        """The process and those that it started, such as compilers."""
        family = []
        if self._process.is_alive():
            with contextlib.suppress(psutil.NoSuchProcess):
                process = psutil.Process(self._process.pid)
                family = [process, *process.children(recursive=True)]
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                getattr(member, action)()
