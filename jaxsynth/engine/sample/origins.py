"""Where paths start: a history on the model's session, and places in it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxsynth.errors import DataError, JaxsynthError
from jaxsynth.io.market import Market, Source, read
from jaxsynth.market.features import Window, real_window


class Origins(NamedTuple):
    real: Window
    """The history in real units, on the session's full grid."""
    ends: Int[np.ndarray, " origin"]
    """The number of those bars before each origin."""
    last: pd.Index
    """The time of each origin's last real bar."""
    prices: Float[np.ndarray, "origin asset"]


def conform(history: Market | Source, like: Market) -> Market:
    """A history with the model's symbols, on the model's session."""
    session = like.session
    if not isinstance(history, Market):
        history = read(history, session=session, symbols=like.symbols)
    history = history.select(like.symbols)
    if not len(history):
        raise DataError("The history is empty.")
    if like.volumes is not None and history.volumes is None:
        raise DataError(f"The model needs volumes, and {history.source} has none.")
    if ("values" in history.channels) != ("values" in like.channels):
        raise DataError("A model of prices needs a history of prices, and one of plain values needs plain values.")
    if session.sequences and history.session != session:
        sequence, slots = history.session.locate(history.times)
        if not history.session.sequences or slots.max() >= session.bars_per_day:
            raise DataError(f"The history must be the beginnings of {session}, as (sequence, time, feature).")
        return replace(history, prices=history.prices.set_axis(session.times(sequence, slots)), session=session)
    if history.session.bar != session.bar:
        raise DataError(f"The model makes {session}, but {history.source} has {history.session}.")
    times = session.label(history.times) if session.dated else history.times
    days, slots = session.locate(times)
    keep = (slots >= 0) & ~pd.Index(days * session.bars_per_day + slots).duplicated(keep="last")
    if not keep.any():
        raise DataError(f"No bar of {history.source} falls on the model's session ({session}).")
    index = session.times(days[keep], slots[keep])
    moved = dict(zip(history.times[keep], index, strict=True)) if history.excluded else {}
    return replace(
        history,
        prices=history.prices[keep].set_axis(index),
        volumes=None if like.volumes is None or history.volumes is None else history.volumes[keep].set_axis(index),
        session=session,
        excluded=tuple((moved[time], symbol) for time, symbol in history.excluded if time in moved),
    )


def _rows_before(history: Market, origins: Sequence[Any] | pd.Index) -> Int[np.ndarray, " origin"]:
    times = history.as_times(origins)
    if not len(times):
        raise JaxsynthError("origins is empty.")
    rows, coming = history.counts_before(times), history.session.following(history.times[-1:], 1)[0]
    if (outside := (rows == 0) | (times >= history.session.ends(coming)[0])).any():
        raise DataError(
            f"The origin {origins[outside.argmax()]} lies outside the history, which runs from "
            f"{history.times[0]} to {history.times[-1]}. Pass a history that covers it."
        )
    return rows


def locate_origins(history: Market, origins: Sequence[Any] | pd.Index | None, context: int) -> Origins:
    """Without `origins`, paths start at the end of the history, or of each of its sequences."""
    if origins is None:
        ends = np.diff(history.session.locate(history.times)[0]) if history.session.sequences else np.zeros(0)
        rows = np.append(np.flatnonzero(ends) + 1, len(history))
    elif isinstance(origins, pd.Index):
        rows = _rows_before(history, origins)
    else:
        rows = _rows_before(history, list(origins) if pd.api.types.is_list_like(origins) else [origins])
    first = max(int(rows.min()) - context - 1, 0)
    history, rows = history[: rows.max()].tail(rows.max() - first), rows - first
    prices = history.prices.ffill().to_numpy()[rows - 1]
    if np.isnan(prices).any():
        origin, asset = np.argwhere(np.isnan(prices))[0]
        raise DataError(f"{history.symbols[asset]} has no price up to {history.times[rows[origin] - 1]} to start from.")
    real, positions = real_window(history)
    return Origins(real, positions[rows - 1] + 1, history.times[rows - 1], prices)
