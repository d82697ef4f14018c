import getpass
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

# Tests share a compilation cache of their own, and leave the user's alone.
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(tempfile.gettempdir(), f"jaxsynth-tests-{getpass.getuser()}"))
)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pandas as pd
import pytest

import jaxsynth as js

QUICK = {
    "comets-sv": {"steps": 30, "batch_size": 16},
    "comets": {"steps": 2, "batch_size": 4, "past": 64, "future": 24},
    "garch": {},
    "bootstrap": {},
    "gbm": {},
}
NEURAL = ("comets-sv", "comets")


@cache
def small_market():
    """Four stocks, 20 days of 130 three-minute bars."""
    return js.simulated_market(4, days=20, bars_per_day=130)


@cache
def fitted(name):
    options = {"patch": 16} if name == "comets-sv" else {}
    return js.fit(small_market(), name, progress=False, **QUICK[name], **options)


@pytest.fixture
def market():
    return small_market()


@pytest.fixture(params=QUICK)
def model(request):
    return fitted(request.param)


@pytest.fixture
def real_data():
    if "JAXSYNTH_DATA" not in os.environ:
        pytest.skip("JAXSYNTH_DATA does not name a folder of real market data")
    return Path(os.environ["JAXSYNTH_DATA"])


def long_table(market):
    columns = {"close": market.prices.stack(), "volume": market.volumes.stack()}
    return pd.DataFrame(columns).reset_index()


def python(*arguments, env=None, **options):
    """Start a Python process that can import these tests."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), **(env or {})}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
    )


def finished(process):
    """A process's output, once it has succeeded."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output
