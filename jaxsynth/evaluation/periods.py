"""The real data that a model is scored on, and how the model is asked to continue it."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxsynth.engine.model import Model
from jaxsynth.engine.sample.histories import conform
from jaxsynth.errors import DataError, JaxsynthError
from jaxsynth.io.market import Market, Source, read
from jaxsynth.market.bars import LONGEST_HOLIDAY

T = TypeVar("T")


def training_period(model: Model | None, train: Market | Source | None) -> Market:
    """The training data, with the model's symbols and on its session."""
    if train is None:
        if model is None or tuple(model.history.times[[0, -1]]) != tuple(model.training_range):
            raise JaxsynthError("evaluate needs train=, the data that the model was fitted to.")
        train = model.history
    if model is not None:
        train = conform(train, model.history)
    train = train if isinstance(train, Market) else read(train)
    if "values" in train.channels:
        raise DataError("The scorecard is for prices. For plain values, use jaxsynth.evaluation.timegan.")
    return train


def both_periods(
    models: Mapping[str, Model], train: Market | Source | None, test: Market | Source
) -> tuple[Market, Market]:
    """The training data, and test data that none of the models has seen."""
    train = training_period(next(iter(models.values()), None), train)
    test = conform(test, train)
    for name, model in models.items():
        if model.symbols != train.symbols or (model.history.volumes is None) != (train.volumes is None):
            raise JaxsynthError(f"{name} has other symbols or fields than the first model. Evaluate it apart.")
        if model.training_range[1] >= test.times[0]:
            raise DataError(
                f"{name} was trained up to {model.training_range[1]}, so it has seen the test period, "
                f"which starts at {test.times[0]}."
            )
    if train.times[-1] >= test.times[0]:
        raise DataError(f"The test period must follow the training period, which ends at {train.times[-1]}.")
    return train, test


def quietly(model: Model, call: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """One of the model's sampling calls, in this process alone and without its warnings or progress bar."""
    with model.planner.quietly():
        return call(*arguments, **options, distributed=False, progress=False)


def origins_at(market: Market, rows: Int[np.ndarray, " row"], starts: Int[np.ndarray, " origin"]) -> pd.Index:
    """The origins from which paths begin at these places on the grid. `rows` is `Bars.rows`."""
    return market.times[np.searchsorted(rows, starts)]


def daily_returns(market: Market) -> pd.DataFrame:
    """Log returns from close to close, by symbol. Each day is labelled by the number of its first row.

    A possible split is NaN. A move across a long hole is left out, and so is a last day that has not closed.
    """
    days, slots = market.session.locate(market.times)
    dates, firsts = np.unique(days, return_index=True)
    returns = np.log(market.prices).groupby(days).last().diff()
    for time, symbol in market.excluded:
        returns.loc[days[market.times == time], symbol] = np.nan
    kept = np.diff(market.session.day_numbers(dates), prepend=0) <= LONGEST_HOLIDAY + 1
    kept[-1] &= slots[-1] >= 0.9 * np.median(slots[firsts - 1])
    return returns.set_axis(firsts)[kept].dropna(how="all")
