"""How far short generated windows are from real ones: the measures by which guidance is judged."""

import numpy as np
from jaxtyping import Float

from jaxsynth.stats.correlation import pairwise, upper
from jaxsynth.stats.facts import paired
from jaxsynth.stats.series import autocorrelation, mean, wasserstein

Windows = Float[np.ndarray, "window time asset"]


def price_correlations(returns: Windows) -> Float[np.ndarray, "window pair"]:
    """Each pair's correlation of log prices within each window. A missing return leaves the price where it was."""
    prices = np.nancumsum(returns[..., paired(returns.shape[-1])], 1, np.float64)
    return np.asarray(upper(pairwise(prices)))  # type: ignore[arg-type]


def tails(returns: Windows) -> float:
    """The 99th percentile of absolute returns, in units of their own window's mean."""
    sizes = np.abs(returns)
    return float(np.nanquantile(sizes / (mean(sizes, 1)[:, None] + 1e-20), 0.99))


def autocorrelations(returns: Windows) -> Float[np.ndarray, "2 lag"]:
    """Of returns and of their sizes, within windows, at lags 1 to 3."""
    x = returns.swapaxes(0, 1)
    return np.stack([mean(autocorrelation(z, (1, 2, 3)), (1, 2)) for z in (x, np.abs(x))])


def window_errors(made: Windows, real: Windows) -> dict[str, float]:
    """The mean Wasserstein distance of price correlations, the tails' relative error, and the autocorrelations'."""
    distances = wasserstein(price_correlations(made), price_correlations(real))
    return {
        "correlation": float(mean(distances, empty=0.0)),
        "tails": abs(tails(made) / tails(real) - 1),
        "autocorrelation": float(mean(np.abs(autocorrelations(made) - autocorrelations(real)).ravel(), empty=0.0)),
    }
