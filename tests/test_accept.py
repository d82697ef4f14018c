"""`python -m benchmarks accept` survives whatever a check does, and its checks can fail."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from benchmarks.accept.compare import compare
from benchmarks.accept.runner import Limits, Runner
from benchmarks.accept.task import Result, Status, Task
from benchmarks.accept.worker import alone
from benchmarks.errors import Skipped, WrongInstall

FORBIDDEN = "matplotlib arch pywt ptwt ssqueezepy xarray zarr platformdirs exchange_calendars typer jinja2"
HIDE_PACKAGES = """
from importlib.machinery import PathFinder

find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in {hidden} else find(name, *rest)
"""


def passes() -> Result:
    return Result(values={"process": os.getpid(), "platforms": os.environ.get("JAX_PLATFORMS")})


def raises() -> None:
    raise RuntimeError("an illegal memory access")


def crashes() -> None:
    print("last words", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def hangs() -> None:
    time.sleep(600)


def hangs_alone() -> None:
    with alone():
        hangs()


def skips() -> None:
    raise Skipped("It is not installed.")


def waits_for_a_timing(folder: Path) -> Result:
    (folder / f"{os.getpid()}.waiting").touch()
    while not (folder / "timed").exists():
        time.sleep(0.05)
    return Result()


def times_alone(folder: Path) -> Result:
    while not (waiting := list(folder.glob("*.waiting"))):
        time.sleep(0.05)
    with alone():
        other = psutil.Process(int(waiting[0].stem)).status()
    (folder / "timed").touch()
    return Result(detail=other)


def task(function, *arguments, name=None, **fields) -> Task:
    return Task(name or function.__name__, f"{__name__}:{function.__name__}", arguments, **fields)


def run(tasks: list[Task], folder: Path, seconds: float = 200, **limits) -> dict[str, Result]:
    """The results, each of which was recorded once. No worker outlives the run."""
    recorded, before = [], set(psutil.Process().children())
    limits = Limits(time.monotonic() + seconds, **limits)
    results = Runner(lambda _: tasks, limits, folder, lambda *row: recorded.append(row)).run()
    assert recorded == list(results.items())
    assert set(results) == {task.name for task in tasks}
    assert all("resource_tracker" in child.cmdline()[-1] for child in set(psutil.Process().children()) - before)
    return results


@pytest.mark.parametrize(
    ("trouble", "detail", "output"),
    [
        (task(raises), "RuntimeError: an illegal memory access", "Traceback"),
        (task(crashes), "died", "last words"),
        (task(hangs, timeout=0.5), "hung", ""),
        (task(hangs_alone), "hung", ""),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_trouble_is_recorded_and_the_rest_go_on_in_a_fresh_process(trouble, detail, output, tmp_path):
    tasks = [task(passes, name="before"), trouble, task(passes, name="after")]
    results = run([*tasks, task(passes, name="dependent", needs=(trouble.name,))], tmp_path, alone_seconds=0.5)
    statuses = [results[name].status for name in ("before", trouble.name, "after", "dependent")]
    assert statuses == ["passed", "failed", "passed", "not run"]
    assert detail in results[trouble.name].detail and output in results[trouble.name].output
    assert results["before"].values["process"] != results["after"].values["process"]


def test_a_skip_is_passed_on_and_a_reference_is_kept_to_the_cpu(tmp_path):
    tasks = [task(skips), task(raises, needs=("skips",)), task(passes, group="reference", on_device=False)]
    results = run(tasks, tmp_path)
    assert [results[task.name].status for task in tasks] == ["skipped", "skipped", "passed"]
    assert results["passes"].values["platforms"] == "cpu"


def test_the_deadline_leaves_the_rest_not_run(tmp_path):
    results = run([task(hangs), task(passes)], tmp_path, seconds=0.5)
    assert {(result.status, result.detail) for result in results.values()} == {("not run", "The time ran out.")}


def test_the_other_workers_are_paused_during_a_timing(tmp_path):
    tasks = [task(waits_for_a_timing, tmp_path, group="check"), task(times_alone, tmp_path, group="timing")]
    results = run(tasks, tmp_path, workers=2, device_workers=2)
    assert results["times_alone"].detail == psutil.STATUS_STOPPED
    assert results["waits_for_a_timing"].status == Status.PASSED


RETURNS = 1e-3 * np.random.default_rng(0).standard_normal((200, 50, 4))


@pytest.mark.parametrize(
    "wrong",
    [
        {"returns": 1.02 * RETURNS},
        {"returns": np.roll(RETURNS, 1, 0)},
        {"returns": np.concatenate([0 * RETURNS[:1], RETURNS[1:]])},
        {"returns": np.where(RETURNS.max() == RETURNS, np.nan, RETURNS)},
        {"returns": RETURNS[:1]},
        {},
    ],
)
def test_a_wrong_result_fails_the_comparison(wrong):
    assert compare(wrong, {"returns": RETURNS}, 0.01).status == Status.FAILED


def test_a_close_result_passes_with_its_error():
    result = compare({"returns": 1.002 * RETURNS}, {"returns": RETURNS}, 0.01)
    assert result.status == Status.PASSED and result.values["error"] == pytest.approx(0.002, rel=0.01)


def test_pytorch_is_never_set_beside_another_device(monkeypatch, capsys):
    torch = pytest.importorskip("torch")
    from benchmarks import setup, table

    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(setup, "ON_CPU", True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(WrongInstall):
        setup.torch_device()
    with pytest.raises(SystemExit, match="1"):
        table.main(["scale"], "")
    assert 'pip install ".[cuda,bench]"' in capsys.readouterr().err
    monkeypatch.setattr(setup, "ON_CPU", False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(Skipped):
        setup.torch_device()


@pytest.mark.slow
def test_the_command_needs_no_other_packages(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HIDE_PACKAGES.format(hidden=[*FORBIDDEN.split(), "torch"]))
    root, file = Path(__file__).parents[1], tmp_path / "accept.json"
    process = subprocess.run(
        [sys.executable, "-m", "benchmarks", "accept", "--models", "gbm", "--json", file],
        cwd=root,
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), str(root)]), "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert "No accelerator was found" in process.stdout
    written = json.loads(file.read_text())
    results = {result["name"]: result for result in written["results"]}
    assert written["finished"] and results.pop("PyTorch")["status"] == "skipped"
    assert {result["status"] for result in results.values()} == {"passed"}
    for call in ("sample", "stream", "map", "scan", "write", "functional", "gradient", "simulator", "origins"):
        values = results[f"gbm: {call}, float32"]["values"]
        assert values["error"] <= values["tolerance"]
