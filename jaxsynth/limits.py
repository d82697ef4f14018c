"""Refusing at once what cannot fit in the memory that this process may still take."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from jaxsynth.errors import JaxsynthError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_UNLIMITED = 1 << 62
_THREAD_BYTES, _OTHER_THREADS = 72 << 20, 6
"""The address space of a thread, and how many start beside one for each core."""


class Room(NamedTuple):
    """The bytes that one limit leaves."""

    size: int
    limit: str
    """How a message says which limit it is."""


class _Controller(NamedTuple):
    """Where one version of Linux's control groups keeps a group's figures."""

    folder: str
    limit: str
    usage: str
    cache: tuple[str, ...]
    """The rows of `memory.stat` that count cached files, which the kernel gives up on demand."""


_CONTROLLERS = {
    "": _Controller("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _Controller(
        "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
    ),
}


def _group_rooms() -> Iterator[Room]:
    """Containers and batch schedulers limit a control group: this process's own, or any above it."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, name, own = line.split(":", 2)
        if (controller := _CONTROLLERS.get(name)) is None:
            continue
        for group in (Path(own), *Path(own).parents):
            folder = _GROUPS / controller.folder / group.relative_to("/")
            try:
                if (limit := int((folder / controller.limit).read_text())) > _UNLIMITED:
                    continue
                used = int((folder / controller.usage).read_text())
                rows = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            except (OSError, ValueError):  # The group is hidden from a container, or its limit is "max".
                continue
            cached = sum(int(rows.get(row, 0)) for row in controller.cache)
            yield Room(limit - used + cached, " under this container's or job's limit")


def _process_rooms(reserved: int) -> Iterator[Room]:
    """These limits count all that is mapped, whether it is used or not."""
    if not psutil.LINUX:
        return
    process = psutil.Process()
    mapped = process.memory_info()
    for kind, used, flag in ((psutil.RLIMIT_AS, mapped.vms + reserved, "-v"), (psutil.RLIMIT_DATA, mapped.data, "-d")):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield Room(limit - used, f" under this process's limit (ulimit {flag})")


def _check(size: int, what: str, remedy: str, reserved: int) -> None:
    """`reserved` is address space that the work will set aside and not use."""
    room = min([Room(psutil.virtual_memory().available, ""), *_group_rooms(), *_process_rooms(reserved)])
    if size > room.size:
        raise JaxsynthError(
            f"{what} would take {_in_gigabytes(size)}, and {_in_gigabytes(max(room.size, 0))} of memory is free"
            f"{room.limit}. {remedy}"
        )


def _in_gigabytes(size: int) -> str:
    return f"{size / 1e9:,.{1 if size >= 1e9 else 2}f} GB"


def check_memory(size: int, what: str, remedy: str) -> None:
    """Refuse at once what this process cannot hold."""
    _check(size, what, remedy, 0)


def check_compiled_work(size: int, what: str, remedy: str) -> None:
    """`check_memory` for work that sets XLA's threads going, each with a stack and a heap of its own."""
    _check(size, what, remedy, _THREAD_BYTES * (_OTHER_THREADS + (psutil.cpu_count() or 1)))
