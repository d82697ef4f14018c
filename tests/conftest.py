import gc
import getpass
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

# Tests share a compilation cache of their own, and leave the user's alone.
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(tempfile.gettempdir(), f"jaxsynth-tests-{getpass.getuser()}"))
)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
# The tests spend their time compiling, not running.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1 " + os.environ.get("XLA_FLAGS", "")
os.environ.setdefault("MPLBACKEND", "Agg")

import jax
import pandas as pd
import pytest

import jaxsynth as js

QUICK = {
    "comets-sv": {"steps": 30, "batch_size": 16, "patch": 16},
    "comets": {"steps": 2, "batch_size": 4, "past": 64, "future": 24},
    "difftime": {"steps": 20, "window": 24, "patch": 4, "width": 8, "layers": 1, "sampling_steps": 5, "batch_size": 8},
    "wavelet-gan": {"steps": 4, "window": 56, "windows": 2, "width": 4, "batch_size": 4},
    "style-transfer": {"steps": 40, "window": 64, "overlap": 8, "transfer_steps": 8, "batch_size": 16},
    "garch": {},
    "bootstrap": {},
    "gbm": {},
}
GANS = ("comets-sv", "comets")
TRAINED = (*GANS, "difftime", "wavelet-gan", "style-transfer")
MODELS = (*QUICK, "difftime-guided")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests of one model run in one process, so that it is fitted and compiled once."""
    for item in items:
        named = [x for x in getattr(getattr(item, "callspec", None), "params", {}).values() if isinstance(x, str)]
        group = next((name for name in named if name in MODELS), getattr(item.module, "MODEL", item.module.__name__))
        item.add_marker(pytest.mark.xdist_group(group.removesuffix("-guided")))


@pytest.fixture(autouse=True)
def room_for_programs():
    """Every compiled kernel takes memory maps, and Linux ends a process that has 65,530 of them."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@cache
def small_market():
    """Four stocks, 20 days of 130 three-minute bars."""
    return js.simulated_market(4, days=20, bars_per_day=130)


@cache
def market_of(name):
    whole = small_market()
    return replace(whole.select(whole.symbols[:1]), volumes=None) if name == "style-transfer" else whole


def fit_quickly(name, **options):
    content = {"content": small_market()} if name == "style-transfer" else {}
    return js.fit(market_of(name), name, progress=False, **content, **{**QUICK[name], **options})


@cache
def fitted(name):
    if name == "difftime-guided":
        return fitted("difftime").guided(fitted("comets-sv"), train=small_market())
    return fit_quickly(name)


@pytest.fixture
def market(request):
    """The data of the test's model, if it has one."""
    return market_of(getattr(getattr(request.node, "callspec", None), "params", {}).get("model"))


@pytest.fixture(params=MODELS)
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
