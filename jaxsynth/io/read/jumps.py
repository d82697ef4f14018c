"""Repairing the jumps in prices that are not market moves: bad prints, splits and switches of unit."""

from dataclasses import replace

import numpy as np

from jaxsynth.errors import listing
from jaxsynth.io.read import prints
from jaxsynth.io.read.evidence import LARGE_MOVE, tracks
from jaxsynth.io.read.repairs import blank
from jaxsynth.io.read.splits import Splits, judge, restated, round_the_clock, shares
from jaxsynth.market.market import MarketData, Repair, Split

_STILL_TRADING_DAYS = 7
"""A symbol's last bar is a start price if it is at most this much older than the market's."""
_OUTCOMES = {
    "splits": "; adjusted",
    "unit switches": "; earlier prices were restated, and volumes left alone",
    "possible splits": (
        " could be splits or real moves. Prices are unchanged, and the moves are left out of training. "
        "Settle it with --splits (splits=)"
    ),
}


def repair_jumps(
    market: MarketData, splits: Splits, listed: list[Split], unsplit: set[str], continues: bool, made: list[Repair]
) -> MarketData:
    """Adjust the `listed` splits, set aside bad prints, and then judge the jumps that last.

    `unsplit` names the symbols that cannot have splits. `continues` says that the bars are those of a known market.
    """
    market = restated(market, listed)
    settled = {(split.time, split.symbol) for split in listed}
    found: dict[str, list[Split]] = {kind: [] for kind in _OUTCOMES}
    bad = market.prices.notna().to_numpy(copy=True)
    last_day = market.session.locate(market.times[-1:])[0][0]
    for track in tracks(market):
        track = track.without(prints.reverting_prints(track))
        if splits != "none":
            can_split = track.symbol not in unsplit and not round_the_clock(market.session)
            track = track.without(slice(1)) if prints.first_is_bad(track) else track
            newest = prints.unconfirmed(track) if track.days[-1] >= last_day - _STILL_TRADING_DAYS else None
            for bar in np.flatnonzero(np.abs(track.moves[:newest]) > LARGE_MOVE).tolist():
                if verdict := judge(track, bar, can_split and splits == "auto"):
                    found[verdict.kind].append(verdict.split)
            is_settled = newest and (market.times[track.rows[newest]], track.symbol) in settled
            if newest and not is_settled and prints.newest_is_bad(track, newest, can_split, continues):
                track = track.without(slice(newest, None))
        bad[track.rows, track.column] = False
    if bad.any():
        cases = (f"{market.symbols[column]} at {market.times[row]}" for row, column in np.argwhere(bad))
        made.append(Repair("bad prints", int(bad.sum()), f"{listing(cases, 5)}; read as missing"))
        market = blank(market, bad)
    market = restated(market, found["splits"] + found["unit switches"])
    found["splits"] += listed
    for kind, outcome in _OUTCOMES.items():
        if found[kind]:
            made.append(Repair(kind, len(found[kind]), listing(map(_described, sorted(found[kind])), 50) + outcome))
    return replace(market, excluded=tuple((split.time, split.symbol) for split in sorted(found["possible splits"])))


def _described(split: Split) -> str:
    return f"{split.symbol} {shares(split.price_ratio)} on {str(split.time).split()[0]}"
