"""The daily facts of long free-running paths, beside those of as many real days: does the model have crises?"""

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from jaxsynth.engine.model import Model
from jaxsynth.errors import whole_number
from jaxsynth.evaluation.periods import daily_returns, quietly, training_period
from jaxsynth.io.market import Market, Source
from jaxsynth.market.paths import Path
from jaxsynth.stats.correlation import pairwise, upper
from jaxsynth.stats.facts import paired
from jaxsynth.stats.series import mean

PATHS = 200
MONTH = 20
FACTS = (
    "yearly volatility (%)",
    "daily excess kurtosis",
    "worst day (%)",
    "peak monthly volatility (%)",
    "mean daily correlation",
)

_MOST_BARS, MOST_RETURNS = 400_000, 200_000
"""In one path: its bars, and the daily returns of all its symbols."""
_FEW_BARS = 30
"""With so few in a day, a whole path is cheaper to hold than its days are to carry from stretch to stretch."""

Sums = tuple[Int[Array, ""], Float[Array, "day asset"]]
"""The day that a path has reached, and each day's return so far."""


def facts_of(returns: Float[np.ndarray, "day asset"], days_a_year: float) -> Float[np.ndarray, " fact"]:
    """`FACTS`, from daily log returns. The portfolio's return is their mean, and the kurtosis is the median asset's."""
    portfolio, yearly = pd.Series(100 * mean(returns, 1)).dropna(), np.sqrt(days_a_year)
    kurtosis, peak = pd.DataFrame(returns).kurt().median(), portfolio.rolling(MONTH).std().max()
    correlation = mean(np.asarray(upper(pairwise(returns[:, paired(returns.shape[1])]))))  # type: ignore[arg-type]
    return np.array([yearly * portfolio.std(), kurtosis, portfolio.min(), yearly * peak, correlation])


def _add_by_day(state: Sums, stretch: Path) -> Sums:
    days = state[0] + jnp.cumsum(stretch.slots == 0, dtype=jnp.int32)
    return days[-1], state[1].at[days].add(stretch.returns)


def _generated(model: Model, train: Market, days: int, paths: int, seed: int) -> Float[np.ndarray, "path day asset"]:
    """The whole days after the training period. Day 0 takes what is left of its last one."""
    session = train.session
    steps = days * session.bars_per_day + session.bars_per_day - 1 - int(session.locate(train.times[-1:])[1][0])
    options, shape = {"steps": steps, "history": train, "seed": seed}, (days + 1, len(train.symbols))

    def start() -> Sums:
        return jnp.int32(0), jnp.zeros(shape, jnp.float32)

    if session.bars_per_day <= _FEW_BARS:
        return quietly(model, model.map, lambda path: _add_by_day(start(), path)[1][1:], paths, **options)
    return quietly(model, model.scan, _add_by_day, start(), paths, **options)[1][:, 1:]


def daily_facts(model: Model, train: Market | Source, *, paths: int = PATHS, seed: int = 0) -> pd.DataFrame:
    """Compare the training period, from close to close, with paths of as many days that run on from its end.

    A path has at most 400,000 bars and 200,000 daily returns. If that is too few, the latest real days are used.

    Returns:
        A row for each fact that applies, with the `real` value, the paths' `median`, the `low` and `high` ends of the
        band that holds 95% of them, and the number of `days`. It is empty for fewer than 20 days.
    """
    train = training_period(model, train)
    session, real = train.session, daily_returns(train).to_numpy()
    days = min(len(real), _MOST_BARS // session.bars_per_day, MOST_RETURNS // real.shape[1])
    if session.calendar:  # Its holidays may be known for only a few more years.
        days = min(days, len(session.days_after(int(session.locate(train.times[-1:])[0][0]), days + 1)) - 1)
    if days < MONTH:
        return pd.DataFrame(columns=["real", "median", "low", "high", "days"])
    made = _generated(model, train, days, whole_number("paths", paths), seed)
    # Both sides leave out what either lacks: days before a listing, and symbols that are pegged or delisted.
    seen, year = np.isfinite(real[-days:]) & made.any((0, 1)), session.bars_per_year / session.bars_per_day
    found = np.array([facts_of(np.where(seen, x, np.nan), year) for x in (real[-days:], *made)])
    median, low, high = np.quantile(found[1:], [0.5, 0.025, 0.975], axis=0, method="weibull")
    table = pd.DataFrame({"real": found[0], "median": median, "low": low, "high": high, "days": days}, FACTS)
    return table.dropna(subset="real")
