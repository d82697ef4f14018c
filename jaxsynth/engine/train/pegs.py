"""Prices that are held at a level, such as a pegged currency's or a stablecoin's. They are no random walk."""

import numpy as np
from jaxtyping import Bool, Float

from jaxsynth.market.bars import Bars
from jaxsynth.market.market import MarketData

_BAND = 0.01
"""The most that a pegged log price strays, as a standard deviation."""
_MOST_WANDER = 0.13
"""Of what its moves would add up to. A random walk strays by about 0.4 of that, and by less than this once in 1,000."""
_LEAST_DAYS = 20
"""Over fewer, the bounce between a cheap stock's bid and ask looks like a peg."""


def hardly_moves(bars: Bars) -> Bool[np.ndarray, " asset"]:
    return (np.abs(bars.returns) > 0).sum(0) < np.minimum(10, np.isfinite(bars.returns).sum(0) / 2)


def find_pegs(market: MarketData, bars: Bars) -> Bool[np.ndarray, " asset"]:
    """The prices that stay in a narrow band, and either hardly move or keep coming back."""
    spread: Float[np.ndarray, " asset"] = np.log(market.prices).std().to_numpy()
    returns = spread < _MOST_WANDER * np.sqrt(np.nansum(bars.returns**2, 0))
    return (spread < _BAND) & (hardly_moves(bars) | (returns & (bars.days[-1] >= _LEAST_DAYS)))


def with_stand_ins(bars: Bars, pegged: Bool[np.ndarray, " asset"]) -> Bars:
    """Independent noise in the place of the pegged returns, so that a model can be fitted. Sampling throws it away."""
    returns, overnight = bars.returns.copy(), bars.overnight.copy()
    noise = np.random.default_rng(0).normal(0, 1e-4, (len(returns), pegged.sum()))
    returns[:, pegged], overnight[:, pegged] = np.where(np.isnan(returns[:, pegged]), np.nan, noise), np.nan
    return bars._replace(returns=returns, overnight=overnight)
