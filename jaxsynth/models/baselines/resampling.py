"""What the baselines share."""

import numpy as np
from jaxtyping import Float

from jaxsynth.protocol import Saved


def completed(values: Float[np.ndarray, "time asset"]) -> Float[np.ndarray, "time asset"]:
    """Values without gaps and with a mean of zero.

    A missing value follows the other assets by its beta, plus one of the asset's own residuals. Filling
    with zeros would resample a halt as calm, and dropping rows would lose the years before a listing.
    """
    rng, seen = np.random.default_rng(0), np.isfinite(values)
    values = np.where(seen, values, 0).astype(np.float32)
    empty = ~seen.any(1)
    if empty.all():
        return values
    donors = rng.choice(np.flatnonzero(~empty), empty.sum())
    values[empty], seen[empty] = values[donors], seen[donors]
    total, count = values.sum(1), seen.sum(1)
    for asset in np.flatnonzero(seen.any(0) & ~seen.all(0)):
        known, own = seen[:, asset], values[:, asset]
        others = (total - own) / np.maximum(count - known, 1)
        beta = others[known] @ own[known] / max(others[known] @ others[known], 1e-12)
        own[~known] = beta * others[~known] + rng.choice((own - beta * others)[known], (~known).sum())
    return values - values.mean(0, dtype=np.float64).astype(np.float32)


def by_channel(saved: Saved) -> Saved:
    """Revision 1 kept plain values as volumes, beside returns that meant nothing."""
    return saved._replace(params={"values": saved.params["volumes"]}) if saved.layout.values else saved
