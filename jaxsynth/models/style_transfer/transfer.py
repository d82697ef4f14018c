"""Style transfer: from noise to a window with one path's deep features and another's Gram matrices."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxsynth.models.style_transfer.autoencoder import Activations, Windows

Encode = Callable[[Windows], list[Activations]]


@jax.custom_vjp
def _gram(features: Activations) -> Float[Array, "path channel channel"]:
    return jnp.einsum("pta,ptb->pab", features, features) / features.shape[1]


# The losses' gradients are symmetric, which saves one of the two products.
_gram.defvjp(lambda x: (_gram(x), x), lambda x, g: (x @ (g * (2 / x.shape[1])),))


def objective(encode: Encode, content: Windows, style: Windows, beta: float, marginal: float) -> Callable:
    """Each path's loss, as a function of the windows. `beta` weighs the style, and `marginal` its sorted values."""
    deep, grams, ordered = encode(content)[-1], [_gram(x) for x in encode(style)], jnp.sort(style, 0)
    deep_size, gram_sizes = (deep**2).sum((1, 2)) + 1e-12, [(x**2).sum((1, 2)) + 1e-12 for x in grams]

    def losses(y: Windows) -> Float[Array, " path"]:
        features = encode(y)
        total = ((features[-1] - deep) ** 2).sum((1, 2)) / deep_size
        for x, target, size in zip(features, grams, gram_sizes, strict=True):
            total += beta / len(grams) * ((_gram(x) - target) ** 2).sum((1, 2)) / size
        return total + marginal * ((jnp.sort(y, 0) - ordered) ** 2).mean(0) if marginal else total

    return losses


def optimise(
    losses: Callable, start: Windows, held: Bool[Array, "time 1"], steps: int, rate: float, momentum: float
) -> Windows:
    """Adam with a cosine decay, as one scan. Paths do not affect each other, and `held` bars stay as they start."""
    optimiser = optax.adam(optax.cosine_decay_schedule(rate, steps), momentum)

    def step(state: tuple[Windows, optax.OptState], _: None) -> tuple[tuple[Windows, optax.OptState], None]:
        updates, moments = optimiser.update(jax.grad(lambda y: losses(y).sum())(state[0]), state[1])
        return (state[0] + jnp.where(held, 0, updates), moments), None  # type: ignore[arg-type]

    return lax.scan(step, (start, optimiser.init(start)), length=steps)[0][0]
