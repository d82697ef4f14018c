"""Whether a wavelet GAN forecasts anything: its future steps beside simple forecasts, on a later period."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.stats import norm

from jaxsynth.engine.model import Model
from jaxsynth.engine.sample.histories import conform
from jaxsynth.errors import DataError, JaxsynthError, whole_number
from jaxsynth.hardware import in_32_bits
from jaxsynth.io.market import Market, Source
from jaxsynth.market.features import real_window
from jaxsynth.models.wavelet_gan import WaveletGAN
from jaxsynth.models.wavelet_gan.targets import reweighted, scale_factor
from jaxsynth.records import present
from jaxsynth.stats.series import crps, mean

Examples = Float[np.ndarray, "time example"]

_DRAWS = 200
_PENALTIES = 10.0 ** np.arange(-3, 4)
_TRAILING = (15, 30, 60, 120, 240, 480, 1440)


def _examples(returns: Float[np.ndarray, "bar asset"], starts: np.ndarray, before: int, after: int) -> Examples:
    """Each asset's bars around each start, asset by asset. Bars before the data are missing."""
    rows = starts + np.arange(-before, after)[:, None]
    return np.where(rows[..., None] >= 0, returns[np.maximum(rows, 0)], np.nan).swapaxes(1, 2).reshape(len(rows), -1)


def _ridge(examples: Examples, window: int) -> Float[np.ndarray, "horizon window"]:
    """Fitted on the earlier four fifths of the examples' columns, with the penalty that does best on the rest."""
    x, y = np.split(np.nan_to_num(examples), [window])
    cut = 4 * x.shape[1] // 5
    gram, cross = x[:, :cut] @ x[:, :cut].T, x[:, :cut] @ y[:, :cut].T
    fits = [np.linalg.solve(gram + p * np.trace(gram) / window * np.eye(window), cross).T for p in _PENALTIES]
    return min(fits, key=lambda weights: ((weights @ x[:, cut:] - y[:, cut:]) ** 2).mean())


def _random_walk(examples: Examples, horizon: int, trailing: int) -> tuple[float, float]:
    """The CRPS and the 90% coverage of a Gaussian walk at the volatility of the last `trailing` bars."""
    future = examples[-horizon:]
    spread = np.sqrt(mean(examples[-horizon - trailing : -horizon] ** 2, empty=0) * np.isfinite(future).sum(0)) + 1e-12
    z = np.nansum(future, 0) / spread
    scores = spread * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    return float(scores.mean()), float((np.abs(z) < norm.ppf(0.95)).mean())


@in_32_bits
def forecast_table(
    model: Model, test: Market | Source, *, train: Market | Source, origins: int = 8000, seed: int = 0
) -> pd.DataFrame:
    """Scores on the horizon's steps alone, in basis points, from origins spread over the test period.

    No input window reaches back into the training period, on which the baselines are fitted. Luna's error covers
    the whole target window, most of which is known: the baselines copy that part. It is in units of the input's
    scale factor, or, as in Luna's script, of the target's own. CRPS and coverage are for the price at the horizon.
    """
    method = model.method
    if not isinstance(method, WaveletGAN):
        raise JaxsynthError(f"forecast_table needs a wavelet-gan model, and this one is {model.name}.")
    train, test = (conform(market, model.history) for market in (train, test))
    if max(train.times[-1], model.training_range[1]) >= test.times[0]:
        raise DataError(f"The test period starts at {test.times[0]}, and must follow all the training data.")
    real, rows = real_window(train.joined(test))
    patch, horizon, window, candles = method.forecaster.patch, method.horizon, method.window, method.candles
    skipped = len(real.slots) % patch
    real, first = jax.tree.map(lambda x: x[skipped:], real), rows[len(train)] - skipped
    starts = np.arange(0, len(real.slots) - horizon + 1, patch)
    returns = 1e4 * np.asarray(real.series.returns, np.float64)
    earlier, later = (
        starts[(starts >= window) & (starts + horizon <= first)],
        starts[starts >= first + candles + horizon],
    )
    if not len(later) or len(earlier) < 5:
        raise DataError(f"Each period needs over {candles + 2 * horizon + patch:,} bars.")

    def some(starts: np.ndarray, count: int) -> np.ndarray:
        return starts[:: -(-len(starts) * len(model.symbols) // count)]

    earlier, later = some(earlier, 30_000), some(later, whole_number("origins", origins))
    features = real._replace(series=model.weights.scaling.encode(*real))
    inputs = features, method.forecaster.cut(features).memory, later, jax.random.key(seed), _DRAWS
    estimates, made, _ = method.forecasts(model.weights.params, *inputs)
    units = _examples(
        1e4 * np.asarray(present(model.weights.scaling.returns).size)[real.slots], later, window - horizon, horizon
    )
    examples = _examples(returns, later, max(candles, *_TRAILING), horizon)
    usable = np.isfinite(examples[-horizon:]).any(0) & np.isfinite(examples[-horizon - window : -horizon]).any(0)
    estimates = (np.reshape(estimates, units.shape) * units)[:, usable]
    draws = (np.reshape(made.returns, (_DRAWS, horizon, -1)) * units[-horizon:])[..., usable]
    examples = examples[:, usable]
    past, future = np.nan_to_num(examples[:-horizon]), examples[-horizon:]

    # Time by time, so that the ridge's validation examples are the latest.
    in_order = np.argsort(np.tile(earlier, len(model.symbols)), kind="stable")
    training = _examples(returns, earlier, max(window, *_TRAILING), horizon)[:, in_order]
    simple = {
        "zero change": 0 * past[-1],
        "last value": past[-1],
        "window mean": past[-window:].mean(0),
        "ridge": _ridge(training[-window - horizon :], window) @ past[-window:],
    }
    target = np.nan_to_num(examples[-window:])
    known = np.asarray(reweighted(jnp.asarray(past[-window:])))[horizon:]
    windows = {model.name: estimates}
    windows |= {name: np.concatenate([known, np.broadcast_to(x, future.shape)]) for name, x in simple.items()}
    windows["all zeros"] = 0 * target
    factors = {"input's": scale_factor(jnp.asarray(past[-candles:])), "own": scale_factor(jnp.asarray(target))}

    def scores(estimate: Examples) -> dict[str, float]:
        guess, luna = estimate[-horizon:], np.abs(estimate - np.asarray(reweighted(jnp.asarray(target))))
        both = (guess != 0) & (np.abs(future) > 0)
        return {
            "MAE": float(np.nanmean(np.abs(guess - future))),
            "RMSE": float(np.sqrt(np.nanmean((guess - future) ** 2))),
            "sign accuracy": float(mean((guess * future > 0)[both].astype(float))),
            **{f"Luna's error, {name} scale": float((luna / np.asarray(x)).mean()) for name, x in factors.items()},
        }

    table = {name: scores(estimate) for name, estimate in windows.items()}
    totals, outcome = np.where(np.isfinite(future), draws, 0).sum(1), np.nansum(future, 0)
    low, high = np.quantile(totals, [0.05, 0.95], axis=0, method="weibull")
    table[model.name] |= {
        "CRPS": crps(totals, outcome).mean(),
        "coverage": ((low <= outcome) & (outcome <= high)).mean(),
    }
    trailing = min(_TRAILING, key=lambda bars: _random_walk(training, horizon, bars)[0])
    walk = _random_walk(examples, horizon, trailing)
    table[f"random walk, {trailing}-bar volatility"] = dict(zip(("CRPS", "coverage"), walk, strict=True))
    return pd.DataFrame.from_dict(table, orient="index")
