"""Numbers that are not prices as they stand: zeros, negative numbers, returns and one-sided quotes."""

from typing import NoReturn

import numpy as np
import pandas as pd

from jaxsynth.errors import DataError, listing
from jaxsynth.io.read import cells
from jaxsynth.io.read.guesses import are_returns
from jaxsynth.market.market import Repair

_NO_VOLUME = (-1, -9, -99, -999, -9999, -99.99)
_STALE = pd.Timedelta(hours=6)
"""One side of a quote stands for so long: through any lull, but not from one day's bar to the next."""
_NEAR = 0.25
"""The most that the log of a quote differs from that of the last trade."""


def refuse_returns(source: str, names: list) -> NoReturn:
    raise cells.NoPrices(
        f"{source} seems to hold returns, not prices, in {listing(names)}. Compound them first, as in "
        "js.read((1 + returns).cumprod()), after dividing by 100 if they are in percent; or model them as they are "
        "with Market.from_values. If other columns hold prices, name those with --columns or --symbols."
    )


def checked_volumes(column: pd.Series, values: pd.Series, source: str, made: list[Repair]) -> pd.Series:
    """Feeds write -1, or a row of nines, where they have no volume."""
    if not (values < 0).any():
        return values
    unknown = values.isin(_NO_VOLUME)
    cells.refuse(column, (values < 0) & ~unknown, source, "is a negative volume")
    made.append(Repair("unknown volumes", int(unknown.sum()), f"written as {values[unknown].iloc[0]:g}; read as none"))
    return values.mask(unknown)


def often_negative(prices: pd.Series, symbols: pd.Series) -> pd.Series:
    """The rows of each symbol with more negative prices than strays, or one stand-in such as -999, account for."""
    negative, count = prices.where(prices < 0).groupby(symbols), prices.groupby(symbols).transform("count")
    strays = np.minimum(count / 4, 3 + count / 100)
    return (negative.transform("count") > strays) & (negative.transform("nunique") > 1)


def signed_quotes(count: int) -> Repair:
    return Repair("signed quotes", count, "a minus sign marks a quote on a bar without a trade; read as positive")


def _without_signs(rows: pd.DataFrame, made: list[Repair]) -> pd.DataFrame:
    """Negative prices are quotes if their symbol has them only on bars without volume, and near its other prices."""
    price, symbols = rows["price"], rows["symbol"].cat.codes
    negative, size = price < 0, np.log(price.abs().where(price != 0))
    steps = size.groupby(symbols).diff().fillna(size.groupby(symbols).diff(-1)).abs()
    fits = (steps < _NEAR) & ~(rows["volume"] > 0) & (rows["volume"] > 0).groupby(symbols).transform("any")
    quoted = negative & (fits.astype(float).where(negative).groupby(symbols).transform("mean") > 0.9)
    if quoted.any():
        made.append(signed_quotes(int(quoted.sum())))
    return rows.assign(price=price.mask(quoted, -price))


def positive_prices(rows: pd.DataFrame, source: str, made: list[Repair]) -> pd.DataFrame:
    """Zeros and stray negative prices are missing. A series that is often negative is not a price."""
    if (rows["price"] < 0).any():
        rows = _without_signs(rows, made) if "volume" in rows else rows
        series = rows["price"][often_negative(rows["price"], rows["symbol"].cat.codes)].groupby(
            rows["symbol"], observed=True
        )
        if returns := [symbol for symbol, values in series if are_returns(values)]:
            refuse_returns(source, returns)
        for symbol, values in series:
            raise DataError(
                f"{source}: {(values < 0).sum():,} of the {values.count():,} prices of {symbol} are negative, and "
                "a price that crosses zero has no returns. Leave it out with --symbols (symbols=), choose another "
                "column with --columns price=NAME (columns=), or model its level with Market.from_values."
            )
    for kind, bad in (("zero prices", rows["price"] == 0), ("negative prices", rows["price"] < 0)):
        if bad.any():
            first = rows.loc[bad.idxmax()]
            made.append(Repair(kind, int(bad.sum()), f"read as missing; the first is {first.symbol} at {first.time}"))
            rows = rows.assign(price=rows["price"].mask(bad))
    return rows


def mid_prices(rows: pd.DataFrame, made: list[Repair]) -> pd.DataFrame:
    """A tick may give only the side that changed. The other side is then the last one given."""
    if "bid" not in rows:
        return rows
    quotes, rows = rows[["bid", "ask"]], rows.drop(columns=["bid", "ask"])
    traded = rows["volume"] > 0 if "volume" in rows else False
    partial = quotes.isna().any(axis=1) & (quotes.notna().any(axis=1) | ((rows["price"].fillna(0) == 0) & traded))
    if not partial.any():
        return rows
    times, symbols, sides = rows["time"], rows["symbol"].cat.codes, []
    for _, side in quotes.items():
        fresh = times - times.where(side.notna()).groupby(symbols).ffill() < _STALE
        # A feed that never gives this side has the other one for its price.
        never = side.groupby(symbols).transform("count") == 0
        sides.append(side.groupby(symbols).ffill().where(fresh).mask(never, rows["price"]))
    made.append(Repair("one-sided quotes", int(partial.sum()), "the other side is the last one given"))
    return rows.assign(price=rows["price"].mask(partial, (sides[0] + sides[1]) / 2))
