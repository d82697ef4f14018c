"""A first look at generated paths."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from jaxsynth.errors import JaxsynthError, listing
from jaxsynth.market.market import MarketData
from jaxsynth.market.paths import PathData

GENERATED, REAL = "#2a6fbb", "#111111"


def literal(text: str) -> str:
    """Matplotlib would read the text between two dollar signs as a formula."""
    return text.replace("$", r"\$")


def plot_paths(
    paths: PathData, real: MarketData | None = None, symbols: Sequence[str] | None = None, figure: Figure | None = None
) -> Figure:
    """See `Paths.plot`. With several origins, the first is drawn. Closed hours take no room."""
    symbols = paths.symbols[:3] if symbols is None else [symbols] if isinstance(symbols, str) else list(symbols)
    if unknown := [symbol for symbol in symbols if symbol not in paths.symbols]:
        raise JaxsynthError(f"The paths lack {listing(unknown)}; they have {listing(paths.symbols)}.")
    chosen = np.flatnonzero(paths.origin == paths.origin[0])[:2000]
    future = times = paths.timelines[paths.origin[0]]
    if real is not None:
        real = real.select(symbols)
        times = real.times[real.times < future[0]][-max(len(future) // 2, 30) :].append(future)
    x = np.arange(len(times) - len(future), len(times))
    rows = 1 if paths.volumes is None else 2
    figure = figure or pyplot.figure()
    figure.set_size_inches(4.4 * len(symbols), 2 + 1.6 * rows)
    figure.set_layout_engine("constrained")
    axes = figure.subplots(rows, len(symbols), sharex=True, squeeze=False, height_ratios=[2.4, 1][:rows])
    for panels, symbol in zip(axes.T, symbols, strict=True):
        column = paths.symbols.index(symbol)
        prices = paths.prices[chosen, :, column]
        for low, label in ((0.05, "middle 90% and 50%"), (0.25, None)):
            band = np.quantile(prices, [low, 1 - low], axis=0)
            panels[0].fill_between(x, *band, color=GENERATED, alpha=0.13, linewidth=0, label=label)
        panels[0].plot(x, prices[:5].T, color=GENERATED, linewidth=0.6, alpha=0.8)[0].set_label("generated")
        panels[0].set_title(literal(symbol))
        if real is not None:
            panels[0].plot(real.prices[symbol].reindex(times).to_numpy(), color=REAL, linewidth=0.8, label="real")
        if paths.volumes is not None:
            if real is not None and real.volumes is not None:
                panels[1].plot(real.volumes[symbol].reindex(times).to_numpy(), color=REAL, linewidth=0.3)
            panels[1].plot(x, paths.volumes[chosen[0], :, column], color=GENERATED, linewidth=0.3, alpha=0.7)
            panels[1].set_yscale("log")
    _label_times(axes[-1, 0].xaxis, times)
    for panel, label in zip(axes[:, 0], ("price", "volume"), strict=False):
        panel.set_ylabel(label)
    axes[0, 0].legend(frameon=False, fontsize="small")
    return figure


def _label_times(axis: Axis, times: pd.Index) -> None:
    dated = isinstance(times, pd.DatetimeIndex)
    layout = "%b %d\n%H:%M" if dated and (times[-1] - times[0]).days < 6 else "%Y-%m-%d"

    def label(position: float, _: int) -> str:
        if not 0 <= position < len(times):
            return ""
        return times[int(position)].strftime(layout) if dated else str(times[int(position)])

    axis.set_major_locator(MaxNLocator(4, integer=True))
    axis.set_major_formatter(FuncFormatter(label))
