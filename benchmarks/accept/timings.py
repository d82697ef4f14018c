"""The tasks that measure a rate. They are the suites' own measurements, in fewer and shorter runs."""

from pathlib import Path

from benchmarks import suites
from benchmarks.accept.checks import load
from benchmarks.accept.task import Result
from benchmarks.accept.worker import alone
from benchmarks.report import Row
from benchmarks.setup import DAY, ON_CPU, WINDOW, row, timed
from benchmarks.variants import Variant

_TRAINING_STEPS = 1 if ON_CPU else 10


def _result(rate: Row) -> Result:
    """The compile time is left out, since compiling shares the machine with other tasks."""
    detail = "{rate:,.1f} {unit} ({setting}; batch {batch:,})".format(**rate)
    return Result(detail=detail, values={"rate": {name: x for name, x in rate.items() if name != "compile_s"}})


def mapping(folder: Path, name: str, paths: int, precision: str) -> Result:
    return _result(suites.time_map(load(folder, name), paths, precision, alone=alone))


def streaming(folder: Path, name: str, paths: int) -> Result:
    """One-day paths, delivered to the host."""
    model = load(folder, name)
    seconds = timed(lambda: sum(len(chunk) for chunk in model.stream(paths, days=1)), alone=alone)
    return _result(row(name, "jaxsynth", f"to the host, {model.backend()}", paths, paths * DAY / WINDOW, seconds))


def peer_sampling(folder: Path, name: str, variant: Variant, days: int) -> Result:
    return _result(suites.time_peer_sampling(load(folder, name), variant, days * DAY, alone))


def training(folder: Path, name: str) -> Result:
    return _result(suites.time_training(load(folder, name), _TRAINING_STEPS, alone))


def peer_training(folder: Path, name: str, variant: Variant) -> Result:
    return _result(suites.time_peer_training(load(folder, name), variant, _TRAINING_STEPS, alone))
