"""Securities that share a name, and the columns that tell them apart.

Rows of two securities under one name give themselves away: they have different prices at one time, or their prices
leap back and forth. A key is a column whose values recur, and under each of which the prices run smoothly.

Here a row's `owner` is the code of its symbol so far, and its label is the code of its value in a column.
"""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxsynth.errors import listing
from jaxsynth.io.read import cells
from jaxsynth.io.read.conflicts import FAR, Prices, Steps, find_clashing, prices_of, steps_of
from jaxsynth.io.read.vendors import FIELDS, plain
from jaxsynth.market.market import Repair

_IDENTIFIER = re.compile(r"^tic|sym|id$|no$|code|key$|isin|cusip|sedol|figi|ric$|contract|series|strike")
"""Names that speak for a column, where several would do or the prices say little."""
_SPREAD = 0.025
"""A buyer's and a seller's log prices differ by less."""
_UNRELATED = 0.25
"""A change of name, or the roll of a contract, moves a log price by less."""
_MOST_KEYS = 3


class _Key(NamedTuple):
    """A column that tells securities apart. Of several, the one that sorts first is the best."""

    partial: bool
    """Whether it leaves many of the conflicts, and so needs another key beside it."""
    unnamed: bool
    """Whether its name says nothing of an identifier."""
    conflicts: int
    """How many it leaves."""
    securities: int
    """How many it makes. A name or a ticker that changes makes more than a permanent number does."""
    unlike_tickers: bool
    place: int
    """Its place among the columns that could be keys."""
    mixed: Bool[np.ndarray, " row"]
    """The rows of the symbols that stood for several securities."""


def could_be_key(column: pd.Series) -> bool:
    """Words, dates and whole numbers can name a security. Among fractions, only an option's strike does."""
    name = plain(column.name)
    if name in FIELDS or (column.dtype == object and any(map(pd.api.types.is_list_like, column))):
        return False
    return "strike" in name or not cells.whole(cells.sample(column), r"\PL*[.,]\d*[1-9]\d*\PL?").mean() > 0.2


def _is_identifier(column: pd.Series) -> bool:
    return bool(_IDENTIFIER.search(plain(column.name)))


def _leaping(
    steps: Steps,
    within: Steps,
    owner: Int[np.ndarray, " row"],
    labels: Int[np.ndarray, " row"],
    least: float,
    in_turn: bool,
) -> pd.Index:
    """The symbols whose price leaps by `least` or more whenever the label changes, and otherwise does not.

    One label after another, never to return, counts only `in_turn`, and only with unrelated prices.
    """
    changes = labels[steps.start] != labels[steps.end]
    leaps = pd.DataFrame({"size": steps.size, "tied": steps.tied})[changes].groupby(steps.security[changes])
    size, moved = leaps["size"].quantile(0.25), (within.size > 0) & ~within.tied
    usual = pd.Series(within.size[moved]).groupby(owner[within.end[moved]]).quantile(0.8).reindex(size.index)
    kinds = pd.Series(labels).groupby(owner).nunique().reindex(size.index)
    mixed = leaps["tied"].any() | (leaps.size() > 10 * kinds) | (in_turn & (size > _UNRELATED))
    return size.index[mixed & (size > least) & (size > 3 * usual.fillna(FAR / 3))]


def _lasts(rows: Prices, within: Steps) -> bool:
    """Whether a label that is there at one time is mostly there at the next, as a count of trades would not be."""
    moment = np.unique(rows.time, return_inverse=True)[1]
    return bool(np.sum(moment[within.end] - moment[within.start] == 1) > 0.7 * len(within.end))


def _as_key(
    rows: Prices, owner: Int[np.ndarray, " row"], steps: Steps, column: pd.Series, place: int, in_turn: bool
) -> _Key | None:
    """How well a column tells apart the securities under each symbol, if it does."""
    named = _is_identifier(column)
    # However few the conflicts, an identifier that differs between them shows that they are no corrections.
    clashing = np.unique(steps.security[steps.conflicts]) if named and rows.are_bars else find_clashing(rows, steps)
    least = _SPREAD / 10 if named else _SPREAD
    if not len(clashing) and not (steps.size > least).any():
        return None
    labels, values = pd.factorize(column, use_na_sentinel=False)
    changes = labels[steps.start] != labels[steps.end]
    leaps = np.bincount(steps.security, changes & (steps.size > least)) > np.bincount(steps.security, changes) / 2
    recurs = len(values) <= 0.6 * len(labels) or steps.tied.all()
    if not changes.any() or not recurs or not (len(clashing) or leaps.any()):
        return None
    words = cells.text(pd.Series(values))
    if words[:50].map(plain).isin(FIELDS - {"low"}).mean() > 0.5:  # A row for each field is no row for each security.
        return None
    securities, distinct = pd.factorize(owner * len(values) + labels)
    within, likely = steps_of(rows, securities), named or not cells.whole(words, r"-?[\d.]*").all()
    if len(clashing) and not likely and not _lasts(rows, within):
        return None
    mixed = _leaping(steps, within, owner, labels, least, in_turn and named)
    before, after = (x.conflicts[np.isin(owner[x.end], clashing)].sum() for x in (steps, within))
    # Classes of one share, or months of one future, can be close in price.
    told_apart = np.intersect1d(clashing, steps.security[changes & steps.conflicts])
    mixed = mixed.union(told_apart) if likely and after < 0.9 * before else mixed
    tickers = cells.whole(words, "[A-Za-z][^ ]{0,6}").all()
    key = _Key(after > 0.1 * before, not named, after, len(distinct), not tickers, place, np.isin(owner, mixed))
    return key if len(mixed) else None


def _best_key(rows: Prices, owner: Int[np.ndarray, " row"], labels: pd.DataFrame, in_turn: bool = False) -> _Key | None:
    steps = steps_of(rows, owner)
    keys = (_as_key(rows, owner, steps, labels[name], place, in_turn) for place, name in enumerate(labels))
    return min(filter(None, keys), default=None)


def _as_names(column: pd.Series) -> pd.Series:
    codes, names = cells.distinct(column)
    return names.str.replace(r"(\.0| 00:00:00)$", "", regex=True).astype(str).take(codes).set_axis(column.index)


def _main_label(rows: pd.DataFrame, label: pd.Series) -> str | None:
    """The label of ordinary shares, if one is plainly that: more symbols have it, and it trades the most."""
    spread = rows["symbol"].groupby(label).nunique().nlargest(2)
    busiest = rows["volume"].groupby(label).sum().idxmax() if "volume" in rows else spread.index[0]
    return busiest if spread.is_unique and busiest == spread.index[0] else None


def _for_file_names(rows: Prices, owner: Int[np.ndarray, " row"], labels: pd.DataFrame) -> _Key | None:
    """The key that takes the place of symbols which are only the names of files, if there is one."""
    # Files with one row for each time are one security each, and keep their names.
    if owner.any() and steps_of(rows, owner).conflicts.sum() < len(owner) / 5:
        return None
    # An identifier that never changes shows that the others change for one and the same security.
    settled = any(_is_identifier(column) and column.iloc[[0, -1]].nunique() == 1 for _, column in labels.items())
    key = _best_key(rows, np.zeros_like(owner), labels, in_turn=not settled)
    return None if key and key.partial and owner.any() else key


def separated(rows: pd.DataFrame, labels: pd.DataFrame, long: bool, made: list[Repair]) -> pd.DataFrame:
    """Give each security its own symbol. `labels` has the columns that could be keys, for the same rows."""
    if labels.columns.empty:
        return rows
    priced = prices_of(rows)
    if not long and (key := _for_file_names(priced, pd.factorize(rows["symbol"])[0], labels)):
        names = _as_names(labels.pop(labels.columns[key.place]))
        rows = rows.assign(symbol=names.where(names != "", rows["symbol"]))
    for _ in range(_MOST_KEYS):
        if labels.columns.empty or not (key := _best_key(priced, pd.factorize(rows["symbol"])[0], labels)):
            break
        names = _as_names(column := labels.pop(labels.columns[key.place]))
        renamed = key.mixed & (names != "") & (names != _main_label(rows, names))
        rows = rows.assign(symbol=rows["symbol"].mask(renamed, rows["symbol"] + "." + names))
        new = rows["symbol"][renamed].unique()
        made.append(Repair("shared symbols", len(new), f"{column.name!r} tells apart {listing(new)}"))
    return rows
