"""Progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from jaxsynth import hardware


class Bar(NamedTuple):
    advance: Callable[[int], None]
    """Takes how many more are done."""
    reach: Callable[[int], None]
    """Takes how many are done so far."""


@contextmanager
def progress_bar(task: str, total: int, show: bool, done: int = 0) -> Iterator[Bar]:
    """A bar that names the device and the time left."""
    if not show:
        yield Bar(lambda _: None, lambda _: None)
        return
    columns = [TextColumn("{task.description}"), BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()]
    columns += [TextColumn("left"), TimeRemainingColumn()]
    # What the caller prints meanwhile must still go to its own standard output.
    with Progress(*columns, console=Console(stderr=True), speed_estimate_period=300, redirect_stdout=False) as shown:
        row = shown.add_task(f"{task} on {hardware.describe()}", total=total, completed=done)
        yield Bar(lambda count: shown.advance(row, count), lambda count: shown.update(row, completed=count))
