"""From rows of prices to bars on a session: every repair, in order."""

import logging
from dataclasses import replace
from typing import Any

import pandas as pd

from jaxsynth.errors import DataError, listing
from jaxsynth.io.read import repairs, resample
from jaxsynth.io.read.hours import learn_session
from jaxsynth.io.read.splits import Splits, adjust_splits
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
) -> MarketData:
    """Apply every repair in turn, and tell the user once."""
    if empty := sorted(set(rows["symbol"].unique()) - set(rows["symbol"][rows["price"].notna()].unique())):
        made.append(Repair("empty symbols", len(empty), f"{listing(empty)} had no prices; dropped"))
    rows = rows[rows["price"].notna()]
    if rows.empty:
        raise DataError(f"{source} has no prices.")
    try:
        if rows["time"].dtype.kind == "M" and (session is None or session.dated):
            rows = resample.in_bars(repairs.drop_filled_weekends(rows, made), bar, session, made)
        rows = repairs.collapse_duplicates(rows, made)
        session = session or learn_session(pd.Index(rows["time"].unique()).sort_values(), calendar)
        market = repairs.on_session(rows, session, source, made)
    except DataError as error:
        raise DataError(f"{source}: {error}") from None
    if until is not None:
        market = market[: market.count_before(until)]
    for repair in (repairs.drop_empty_volumes, repairs.blank_filled_bars, repairs.trim_half_days):
        market = repair(market, made)
    market = adjust_splits(market, splits, made)
    repairs.count_gaps(market, made)
    if made and not quiet:
        _log.warning("Repairs made to %s:\n%s", source, "\n".join(f"  {repair}" for repair in made))
    return replace(market, repairs=tuple(made))
