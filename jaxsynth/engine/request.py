"""A sampling call's arguments, checked and turned into arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, UInt32

from jaxsynth import hardware
from jaxsynth.engine.controls import Controls, Plan, checked
from jaxsynth.engine.rollout import Schedule, segment_bars
from jaxsynth.errors import DataError, JaxsynthError, listing, whole_number
from jaxsynth.io.market import Market, Source, read
from jaxsynth.market.bars import to_bars
from jaxsynth.market.features import Series
from jaxsynth.market.session import Session, seconds
from jaxsynth.models.protocol import Method, Window
from jaxsynth.scenarios import Scenario

MOST_PATHS = 2**32
MOST_STEPS = 20_000_000


class Options(TypedDict, total=False):
    """The keywords that every sampling call takes. Give `days` or `steps`."""

    days: int | None
    """End at this many coming closes."""
    steps: int | None
    """Make this many bars."""
    history: Market | Source | None
    """What to continue. The default is the end of the training data."""
    origins: Sequence[Any] | pd.Index | None
    """Times within the history. The paths are made from each, using only the bars before it."""
    seed: int
    first_path: int
    drift: float | Mapping[str, float] | Sequence[float] | Literal["historical"]
    """The expected log return a year: for all symbols, for each, or that of the training data."""
    scenario: Scenario
    """A `Shock`, `Correlation` or `Volatility`, or a list of them. Scenarios with one seed share their noise."""
    distributed: bool
    """Under `jax.distributed`, each process makes its own range of the paths. False makes them all here."""
    precision: Literal["auto", "float32"]
    """With "auto", allow 16-bit matrix products and fused kernels where they are faster and pass a check."""


class Origins(NamedTuple):
    """Where paths start."""

    real: Window
    """The history in real units, on the session's full grid."""
    ends: Int[np.ndarray, " origin"]
    last: pd.Index
    """The time of each origin's last real bar."""
    prices: Float[np.ndarray, "origin asset"]

    def window(self, origin: int, length: int) -> Window:
        """The bars before one origin, padded in front with NaN."""
        end = self.ends[origin]

        def cut(x: Any, fill: float) -> Any:
            padding = [(max(length - end, 0), 0)] + [(0, 0)] * (x.ndim - 1)
            return np.pad(x[max(end - length, 0) : end], padding, constant_values=fill)

        series = Series(*(None if x is None else cut(x, np.nan) for x in self.real.series))  # type: ignore[arg-type]
        return Window(series, cut(self.real.slots, 0))


def real_window(market: Market) -> tuple[Window, Int[np.ndarray, " row"]]:
    """A market's bars in real units, and where its rows lie among them."""
    bars = to_bars(market)
    return Window(Series(bars.returns, bars.volumes), bars.slots.astype(np.int32)), bars.rows  # type: ignore[arg-type]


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
    if history.priced != like.priced:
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


def locate_origins(history: Market, origins: Sequence[Any] | pd.Index | None, context: int) -> Origins:
    if origins is None:
        ends = np.diff(history.session.locate(history.times)[0]) if history.session.sequences else np.zeros(0)
        rows = np.append(np.flatnonzero(ends) + 1, len(history))
    else:
        origins = list(origins) if pd.api.types.is_list_like(origins) else [origins]
        rows = np.array([history.count_before(origin) for origin in origins], int)
        if not len(rows):
            raise JaxsynthError("origins is empty.")
        following = replace(
            history, prices=pd.DataFrame(index=history.session.following(history.times[-1:], 1)[0].times)
        )
        late = [row == len(history) and following.count_before(o) > 0 for row, o in zip(rows, origins, strict=True)]
        if (outside := (rows == 0) | late).any():
            raise DataError(
                f"The origin {origins[outside.argmax()]} lies outside the history, which runs from "
                f"{history.times[0]} to {history.times[-1]}. Pass a history that covers it."
            )
    first = max(int(rows.min()) - context - 1, 0)
    history, rows = history[: rows.max()].tail(rows.max() - first), rows - first
    prices = history.prices.ffill().to_numpy()[rows - 1]
    if np.isnan(prices).any():
        origin, asset = np.argwhere(np.isnan(prices))[0]
        raise DataError(f"{history.symbols[asset]} has no price up to {history.times[rows[origin] - 1]} to start from.")
    real, positions = real_window(history)
    return Origins(real, positions[rows - 1] + 1, history.times[rows - 1], prices)


@dataclass(frozen=True)
class Request:
    """`count` paths from each origin, origin by origin."""

    count: int
    first_path: int
    steps: int
    origins: Origins
    times: list[pd.Index]
    minutes: Int[np.ndarray, "time origin"]
    schedule: Schedule
    """One column for each origin, padded to whole segments."""
    seed: int
    drift: Float[np.ndarray, " asset"]
    plan: Plan | None

    @property
    def total(self) -> int:
        return self.count * len(self.times)

    def paths(self, rows: Int[np.ndarray, " path"]) -> tuple[Int[np.ndarray, " path"], Int[np.ndarray, " path"]]:
        """The origin and the path number of some rows of the result."""
        origin, number = np.divmod(rows, self.count)
        return origin, number + self.first_path

    def columns(self, origin: Int[np.ndarray, " path"]) -> Any:
        """What picks these paths out of an array with a column for each origin. One origin stays one column."""
        return slice(None) if len(self.times) == 1 else origin

    def controls(self, first: int, length: int, origin: Int[np.ndarray, " path"]) -> Controls:
        return Controls() if self.plan is None else self.plan.controls(first, length, self.columns(origin))

    def noise_ids(self, rows: Int[np.ndarray, " path"]) -> UInt32[np.ndarray, " path"]:
        """Path numbers, offset by a hash of the origin's time so that walk-forward errors are independent."""
        origin, number = self.paths(rows)
        return number.astype(np.uint32) + pd.util.hash_array(_minutes(self.origins.last, 1))[origin].astype(np.uint32)


def _minutes(times: pd.Index, unit: int = 60) -> Int[np.ndarray, " time"]:
    return seconds(times) // unit if isinstance(times, pd.DatetimeIndex) else times.to_numpy(np.int64)


def _steps(session: Session, last: pd.Index, days: int | None, steps: int | None) -> int:
    if (days is None) == (steps is None):
        raise JaxsynthError("Give the length as days or as steps, and not both.")
    if days is None:
        return whole_number("steps", steps, most=MOST_STEPS)
    if not session.dated:
        raise JaxsynthError("This model's data has no dates, so give the length in steps.")
    lengths = session.steps_to_close(last, whole_number("days", days, most=MOST_STEPS // session.bars_per_day))
    if np.ptp(lengths):
        raise JaxsynthError("Origins at different times of day would make paths of different lengths. Use steps.")
    return int(lengths[0])


def _drift(drift: Any, symbols: list[str], historical: Float[np.ndarray, " asset"]) -> Float[np.ndarray, " asset"]:
    if isinstance(drift, str) and drift == "historical":
        return historical
    if isinstance(drift, Mapping | pd.Series):
        drift = dict(drift)
        if unknown := [symbol for symbol in drift if symbol not in symbols]:
            raise JaxsynthError(f"drift names {listing(unknown)}, but the model has {listing(symbols)}.")
        drift = [drift.get(symbol, 0.0) for symbol in symbols]
    try:
        return np.broadcast_to(np.asarray_chkfinite(np.asarray(drift, np.float64)), len(symbols))
    except (TypeError, ValueError):
        raise JaxsynthError(
            f"drift must be a log return a year, one for each symbol, or 'historical'; not {drift!r}."
        ) from None


def make_request(
    count: int,
    options: Options,
    origins: Origins,
    like: Market,
    historical: Float[np.ndarray, " asset"],
    method: Method,
) -> Request:
    if unknown := sorted(set(options) - set(Options.__annotations__)):
        raise JaxsynthError(
            f"Unknown option {listing(unknown)}. Sampling takes {listing(Options.__annotations__, 20)}."
        )
    count = whole_number("The number of paths", count, most=MOST_PATHS)
    first_path = whole_number("first_path", options.get("first_path", 0), 0, MOST_PATHS - count)
    if options.get("distributed", True):
        share = hardware.local_range(count)
        count, first_path = len(share), first_path + share.start
    session = like.session
    steps = _steps(session, origins.last, options.get("days"), options.get("steps"))
    # Only a model that reads no history can start a sequence of its own.
    begun = session.locate(origins.last)[1] + 1
    if (
        session.sequences
        and (begun if method.context > 1 else begun % session.bars_per_day).max() + steps > session.bars_per_day
    ):
        raise JaxsynthError(f"This model continues {session}. Pass their beginnings as history, and steps that fit.")
    timelines = session.following(origins.last, steps)
    padding = [(0, 0), (0, -steps % segment_bars(method))]
    slots = np.pad(np.stack([timeline.slots for timeline in timelines]).astype(np.int32), padding, "edge")
    opens = np.pad(np.stack([timeline.opens for timeline in timelines]), padding)
    if "drift" in options and not like.priced:
        raise JaxsynthError("drift applies to prices, and this model makes plain values.")
    drift = _drift(options.get("drift", 0.0), like.symbols, historical) / session.bars_per_year
    changes = checked(options.get("scenario"), like.symbols, steps, like.priced)
    return Request(
        count,
        first_path,
        steps,
        origins,
        [timeline.times for timeline in timelines],
        np.stack([_minutes(timeline.times) for timeline in timelines], 1).astype(np.int32),
        Schedule(slots.T, opens.T),  # type: ignore[arg-type]
        whole_number("seed", options.get("seed", 0), 0),
        drift.astype(np.float32),
        Plan(changes, like.symbols, len(timelines)) if changes else None,
    )
