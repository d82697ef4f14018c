"""From a market to a model: checks, features, overnight moves, and the method's own fitting."""

from dataclasses import fields, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxsynth.engine.model import Model
from jaxsynth.engine.overnight import fit_overnight
from jaxsynth.engine.rollout import Weights, context_bars
from jaxsynth.engine.train import all_finite, train
from jaxsynth.errors import DataError, JaxsynthError, TrainingError, listing
from jaxsynth.files import PathLike, digest
from jaxsynth.hardware import in_32_bits
from jaxsynth.io.market import Market
from jaxsynth.limits import check_memory
from jaxsynth.market.bars import Bars, to_bars
from jaxsynth.market.features import Scaling, Series, fit_scaling
from jaxsynth.models.protocol import Layout, Method, Trained, Window

_LEAST_RETURNS = 20
_BYTES_A_CELL = 80
"""The least that fitting takes, for each bar of each symbol."""


def configure(kind: type[Method], market: Market, options: dict[str, Any]) -> Method:
    """The method, with defaults that suit the market."""
    known = [option.name for option in fields(kind) if option.name not in ("layout", "backend")]
    if unknown := [name for name in options if name not in known]:
        takes = f"It takes {listing(known, 20)}" if known else "It takes none"
        raise JaxsynthError(f"{kind.name} has no option {listing(unknown)}. {takes}.")
    layout = Layout.of(market)
    return kind(layout, **{**kind.defaults(layout, len(market), options), **options})


def _checked_bars(method: Method, market: Market) -> Bars:
    least = max(method.least_bars, 2 * market.session.bars_per_day)
    if len(market) < least:
        raise DataError(
            f"Too little data: {market.source} has {len(market):,} bars, and {method.name} needs {least:,}."
        )
    bars = to_bars(market)
    symbols, seen = np.array(market.symbols), np.isfinite(bars.returns).sum(0)
    remedy = "Keep the others with --symbols (Market.select)."
    if (short := seen < _LEAST_RETURNS).any():
        raise DataError(
            f"Too little data: {listing(symbols[short])} in {market.source} has fewer than {_LEAST_RETURNS} returns "
            f"up to {market.times[-1]}. {remedy}"
        )
    if (flat := (np.abs(bars.returns) > 0).sum(0) < np.minimum(10, seen / 2)).any():
        raise DataError(f"The price of {listing(symbols[flat])} in {market.source} is constant, or nearly so. {remedy}")
    return bars


def _historical_drift(market: Market, bars: Bars) -> np.ndarray:
    """Each symbol's log return a year, from its first price to its last."""
    if not market.priced:
        return np.zeros(len(market.symbols))
    prices, seen = np.log(market.prices.to_numpy()), market.prices.notna().to_numpy()
    first, last, columns = seen.argmax(0), len(seen) - 1 - seen[::-1].argmax(0), np.arange(seen.shape[1])
    total = prices[last, columns] - prices[first, columns]
    for time, symbol in market.excluded:
        if time in market.times:
            total[market.symbols.index(symbol)] -= np.nan_to_num(np.log(market.prices[symbol].dropna()).diff()[time])
    return total / (bars.rows[last] - bars.rows[first]) * market.session.bars_per_year


def _encoded(bars: Bars, scaling: Scaling) -> Window:
    slots = jnp.asarray(bars.slots, jnp.int32)
    return Window(jax.jit(Scaling.encode)(scaling, Series(bars.returns, bars.volumes), slots), slots)  # type: ignore[arg-type]


def _content(market: Market) -> Window:
    """Returns in real units, without their daily curve. Overnight moves are missing."""
    if not market.priced or len(market) < 2:
        raise DataError(f"The content must be prices, and {market.source} has {len(market)} rows of them.")
    bars = to_bars(replace(market, volumes=None))
    scaling = fit_scaling(bars, market.session.bars_per_day, "seasonal", False, True)
    return _encoded(bars, scaling._replace(scale=scaling.scale / scaling.scale.mean(0)))


@in_32_bits
def fit(
    method: Method,
    market: Market,
    content: Market | None,
    seed: int,
    checkpoint: PathLike | None,
    resume: bool,
    show: bool,
) -> Model:
    size = _BYTES_A_CELL * market.prices.size
    check_memory(size, f"Fitting to {market.source}", "Use fewer symbols, a shorter period, or longer bars (bar=).")
    bars = _checked_bars(method, market)
    scaling = fit_scaling(bars, method.layout.bars_per_day, method.features, method.ticks, market.priced)
    real, others = _encoded(bars, scaling), [] if content is None else [_content(content)]
    overnight = None
    if market.session.has_nights:
        overnight = fit_overnight(
            bars.overnight, np.asarray(real.series.returns), bars.opens, np.asarray(scaling.scale)
        )

    if isinstance(method, Trained):
        checkpoints = None
        if checkpoint is not None:
            from jaxsynth.engine.checkpoints import Checkpoints

            identity = {
                "model": method.name,
                "data": digest(jax.tree.leaves((bars, others))),
                "seed": seed,
                **method.options(),
                "steps": None,
            }
            checkpoints = Checkpoints(checkpoint, identity, resume)
        params, log = train(method, method.prepare(real, *others), scaling, seed, checkpoints, show)
    else:
        params, log = method.prepare(real), pd.DataFrame({"step": []}).set_index("step")

    weights = Weights(params, scaling, overnight)
    if not all_finite(jax.device_get(weights)):
        raise TrainingError(f"Fitting {method.name} to {market.source} gave weights that are not finite.")
    history = market.tail(context_bars(method) + 1)
    return Model(method, weights, history, (market.times[0], market.times[-1]), _historical_drift(market, bars), log)
