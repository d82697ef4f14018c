"""A piece of work for a worker process, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    """It needs something optional that this machine lacks."""
    NOT_RUN = "not run"
    """The time ran out, or a task that it needs did not pass."""


@dataclass(frozen=True)
class Task:
    name: str
    function: str
    """As "module:name", so that only the worker imports it. It returns a `Result`."""
    arguments: tuple[Any, ...] = ()
    group: str = ""
    """The tasks of a group run one at a time, and share a process and its compiled programs while all goes well."""
    needs: tuple[str, ...] = ()
    """The names of the tasks that must pass first."""
    on_device: bool = True
    """If not, JAX is kept to the CPU. The same for a whole group."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """The same for a whole group."""
    timeout: float = 240
    """The seconds after which it counts as hung. Time spent paused does not count."""


@dataclass(frozen=True)
class Result:
    status: Status = Status.PASSED
    detail: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    """What was found or measured, in JSON's types."""
    seconds: float = 0
    output: str = ""
    """The end of what the worker printed meanwhile, such as warnings or a traceback."""
