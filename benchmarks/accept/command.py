"""Check every backend and sampling call on this machine's device against the CPU, and time the main ones."""

import argparse
import contextlib
import os
import signal
import tempfile
import textwrap
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.accept.plan import MACHINE, Planner
from benchmarks.accept.recipes import RECIPES
from benchmarks.accept.runner import Limits, Runner
from benchmarks.accept.task import Result, Status

_INTERRUPTED = 130


class Record:
    """Prints each result as it comes, and keeps the JSON file up to date."""

    def __init__(self, file: Path) -> None:
        self.file, self.start, self.versions = file, time.monotonic(), report.versions()
        self.results: dict[str, Result] = {}
        self.save()

    def add(self, name: str, result: Result) -> None:
        self.results[name] = result
        self.save()
        if result.status != Status.NOT_RUN:  # The summary lists those.
            print(f"{time.monotonic() - self.start:4.0f} s  {_line(name, result)}", flush=True)

    def save(self, finished: bool = False) -> None:
        contents = {
            "device": self.results.get(MACHINE.name, Result()).values.get("device"),
            "versions": self.versions,
            "finished": finished,
            "seconds": round(time.monotonic() - self.start, 1),
            "results": [{"name": name, **asdict(result)} for name, result in self.results.items()],
        }
        report.write_json(contents, self.file)

    def having(self, status: Status) -> dict[str, Result]:
        return {name: result for name, result in self.results.items() if result.status == status}

    def summarise(self) -> None:
        print()
        not_run = self.having(Status.NOT_RUN)
        for reason in dict.fromkeys(result.detail for result in not_run.values()):
            names = "; ".join(name for name, result in not_run.items() if result.detail == reason)
            print(textwrap.fill(f"Not run. {reason} {names}.", 120, subsequent_indent="  ", break_on_hyphens=False))
        rates = [result.values["rate"] for result in self.results.values() if "rate" in result.values]
        for ratio in report.ratios(rates):
            print(ratio)
        for name, result in self.having(Status.FAILED).items():
            print(_line(name, result))
        counts = Counter(result.status for result in self.results.values())
        print(f"{', '.join(f'{counts[status]} {status}' for status in Status)}. The details are in {self.file}.")


def _line(name: str, result: Result) -> str:
    status = result.status.upper() if result.status == Status.FAILED else result.status
    return f"{status:8}{name:48}  {result.detail}".rstrip()


def _positive(kind: type) -> Any:
    def number(text: str) -> Any:
        if not (value := kind(text)) > 0:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return value

    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks accept", description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=RECIPES, default=list(RECIPES), metavar="MODEL", help=", ".join(RECIPES)
    )
    parser.add_argument(
        "--minutes", type=_positive(float), default=8.5, help="stop after so long (default: %(default)s)"
    )
    parser.add_argument(
        "--workers", type=_positive(int), help="the most processes; give 1 if the GPU serves one process at a time"
    )
    parser.add_argument("--json", type=Path, default=Path("accept.json"), help="the results (default: %(default)s)")
    return parser


def _run(args: argparse.Namespace, folder: Path, record: Record) -> None:
    # The workers inherit these settings. They share the device, and what they have compiled.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    deadline = record.start + 60 * args.minutes
    # Only workers touch the device, so that it cannot take this process down with it.
    machine = Runner(lambda _: [MACHINE], Limits(deadline), folder, record.add).run()[MACHINE.name]
    if machine.status == Status.PASSED:
        limits = Limits(deadline, args.workers or machine.values["workers"], machine.values["device_workers"])
        Runner(Planner(args.models, folder, machine.values["platform"]).tasks, limits, folder, record.add).run()


def main(arguments: list[str]) -> int:
    parser = _parser()
    args = parser.parse_args(arguments)
    try:
        record = Record(args.json)
    except OSError as problem:
        parser.error(f"cannot write {args.json}: {problem.strerror}")
    print(", ".join(f"{package} {version}" for package, version in record.versions.items()), flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Being told to stop ends the workers too.
    interrupted = True
    with tempfile.TemporaryDirectory(prefix="jaxsynth-accept-") as folder, contextlib.suppress(KeyboardInterrupt):
        _run(args, Path(folder), record)
        interrupted = False
    record.save(finished=not interrupted)
    record.summarise()
    return _INTERRUPTED if interrupted else int(bool(record.having(Status.FAILED)))
