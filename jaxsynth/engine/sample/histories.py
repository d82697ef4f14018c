"""A history beside a model: on its session, in its shares, and joined to its own end where it follows that."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxsynth.engine.ending import Ending, still_trading
from jaxsynth.engine.fitted import Fitted, context_bars
from jaxsynth.engine.sample.shares import Restatement, restatement
from jaxsynth.errors import DataError, listing
from jaxsynth.io.market import Market, Source, read
from jaxsynth.market.bars import LONGEST_HOLIDAY
from jaxsynth.market.market import Split

_log = logging.getLogger("jaxsynth")


class History(NamedTuple):
    bars: Market
    ending: Ending


def _with_symbols(history: Market, symbols: list[str], optional: Collection[str]) -> Market:
    """An optional symbol that is absent gets a column without bars."""
    present = [symbol for symbol in symbols if symbol in history.prices or symbol not in optional]
    history = history.select(present or symbols)
    if present == symbols:
        return history
    volumes = None if history.volumes is None else history.volumes.reindex(columns=symbols)
    return replace(history, prices=history.prices.reindex(columns=symbols), volumes=volumes)


def conform(history: Market | Source, like: Market, optional: Collection[str] = ()) -> Market:
    """A history with the model's symbols, on the model's session. It may lack the `optional` symbols."""
    session = like.session
    if not isinstance(history, Market):
        history = read(history, session=session, symbols=None if optional else like.symbols)
    history = _with_symbols(history, like.symbols, optional)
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
        splits=tuple(
            split._replace(time=replace(history, session=session).as_times([split.time])[0]) for split in history.splits
        ),
    )


def delisted(fitted: Fitted) -> list[str]:
    """The symbols that had stopped trading by the model's end."""
    today = fitted.session.locate(fitted.history.times[-1:])[0]
    trading = still_trading(fitted.session, fitted.ending.last_days, today)
    return [symbol for symbol, listed in zip(fitted.symbols, trading, strict=True) if not listed]


def _is_adjacent(own: Market, history: Market) -> bool:
    """Whether a history has the model's last bar, or begins after it with no more than a holiday between."""
    session, end = own.session, own.times[-1]
    if session.sequences or history.times[-1] < end:
        return False
    days = session.locate(own.times[-1:].append(history.times[history.times >= end][:1]))[0]
    return int(np.diff(session.day_numbers(days))[0]) <= LONGEST_HOLIDAY + 1


def _restated(own: Market, ratios: Restatement) -> Market:
    volumes = None if own.volumes is None else own.volumes * ratios.volumes
    return replace(own, prices=own.prices / ratios.prices, volumes=volumes)


def _agree(own: Market, history: Market) -> bool:
    """Whether the bars that both have are the same. If not, the history tells another story than the model's."""
    common = own.times.intersection(history.times)
    if history.times[0] <= own.times[-1] and not len(common):
        return False

    def same(ours: pd.DataFrame | None, theirs: pd.DataFrame | None, tolerance: float) -> bool:
        if ours is None or theirs is None:
            return True
        a, b = ours.loc[common].to_numpy(), theirs.loc[common].to_numpy()
        return not (np.abs(a - b) > tolerance * np.abs(a)).any()

    return same(own.prices, history.prices, 1e-5) and same(own.volumes, history.volumes, 0.02)


def _alone(fitted: Fitted, history: Market, ratios: Restatement) -> History:
    return History(history, Ending.of(history)._replace(shares=fitted.ending.shares * ratios.volumes))


def _joined(fitted: Fitted, history: Market, ratios: Restatement) -> History:
    """The model's own bars, then those of the history that are later."""
    own, ending = _restated(fitted.history, ratios), fitted.ending
    later = history[int(history.times.searchsorted(own.times[-1], "right")) :]
    last_days = np.maximum(ending.last_days, Ending.of(later).last_days)
    bars = replace(own.joined(later), source=history.source)
    return History(bars, Ending(ending.summary, last_days, ending.shares * ratios.volumes))


def _tells_enough(fitted: Fitted, history: Market) -> bool:
    """Whether a history reaches as far back as the model's own state does."""
    overlap = history.times.searchsorted(fitted.history.times[-1], "right")
    return overlap > context_bars(fitted.method) or history.times[0] <= fitted.training_range[0]


def beside(fitted: Fitted, source: Market | Source) -> tuple[History, History | None]:
    """A history on its own; and joined to the model's, if it follows on from that and would be short without it."""
    history = conform(source, fitted.history, delisted(fitted))
    adjacent = _is_adjacent(fitted.history, history)
    ratios = _ratios(fitted, history, adjacent)
    follows = adjacent and not _tells_enough(fitted, history) and _agree(_restated(fitted.history, ratios), history)
    return _alone(fitted, history, ratios), _joined(fitted, history, ratios) if follows else None


def _ratios(fitted: Fitted, history: Market, adjacent: bool) -> Restatement:
    ones = np.ones(len(fitted.symbols))
    return Restatement(ones, ones) if fitted.method.layout.values else restatement(fitted, history, adjacent)


def updated(fitted: Fitted, source: Market | Source) -> Fitted:
    """See `Model.updated`."""
    own, end = fitted.history, fitted.history.times[-1]
    if own.session.sequences:
        raise DataError("A model of separate sequences has no end to go on from. Pass their beginnings as history.")
    rows = conform(source, own, fitted.symbols)
    if not own.session.dated and not _agree(own, rows):  # Undated rows are numbered from 0, wherever they belong.
        times = pd.RangeIndex(end + 1, end + 1 + len(rows), name=rows.times.name)
        volumes = None if rows.volumes is None else rows.volumes.set_axis(times)
        rows = replace(rows, prices=rows.prices.set_axis(times), volumes=volumes, excluded=(), splits=())
    if rows.times[-1] < end:
        raise DataError(f"{rows.source} ends at {rows.times[-1]}, and the model already goes on to {end}.")
    if absent := set(rows.prices.columns[rows.prices.isna().all()]) - set(delisted(fitted)):
        _log.warning("%s has no bars of %s, whose last price is kept.", rows.source, listing(sorted(absent)))
    adjacent = _is_adjacent(own, rows)
    ratios = _ratios(fitted, rows, adjacent)
    splits = [Split(rows.times[-1], *ratio) for ratio in zip(own.symbols, *ratios, strict=True) if ratio[2] != 1]
    if splits:
        _log.warning("%s is in new shares of %s.", rows.source, listing(split.symbol for split in splits))
    if end in rows.times and not fitted.method.layout.values:  # Adjusted closes change with every dividend.
        revised = (own.prices.loc[end] / rows.prices.loc[end]).to_numpy()
        ratios = ratios._replace(prices=np.where(np.isnan(revised), ratios.prices, revised))
    bars, ending = _joined(fitted, rows, ratios)
    context = context_bars(fitted.method)
    if not adjacent or _tells_enough(fitted, rows):
        if len(rows) <= context and not adjacent:
            _log.warning("Bars are missing after %s, so the model goes on from %s alone.", end, rows.source)
        prices = rows.prices.copy()  # A symbol without a first bar starts from its last known price.
        prices.iloc[0] = bars.prices.ffill().iloc[-1].where(rows.prices.isna().all(), prices.iloc[0])
        bars, ending = replace(rows, prices=prices), ending._replace(summary=None)
    if len(bars) > context + 1:
        bars, ending = bars.tail(context + 1), ending._replace(summary=None)
    return replace(fitted, history=replace(bars, splits=(*own.splits, *splits)), ending=ending)
