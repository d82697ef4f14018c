"""Where paths start: places in a history, and what is known at each."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxsynth.engine.ending import NEVER, Summary, days_last_seen, still_trading
from jaxsynth.engine.fitted import Fitted, context_bars
from jaxsynth.engine.sample.histories import History, beside, delisted
from jaxsynth.errors import DataError, JaxsynthError
from jaxsynth.io.market import Market, Source
from jaxsynth.market.features import Window, real_window

Times: TypeAlias = Sequence[Any] | pd.Index

_COVER = "Pass a history that covers it."
_KEEP = (
    "Pass history= (--history) with bars that cover it. A saved model keeps none of its own, "
    "unless it was saved with history=True (--keep-history)."
)


class Past(NamedTuple):
    """The bars that lead up to some of the origins."""

    real: Window
    """In the training data's units, on the session's full grid."""
    ends: Int[np.ndarray, " member"]
    """The number of those bars before each origin."""
    members: Int[np.ndarray, " member"]
    """Which origins those are."""
    summary: Summary | None
    """Of whatever came before."""


class Origins(NamedTuple):
    pasts: tuple[Past, ...]
    last: pd.Index
    """The time of each origin's last real bar."""
    prices: Float[np.ndarray, "origin asset"]
    trading: Bool[np.ndarray, "origin asset"]
    """False for a symbol that is delisted, or not yet listed."""
    shares: Float[np.ndarray, " asset"]
    """See `Ending`."""


def _rows_before(history: Market, origins: Times | None, remedy: str) -> Int[np.ndarray, " origin"]:
    """Without `origins`, paths start at the end of the history, or of each of its sequences."""
    if origins is None:
        ends = np.diff(history.session.locate(history.times)[0]) if history.session.sequences else np.zeros(0)
        return np.append(np.flatnonzero(ends) + 1, len(history))
    if not isinstance(origins, pd.Index):
        origins = list(origins) if pd.api.types.is_list_like(origins) else [origins]
    times, session = history.as_times(origins), history.session
    if not len(times):
        raise JaxsynthError("origins is empty.")
    rows = history.counts_before(times)
    outside = rows == 0
    if (rows == len(history)).any():
        outside |= times >= session.ends(session.following(history.times[-1:], 1)[0])[0]
    if outside.any():
        raise DataError(
            f"The origin {origins[outside.argmax()]} lies outside the history, which runs from "
            f"{history.times[0]} to {history.times[-1]}. {remedy}"
        )
    return rows


def _in_one(fitted: Fitted, history: History, rows: Int[np.ndarray, " origin"], members: np.ndarray) -> Origins:
    """The origins that come after so many rows of one history."""
    (bars, ending), session = history, fitted.session
    last, last_days = bars.times[rows - 1], np.minimum(days_last_seen(bars, rows), ending.last_days)
    trading = still_trading(session, last_days, session.locate(last)[0][:, None])
    first = max(int(rows.min()) - context_bars(fitted.method) - 1, 0)
    bars, kept = bars[: rows.max()].tail(rows.max() - first), rows - first
    prices = bars.prices.ffill().to_numpy()[kept - 1]
    # Less than a day without a price does not show that a symbol is unlisted.
    unclear = (last_days == NEVER) & (rows < session.bars_per_day)[:, None] & ~np.isin(bars.symbols, delisted(fitted))
    if unclear.any():
        origin, asset = np.argwhere(unclear)[0]
        raise DataError(f"{bars.symbols[asset]} has no price up to {last[origin]} to start from.")
    prices = np.where(np.isnan(prices), fitted.history.prices.ffill().to_numpy()[-1], prices)

    real, positions = real_window(bars)
    returns, volumes, _ = real.series
    if returns is not None:
        returns = np.where(np.isin(bars.symbols, fitted.pegged), np.nan, returns)  # type: ignore[assignment]
    if volumes is not None:
        volumes = volumes / ending.shares.astype(np.float32)
    series = real.series._replace(returns=returns, volumes=volumes)
    if ending.summary is not None:  # It has counted the first row already.
        for channel in filter(lambda x: x is not None, series):
            channel[0] = np.nan  # type: ignore[index]
    past = Past(real._replace(series=series), positions[kept - 1] + 1, members, ending.summary)
    return Origins((past,), last, prices, trading, ending.shares)


def at_end(fitted: Fitted, history: History) -> Origins:
    return _in_one(fitted, history, np.array([len(history.bars)]), np.arange(1))


def locate_origins(fitted: Fitted, source: Market | Source | None, origins: Times | None) -> Origins:
    """An origin at or after the model's own end goes on from its state, if the history follows on from there."""
    alone, joined = (History(fitted.history, fitted.ending), None) if source is None else beside(fitted, source)
    rows = _rows_before(alone.bars, origins, _KEEP if source is None else _COVER)
    last = alone.bars.times[rows - 1]
    later = (last >= fitted.history.times[-1]) & (joined is not None)
    parts = [] if later.all() else [_in_one(fitted, alone, rows[~later], np.flatnonzero(~later))]
    if joined is not None and later.any():
        parts.append(
            _in_one(fitted, joined, joined.bars.times.searchsorted(last[later], "right"), np.flatnonzero(later))
        )
    order = np.argsort(np.concatenate([part.pasts[0].members for part in parts]))
    prices, trading = (np.concatenate([getattr(part, name) for part in parts])[order] for name in ("prices", "trading"))
    return Origins(tuple(part.pasts[0] for part in parts), last, prices, trading, alone.ending.shares)
