"""The scorecard as one self-contained HTML page."""

import base64
import io
from collections.abc import Iterator
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from jaxsynth import __version__
from jaxsynth.evaluation import daily, detection, forecasts, value_at_risk
from jaxsynth.evaluation.figures import FIGURES
from jaxsynth.evaluation.scores import LATER, REAL, Scores, cell
from jaxsynth.market.plot import plot_paths


def _picture(title: str, caption: str | None, figure: Figure) -> dict[str, Any]:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=130)
    return {"title": title, "caption": caption, "png": base64.b64encode(data.getvalue()).decode()}


def _pictures(card: Scores) -> Iterator[dict[str, Any]]:
    for name, paths in card.evidence.fans.items():
        continues = (
            paths.symbols == card.evidence.train.symbols and paths.timelines[0].dtype == card.evidence.test.times.dtype
        )
        figure = plot_paths(
            paths, card.evidence.train.joined(card.evidence.test) if continues else None, figure=Figure()
        )
        yield _picture(f"Paths of {name}", "Generated prices, above the volumes of one path.", figure)
    for title, draw in FIGURES.items():
        figure = Figure(layout="constrained")
        if draw(card, figure):
            yield _picture(title, draw.__doc__, figure)


def _tables(card: Scores) -> dict[str, dict[str, Any]]:
    values, errors, tables = card.to_pandas(), card.to_pandas(errors=True), {}
    for part, measures in card.parts().items():
        shown = values.loc[measures].dropna(axis=1, how="all")
        rows = []
        for measure, row in shown.iterrows():
            lower_wins = part == "facts" or any(word in str(measure) for word in ("CRPS", "loss"))
            best = row.drop([REAL, LATER], errors="ignore").min() if lower_wins else np.nan
            cells = [
                {"value": cell(str(measure), x), "error": cell("", errors.loc[measure, source]), "best": x == best}
                for source, x in row.items()
            ]
            rows.append({"measure": measure, "cells": cells})
        tables[part] = {"sources": list(shown.columns), "rows": rows}
    return tables


def render(card: Scores) -> str:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("jaxsynth.evaluation", ""), autoescape=True)
    evidence = card.evidence
    return pages.get_template("report.html").render(
        verdicts={name: card.verdict(name) for name in card.subjects},
        tables=_tables(card),
        pictures=list(_pictures(card)),
        train=evidence.train,
        test=evidence.test,
        length=evidence.length,
        horizon=forecasts.horizon(evidence.train.session.bars_per_day),
        draws=forecasts.DRAWS,
        var_paths=value_at_risk.PATHS,
        daily_paths=daily.PATHS,
        window=detection.window_bars(evidence.train.session.bars_per_day),
        version=__version__,
    )
