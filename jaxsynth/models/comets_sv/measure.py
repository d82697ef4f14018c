"""What the generator takes straight from the real patches, before any training."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage, stats

from jaxsynth.market.features import THIN_SHARE, Block, Scaling, Window
from jaxsynth.models.comets_sv.parameters import Measured, Thin
from jaxsynth.protocol import Layout
from jaxsynth.stats.correlation import mixing, pairwise
from jaxsynth.stats.series import mean

Residuals = Float[np.ndarray, "bar asset path"]

_BELOW_ZERO = 1e-3
"""The floor lies a little below no volume, so that rounding cannot leave any."""


def measure(
    layout: Layout,
    left: Block,
    leads: Float[np.ndarray, "lead asset path"] | None,
    slots: Int[np.ndarray, " path"],
    real: Window,
    scaling: Scaling | None,
) -> Measured:
    """From the real bars, and what their forecasts `left` of them.

    Without levels, pulses follow the sizes of returns; without returns, shocks are white.
    """
    returns = None if left.returns is None else np.clip(left.returns, -10, 10)
    levels = np.abs(np.asarray(returns)) if left.levels is None else np.asarray(left.levels)

    def of_bars(x: np.ndarray) -> np.ndarray:
        return mixing(pairwise(x.swapaxes(1, 2).reshape(-1, layout.assets)))

    def of_patches(x: np.ndarray) -> np.ndarray:
        return mixing(pairwise(np.nan_to_num(x).mean(0).T))

    white = (np.eye(layout.assets),) * 2
    shocks, news = white if returns is None else (of_bars(returns), of_patches(np.abs(returns) - 1))
    found = {
        "bar_mixing": np.stack([shocks, of_bars(levels)]),
        "patch_mixing": np.stack([news, of_patches(levels)]),
        "level_spread": np.sqrt(mean(levels**2, (0, 2), 0)),
        "carry_over": None if leads is None else _carry_over(levels, leads),
        "roughness": None if leads is None else _roughness(levels, slots, layout.bars_per_day),
        "can_fall": None if returns is None else _can_fall(returns, layout.bars_per_day),
        "thin": scaling and _thin(real, scaling),
    }
    return Measured(**jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), found))


def _carry_over(levels: Residuals, leads: Float[np.ndarray, "lead asset path"]) -> Float[np.ndarray, "lead bar"]:
    """By least squares, over all assets."""
    x = leads.reshape(len(leads), -1).astype(np.float64)
    gram = x @ x.T
    return np.linalg.solve(
        gram + (1e-3 * gram.trace() + 1e-9) * np.eye(len(x)), x @ np.nan_to_num(levels).reshape(len(levels), -1).T
    )


def _roughness(levels: Residuals, slots: Int[np.ndarray, " path"], bars_per_day: int) -> Float[np.ndarray, " slot"]:
    """The mean size of a level's step at each time of day, smoothed over a 40th of a day."""
    steps = np.abs(np.diff(levels, axis=0))
    times = ((slots + np.arange(1, len(levels))[:, None]) % bars_per_day).ravel()
    total, count = (
        ndimage.gaussian_filter1d(np.bincount(times, x.sum(1).ravel(), bars_per_day), bars_per_day / 80)
        for x in (np.nan_to_num(steps), np.isfinite(steps))
    )
    usual = total.sum() / max(count.sum(), 1) + 1e-9
    return (total / usual + 20) / (count + 20)


def _can_fall(returns: Residuals, bars_per_day: int) -> Bool[np.ndarray, " asset"] | None:
    """Setting small skewed returns to zero leaves a drift, which grows as the cube of their share.

    Where that could reach a twentieth of a percent a year, returns stay symmetric.
    """
    zeros = mean(np.where(np.isnan(returns), np.nan, returns == 0), (0, 2), 0)
    allowed = zeros**3 * np.sqrt(252 * bars_per_day) < 0.02
    return allowed if allowed.mean() > 0.5 else None


def _thin(real: Window, scaling: Scaling) -> Thin | None:
    """The normal distribution that, cut off at no volume, has the real mean and the real share of zeros."""
    if scaling.volumes is None:
        return None
    centre, spread = np.asarray(scaling.volumes.centre), np.asarray(scaling.volumes.spread)
    floor = -centre / np.where(spread > 0, spread, 1) - _BELOW_ZERO
    above = np.asarray(real.series.volumes) - floor[np.asarray(real.slots)]
    idle = np.where(np.isnan(above), np.nan, above < 2 * _BELOW_ZERO)
    share = mean(idle, 0, 0)
    if not (thin := share > THIN_SHARE).any():
        return None

    def height_of(cut: np.ndarray) -> np.ndarray:
        """The mean of a standard normal plus `cut`, with zeros for what is negative."""
        return stats.norm.pdf(cut) + cut * stats.norm.cdf(cut)

    # Volumes have a standard deviation of 1 as features, so the stretch is that of the distribution before the cut.
    stretch = mean(above, 0, 1) / height_of(stats.norm.isf(np.clip(share, THIN_SHARE, 0.995)))
    cuts = np.linspace(-4, 40, 441)
    shift = stretch * np.interp(-floor / stretch, height_of(cuts), cuts)
    sizes = np.abs(np.asarray(real.series.returns))
    moves = [mean(np.where(idle == kind, sizes, np.nan), 0, 1) / mean(sizes, 0, 1) for kind in (0, 1)]
    parts = zip((shift, stretch, 0, *moves), (-floor, 1, -1e6, 1, 1), strict=True)
    return Thin(jnp.asarray(floor), *(jnp.where(thin, x, neutral) for x, neutral in parts))
