"""The style-transfer paper's evidence as rows of the scorecard: random-walk tests, distributions and chart patterns."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxsynth import stats
from jaxsynth.stats.patterns import WINDOW
from jaxsynth.stats.series import mean

HORIZONS = (2, 4, 8, 16)
LEVEL = 0.05
BAND = "autocorrelation band, ±"
"""The one result that belongs to all the paths together."""
_MOST_ASSETS = 8


def evidence(
    returns: Float[np.ndarray, "path time"], real: Float[np.ndarray, " bar"], most_charts: int = 200
) -> dict[str, Float[np.ndarray, " path"]]:
    """Each path's results. The variance-ratio tests are averaged over `HORIZONS`."""
    log_prices = np.pad(returns, [(0, 0), (1, 0)]).cumsum(1, np.float64)
    found = {}
    for name, robust in (("plain", False), ("robust", True)):
        tests = [stats.variance_ratio(log_prices, q, robust) for q in HORIZONS]
        found[f"random walk rejected, {name}"] = np.mean([test.p_value < LEVEL for test in tests], 0)
    ks, moments, bands = stats.ks_test(returns, real), stats.moments(returns), stats.autocorrelation_bands(returns)
    found |= {
        "KS distance": ks.distance,
        "KS rejected": (ks.p_value < LEVEL).astype(float),
        "mean (bp)": 1e4 * moments.mean,
        "standard deviation (%)": 100 * moments.std,
        "skew": moments.skew,
        "excess kurtosis": moments.kurtosis,
        "autocorrelation at lag 1": bands.paths[:, 0],
        BAND: np.array([(bands.high - bands.low).mean() / 2 if len(returns) > 1 else np.nan]),
    }
    patterns = stats.chart_patterns(np.exp(log_prices[:most_charts]))
    return found | {f"{name} in 1,000 bars": rates for name, rates in patterns.items()}


def of_stretches(
    stretches: Sequence[Float[np.ndarray, "time asset"]], real: Float[np.ndarray, "bar asset"], length: int
) -> dict[str, Float[np.ndarray, " stretch"]]:
    """`evidence` for the first `length` observed returns of each stretch, as a mean over a few assets."""
    assets, found = range(0, real.shape[1], -(-real.shape[1] // _MOST_ASSETS)), dict[str, np.ndarray]()
    for row, asset in enumerate(assets):
        paths = [x[np.isfinite(x[:, asset]), asset][:length] for x in stretches]
        if length >= WINDOW and (whole := [i for i, x in enumerate(paths) if len(x) == length and x.any()]):
            results = evidence(np.stack([paths[i] for i in whole]), real[np.isfinite(real[:, asset]), asset])
            for name, values in results.items():
                table = found.setdefault(name, np.full((len(assets), len(stretches)), np.nan))
                table[row, whole[: len(values)]] = values
    return {name: mean(table) for name, table in found.items()}
