"""The report's figures. Each function draws on a blank figure, and returns False if it does not apply."""

from collections.abc import Callable, Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial.distance import squareform

from jaxsynth.evaluation.free_running import Measured
from jaxsynth.evaluation.scores import LATER, REAL, Scores
from jaxsynth.market.plot import literal
from jaxsynth.stats.facts import AGGREGATE, DAILY_LAGS, MEMORY_LAGS, RETURN_LAGS, paired
from jaxsynth.stats.series import mean, rolling_sum, spread

_SUBJECT_COLOURS = ("#2a6fbb", "#c23b75", "#7b52ab", "#1aa1a8", "#8c6d31")
_OTHER_COLOURS = {REAL: "#111111", "garch": "#e08a1e", "bootstrap": "#4a9c5b"}


def _colour(card: Scores, name: str) -> str:
    return _OTHER_COLOURS.get(name) or _SUBJECT_COLOURS[card.subjects.index(name) % len(_SUBJECT_COLOURS)]


def _sources(card: Scores, statistic: str = "tails") -> Iterator[tuple[Measured, dict]]:
    """Every source that has a statistic, with its line's style."""
    for name, measured in card.evidence.measured.items():
        if name != LATER and statistic in measured.statistics:
            main = name == REAL or name in card.subjects
            yield (
                measured,
                {
                    "label": literal(name),
                    "color": _colour(card, name),
                    "linewidth": 1.8 if main else 1,
                    "zorder": 2 + main,
                },
            )


def _panels(figure: Figure, titles: list[str], height: float = 3.2) -> list[Axes]:
    figure.set_size_inches(max(11, 2.4 * len(titles)), height)
    panels = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(literal(title), fontsize=10)
        panel.spines[["top", "right"]].set_visible(False)
    return panels


def _present(card: Scores, *names: str) -> list[str]:
    return [name for name in names if name in card.evidence.measured[REAL].statistics]


def _density(panel: Axes, values: np.ndarray, edges: np.ndarray, style: dict) -> None:
    values = values[np.isfinite(values)]
    heights = np.histogram(values, edges)[0] / max(len(values), 1) / np.diff(edges)
    panel.plot((edges[1:] + edges[:-1]) / 2, np.where(heights > 0, heights, np.nan), **style)


def _finish(panels: list[Axes], label: str) -> bool:
    for panel in panels:
        panel.set_xlabel(label)
    panels[0].legend(frameon=False, fontsize="small")
    return True


def returns(card: Scores, figure: Figure) -> bool:
    """Returns over 1 and 15 bars, pooled over the assets, in units of each one's real standard deviation."""
    panels = _panels(figure, ["1 bar", f"{AGGREGATE} bars"])
    for panel, bars in zip(panels, (1, AGGREGATE), strict=True):

        def pooled(measured: Measured, bars: int = bars) -> np.ndarray:
            return np.concatenate([rolling_sum(example.returns, bars) for example in measured.examples])

        scale = spread(pooled(card.evidence.measured[REAL]))
        for measured, style in _sources(card):
            _density(panel, pooled(measured) / scale, np.linspace(-10, 10, 52), style)
        panel.set_yscale("log")
    panels[0].set_ylabel("density")
    return _finish(panels, "standard deviations")


def autocorrelations(card: Scores, figure: Figure) -> bool:
    """Autocorrelations, averaged over assets and paths. Returns should have almost none; the others, a long tail."""
    kinds = {
        "unpredictability": ("returns", RETURN_LAGS),
        "volatility clustering": ("absolute returns", MEMORY_LAGS),
        "volume memory": ("log volume", MEMORY_LAGS),
        "daily volatility autocorrelation": ("daily volatility", DAILY_LAGS),
    }
    names = _present(card, *kinds)
    panels = _panels(figure, [kinds[name][0] for name in names])
    for panel, name in zip(panels, names, strict=True):
        for measured, style in _sources(card, name):
            values = mean(measured.pooled(name), 1)
            panel.plot(kinds[name][1][: len(values)], values, marker="o", markersize=3, **style)
        panel.axhline(0, color="#bbbbbb", linewidth=0.6)
        panel.set_xlabel("lag in days" if name.startswith("daily") else "lag in bars")
    panels[0].set_ylim(-0.1, 0.2)
    panels[0].legend(frameon=False, fontsize="small")
    return True


def profiles(card: Scores, figure: Figure) -> bool:
    """Log volume and log volatility through the day, relative to their means."""
    if not (names := _present(card, "volume U-shape", "volatility U-shape")):
        return False
    panels = _panels(figure, [name.split()[0] for name in names])
    for panel, name in zip(panels, names, strict=True):
        for measured, style in _sources(card, name):
            values = mean(measured.pooled(name), 1)
            panel.plot(np.linspace(0, 100, len(values)), values, **style)
    return _finish(panels, "% of the trading day")


def volume_and_volatility(card: Scores, figure: Figure) -> bool:
    """How volume rises with the size of a bar's move, and the spread of their correlation over short windows."""
    if not (names := _present(card, "volume-volatility over two days")):
        return False
    window = "two-day" if card.evidence.train.session.bars_per_day >= 5 else "40-bar"
    panels = _panels(figure, ["mean absolute return by volume", f"their correlation in {window} windows"])
    edges = np.linspace(-2.5, 2.5, 11)
    for measured, style in _sources(card, names[0]):
        size = np.concatenate([np.abs(e.returns) / (mean(np.abs(e.returns)) + 1e-12) for e in measured.examples])
        logs = [np.log1p(e.volumes) for e in measured.examples if e.volumes is not None]
        volume = np.concatenate([(v - mean(v)) / (spread(v) + 1e-12) for v in logs])
        heights = [mean(size[(low <= volume) & (volume < low + 0.5)]) for low in edges[:-1]]
        panels[0].plot(edges[:-1] + 0.25, heights, **style)
        _density(panels[1], measured.pooled(names[0]), np.linspace(-0.3, 1, 40), style)
    _finish(panels, "correlation")
    panels[0].set_xlabel("log volume, in standard deviations")
    return True


def correlation_matrices(card: Scores, figure: Figure) -> bool:
    """Correlations between the assets' returns (below the diagonal) and log volumes (above it)."""
    if not (names := _present(card, "return correlation", "volume correlation")):
        return False
    sources = list(_sources(card))
    panels = _panels(figure, [name for name in card.evidence.measured if name != LATER], 3)
    symbols = np.array(card.evidence.train.symbols)[paired(len(card.evidence.train.symbols))]
    for panel, (measured, _) in zip(panels, sources, strict=True):
        matrices = [squareform(measured.pooled(name), checks=False) for name in names if name in measured.statistics]
        matrix = np.tril(matrices[0]) + np.triu(matrices[-1]) + np.eye(len(symbols))
        image = panel.imshow(matrix, vmin=-1, vmax=1, cmap="RdBu_r")
        panel.set(xticks=[], yticks=[])
        panel.tick_params(labelsize=min(8, 150 / len(symbols)), length=0)
    panels[0].set_yticks(range(len(symbols)), [literal(symbol) for symbol in symbols])
    figure.colorbar(image, ax=panels, shrink=0.75)
    return True


def price_correlations(card: Scores, figure: Figure) -> bool:
    """The correlation of two prices over one day (20 bars of daily data): for all pairs, and for the extreme pairs."""
    if not _present(card, "price correlation"):
        return False
    symbols = np.array(card.evidence.train.symbols)[paired(len(card.evidence.train.symbols))]
    pairs = [f"{symbols[a]} and {symbols[b]}" for a, b in zip(*np.triu_indices(len(symbols), 1), strict=True)]
    order = np.argsort(np.nan_to_num(mean(card.evidence.measured[REAL].pooled("price correlation"))))
    chosen: dict[str, slice | int] = {"all pairs": slice(None), pairs[order[-1]]: order[-1], pairs[order[0]]: order[0]}
    panels = _panels(figure, list(chosen))
    for panel, pair in zip(panels, chosen.values(), strict=True):
        for measured, style in _sources(card):
            _density(panel, measured.pooled("price correlation")[:, pair], np.linspace(-1, 1, 11), style)
    return _finish(panels, "correlation")


def training(card: Scores, figure: Figure) -> bool:
    """Measures on held-out windows during training. The dot is the checkpoint that was kept."""
    logs = {name: log for name, log in card.evidence.logs.items() if "correlation" in log}
    if not logs:
        return False
    panels = _panels(figure, ["cross-correlation distance", "validation loss"], 2.8)
    for panel, column in zip(panels, ("correlation", "validation"), strict=True):
        for name, log in logs.items():
            kept = [int(np.argmin(log["validation"].fillna(np.inf)))]
            panel.plot(
                log.index, log[column], label=literal(name), color=_colour(card, name), marker="o", markevery=kept
            )
        panel.set_ylim(bottom=0, top=1.2 * panel.get_ylim()[1])
    return _finish(panels, "training step")


def copying(card: Scores, figure: Figure) -> bool:
    """The distance from 20-bar windows to the nearest training window. Copies lie far left of unseen real data."""
    (panel,) = _panels(figure, [""], 2.8)
    for name, distances in card.evidence.nearest.items():
        colour = _OTHER_COLOURS[REAL] if name == LATER else _colour(card, name)
        panel.ecdf(distances, label=literal(name), color=colour)
    panel.set_ylabel("share of windows")
    return _finish([panel], "distance")


FIGURES: dict[str, Callable[[Scores, Figure], bool]] = {
    "Return distributions": returns,
    "Memory": autocorrelations,
    "The trading day": profiles,
    "Volume against volatility": volume_and_volatility,
    "Correlation matrices": correlation_matrices,
    "Price correlations": price_correlations,
    "Training": training,
    "Copying": copying,
}
