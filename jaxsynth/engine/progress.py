"""Progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from jaxsynth import hardware


@contextmanager
def progress_bar(task: str, total: int, show: bool, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number done so far. The bar names the device and the time left."""
    columns = [TextColumn("{task.description}"), BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()]
    columns += [TextColumn("left"), TimeRemainingColumn()]
    with Progress(*columns, console=Console(stderr=True), disable=not show, speed_estimate_period=300) as bar:
        row = bar.add_task(f"{task} on {hardware.describe()}", total=total, completed=done)
        yield lambda count: bar.update(row, completed=count)
