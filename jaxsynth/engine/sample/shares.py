"""Whether a history is in the model's shares. A split between the two changes the unit of prices and of volumes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxsynth.engine.fitted import Fitted
from jaxsynth.errors import DataError
from jaxsynth.io.market import Market
from jaxsynth.stats.series import mean

Ratios = Float[np.ndarray, " asset"]

_SMALLEST = np.log(1.4)
"""A smaller change of level is no sign of a split."""
_VOLUME_DOUBT = 0.75
"""How far log volume may be from what a split would make it. A crash brings far more."""
_DAYS = 20
_LARGEST_BARE_MOVE, _FEW_BARS = np.log(3), 3
"""A larger move into the new rows, without as large a rise in volume, is a change of unit if more bars confirm it."""


class Restatement(NamedTuple):
    """From the units of the model's own history to those of another."""

    prices: Ratios
    """The model's prices are divided by this."""
    volumes: Ratios
    """Its volumes are multiplied by this."""


def _product(market: Market, earlier: Market, field: str) -> Ratios:
    """Of the ratios of a market's splits after an earlier one's end, but for those that it too was restated for."""
    ratios, shared = np.ones(len(market.symbols)), {(split.time, split.symbol) for split in earlier.splits}
    for split in market.splits:
        if split.time > earlier.times[-1] and (split.time, split.symbol) not in shared:
            ratios[market.symbols.index(split.symbol)] *= getattr(split, field)
    return ratios


def _volume_level(fitted: Fitted, market: Market) -> Ratios:
    """Mean log volume, less the model's usual one for those times of day. NaN where there is none."""
    scale = fitted.weights.scaling.volumes
    if scale is None or market.volumes is None or not len(market):
        return np.full(len(market.symbols), np.nan)
    usual = np.asarray(scale.centre)[market.session.locate(market.times)[1]] + np.log(np.asarray(scale.unit))
    return mean(np.log(market.volumes.where(market.volumes > 0).to_numpy() / fitted.ending.shares) - usual)


def _nearest_split(ratios: Ratios) -> Ratios:
    """Three for two, a whole number for one, or the reverse of either."""
    size = np.maximum(ratios, 1 / ratios)
    size = np.where(size < 1.75, 1.5, size.round())
    return np.where(ratios > 1, size, 1 / size)


def _across_the_join(fitted: Fitted, later: Market, known: Restatement, adjacent: bool) -> Restatement:
    """With the splits between the model's last bar and the first of a later history, which neither shows.

    Price and volume change in opposite ways. Between adjacent bars both must also match the ratio closely, because the
    move is otherwise a real one, which the model has to see.
    """
    own, day = fitted.history, fitted.session.bars_per_day
    fall = own.prices.ffill().to_numpy()[-1] / known.prices / later.prices.bfill().to_numpy()[0]
    ratio = _nearest_split(fall)
    size, miss = np.log(ratio), np.abs(np.log(fall / ratio))
    before = np.nan_to_num(_volume_level(fitted, own[-_DAYS * day :])) if len(own) >= day else 0
    rise = _volume_level(fitted, later[: day if adjacent else _DAYS * day]) - np.log(known.volumes) - before
    found: Bool[np.ndarray, " asset"] = rise / size > 0.5
    if adjacent:
        found &= (np.abs(rise - size) < _VOLUME_DOUBT) & (miss < 0.08 * np.abs(size))
        found |= np.isnan(rise) & (np.abs(size) > 0.5) & (miss < 0.03)
    else:  # Over a long pause, a price may have moved far without any split.
        ratio = np.exp(np.sign(size) * np.fmin(np.abs(size), np.abs(rise) + _VOLUME_DOUBT / 2))
    found &= np.abs(np.log(fall)) > _SMALLEST
    # Without volumes, only a factor of ten or more is too much for a real move.
    bare = np.abs(np.log(fall)) > np.where(np.isnan(rise), np.log(8), _LARGEST_BARE_MOVE)
    bare &= adjacent & ~found & ~(rise > _LARGEST_BARE_MOVE)
    if (doubtful := np.flatnonzero(bare & (later.prices.count().to_numpy() <= _FEW_BARS))).size:
        symbol = later.symbols[doubtful[0]]
        raise DataError(
            f"{later.source} takes {symbol} from the model's last price of {own.prices[symbol].ffill().iloc[-1]:g} to "
            f"{later.prices[symbol].dropna().iloc[0]:g}, and its volume does not show that the move is real. If it is "
            "a bad print, remove it. Otherwise give rows that reach back over the model's end."
        )
    splits = np.where(found, ratio, 1)
    return Restatement(known.prices * np.where(bare, fall, splits), known.volumes * splits)


def restatement(fitted: Fitted, history: Market, adjacent: bool) -> Restatement:
    """From the bars that both have, or else from their splits and levels. `adjacent`: it starts as the model ends."""
    own = fitted.history
    known = Restatement(*(_product(history, own, field) for field in ("price_ratio", "volume_ratio")))
    if len(common := own.times.intersection(history.times)):
        # A vendor that adjusts its data changes a bar's price and its volume by the same ratio.
        fall = np.exp(mean(np.log(own.prices.loc[common] / history.prices.loc[common]).to_numpy()))
        adjusted = np.abs(np.log(fall)) > np.log(1.1)
        known = Restatement(*(np.where(adjusted | np.isnan(fall), ratios, 1) for ratios in known))
        if own.volumes is None or history.volumes is None:
            return known._replace(prices=np.where(adjusted, fall, known.prices))
        rise = (history.volumes.loc[common].sum() / own.volumes.loc[common].sum()).to_numpy()
        adjusted &= np.isclose(rise, fall, rtol=0.1)
        return Restatement(np.where(adjusted, fall, known.prices), np.where(adjusted, rise, known.volumes))
    if history.times[0] > own.times[-1]:
        return _across_the_join(fitted, history, known, adjacent)
    # An earlier history is in older shares, unless it too was adjusted for the splits that came later.
    since = _product(own, history, "volume_ratio")
    level = _volume_level(fitted, history[-_DAYS * fitted.session.bars_per_day :])
    older = np.where(np.abs(level + np.log(since)) < np.abs(level), 1 / since, 1)
    return Restatement(older, older)
