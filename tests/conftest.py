import gc
import getpass
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

# Tests share a compilation cache of their own, and leave the user's alone.
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(tempfile.gettempdir(), f"jaxsynth-tests-{getpass.getuser()}"))
)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
# The tests spend their time compiling, not running. JAX 0.10 still has its older code generator, which is quicker.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=1 "
    + "--xla_cpu_use_fusion_emitters=false " * version("jaxlib").startswith("0.10.")
    + os.environ.get("XLA_FLAGS", "")
)
os.environ.setdefault("MPLBACKEND", "Agg")

import jax
import jaxtyping
import pandas as pd
import pytest

from tests import shapes

jaxtyping.install_import_hook("jaxsynth", f"{shapes.__name__}.checked")

import jaxsynth as js  # noqa: E402
from benchmarks.setup import features  # noqa: E402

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
SAVED = Path(__file__).parent / "models"


def each(names=MODELS, quick=("comets-sv", "garch")):
    """Model names for `parametrize`. All but the `quick` ones are slow tests."""
    return [pytest.param(name, marks=[] if name in quick else [pytest.mark.slow]) for name in names]


def needs(found, reason):
    """Marks a test of the kernels. It is skipped without what it needs, unless JAXSYNTH_KERNELS insists on it."""
    skip = pytest.mark.skipif(not found and "JAXSYNTH_KERNELS" not in os.environ, reason=reason)
    return lambda test: pytest.mark.kernels(pytest.mark.slow(skip(test)))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests of one model run in one process, so that it is compiled once."""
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
def fitted_afresh(name):
    if name == "difftime-guided":
        return fitted_afresh("difftime").guided(fitted_afresh("comets-sv"), train=small_market())
    return fit_quickly(name)


@cache
def fitted(name):
    """What `fitted_afresh` gave when `python -m tests.save_models` last ran. `comets` is without its large critic."""
    return js.load(SAVED / f"{name}.model")


@cache
def with_critic(name):
    """For `comets`, an untrained one."""
    model = fitted(name)
    if name != "comets":
        return model
    data = model.method.prepare(features(model, small_market()))
    state = jax.jit(model.method.init)(jax.random.key(0), data)
    return with_params(model, critic={"params": state.critic, "batch_stats": state.spectral})


def with_params(model, **changes):
    return replace(model, weights=model.weights._replace(params=model.weights.params._replace(**changes)))


@pytest.fixture
def market(request):
    """The data of the test's model, if it has one."""
    return market_of(getattr(getattr(request.node, "callspec", None), "params", {}).get("model"))


@pytest.fixture(params=each())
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
