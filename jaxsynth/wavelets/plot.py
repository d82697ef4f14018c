"""A picture of a transform."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jaxsynth.errors import JaxsynthError
from jaxsynth.wavelets.transform import cwt

_COLUMNS = 2000


def scalogram(
    data: ArrayLike, scales: ArrayLike | None = None, wavelet: Any = "morse", sampling_period: float = 1.0
) -> Figure:
    """One signal above the magnitude of its transform. A pandas Series lends its index and its name."""
    x = np.asarray(data, np.float64)
    if x.ndim != 1 or not np.isfinite(x).all():
        raise JaxsynthError(f"A scalogram needs one signal without missing values; this has shape {x.shape}.")
    coefficients, frequencies = cwt(x, scales, wavelet, sampling_period)
    times = data.index if isinstance(data, pd.Series) else np.arange(len(x)) * sampling_period
    # A long signal has more samples than the picture has pixels; each column keeps its largest.
    starts, order = np.arange(0, len(x), -(-len(x) // _COLUMNS)), np.argsort(frequencies)
    sizes = np.maximum.reduceat(np.abs(coefficients), starts, 1)[order]

    figure = pyplot.figure(figsize=(9, 5), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(1, 3))
    above.plot(times, x, color="#2a6fbb", linewidth=0.7)
    above.set_title(str(getattr(data, "name", None) or ""), parse_math=False)
    mesh = below.pcolormesh(times[starts], frequencies[order], sizes, shading="gouraud", rasterized=True)
    below.set(yscale="log", ylabel="Frequency", xlabel="Time")
    figure.colorbar(mesh, ax=below, label="Magnitude")
    return figure
