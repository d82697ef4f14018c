"""From rows of prices to bars on a session: every repair, in order."""

import logging
from dataclasses import replace
from typing import Any

import pandas as pd

from jaxsynth.errors import DataError
from jaxsynth.io.read import mixtures, prices, repairs, resample
from jaxsynth.io.read.conflicts import refuse_clashes
from jaxsynth.io.read.jumps import repair_jumps
from jaxsynth.io.read.rows import collapse_duplicates, drop_empty_prices, drop_filled_weekends, in_order
from jaxsynth.io.read.splits import Splits, listed_splits, never_split
from jaxsynth.io.read.thin import fill_untraded_bars
from jaxsynth.io.read.window import LaidOut, laid_out_until, within_hours
from jaxsynth.market.market import MarketData, Repair
from jaxsynth.market.session import Session

_log = logging.getLogger("jaxsynth")


def clean(
    rows: pd.DataFrame,
    source: str,
    calendar: str | None,
    session: Session | None,
    splits: Splits,
    quiet: bool,
    made: list[Repair],
    bar: int | None,
    until: Any = None,
    hours: str | None = None,
) -> MarketData:
    """Apply every repair in turn, and tell the user once.

    `rows` has `time`, `symbol` and `price`. It may have `volume`, `bid` and `ask`, and `adjusted`, which is True where
    the price came from a column of adjusted closes. `made` holds the repairs that were made before.
    """

    def lay_out(rows: pd.DataFrame) -> LaidOut:
        repaired = list(made)
        rows = prices.positive_prices(prices.mid_prices(rows, repaired), source, repaired)
        refuse_clashes(rows, source)
        rows = drop_empty_prices(rows, source, repaired)
        try:
            rows = rows if hours is None else within_hours(rows, hours, calendar, repaired)
            dated = rows["time"].dtype.kind == "M" and (session is None or session.dated)
            rows = drop_filled_weekends(rows, repaired) if dated else rows
            unsplit = never_split(rows)
            rows = rows.drop(columns="adjusted", errors="ignore")
            rows = resample.in_bars(rows, bar, session, repaired) if dated else rows
            rows = collapse_duplicates(rows, repaired)
            rows = mixtures.on_shared_days(rows, repaired) if dated and not session else rows
            market = repairs.on_session(rows, session, calendar, source, repaired)
            return replace(market, repairs=tuple(repaired)), unsplit
        except DataError as error:
            raise DataError(f"{source}: {error}") from None

    rows = in_order(rows)
    market, unsplit = lay_out(rows) if until is None else laid_out_until(lay_out, rows, until, session, source)
    made = list(market.repairs)
    listed = listed_splits(market, splits, ignore_later=until is not None)
    for repair in (repairs.drop_empty_volumes, repairs.blank_filled_bars, repairs.trim_half_days):
        market = repair(market, made)
    market = repair_jumps(market, splits, listed, unsplit, session is not None, made)
    # One day of thin trading does not show what the hours are, and so not which bars had no trade.
    if session or len(set(market.session.locate(market.times[[0, -1]])[0])) > 1:
        market = fill_untraded_bars(market, made)
    repairs.count_gaps(market, made)
    if made and not quiet:
        _log.warning("Repairs made to %s:\n%s", source, "\n".join(f"  {repair}" for repair in made))
    return replace(market, repairs=tuple(made))
