"""Finding prices that were never real: those that jump and come back, and a first or newest one that is far off."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxsynth.errors import DataError
from jaxsynth.io.read.evidence import LARGE_MOVE, Track, power_of_ten
from jaxsynth.io.read.splits import nearest_ratio, shares


class _Limits(NamedTuple):
    """The sizes of a log move that comes straight back."""

    smallest: float
    """One below this is left alone."""
    largest_real: float
    """Nothing backs one above this."""


_INTRADAY, _DAILY = _Limits(0.025, np.log(1.8)), _Limits(0.2, np.log(4))
_BEYOND_A_NIGHT = 5
"""A night can undo a real move, but not one of this many median days."""
_SMALLEST_DOUBT = 0.1
"""The smallest log move within a day that can put the newest bar in doubt."""
_SUSPECT_PRINT, _SUSPECT_NEWEST = 15, 20
"""How many median moves make one bar suspect: one that comes straight back, and the newest."""
_LONGEST_RUN = 30
_FEW_BARS = 3
"""Up to this many bars in another unit are bad prints. More are a switch of unit."""


def reverting_prints(track: Track) -> Bool[np.ndarray, " bar"]:
    """The bars that jump away from the price and straight back, with no backing from volume or the other symbols."""
    logs, bad = track.logs, np.zeros(len(track.logs), bool)
    limits = _INTRADAY if track.market.session.intraday else _DAILY
    firsts = np.flatnonzero(np.abs(track.moves) > limits.smallest)
    ahead = np.minimum(firsts[:, None] + np.arange(_LONGEST_RUN + 1), len(logs) - 1)
    away = np.abs(logs[ahead] - logs[firsts - 1, None])
    lengths = (away < away[:, :1] / 4).argmax(1)
    backs = firsts + lengths
    candidates = (lengths > 0) & (np.abs(track.moves[backs]) > limits.smallest)
    for first, back, distances in zip(firsts[candidates], backs[candidates], away[candidates], strict=True):
        length = back - first
        size = min(distances[:length].min(), abs(track.moves[back]))
        # The longer a price stays away, the likelier it is that two pieces of news undid each other.
        least = _SUSPECT_PRINT * track.usual_move(first, back) * length**0.8
        if track.starts_day(first) or track.starts_day(back):
            least = max(least, _BEYOND_A_NIGHT * track.usual_daily_move(first))
        if bad[first - 1] or size < least:
            continue
        if length > _FEW_BARS and abs(power_of_ten(track.moves[first])) > 1:
            continue
        bad[first:back] |= size > limits.largest_real or not (track.value_surges(first) or track.others_follow(first))
    return bad


def first_is_bad(track: Track) -> bool:
    """Whether a symbol's first price is off by a power of ten from all that follow."""
    return len(track.logs) > 2 and _is_bare_power_of_ten(track, 1)


def unconfirmed(track: Track) -> int:
    """The first bar that nothing later confirms: the newest, or a jump a few bars before it within their day."""
    newest = len(track.logs) - 1
    recent = range(newest - 1, max(newest - _FEW_BARS, 0), -1)
    jumps = (bar for bar in recent if abs(track.moves[bar]) > LARGE_MOVE and track.days[bar - 1] == track.days[newest])
    return next(jumps, newest)


def newest_is_bad(track: Track, bar: int, can_split: bool, continues: bool) -> bool:
    """Whether to set aside the `unconfirmed` bars. Paths would start from them, so those in doubt are refused.

    Two or three bars do not show what is usual. They are judged only if they continue a known market.
    """
    move, between_days = track.moves[bar], track.starts_day(bar)
    if abs(move) < (LARGE_MOVE if between_days else _SMALLEST_DOUBT):
        return False
    if bar > 1 and _is_bare_power_of_ten(track, bar):
        return True
    ratio = nearest_ratio(track, bar) if can_split and between_days else None
    usual = track.usual_daily_move(bar) if between_days else track.usual_move(bar, bar)
    # Prices move further in a busy bar, and over a hole in the data.
    weeks_apart = (track.days[bar] - track.days[bar - 1]) / 7
    usual *= np.sqrt(np.fmax(track.surge(bar), 1) * max(weeks_apart, 1))
    suspect = (continues or bar > 2) and (ratio or abs(move) > _SUSPECT_NEWEST * usual)
    if suspect and not _is_backed(track, bar, ratio):
        raise DataError(_doubt(track, bar, ratio))
    return False


def _is_backed(track: Track, bar: int, ratio: float | None) -> bool:
    """Whether volume or the other symbols show that a jump is real. `ratio` is the split that it resembles."""
    if power_of_ten(track.moves[bar]) not in (0, -1):
        return False
    if not ratio:
        return track.volume_surges(bar) or track.others_follow(bar)
    # Several symbols can split on one day, so where volume fits a split it takes the whole market to say otherwise.
    fits_split = 0.5 < track.surge(bar) / ratio < 2
    return track.value_surges(bar) or (track.market_follows(bar) if fits_split else track.others_follow(bar))


def _is_bare_power_of_ten(track: Track, bar: int) -> bool:
    """Other symbols back such a move only with a deep one of their own, which is no power of ten."""
    move = track.moves[bar]
    if not power_of_ten(move) or track.volume_surges(bar):
        return False
    deep = [other / move > 0.2 and not power_of_ten(other) for other in track.others(bar)]
    return sum(deep) <= len(deep) / 4


def _doubt(track: Track, bar: int, ratio: float | None) -> str:
    time, (before, after) = track.market.times[track.rows[bar]], np.exp(track.logs[bar - 1 : bar + 1])
    remedies = ['If it is, read the data with --splits none (splits="none").']
    if ratio:
        listed = f"{track.symbol}:{str(time).split()[0]}:{ratio:g}"
        remedies.append(f"If it is a {shares(ratio)} split, list it with --splits {listed} (splits=).")
    return (
        f"{track.market.source}: the newest bar of {track.symbol}, at {time}, moves from {before:g} to {after:g}. "
        "Paths would start from it, and neither volume nor the other symbols show that the move is real. "
        f"{' '.join(remedies)} If it is a bad print, remove it, or end before it with --until (until=)."
    )
