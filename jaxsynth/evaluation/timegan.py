"""TimeGAN's discriminative and predictive scores, as its public code computes them. Lower is better."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxsynth import hardware
from jaxsynth.errors import DataError

Sequences = Float[Array, "time feature batch"]

_BATCH = 128


class _Recurrent(nn.Module):
    """One GRU layer and one output, in TensorFlow 1's form: the reset gate comes before the product."""

    units: int

    @nn.compact
    def __call__(self, x: Sequences) -> Float[Array, "time batch"]:
        units, features, glorot = self.units, x.shape[1], nn.initializers.glorot_uniform()
        gates = self.param("gates", glorot, (2 * units, features + units))
        candidate = self.param("candidate", glorot, (units, features + units))
        gate_bias = self.param("gate_bias", nn.initializers.ones, (2 * units, 1))
        bias = self.param("bias", nn.initializers.zeros, (units, 1))

        def step(state: Array, driven: tuple[Array, Array]) -> tuple[Array, Array]:
            reset, keep = jnp.split(nn.sigmoid(driven[0] + gates[:, features:] @ state), 2)
            state = keep * state + (1 - keep) * jnp.tanh(driven[1] + candidate[:, features:] @ (reset * state))
            return state, state

        driven = gates[:, :features] @ x + gate_bias, candidate[:, :features] @ x + bias
        states = lax.scan(step, jnp.zeros((units, x.shape[2])), driven)[1]
        output = self.param("output", glorot, (units, 1))
        return (output * states).sum(1) + self.param("output_bias", nn.initializers.zeros, ())


def _trained(
    network: _Recurrent,
    example: Sequences,
    loss: Callable[[PyTree, PRNGKeyArray], Array],
    steps: int,
    key: PRNGKeyArray,
) -> PyTree:
    init_key, train_key = jax.random.split(key)
    optimiser, params = optax.adam(1e-3), network.init(init_key, example)

    def step(index: Array, state: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        updates, moments = optimiser.update(jax.grad(loss)(state[0], jax.random.fold_in(train_key, index)), state[1])
        return optax.apply_updates(state[0], updates), moments

    return lax.fori_loop(0, steps, step, (params, optimiser.init(params)))[0]


def _batch(x: Float[Array, "sample time feature"], key: PRNGKeyArray) -> Sequences:
    return x[jax.random.randint(key, (_BATCH,), 0, len(x))].transpose(1, 2, 0)


def _discriminative(network: _Recurrent, steps: int, real: Array, synthetic: Array, key: PRNGKeyArray) -> Array:
    *order_keys, train_key = jax.random.split(key, 3)
    shuffled = (jax.random.permutation(k, x) for k, x in zip(order_keys, (real, synthetic), strict=True))
    training, test = zip(*(jnp.split(x, [len(x) * 4 // 5]) for x in shuffled), strict=True)

    def margins(params: PyTree, pair: list[Sequences]) -> Array:
        """Positive where a sequence is classed correctly."""
        logits: Array = network.apply(params, jnp.concatenate(pair, -1))[-1]  # type: ignore[assignment]
        return logits * np.repeat([1, -1], pair[0].shape[-1])

    def loss(params: PyTree, key: PRNGKeyArray) -> Array:
        return 2 * nn.softplus(-margins(params, list(map(_batch, training, jax.random.split(key))))).mean()

    params = _trained(network, _batch(real, key), loss, steps, train_key)
    return jnp.abs((margins(params, [x.transpose(1, 2, 0) for x in test]) > 0).mean() - 0.5)


def _predictive(network: _Recurrent, steps: int, real: Array, synthetic: Array, key: PRNGKeyArray) -> Array:
    inputs = max(real.shape[-1] - 1, 1)

    def error(params: PyTree, x: Sequences) -> Array:
        return jnp.abs(nn.sigmoid(network.apply(params, x[:-1, :inputs])) - x[1:, -1]).mean()  # type: ignore[arg-type]

    params = _trained(network, _batch(real, key)[:, :inputs], lambda p, k: error(p, _batch(synthetic, k)), steps, key)
    return error(params, real.transpose(1, 2, 0))


def _checked(real: ArrayLike, synthetic: ArrayLike) -> list[np.ndarray]:
    pair = [np.asarray(x, np.float32) for x in (real, synthetic)]
    if pair[0].ndim != 3 or pair[0].shape[1:] != pair[1].shape[1:] or min(map(len, pair)) < 10:
        raise DataError(
            f"The scores need (sample, time, feature) arrays of at least 10 samples that differ only in "
            f"their number, not {pair[0].shape} and {pair[1].shape}."
        )
    if not all(np.isfinite(x).all() for x in pair):
        raise DataError("The scores need finite values.")
    return pair


def _repeated(
    score: Callable, pair: list[np.ndarray], units: int | None, steps: int, repeats: int, seed: int
) -> np.ndarray:
    run = partial(score, _Recurrent(units or max(pair[0].shape[-1] // 2, 1)), steps)
    compiled = jax.jit(
        jax.vmap(run, (None, None, 0)), compiler_options=hardware.compiler_options(jax.local_devices()[0])
    )
    return np.asarray(compiled(*pair, jax.random.split(jax.random.key(seed), repeats)))


def discriminative_score(
    real: ArrayLike,
    synthetic: ArrayLike,
    *,
    units: int | None = None,
    steps: int = 2000,
    repeats: int = 10,
    seed: int = 0,
) -> Float[np.ndarray, " repeat"]:
    """How far a GRU's accuracy at telling (sample, time, feature) arrays apart is from a half.

    The default GRU has half as many units as there are features, which is weak; `units` widens it.
    """
    pair = _checked(real, synthetic)
    return _repeated(_discriminative, [x[: min(map(len, pair))] for x in pair], units, steps, repeats, seed)


def predictive_score(
    real: ArrayLike,
    synthetic: ArrayLike,
    *,
    units: int | None = None,
    steps: int = 5000,
    repeats: int = 10,
    seed: int = 0,
) -> Float[np.ndarray, " repeat"]:
    """The error on real data of a GRU trained on synthetic data to predict the last feature from the others.

    Real data outside [0, 1] is scaled into it, and the synthetic data likewise.
    """
    pair = _checked(real, synthetic)
    low, high = pair[0].min((0, 1)), pair[0].max((0, 1))
    if low.min() < 0 or high.max() > 1:
        pair = [(x - low) / (high - low + 1e-7) for x in pair]
    return _repeated(_predictive, pair, units, steps, repeats, seed)
