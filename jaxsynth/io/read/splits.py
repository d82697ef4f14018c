"""Telling an unadjusted split, or a switch of unit, from a real crash."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxsynth.errors import DataError
from jaxsynth.io.read.evidence import CROWD, LARGE_MOVE, SURGE, Track, power_of_ten
from jaxsynth.io.read.hours import HOUR, SATURDAY, SUNDAY
from jaxsynth.io.read.rows import by_symbol, weekdays_of
from jaxsynth.market.market import MarketData, Split
from jaxsynth.market.session import Session

Splits = Literal["auto", "none"] | Sequence[tuple[str, Any, float]]

_FORWARD = np.array([1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100])
_RATIOS = np.concatenate([_FORWARD, 1 / _FORWARD[1:]])
_AGITATED = 3.0
"""After a crash, moves may be this many times as large as before."""


class Verdict(NamedTuple):
    """A lasting jump that is not taken for a real move."""

    kind: Literal["splits", "possible splits", "unit switches"]
    split: Split


def never_split(rows: pd.DataFrame) -> set[str]:
    """The symbols whose closes are adjusted already, and those that trade all week, as coins do."""
    adjusted = rows["adjusted"].eq(True).to_numpy(bool) if "adjusted" in rows else np.zeros(len(rows), bool)
    days = weekdays_of(rows) if rows["time"].dtype.kind == "M" else np.zeros(len(rows), int)
    return {
        symbol
        for symbol, own in by_symbol(rows).items()
        if adjusted[own].all() or all((days[own] == day).mean() > 0.05 for day in (SATURDAY, SUNDAY))
    }


def round_the_clock(session: Session) -> bool:
    return session.dated and (
        len(session.weekdays) == 7 or (session.intraday and session.bars_per_day * session.bar >= 22 * HOUR)
    )


def listed_splits(market: MarketData, splits: Splits, ignore_later: bool) -> list[Split]:
    """The splits that the user lists. With `ignore_later`, those after the last bar are no mistake."""
    if isinstance(splits, str):
        if splits not in ("auto", "none"):
            raise DataError(f"splits must be 'auto', 'none' or a list of (symbol, date, ratio), not {splits!r}.")
        return []
    found = []
    for symbol, date, ratio in splits:
        row = market.count_before(date)
        if ignore_later and row == len(market):
            continue
        first = market.select(symbol).prices.iloc[row:].first_valid_index()
        if not 0 < ratio < np.inf or not 0 < row < len(market):
            raise DataError(f"The split of {symbol} on {date} needs a positive ratio and a date within the data.")
        found.append(Split(market.times[row] if first is None else first, symbol, float(ratio), float(ratio)))
    return found


def restated(market: MarketData, splits: Sequence[Split]) -> MarketData:
    """Earlier prices and volumes in the unit that follows each split, which the market then records."""
    if not splits:
        return market
    prices, volumes = market.prices.copy(), None if market.volumes is None else market.volumes.copy()
    for split in splits:
        earlier = slice(market.times.searchsorted(split.time)), market.symbols.index(split.symbol)
        prices.iloc[earlier] /= split.price_ratio
        if volumes is not None:
            old = volumes.iloc[earlier]
            whole = (old.dropna() % 1 == 0).all()
            volumes.iloc[earlier] = (old * split.volume_ratio).round() if whole else old * split.volume_ratio
    return replace(market, prices=prices, volumes=volumes, splits=tuple(sorted((*market.splits, *splits))))


def shares(ratio: float) -> str:
    """New shares for old, as in 4:1 or 1:10."""
    return f"{ratio:g}:1" if ratio >= 1 else f"1:{1 / ratio:g}"


def judge(track: Track, bar: int, can_split: bool) -> Verdict | None:
    """What the lasting jump into a bar is, or None for a real move."""
    can_split = can_split and track.starts_day(bar)
    return _unit_switch(track, bar, can_split) or (_split(track, bar) if can_split else None)


def _record(track: Track, bar: int, price_ratio: float, volume_ratio: float) -> Split:
    return Split(track.market.times[track.rows[bar]], track.symbol, price_ratio, volume_ratio)


def _unit_switch(track: Track, bar: int, can_split: bool) -> Verdict | None:
    """The price moves by a power of ten, and trading takes no notice."""
    power = power_of_ten(track.moves[bar])
    if not power or track.agitation(bar) > _AGITATED:
        return None
    volume = track.trading(bar).that_day
    if abs(power) > 1:  # A split or a crash of this size changes the number of shares traded tenfold at least.
        switched = not abs(np.log(volume)) > np.log(10)
    else:  # Between days, a factor of ten may be a split, or else a crash unless volume says that it is not.
        switched = not can_split and (volume < 2 if track.starts_day(bar) else not volume > 2)
    return Verdict("unit switches", _record(track, bar, 10.0**-power, 1.0)) if switched else None


def _own_move(track: Track, bar: int) -> float:
    """The move into a bar, less the market's. It is nothing if the whole market jumped."""
    others = track.others(bar)
    if len(others) < CROWD:
        return float(track.moves[bar])
    return 0.0 if (np.abs(others) > LARGE_MOVE).mean() > 0.5 else float(track.moves[bar] - np.median(others))


def _spread(track: Track, bar: int) -> float:
    """The standard deviation of an ordinary day's move."""
    return max(1.5 * track.usual_daily_move(bar), 0.01)


def nearest_ratio(track: Track, bar: int) -> float | None:
    """The usual split ratio that the move into a bar is within a day's move of, if there is one."""
    move, spread = _own_move(track, bar), _spread(track, bar)
    ratio = float(_RATIOS[np.abs(move + np.log(_RATIOS)).argmin()])
    size = abs(np.log(ratio))
    # Three for two is so small that it must stand far out of the ordinary moves.
    stands_out = size > (10 if ratio == 1.5 else 5) * spread
    return ratio if stands_out and abs(move + np.log(ratio)) < min(4 * spread, 0.15 * size, 0.2) else None


def _split(track: Track, bar: int) -> Verdict | None:
    """After a split, volume steps to a new level and stays there. After a crash, it surges and fades."""
    ratio = nearest_ratio(track, bar)
    if ratio is None:
        return None
    deep = abs(np.log(ratio)) > 1  # Three for one and up: few crashes are so deep.
    if not deep and track.market_follows(bar):
        return None
    miss, spread = abs(_own_move(track, bar) + np.log(ratio)), _spread(track, bar)
    exact = miss < (3 * spread if deep else min(spread, 0.025))
    that_day, later = track.trading(bar)
    # An inexact ratio with no volumes to speak for it leaves less room for signs of a crash.
    calm = not track.agitation(bar) > (_AGITATED if exact or that_day > 0 else 2)
    # Some vendors adjust volumes alone; then the number of shares traded does not follow the ratio.
    volume = np.sqrt(that_day * later) if later > 0 else that_day
    follows = not abs(np.log(volume / ratio)) > abs(np.log(volume))
    volume_ratio = ratio if follows else 1.0
    if np.isnan(that_day):
        possible, certain = deep or (calm and (exact or ratio != 1.5)), calm and exact and ratio != 1.5
    elif that_day > max(SURGE, 2.5 * np.fmin(volume_ratio, 1.5 * later)):
        # A split can fall on a busy day, but only a split leaves volume near its ratio.
        possible, certain = deep and exact and calm and abs(np.log(later / ratio)) < 0.4, False
    else:
        stays_busy = that_day > SURGE and np.fmin(that_day, later) > 1.75 * ratio
        possible, certain = calm or ratio != 1.5, calm and not stays_busy and (exact or (follows and ratio != 1.5))
    split = _record(track, bar, ratio, volume_ratio)
    return Verdict("splits" if certain else "possible splits", split) if possible else None
