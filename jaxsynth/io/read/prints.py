"""Finding prices that were never real: those that jump and come back, and a first or newest one that is far off."""

import numpy as np
from jaxtyping import Bool

from jaxsynth.errors import DataError
from jaxsynth.io.read.evidence import LARGE_MOVE, Track, power_of_ten
from jaxsynth.io.read.splits import nearest_ratio, shares

_EXTRAORDINARY = 20
"""A jump is suspect when it is this many times the symbol's median move."""
_BEYOND_A_NIGHT = 5
"""A night can undo a real move, but not one of this many median days."""
_SMALLEST_PRINT, _SMALLEST_DAILY_PRINT = 0.025, 0.2
_SMALLEST_DOUBT = 0.1
"""The smallest log move within a day that can put the newest bar in doubt."""
_LONGEST_RUN = 30
_LONGEST_RUN_IN_ANOTHER_UNIT = 3
"""A longer run that is off by a factor of 100 or more is restated, and not set aside."""
_NEVER_UNDONE = np.log(4)
"""No market moves by this much and straight back."""


def reverting_prints(track: Track) -> Bool[np.ndarray, " bar"]:
    """The bars that jump away from the price and straight back, with no backing from volume or the other symbols."""
    logs, bad = track.logs, np.zeros(len(track.logs), bool)
    smallest = _SMALLEST_PRINT if track.market.session.intraday else _SMALLEST_DAILY_PRINT
    firsts = np.flatnonzero(np.abs(track.moves) > smallest)
    ahead = np.minimum(firsts[:, None] + np.arange(_LONGEST_RUN + 1), len(logs) - 1)
    away = np.abs(logs[ahead] - logs[firsts - 1, None])
    lengths = (away < away[:, :1] / 4).argmax(1)
    backs = firsts + lengths
    candidates = (lengths > 0) & (np.abs(track.moves[backs]) > smallest)
    for first, back, distances in zip(firsts[candidates], backs[candidates], away[candidates], strict=True):
        length = back - first
        size = min(distances[:length].min(), abs(track.moves[back]))
        if bad[first - 1] or size < _EXTRAORDINARY * track.usual_move(first, back) * np.sqrt(length):
            continue
        if (track.starts_day(first) or track.starts_day(back)) and size < _BEYOND_A_NIGHT * track.usual_daily_move(
            first
        ):
            continue
        if length > _LONGEST_RUN_IN_ANOTHER_UNIT and abs(power_of_ten(track.moves[first])) > 1:
            continue
        bad[first:back] |= size > _NEVER_UNDONE or not (track.value_surges(first) or track.others_follow(first))
    return bad


def first_is_bad(track: Track) -> bool:
    """Whether a symbol's first price is off by a power of ten from all that follow."""
    return len(track.logs) > 2 and _is_bare_power_of_ten(track, 1)


def newest_is_bad(track: Track, can_split: bool, continues: bool) -> bool:
    """Whether to set aside the bar that paths would start from. No later bar can tell, so one in doubt is refused.

    Two or three bars do not show what is usual. They are judged only if they continue a known market.
    """
    bar = len(track.logs) - 1
    move, between_days = track.moves[bar], track.starts_day(bar)
    if abs(move) < (LARGE_MOVE if between_days else _SMALLEST_DOUBT):
        return False
    if bar > 1 and _is_bare_power_of_ten(track, bar):
        return True
    ratio = nearest_ratio(track, bar) if can_split and between_days else None
    usual = track.usual_daily_move(bar) if between_days else track.usual_move(bar, bar)
    weeks_apart = max((track.days[bar] - track.days[bar - 1]) / 7, 1)
    suspect = (continues or bar > 2) and (ratio or abs(move) > _EXTRAORDINARY * usual * np.sqrt(weeks_apart))
    if suspect and not _is_backed(track, bar, ratio):
        raise DataError(_doubt(track, ratio))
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


def _doubt(track: Track, ratio: float | None) -> str:
    time, (before, after) = track.market.times[track.rows[-1]], np.exp(track.logs[-2:])
    remedies = ['If it is, read the data with --splits none (splits="none").']
    if ratio:
        listed = f"{track.symbol}:{str(time).split()[0]}:{ratio:g}"
        remedies.append(f"If it is a {shares(ratio)} split, list it with --splits {listed} (splits=).")
    return (
        f"{track.market.source}: the newest bar of {track.symbol}, at {time}, moves from {before:g} to {after:g}. "
        "Paths would start from it, and neither volume nor the other symbols show that the move is real. "
        f"{' '.join(remedies)} If it is a bad print, remove it, or end before it with --until (until=)."
    )
