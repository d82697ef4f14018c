"""From a market to a model: checks, features, overnight moves, and the method's own fitting."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxsynth.engine.ending import Ending
from jaxsynth.engine.fitted import Fitted, context_bars, encoded
from jaxsynth.engine.stages.overnight import fit_overnight
from jaxsynth.engine.stages.twins import fit_twins
from jaxsynth.engine.stages.weights import Weights
from jaxsynth.engine.train.footprint import check_fits
from jaxsynth.engine.train.loop import train
from jaxsynth.engine.train.pegs import find_pegs, hardly_moves, with_stand_ins
from jaxsynth.errors import DataError, JaxsynthError, TrainingError, listing
from jaxsynth.files import PathLike, digest
from jaxsynth.hardware import in_32_bits
from jaxsynth.io.market import Market
from jaxsynth.market.bars import Bars, to_bars
from jaxsynth.market.features import Window, fit_scaling, real_window
from jaxsynth.protocol import Layout, Method, Trained

_LEAST_RETURNS = 20


def configure(kind: type[Method], market: Market, options: dict[str, Any]) -> Method:
    """The method, with defaults that suit the market."""
    known = kind.option_names()
    if unknown := [name for name in options if name not in known]:
        takes = f"It takes {listing(known, 20)}" if known else "It takes none"
        raise JaxsynthError(f"{kind.name} has no option {listing(unknown)}. {takes}.")
    layout = Layout.of(market)
    return kind(layout, **{**kind.defaults(layout, len(market), options), **options})


def _check_length(method: Method, market: Market) -> None:
    least = max(method.least_bars, 2 * market.session.bars_per_day)
    if len(market) < least:
        raise DataError(
            f"Too little data: {market.source} has {len(market):,} bars, and {method.name} needs {least:,}."
        )


def _checked_bars(market: Market) -> tuple[Bars, tuple[str, ...]]:
    """The bars to learn from, and the symbols that are pegged."""
    bars = to_bars(market)
    symbols, seen = np.array(market.symbols), np.isfinite(bars.returns).sum(0)
    remedy = "Keep the others with --symbols (Market.select)."
    if (short := seen < _LEAST_RETURNS).any():
        raise DataError(
            f"Too little data: {listing(symbols[short])} in {market.source} has fewer than {_LEAST_RETURNS} returns "
            f"up to {market.times[-1]}. {remedy}"
        )
    pegged, flat = find_pegs(market, bars), hardly_moves(bars)
    if (stuck := flat if flat.all() else flat & ~pegged).any():
        raise DataError(
            f"The price of {listing(symbols[stuck])} in {market.source} is constant, or nearly so. {remedy}"
        )
    if not pegged.any():
        return bars, ()
    logging.getLogger("jaxsynth").warning("Pegged, and so carried at the last price: %s.", listing(symbols[pegged]))
    return with_stand_ins(bars, pegged), tuple(symbols[pegged].tolist())


_encoded = jax.jit(encoded, static_argnums=0)


def _content(method: Method, market: Market) -> Window:
    """Returns in real units, without their daily curve. Overnight moves are missing."""
    if "returns" not in market.channels or len(market) < 2:
        raise DataError(f"The content must be prices, and {market.source} has {len(market)} rows of them.")
    raw = real_window(replace(market, volumes=None))[0]
    scaling = fit_scaling(raw, market.session.bars_per_day, "seasonal", False)
    assert scaling.returns is not None
    curve = scaling.returns.size / scaling.returns.size.mean(0)
    return _encoded(method, scaling._replace(returns=scaling.returns._replace(size=curve)), raw)


@in_32_bits
def fit(
    method: Method,
    market: Market,
    content: Market | None,
    seed: int,
    checkpoint: PathLike | None,
    resume: bool,
    show: bool,
) -> Fitted:
    check_fits(method, market, content)
    _check_length(method, market)
    bars, pegged = _checked_bars(market) if method.layout.returns else (None, ())
    raw = real_window(market)[0] if bars is None else Window.of(bars)
    scaling = fit_scaling(raw, method.layout.bars_per_day, method.features, method.ticks, method.idles)
    real, others = _encoded(method, scaling, raw), [] if content is None else [_content(method, content)]
    if not real.series.observed.any():
        raise DataError(f"Every feature of {market.source} is constant, so there is nothing to learn.")
    overnight = None
    if bars and scaling.returns and market.session.has_nights:
        returns, size = np.asarray(real.series.returns), np.asarray(scaling.returns.size)
        overnight = fit_overnight(bars, returns, size, market.session, method.mean_size)

    if isinstance(method, Trained):
        with ExitStack() as held:
            checkpoints = None
            if checkpoint is not None:
                from jaxsynth.engine.train.checkpoints import opened

                learned_from = bars and (bars.returns, bars.volumes, bars.overnight, bars.slots, bars.opens, bars.rows)
                identity = {
                    "model": method.name,
                    "data": digest(jax.tree.leaves((learned_from or raw, others))),
                    "seed": seed,
                    **method.options(),
                    "steps": None,
                }
                checkpoints = held.enter_context(opened(checkpoint, identity, resume))
            data = method.prepare(real, *others, **({"scaling": scaling} if method.takes_scaling else {}))
            params, log = train(method, data, scaling, seed, checkpoints, show)
    else:
        params, log = method.prepare(real), pd.DataFrame({"step": []}).set_index("step")

    weights = Weights(params, scaling, overnight, fit_twins(bars.returns) if bars and method.ties_twins else None)
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(weights)):
        raise TrainingError(f"Fitting {method.name} to {market.source} gave weights that are not finite.")
    history = market.tail(context_bars(method) + 1)
    drift = np.zeros(len(market.symbols)) if bars is None else bars.drift * market.session.bars_per_year
    return Fitted(method, weights, history, Ending.of(market), pegged, (market.times[0], market.times[-1]), drift, log)
