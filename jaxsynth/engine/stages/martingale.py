"""Returns under which a price's expected growth is zero.

A model makes moves r with a mean of zero. Taken as log returns, they would make prices grow by half their variance.
Taken as simple returns they make a martingale, whatever their volatility and skew, and nobody has to know the variance:

    log return = log(1 + r)

r is first held within `LARGEST_MOVE` either way, so that no tail can end a price or spoil its mean. A move of zero
stays zero.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxsynth.noise import polynomial
from jaxsynth.protocol import Centring

Returns = Float[Array, "time asset path"]

LARGEST_MOVE = 0.75
LARGEST_LOG_MOVE = 0.69
"""The bound under a drift, where moves are log returns: no price doubles or halves in a bar."""
_ABOVE, _BELOW = (7560, 15120, 9870, 2310, 137), (7560, 18900, 16800, 6300, 900, 30)
"""Padé's fraction for log(1 + r) / r. It is exact in float32 up to a fall of a half, and costs a CPU far less."""


def _as_simple(moves: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    moves = jnp.clip(moves, -LARGEST_MOVE, LARGEST_MOVE)
    return moves * polynomial(moves, _ABOVE) / polynomial(moves, _BELOW)


def without_growth(
    moves: Returns, centring: Centring, variance: Float[Array, "#time asset #path"], nights: Bool[Array, "time 1 #path"]
) -> Returns:
    """The log returns of one block. `variance` is that of the real bars, and `nights` marks the overnight moves."""
    if centring == "usual":
        return jnp.where(nights, _as_simple(moves), moves - variance / 2)
    if centring == "block":  # The sum takes the map, and the bars share the change by their squares.
        total, squares = moves.sum(0), moves**2
        return moves + (_as_simple(total) - total) * squares / (squares.sum(0) + 1e-20)
    return _as_simple(moves)
