"""The sampling calls that are checked. Each uses the public interface alone, and returns named arrays."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxsynth as js
from benchmarks.accept.compare import Arrays
from benchmarks.accept.recipes import GUIDED, RECIPES
from benchmarks.errors import Skipped

STEPS = 500
"""More than a day of minutes, so that a path has an overnight move and needs more than one dispatch."""


class Case(NamedTuple):
    """What a call is given."""

    model: js.Model
    precision: str

    @property
    def paths(self) -> int:
        return RECIPES[self.model.name].paths

    def options(self, **changes: Any) -> dict[str, Any]:
        return {"steps": STEPS, "seed": 1, "precision": self.precision, **changes}


def _priced(prices: Any, volumes: Any, start_prices: Any) -> Arrays:
    """Prices are compared as log moves from the start, since their level would hide an error."""
    moves = np.log(np.asarray(prices, np.float64) / np.asarray(start_prices)[..., None, :])
    return {"prices": moves} if volumes is None else {"prices": moves, "volumes": np.asarray(volumes)}


def _bars(made: js.Paths | js.Path) -> Arrays:
    return {**_priced(made.prices, made.volumes, made.start_prices), "returns": np.asarray(made.returns)}


def _joined(parts: list[Arrays], axis: int) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}


def sample(case: Case) -> Arrays:
    return _bars(case.model.sample(case.paths, **case.options()))


def sample_without_returns(case: Case) -> Arrays:
    return {name: x for name, x in sample(case).items() if name != "returns"}


def sample_totals(case: Case) -> Arrays:
    return {name: x.sum(1, np.float64) for name, x in sample(case).items() if name != "prices"}


def stream(case: Case) -> Arrays:
    chunks = case.model.stream(case.paths, chunk=case.paths // 3 + 1, **case.options())
    return _joined([_bars(chunk) for chunk in chunks], 0)


def mapped(case: Case) -> Arrays:
    """It reads the same fields as the timed function does."""
    fields = case.model.map(lambda path: (path.prices, path.volumes, path.start_prices), case.paths, **case.options())
    return _priced(*fields)


def scan(case: Case) -> Arrays:
    def step(totals: dict[str, jax.Array], stretch: js.Path) -> dict[str, jax.Array]:
        return {name: total + getattr(stretch, name).sum(0) for name, total in totals.items()}

    names = ["returns"] if case.model.history.volumes is None else ["returns", "volumes"]
    zeros = dict.fromkeys(names, jnp.zeros(len(case.model.symbols)))
    return case.model.scan(step, zeros, case.paths, **case.options())


def write(case: Case) -> Arrays:
    if not find_spec("pyarrow"):
        raise Skipped("pyarrow is not installed.")
    with tempfile.TemporaryDirectory() as folder:
        file = case.model.write(Path(folder, "paths.parquet"), case.paths, progress=False, **case.options())
        table = pd.read_parquet(file)
    prices, volumes = (
        table[name].to_numpy().reshape(case.paths, STEPS, -1) if name in table else None for name in ("close", "volume")
    )
    return _priced(prices, volumes, case.model.history.prices.iloc[-1])


def scenarios(case: Case) -> Arrays:
    symbols = case.model.symbols
    scenario = [js.Shock(symbols[0], -0.03, start=20, steps=10), js.Volatility(2, start=90)]
    if len(symbols) > 1:
        scenario.append(js.Correlation(*symbols[-2:], -0.5))
    return _bars(case.model.sample(case.paths, **case.options(scenario=scenario)))


def origins(case: Case) -> Arrays:
    """Three origins at different times of day, so that the paths do not share a clock."""
    history = case.model.history
    times = history.times[[-len(history) // 3, -len(history) // 7, -1]]
    return _bars(case.model.sample(case.paths // 3, **case.options(history=history, origins=times)))


def functional(case: Case) -> Arrays:
    return _bars(jax.jit(case.model.functional(case.paths, **case.options()))(case.model.weights))


def gradient(case: Case) -> Arrays:
    """Of the size of the returns, with respect to all the weights."""
    generate, weights = case.model.functional(4, **case.options(steps=40)), case.model.weights

    def size(weights: Any) -> jax.Array:
        return jnp.log(jnp.mean(generate(weights).returns ** 2))

    slopes = jax.tree.leaves(jax.jit(jax.grad(size, allow_int=True))(weights))
    return {"gradient": np.concatenate([np.ravel(x) for x in slopes if x.dtype != jax.dtypes.float0])}


def simulator(case: Case) -> Arrays:
    simulation = case.model.simulator(case.paths, **case.options())
    markets, before = simulation.step(simulation.start, 25)
    _, after = simulation.step(simulation.inject(markets, {case.model.symbols[0]: -0.01}), 25)
    return _joined([_bars(before), _bars(after)], 1)


def windows(case: Case) -> Arrays:
    first, second = case.model.symbols[:2]
    last, bars = case.model.history.prices.iloc[-1], RECIPES["difftime"].options["window"]
    made = case.model.windows(
        case.paths,
        fixed={first: {bars - 1: 0.99 * last[first]}},
        trend={second: last[second] * np.linspace(1, 1.005, bars)},
        penalty=lambda path: (jax.nn.relu(1 - path.prices / path.start_prices) ** 2).sum(),
        strength=1e3,
        seed=1,
    )
    return _bars(made)


def autoencoded(case: Case) -> Arrays:
    return _bars(case.model.autoencoded(case.paths, steps=STEPS, seed=1))


def restyled(case: Case) -> Arrays:
    walks = 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, (case.paths, STEPS, 1)).cumsum(1))
    return _bars(case.model.restyled(js.Paths.from_arrays(walks), seed=1))


class Call(NamedTuple):
    run: Callable[[Case], Arrays]
    reference: Callable[[Case], Arrays]
    """What the CPU runs. Where a call must repeat `sample`, this is `sample`, so even a CPU has something to prove."""
    every_backend: bool = True
    """If not, the call always works in float32."""
    models: tuple[str, ...] = tuple(RECIPES)
    least_tolerance: float = 0


CALLS = {
    "sample": Call(sample, sample),
    "map": Call(mapped, sample_without_returns),
    "stream": Call(stream, sample),
    "scan": Call(scan, sample_totals),
    "write": Call(write, sample_without_returns),
    "scenarios": Call(scenarios, scenarios),
    "origins": Call(origins, origins),
    "windows": Call(windows, windows, every_backend=False, models=("difftime", GUIDED)),
    "autoencoded": Call(autoencoded, autoencoded, every_backend=False, models=("style-transfer",)),
    "restyled": Call(restyled, restyled, every_backend=False, models=("style-transfer",)),
    "simulator": Call(simulator, simulator, every_backend=False),
    "functional": Call(functional, sample, every_backend=False),
    "gradient": Call(gradient, gradient, every_backend=False, least_tolerance=0.01),
}
