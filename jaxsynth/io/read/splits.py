"""Telling an unadjusted split from a real crash."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxsynth.errors import DataError, listing
from jaxsynth.market.market import MarketData, Repair

Splits = Literal["auto", "none"] | Sequence[tuple[str, Any, float]]

_FORWARD = np.array([1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100])
_RATIOS = np.concatenate([_FORWARD, 1 / _FORWARD[1:]])
_SMALLEST_MOVE = 0.3
_DAYS_BEFORE, _DAYS_AFTER = 30, 10


def adjust_splits(market: MarketData, splits: Splits, made: list[Repair]) -> MarketData:
    """Restate earlier prices and volumes in the shares that trade after each split."""
    if isinstance(splits, str):
        if splits not in ("auto", "none"):
            raise DataError(f"splits must be 'auto', 'none' or a list of (symbol, date, ratio), not {splits!r}.")
        found, doubtful = _find(market) if splits == "auto" else ([], [])
    else:
        found, doubtful = [_named(market, *split) for split in splits], []

    def describe(row: int, symbol: str, ratio: float) -> str:
        shares = f"{ratio:g}:1" if ratio > 1 else f"1:{1 / ratio:g}"
        return f"{symbol} {shares} on {str(market.times[row]).split()[0]}"

    if found:
        prices, volumes = market.prices.copy(), None if market.volumes is None else market.volumes.copy()
        for row, symbol, ratio, volume_ratio in found:
            column = market.symbols.index(symbol)
            prices.iloc[:row, column] /= ratio
            if volumes is not None:
                earlier = volumes.iloc[:row, column]
                whole = (earlier.dropna() % 1 == 0).all()
                volumes.iloc[:row, column] = (earlier * volume_ratio).round() if whole else earlier * volume_ratio
        market = replace(market, prices=prices, volumes=volumes)
        made.append(Repair("splits", len(found), f"{listing((describe(*s[:3]) for s in found), 50)}; adjusted"))
    if doubtful:
        detail = (
            f"{listing((describe(*s) for s in doubtful), 50)} could be splits or real moves. Prices are unchanged, "
            "and the moves are left out of training. Settle it with --splits (splits=)"
        )
        made.append(Repair("possible splits", len(doubtful), detail))
        market = replace(market, excluded=tuple((market.times[row], symbol) for row, symbol, _ in doubtful))
    return market


def _named(market: MarketData, symbol: str, date: Any, ratio: float) -> tuple[int, str, float, float]:
    market.select(symbol)
    row = market.count_before(date)
    if not 0 < ratio < np.inf or not 0 < row < len(market):
        raise DataError(f"The split of {symbol} on {date} needs a positive ratio and a date within the data.")
    return row, symbol, ratio, ratio


def _find(market: MarketData) -> tuple[list[tuple[int, str, float, float]], list[tuple[int, str, float]]]:
    """Certain and doubtful splits among the large moves from one day's close to the next day's first bar."""
    days = market.session.locate(market.times)[0]
    by_day = np.log(market.prices).groupby(days)
    closes = by_day.last()
    moves = by_day.first() - closes.ffill().shift()
    candidates = np.argwhere((moves.abs() > _SMALLEST_MOVE).to_numpy())
    if not len(candidates):
        return [], []
    daily = closes - closes.ffill().shift()
    traded = None if market.volumes is None else market.volumes.groupby(days).mean()
    found, doubtful = [], []
    for day, column in candidates:
        symbol = market.symbols[column]
        others = moves.iloc[day].drop(symbol).dropna()
        if len(others) >= 3 and (others.abs() > _SMALLEST_MOVE).mean() > 0.5:
            continue  # The whole market moved.
        common = others.median() if len(others) >= 3 else 0.0
        volumes = None if traded is None else traded[symbol].to_numpy()
        verdict = _judge(moves.iat[day, column] - common, daily[symbol].to_numpy(), volumes, day)
        if verdict is not None:
            ratio, volume_ratio, certain = verdict
            row = int(np.flatnonzero((days == closes.index[day]) & market.prices[symbol].notna())[0])
            if certain:
                found.append((row, symbol, ratio, volume_ratio))
            else:
                doubtful.append((row, symbol, ratio))
    return found, doubtful


def _judge(
    move: float, daily: Float[np.ndarray, " day"], volumes: Float[np.ndarray, " day"] | None, day: int
) -> tuple[float, float, bool] | None:
    """None for a real move; otherwise the ratio for prices, that for volumes, and whether it is certain.

    A split matches a usual ratio to within an ordinary day's move, and trading goes on as before.
    A crash brings a surge of traded value or of volatility.
    """

    def around(values: Float[np.ndarray, " day"]) -> tuple[float, float]:
        sides = values[max(day - _DAYS_BEFORE, 0) : day], values[day + 1 : day + 1 + _DAYS_AFTER]
        before, after = (pd.Series(side).median() if np.isfinite(side).sum() >= 3 else np.nan for side in sides)
        return before, after

    ratio = float(_RATIOS[np.abs(move + np.log(_RATIOS)).argmin()])
    size, miss = abs(np.log(ratio)), abs(move + np.log(ratio))
    before, after = around(np.abs(daily))
    known = [side for side in (before, after) if side > 0]
    sigma = max(1.5 * known[0], 0.01) if known else 0.02
    large = size > 1  # Three for one and up: few crashes are so deep.
    # Three for two is so small that it must stand far out of the stock's ordinary moves.
    if miss > min(4 * sigma, 0.2) or (not large and size < (10 if ratio == 1.5 else 5) * sigma):
        return None
    calm = not after > 3 * before
    close = miss < (3 * sigma if large else min(sigma, 0.025))
    usual, later = (np.nan, np.nan) if volumes is None else around(volumes)
    if volumes is None or not usual > 0:
        if ratio == 1.5:
            return (ratio, ratio, False) if calm and close else None
        return (ratio, ratio, calm and close) if calm or large else None
    # Some vendors adjust volumes alone; then the number of shares traded does not follow the ratio.
    follows = not later > 0 or abs(np.log(later / usual / ratio)) < abs(np.log(later / usual))
    surge = volumes[day] / usual / max(ratio, 1)
    if surge > (5 if large else 2.5):
        return (ratio, ratio, False) if large and close and calm else None
    certain = calm and (close or (follows and ratio != 1.5))
    return ratio, ratio if follows else 1.0, certain
