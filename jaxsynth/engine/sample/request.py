"""A sampling call's arguments, checked and turned into arrays."""

import json
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, UInt32

from jaxsynth import hardware
from jaxsynth.engine.fitted import Fitted
from jaxsynth.engine.sample.origins import Origins
from jaxsynth.engine.sample.plan import Plan, checked
from jaxsynth.engine.sample.rollout import segment_bars
from jaxsynth.engine.stages.overnight import numbered_nights
from jaxsynth.engine.stages.pipeline import Schedule, Terms
from jaxsynth.errors import JaxsynthError, listing, whole_number
from jaxsynth.io.market import Market, Source
from jaxsynth.market.session import Session, Timelines, seconds
from jaxsynth.noise import Noise
from jaxsynth.scenarios import Scenario

Rows = Int[np.ndarray, " path"]

LABELS = ("times", "seconds", "slots")
MANY_ORIGINS = 100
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
    rate: float | Mapping[str, float] | Sequence[float] | None
    """Expected growth a year, continuously compounded: for all symbols or for each. The default is 0: martingales."""
    drift: float | Mapping[str, float] | Sequence[float] | Literal["historical"] | None
    """In its place, the expected log return a year: for all symbols, for each, or that of the training data."""
    scenario: Scenario
    """A `Shock`, `Correlation` or `Volatility`, or a list of them. Scenarios with one seed share their noise."""
    distributed: bool
    """Under `jax.distributed`, each process makes its own range of the paths. False makes them all here."""
    precision: Literal["auto", "float32"]
    """With "auto", allow 16-bit matrix products and fused kernels where they are faster and pass a check."""
    progress: bool
    """Show a progress bar. The default is to show one for `write`, and for 100 origins or more."""


@dataclass(frozen=True)
class Request:
    """`count` paths from each origin, origin by origin. Those are the rows of the result."""

    count: int
    first_path: int
    origins: Origins
    timelines: Timelines
    segment: int
    """The method's `segment_bars`."""
    seed: int
    symbols: list[str]
    drift: Float[np.ndarray, " asset"]
    """The log return that each bar gains."""
    martingale: bool
    """Whether prices would be martingales without that. If not, their logs would be."""
    moving: Bool[np.ndarray, "origin asset"]
    """False for a price that stays where it is."""
    plan: Plan | None
    progress: bool

    @property
    def steps(self) -> int:
        return self.timelines.steps

    @property
    def total(self) -> int:
        return self.count * len(self.timelines)

    @property
    def shared_clock(self) -> bool:
        return len(self.timelines) == 1

    def origins_of(self, rows: Rows) -> Int[np.ndarray, " path"]:
        return (rows // self.count).astype(np.int32)

    def numbers_of(self, rows: Rows) -> Int[np.ndarray, " path"]:
        return rows % self.count + self.first_path

    def columns(self, rows: Rows) -> Int[np.ndarray, " #path"]:
        """The origins of these rows, as a single one if all paths share it."""
        return self.origins_of(rows[:1] if self.shared_clock else rows)

    def noise(self, rows: Rows) -> Noise:
        """Path numbers are offset by hashes of their origin's time and of the symbols.

        So walk-forward errors are independent, and so are models of different symbols.
        """
        return Noise.of(self.seed, self.numbers_of(rows).astype(np.uint32) + self._offsets[self.origins_of(rows)])

    @cached_property
    def _offsets(self) -> UInt32[np.ndarray, " origin"]:
        return pd.util.hash_array(_counted(self.origins.last) + symbols_hash(self.symbols)).astype(np.uint32)

    def schedule(self, rows: Rows, first: int, length: int) -> Schedule:
        """The whole segments that hold `length` bars from `first`, at which one starts."""
        bars, columns = first + np.arange(length + -length % self.segment), self.columns(rows)
        origins, column = np.unique(columns, return_inverse=True)
        slots, closures = self.timelines.grid(bars, origins)
        clock: Any = slots.astype(np.int32)[:, column], numbered_nights(closures, self.segment)[:, column]
        return Schedule(*clock, *(self.plan.changes_to(bars, columns) if self.plan else ()))

    def terms(self, rows: Rows) -> Terms:
        def factors(table: np.ndarray) -> Any:
            return None if (table == 1).all() else table[columns].T.astype(np.float32)

        columns, growth = self.columns(rows), {"rate" if self.martingale else "drift": self.drift}
        return Terms(
            **growth,  # type: ignore[arg-type]
            pairing=self.plan.pairing(columns) if self.plan else None,
            moving=factors(self.moving),
            shares=factors(self.origins.trading * self.origins.shares),
        )

    def labels(
        self, rows: Rows, bars: range, names: Collection[str] = LABELS
    ) -> dict[str, Int[np.ndarray, "time #path"]]:
        """Those of `LABELS` that are named."""
        origins, column = np.unique(self.columns(rows), return_inverse=True)
        numbers, found = np.arange(bars.start, bars.stop), {}
        if "times" in names or "seconds" in names:
            times = self.timelines.times(numbers, origins)
            parts = np.divmod(_counted(times).reshape(len(bars), -1), 60 if self.timelines.session.dated else 1)
            found = {name: x for name, x in zip(LABELS, parts, strict=False) if name in names}
        if "slots" in names:
            found["slots"] = self.timelines.grid(numbers, origins).slots
        return {name: x.astype(np.int32)[:, column] for name, x in found.items()}


def symbols_hash(symbols: list[str]) -> int:
    return zlib.crc32(json.dumps(symbols).encode())


def _counted(times: pd.Index) -> Int[np.ndarray, " time"]:
    """Seconds since 1970, or row numbers."""
    return seconds(times) if isinstance(times, pd.DatetimeIndex) else times.to_numpy(np.int64)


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


def _by_symbol(name: str, value: Any, symbols: list[str], forms: str) -> Float[np.ndarray, " asset"]:
    if isinstance(value, Mapping | pd.Series):
        value = dict(value)
        if unknown := [symbol for symbol in value if symbol not in symbols]:
            raise JaxsynthError(f"{name} names {listing(unknown)}, but the model has {listing(symbols)}.")
        value = [value.get(symbol, 0.0) for symbol in symbols]
    try:
        return np.broadcast_to(np.asarray_chkfinite(np.asarray(value, np.float64)), len(symbols))
    except (TypeError, ValueError):
        raise JaxsynthError(f"{name} must be {forms}; not {value!r}.") from None


def _growth(fitted: Fitted, drift: Any, rate: Any) -> tuple[Float[np.ndarray, " asset"], bool]:
    """The log return that a year adds, and `Request.martingale`."""
    if drift is None:
        yearly = _by_symbol(
            "rate", 0 if rate is None else rate, fitted.symbols, "growth a year, or one for each symbol"
        )
        return yearly, rate is not None or fitted.method.centring is not None
    if rate is not None:
        raise JaxsynthError("Give rate, the expected growth, or drift, the expected log return; not both.")
    if isinstance(drift, str) and drift == "historical":
        return fitted.historical_drift, False
    forms = "a log return a year, one for each symbol, or 'historical'"
    return _by_symbol("drift", drift, fitted.symbols, forms), False


def make_request(fitted: Fitted, count: int, options: Options, origins: Origins) -> Request:
    if unknown := sorted(set(options) - set(Options.__annotations__)):
        raise JaxsynthError(
            f"Unknown option {listing(unknown)}. Sampling takes {listing(Options.__annotations__, 20)}."
        )
    count = whole_number("The number of paths", count, most=MOST_PATHS)
    first_path = whole_number("first_path", options.get("first_path", 0), 0, MOST_PATHS - count)
    if options.get("distributed", True):
        share = hardware.local_range(count)
        count, first_path = len(share), first_path + share.start
    session, method = fitted.session, fitted.method
    steps = _steps(session, origins.last, options.get("days"), options.get("steps"))
    # Only a model that reads no history can start a sequence of its own.
    begun = session.locate(origins.last)[1] + 1
    if (
        session.sequences
        and (begun if method.context > 1 else begun % session.bars_per_day).max() + steps > session.bars_per_day
    ):
        raise JaxsynthError(f"This model continues {session}. Pass their beginnings as history, and steps that fit.")
    yearly, martingale = _growth(fitted, options.get("drift"), options.get("rate"))
    moving = origins.trading & ~np.isin(fitted.symbols, fitted.pegged)
    changes = checked(options.get("scenario"), fitted.symbols, steps, moving.all(0))
    given = [name for name in ("drift", "rate") if options.get(name) is not None]
    if method.layout.values and (changes or given):
        asked = "Scenarios apply" if changes else f"{given[0]} applies"
        raise JaxsynthError(f"{asked} to prices, and this model makes plain values.")
    return Request(
        count,
        first_path,
        origins,
        session.following(origins.last, steps),
        segment_bars(method),
        whole_number("seed", options.get("seed", 0), 0),
        fitted.symbols,
        (yearly / session.bars_per_year).astype(np.float32),
        martingale,
        moving,
        Plan(changes, fitted.symbols) if changes else None,
        bool(options.get("progress", len(origins.last) >= MANY_ORIGINS)),
    )
