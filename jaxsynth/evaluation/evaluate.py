"""`evaluate`: models, or paths from elsewhere, through the whole scorecard beside the baselines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jaxsynth.api import fit
from jaxsynth.engine.model import Model
from jaxsynth.engine.progress import progress_bar
from jaxsynth.engine.sample.histories import conform
from jaxsynth.engine.sample.request import Options
from jaxsynth.errors import DataError, JaxsynthError, listing, whole_number
from jaxsynth.evaluation import copying, footprint, forecasts, free_running
from jaxsynth.evaluation.free_running import Measured
from jaxsynth.evaluation.scorecard import Scorecard
from jaxsynth.evaluation.scores import LATER, REAL, Evidence
from jaxsynth.io.market import Market, Source, read
from jaxsynth.io.paths import Paths
from jaxsynth.market.bars import Bars, to_bars
from jaxsynth.stats.facts import Stretch, stretch_bars

Subject = Model | Paths

BASELINES = ("garch", "bootstrap")
_LEAST_BARS = 2 * copying.WINDOW
_MOST_GIVEN_PATHS = 200
_VALUES_AT_ONCE = 5_000_000


@dataclass(frozen=True)
class _Trial:
    """The training and test periods as one market, and what is asked of a model on it."""

    train: Market
    test: Market
    length: int
    """The bars of a free-running path."""
    paths: int
    seed: int

    @cached_property
    def whole(self) -> Market:
        return self.train.joined(self.test)

    @cached_property
    def bars(self) -> Bars:
        return to_bars(self.whole)

    @cached_property
    def training(self) -> Bars:
        return to_bars(self.train)

    def stream(self, model: Model, paths: int, chunk: int, steps: int, origins: pd.Index) -> Iterator[Paths]:
        options: Options = {"steps": steps, "history": self.whole, "origins": origins, "seed": self.seed}
        with model.planner.quietly():
            return model.stream(paths, chunk=chunk, **options | Options(distributed=False, progress=False))

    @property
    def day(self) -> int:
        return self.train.session.bars_per_day

    @cached_property
    def starts(self) -> np.ndarray:
        return free_running.stretch_starts(self.training, self.length)

    def origins(self, starts: np.ndarray) -> pd.Index:
        return self.whole.times[np.searchsorted(self.bars.rows, starts)]

    def real(self, bars: Bars, length: int) -> Measured:
        starts = free_running.stretch_starts(bars, length)
        stretches = (free_running.real_stretch(bars, start, length) for start in starts)
        return free_running.measure(stretches, len(starts), self.day)

    def run_freely(self, model: Model) -> Measured:
        each = -(-self.paths // len(self.starts))

        def stretches() -> Iterator[Stretch]:
            # After a half day, the history ends early; the bars up to that day's usual close are skipped.
            skips = self.starts - 1 - self.bars.rows[np.searchsorted(self.bars.rows, self.starts) - 1]
            steps = self.length + int(skips.max())
            # Several origins at once fill the sampler's batches.
            together = int(np.clip(_VALUES_AT_ONCE // (each * steps * len(model.symbols)), 1, -(-32 // each)))
            chunks = self.stream(model, each, each * together, steps, self.origins(self.starts))
            groups = (chunk[first : first + each] for chunk in chunks for first in range(0, len(chunk), each))
            for start, skip, paths in zip(self.starts, skips, groups, strict=True):
                like = free_running.real_stretch(self.training, start, self.length)
                rows = slice(skip, skip + self.length)
                cut = replace(
                    paths,
                    returns=paths.returns[:, rows],
                    volumes=None if paths.volumes is None else paths.volumes[:, rows],
                )
                yield from free_running.generated_stretches(
                    cut, like.slots, self._opens(paths.timelines[paths.origin[0]])[rows], like
                )

        return free_running.measure(stretches(), each * len(self.starts), self.day)

    def _opens(self, times: pd.Index) -> np.ndarray:
        days, slots = self.train.session.locate(times)
        return self.train.session.grid(np.unique(days), int(slots[0]), len(times)).opens

    def given(self, paths: Paths) -> Measured:
        """Paths from elsewhere. Undated ones are taken to follow the training data."""
        session, times = self.train.session, paths.timelines[0]
        if not isinstance(times, pd.DatetimeIndex) or not session.dated:
            times = session.following(self.train.times[-1:], len(times))[0]
        times = session.label(times) if session.dated else times
        slots = session.locate(times)[1]
        if len(paths.timelines) > 1 or (slots < 0).any() or (np.diff(slots) % self.day != 1 % self.day).any():
            raise DataError(f"The paths must have one origin, and every bar of the data's session ({session}).")
        names = self.train.symbols
        if len(paths.symbols) == len(names) and paths.symbols == [f"S{i}" for i in range(len(names))]:
            names = paths.symbols
        if missing := [name for name in names if name not in paths.symbols]:
            raise DataError(f"The paths lack {listing(missing)}.")
        pick = np.s_[:_MOST_GIVEN_PATHS, : self.length, [paths.symbols.index(name) for name in names]]
        volumes = None if paths.volumes is None or self.train.volumes is None else paths.volumes[pick]
        cut = replace(paths, prices=paths.prices[pick], returns=paths.returns[pick], volumes=volumes)
        stretches = free_running.generated_stretches(cut, slots[: self.length], self._opens(times)[: self.length])
        return free_running.measure(stretches, len(cut), self.day)

    def forecast(self, model: Model) -> pd.DataFrame:
        """One row of scores for each origin in the test period."""
        bars, length = self.bars, forecasts.horizon(self.day)
        starts = forecasts.forecast_starts(bars, int(bars.rows[len(self.train)]), self.day)
        if not len(starts):
            return pd.DataFrame()
        origins, draws = self.origins(starts), forecasts.DRAWS
        chunks = self.stream(model, draws, draws, length, origins)
        scores = []
        for start, paths in zip(starts, chunks, strict=True):
            real = free_running.real_stretch(bars, start, length)
            drawn, outcome = (forecasts.outcomes(x.returns, x.volumes, bars, start) for x in (paths, real))
            moving = paths.returns.any((0, 1))  # No volatility is forecast for a pegged or an unlisted symbol.
            outcome = outcome._replace(volatility=np.where(moving, outcome.volatility, np.nan))
            scores.append(forecasts.score_origin(drawn, outcome))
        return pd.DataFrame(scores, origins)


def _named(subjects: Subject | Sequence[Subject] | Mapping[str, Subject]) -> dict[str, Subject]:
    listed = list(
        subjects.values()
        if isinstance(subjects, Mapping)
        else subjects
        if isinstance(subjects, Sequence)
        else [subjects]
    )
    if not listed or not all(isinstance(subject, Model | Paths) for subject in listed):
        raise JaxsynthError("evaluate takes a Model or Paths, or a list or dict of them.")
    names = list(map(str, subjects)) if isinstance(subjects, Mapping) else [getattr(s, "name", "paths") for s in listed]
    if taken := [name for name in names if name in (REAL, LATER)]:
        raise JaxsynthError(f"The name {taken[0]!r} is used for real data. Choose another.")
    numbered = [f"{name} {names[:i].count(name) + 1}" if name in names[:i] else name for i, name in enumerate(names)]
    return dict(zip(numbered, listed, strict=True))


def _periods(
    subjects: dict[str, Subject], test: Market | Source, train: Market | Source | None
) -> tuple[Market, Market]:
    models = {name: subject for name, subject in subjects.items() if isinstance(subject, Model)}
    first = next(iter(models.values()), None)
    if train is None:
        if first is None or tuple(first.history.times[[0, -1]]) != tuple(first.training_range):
            raise JaxsynthError("evaluate needs train=, the data that the model was fitted to.")
        train = first.history
    if first is not None:
        train = conform(train, first.history)
    train = train if isinstance(train, Market) else read(train)
    if "values" in train.channels:
        raise DataError("The scorecard is for prices. For plain values, use jaxsynth.evaluation.timegan.")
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
    if len(test) <= _LEAST_BARS:
        raise DataError(f"The test period has {len(test)} bars, and needs more than {_LEAST_BARS}.")
    return train, test


def evaluate(
    subjects: Subject | Sequence[Subject] | Mapping[str, Subject],
    test: Market | Source,
    *,
    train: Market | Source | None = None,
    paths: int = 96,
    seed: int = 0,
    progress: bool = True,
) -> Scorecard:
    """Score models, or paths made by another tool, beside `garch`, `bootstrap` and real later data.

    Args:
        subjects: A Model or Paths, a list of them, or a dict that names them.
        test: Real bars after the training period.
        train: The training data. It may be left out if the model carries all of it.
        paths: The number of free-running paths for each model.
        seed: For the paths.
        progress: Show a progress bar.
    """
    named = _named(subjects)
    train, test = _periods(named, test, train)
    given = [subject.prices.shape[1] for subject in named.values() if isinstance(subject, Paths)]
    length = min([stretch_bars(len(train), train.session.bars_per_day), *given])
    if length < _LEAST_BARS:
        raise DataError(f"The scorecard needs paths of {_LEAST_BARS} bars, and three times as many training bars.")
    trial = _Trial(train, test, length, whole_number("paths", paths), seed)
    footprint.check_fits(train, test, length, trial.paths, sum(isinstance(x, Model) for x in named.values()))

    everyone, measured, scores, fans = dict(named), {}, {}, {}
    with progress_bar("Evaluating", len({*named, *BASELINES}) + 1, progress) as bar:
        everyone |= {name: fit(train, name) for name in BASELINES if name not in named}
        for name, subject in everyone.items():
            if isinstance(subject, Model):
                measured[name], scores[name] = trial.run_freely(subject), trial.forecast(subject)
            else:
                measured[name] = trial.given(subject)
            if name in named:
                steps = min(length, len(test))
                fans[name] = (
                    subject
                    if isinstance(subject, Paths)
                    else subject.sample(footprint.FAN_PATHS, steps=steps, history=train, seed=seed, distributed=False)
                )
            bar.advance(1)
        later = to_bars(test)
        measured[LATER] = trial.real(later, min(length, len(later.slots) - 1))
        sources = [[e.returns for e in m.examples] for name, m in measured.items() if name != LATER]
        nearest = copying.nearest_distances(trial.training.returns, [*sources, [later.returns]])
        real = trial.real(trial.training, length)
        distances = {
            n: free_running.distances(m, real, isinstance(everyone.get(n), Model)) for n, m in measured.items()
        }
        bar.advance(1)
    logs = {name: subject.log for name, subject in named.items() if isinstance(subject, Model)}
    nearest_by_name = dict(zip(measured, nearest, strict=True))
    return Scorecard(
        list(named),
        Evidence(train, test, length, {REAL: real, **measured}, distances, scores, nearest_by_name, fans, logs),
    )
