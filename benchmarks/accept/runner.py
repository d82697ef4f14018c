"""Running tasks in worker processes, in order of importance, until they are done or the time is up."""

import time
import uuid
from collections.abc import Callable, Mapping
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

from benchmarks.accept.task import Result, Status, Task
from benchmarks.accept.worker import Message, Worker

Plan = Callable[[Mapping[str, Result]], list[Task]]
"""From the results so far to every task, the most important first. A result may add tasks."""

_POLL_SECONDS = 0.1


class Limits(NamedTuple):
    deadline: float
    """On the clock of `time.monotonic`."""
    workers: int = 1
    device_workers: int = 1
    """How many of the workers may hold the device."""
    alone_seconds: float = 60
    """The longest that a task may keep the others paused."""
    settle_seconds: float = 0.5
    """The time for the device to finish what the paused workers had given it."""


class Runner:
    """Every task ends as exactly one call of `record`, whatever happens to its process."""

    def __init__(self, plan: Plan, limits: Limits, logs: Path, record: Callable[[str, Result], None]) -> None:
        self.plan, self.limits, self.logs, self.record = plan, limits, logs, record
        self.results: dict[str, Result] = {}
        self.workers: list[Worker] = []
        self.soloist: Worker | None = None
        """The worker for whose sake the others are paused."""
        self.solo_start = 0.0

    def run(self) -> dict[str, Result]:
        reason = "The run was interrupted."
        try:
            while self._unfinished() and time.monotonic() < self.limits.deadline:
                if self.soloist is None:
                    self._start_tasks()
                    self._start_solo()
                self._listen()
            reason = "The time ran out."
        finally:
            running = {worker.task.name: worker for worker in self.workers if worker.task}
            for worker in list(self.workers):
                self._dismiss(worker)
            for task in self._unfinished():
                result = Result(Status.NOT_RUN, reason)
                self._finish(task, running[task.name].finish(result) if task.name in running else result)
        return self.results

    def _unfinished(self) -> list[Task]:
        return [task for task in self.plan(self.results) if task.name not in self.results]

    def _finish(self, task: Task, result: Result) -> None:
        self.results[task.name] = result
        self.record(task.name, result)

    def _start_tasks(self) -> None:
        tasks = self._unfinished()
        for worker in [worker for worker in self.workers if worker.group not in {task.group for task in tasks}]:
            self._dismiss(worker)
        for task in tasks:
            known = {name: self.results[name] for name in task.needs if name in self.results}
            if unmet := [name for name, result in known.items() if result.status != Status.PASSED]:
                need = known[unmet[0]]
                if need.status == Status.SKIPPED:
                    self._finish(task, Result(Status.SKIPPED, need.detail))
                else:
                    self._finish(task, Result(Status.NOT_RUN, f'It needs "{unmet[0]}", which did not pass.'))
            elif len(known) == len(task.needs) and (worker := self._idle_worker(task)):
                worker.start(task)

    def _idle_worker(self, task: Task) -> Worker | None:
        """The group's own worker, or a new one if there is room, if need be in place of an idle one."""
        if own := next((worker for worker in self.workers if worker.group == task.group), None):
            return None if own.task else own
        holders = [worker for worker in self.workers if worker.on_device]
        device_full = task.on_device and len(holders) >= self.limits.device_workers
        if device_full or len(self.workers) >= self.limits.workers:
            idle = [worker for worker in (holders if device_full else self.workers) if worker.task is None]
            if not idle:
                return None
            self._dismiss(idle[-1])
        self.workers.append(Worker(task, self.logs / f"{uuid.uuid4().hex}.log"))
        return self.workers[-1]

    def _dismiss(self, worker: Worker) -> None:
        worker.kill()
        self.workers.remove(worker)
        if worker is self.soloist:
            self._end_solo()

    def _start_solo(self) -> None:
        if soloist := next((worker for worker in self.workers if worker.wants_machine), None):
            self.soloist, self.solo_start, soloist.wants_machine = soloist, soloist.seconds, False
            for worker in self.workers:
                if worker is not soloist:
                    worker.pause()
            time.sleep(self.limits.settle_seconds)
            soloist.send(Message.HAS_MACHINE)

    def _end_solo(self) -> None:
        self.soloist = None
        for worker in self.workers:
            worker.resume()

    def _listen(self) -> None:
        active = [self.soloist] if self.soloist else [worker for worker in self.workers if worker.task]
        start = time.monotonic()
        wait([worker.connection for worker in active], _POLL_SECONDS)
        elapsed = time.monotonic() - start
        for worker in active:
            worker.seconds += elapsed
            heard = worker.receive() or self._overdue(worker)
            if heard is Message.WANTS_MACHINE:
                worker.wants_machine = True
            elif heard is Message.RETURNS_MACHINE:
                self._end_solo()
            elif isinstance(heard, Result):
                self._finish(worker.task, worker.finish(heard))
                if heard.status == Status.FAILED:  # An error may have left the device unusable for this process.
                    self._dismiss(worker)

    def _overdue(self, worker: Worker) -> Result | None:
        too_long_alone = worker is self.soloist and worker.seconds - self.solo_start > self.limits.alone_seconds
        if too_long_alone or worker.seconds > worker.task.timeout:
            return Result(Status.FAILED, f"It hung, or is too slow: it was stopped after {worker.seconds:.0f} s.")
        return None
