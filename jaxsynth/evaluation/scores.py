"""The scorecard's results: as a table, as JSON, as text and as a verdict."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from jaxsynth.errors import listing
from jaxsynth.evaluation import copying, random_walks, value_at_risk
from jaxsynth.evaluation.detection import Detection
from jaxsynth.evaluation.free_running import Measured
from jaxsynth.io.market import Market
from jaxsynth.io.paths import Paths
from jaxsynth.market.bars import to_bars
from jaxsynth.stats.facts import FACTS
from jaxsynth.stats.series import mean, spread

REAL, LATER = "real training days", "real later days"
HAR, FHS = "HAR", "FHS"
"""The yardsticks for forecasts and for Value at Risk. They make no paths."""
_COUNTS = ("origins", "days tested", "days compared", ", breaches")
_CORRELATIONS = ("return correlation", "volume correlation")


class Evidence(NamedTuple):
    """The measurements behind a scorecard, by the name of their source."""

    train: Market
    test: Market
    length: int
    measured: dict[str, Measured]
    distances: dict[str, dict[str, np.ndarray]]
    forecasts: dict[str, pd.DataFrame]
    backtests: dict[str, pd.DataFrame]
    daily: dict[str, pd.DataFrame]
    detections: dict[str, Detection]
    nearest: dict[str, np.ndarray]
    fans: dict[str, Paths]
    logs: dict[str, pd.DataFrame]


class Row(NamedTuple):
    part: str
    measure: str
    source: str
    value: float
    error: float = np.nan


def _beside(part: str, tables: dict[str, pd.DataFrame], baseline: str) -> Iterator[Row]:
    """The rows of each model's `comparison`, and once those of their baseline."""
    for source, table in tables.items():
        for measure, row in table.iterrows():
            yield Row(part, str(measure), source, row["value"], row["error"])
            if source == "garch" and np.isfinite(row["baseline"]):
                yield Row(part, str(measure), baseline, row["baseline"], row["baseline error"])


@dataclass(frozen=True, repr=False)
class Scores:
    """What `evaluate` found. `subjects` names what was evaluated; the other sources are there to compare with."""

    subjects: list[str]
    evidence: Evidence

    def _facts(self) -> Iterator[Row]:
        garch = self.evidence.distances["garch"]
        for source, distances in self.evidence.distances.items():
            for fact, values in distances.items():
                yield Row("facts", fact, source, values[0], float(spread(values[1:])))
            ratios = np.exp(
                mean(np.log([(x + 1e-9) / (garch[fact] + 1e-9) for fact, x in distances.items() if fact in garch]))
            )
            yield Row("facts", "facts ratio", source, ratios[0], float(spread(ratios[1:])))

    def _daily(self) -> Iterator[Row]:
        for source, table in self.evidence.daily.items():
            for days in table["days"].unique():
                yield Row("daily", "days compared", source, days)
            for fact, row in table.iterrows():
                yield Row("daily", str(fact), source, row["median"])
                yield from (Row("daily", f"{fact}, {end}", source, row[end]) for end in ("low", "high"))
                if source == "garch":
                    yield Row("daily", str(fact), REAL, row["real"])

    def _detection(self) -> Iterator[Row]:
        for source, found in self.evidence.detections.items():
            if np.isfinite(found.area):
                yield Row("detection", "detection score", source, found.area, found.error)

    def _copying(self) -> Iterator[Row]:
        unseen = self.evidence.nearest[LATER]
        for source, distances in self.evidence.nearest.items():
            share, measured = copying.near_copies(distances, unseen), self.evidence.measured[source]
            # At worst, the windows of one path are all copies or none.
            count = min(len(distances), measured.independent(len(measured.examples[0].returns)))
            yield Row("copying", "nearest training window", source, float(np.median(distances)))
            yield Row("copying", "near-copies", source, share, np.sqrt(share * (1 - share) / count))
            yield Row(
                "copying", "passes", source, float(share <= copying.near_copies(unseen, unseen) + copying.ALLOWED)
            )

    def _risk(self) -> Iterator[Row]:
        real = self.evidence.measured[REAL]
        for source, measured in self.evidence.measured.items():
            for name, values in measured.statistics.items():
                if values.ndim == 1:
                    yield Row("risk", name, source, *measured.mean_of(values, self.evidence.length))
            shared = [name for name in _CORRELATIONS if name in measured.statistics]
            if shared and source != REAL:
                errors = np.concatenate([measured.pooled(name) - real.pooled(name) for name in shared])
                yield Row("risk", "cross-correlation distance", source, float(mean(errors**2)))

    def _tests(self) -> Iterator[Row]:
        """On stretches of one length, since a test's power depends on it. A tenth is spare for missing bars."""
        stretches = {source: [e.returns for e in m.examples] for source, m in self.evidence.measured.items()}
        real, length = to_bars(self.evidence.train).returns, 9 * min(len(x[0]) for x in stretches.values()) // 10
        for source, returns in stretches.items():
            for name, values in random_walks.of_stretches(returns, real, length).items():
                value, error = self.evidence.measured[source].mean_of(values, length)
                yield Row("tests", name, source, value, np.nan if name == random_walks.BAND else error)

    @cached_property
    def _rows(self) -> pd.DataFrame:
        forecasts = _beside("forecasts", self.evidence.forecasts, HAR)
        backtests = _beside("value at risk", self.evidence.backtests, FHS)
        parts = self._facts(), forecasts, self._copying(), backtests, self._daily(), self._detection()
        return pd.DataFrame(list(chain(*parts, self._risk(), self._tests())))

    def to_pandas(self, errors: bool = False) -> pd.DataFrame:
        """Measures by source; or their standard errors."""
        rows = self._rows
        table = rows.pivot(index="measure", columns="source", values="error" if errors else "value")
        sources = [*self.evidence.distances, REAL, *(name for name in (HAR, FHS) if name in table)]
        return table.reindex(index=rows["measure"].unique(), columns=sources)

    def to_json(self) -> str:
        evidence = self.evidence
        summary = {
            "verdicts": {name: self.verdict(name) for name in self.subjects},
            "symbols": evidence.train.symbols,
            "train": [str(evidence.train.times[i]) for i in (0, -1)],
            "test": [str(evidence.test.times[i]) for i in (0, -1)],
            "rows": json.loads(self._rows.to_json(orient="records")),
        }
        return json.dumps(summary, indent=1)

    def parts(self) -> dict[str, list[str]]:
        """The measures of each part."""
        return {str(part): list(rows["measure"].unique()) for part, rows in self._rows.groupby("part", sort=False)}

    def verdict(self, name: str | None = None) -> list[str]:
        """Plain sentences about one subject, the first of which is the headline."""
        name = name or self.subjects[0]
        table, errors = self.to_pandas(), self.to_pandas(errors=True)
        own, garch = table[name], table["garch"]
        ratio, margin = own["facts ratio"], max(2 * np.nan_to_num(errors[name]["facts ratio"]), 0.05)
        standing = (
            "more realistic than"
            if ratio < 1 - margin
            else "less realistic than"
            if ratio > 1 + margin
            else "about as realistic as"
        )
        said = [f"{name} is {standing} GARCH: its distance from the real stylized facts is {ratio:.2f} times GARCH's."]
        if name == "garch":
            said = ["garch is the yardstick: its facts ratio is 1 by definition."]
        if not own["passes"]:
            said.insert(
                0, f"{name} fails: {own['near-copies']:.0%} of its windows are near-copies of the training data."
            )
        if self.evidence.forecasts.get(name, pd.DataFrame()).empty:
            said.append("Its forecasts were not tested: that needs a model, and a test period with a whole horizon.")
        else:
            for what in ("volatility", "volume"):
                if (row := f"CRPS, {what}") in table.index and name != "garch":
                    over_garch, over_har = _change(own[row] / garch[row]), _change(own[f"{what} CRPS over HAR's"])
                    said.append(
                        f"On the test period it forecasts {what} {over_garch} than GARCH, and {over_har} than HAR."
                    )
            shares = [own[f"coverage, {what}"] for what in ("volatility", "return")]
            width = "too narrow" if min(shares) < 0.85 else "too wide" if max(shares) > 0.95 else "about right"
            said.append(
                f"Its 90% intervals cover {shares[0]:.0%} of volatilities and {shares[1]:.0%} of returns: {width}."
            )
        said += self._thorough_verdict(name, own)
        if own["passes"]:
            said.append("It does not copy its training data.")
        for baseline in ("garch", "bootstrap"):
            scored = [row for row in table.index if row in FACTS or row.startswith("CRPS")]
            if wins := [row for row in scored if table[baseline][row] < own[row]]:
                said.append(f"{baseline} does better on: {listing(wins, 20).replace('CRPS, ', 'CRPS of ')}.")
        return said

    def _thorough_verdict(self, name: str, own: pd.Series) -> Iterator[str]:
        for level in value_at_risk.LEVELS:
            if np.isfinite(breaches := own.get(f"{level}, breaches", np.nan)):
                due, p_value = own[f"{level}, breaches due"], own[f"{level}, Kupiec's p-value"]
                yield (
                    f"Its one-day {level} is breached on {breaches:.0f} of {own['days tested']:.0f} days, where "
                    f"{due:.1f} are due: Kupiec's test {'rejects' if p_value < 0.05 else 'does not reject'} it at 5%."
                )
        if len(daily := self.evidence.daily.get(name, pd.DataFrame())):
            outside = [fact.removesuffix(" (%)") for fact in daily.query("real < low or real > high").index]
            which = f"; not {listing(outside, 5)}" if outside else ""
            yield f"Its long paths' 95% bands hold {len(daily) - len(outside)} of {len(daily)} real daily facts{which}."
        if np.isfinite(area := own.get("detection score", np.nan)):
            score = f"{area:.2f} ± {self.evidence.detections[name].error:.2f}"
            yield f"A classifier tells its windows from real ones with a score of {score}, where 0.5 is chance."

    def __repr__(self) -> str:
        values = self.to_pandas()
        table = Table("", *(Column(Text(name), justify="right") for name in values.columns), box=None)
        for part, measures in self.parts().items():
            table.add_row(f"{part.upper()}")
            for measure in measures:
                table.add_row(f"  {measure}", *(Text(cell(measure, x), justify="right") for x in values.loc[measure]))
        text = io.StringIO()
        Console(file=text, width=max(110, 44 + 16 * values.shape[1])).print(table)
        verdicts = "\n\n".join("\n".join(self.verdict(name)) for name in self.subjects)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines()) + f"\n\n{verdicts}"


def _change(ratio: float) -> str:
    return f"{abs(ratio - 1):.0%} {'better' if ratio < 1 else 'worse'}"


def cell(measure: str, value: float) -> str:
    if np.isnan(value):
        return ""
    if measure.endswith(_COUNTS):
        return f"{value:.0f}"
    if measure == "passes":
        return "yes" if value else "no"
    return f"{value:.4f}" if measure == "cross-correlation distance" else f"{value:.3f}"
