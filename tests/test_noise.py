import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry_2x32
from scipy import stats

from jaxsynth.noise import Noise, box_muller, threefry

WORDS = np.random.default_rng(0).integers(2**32, size=(2, 10_000), dtype=np.uint32)


def test_threefry_is_jax_s():
    key = jnp.array([123, 4_000_000_000], jnp.uint32)
    np.testing.assert_array_equal(threefry(key, *WORDS), threefry_2x32(key, WORDS))


def test_box_muller_is_exact_to_float32():
    u, v = (WORDS >> 9) / 2**23
    radius, angle = np.sqrt(-2 * np.log(1 - u)), np.pi * (v - 0.5)
    mirror = 1 - 2.0 * (WORDS[1] & 1)
    np.testing.assert_allclose(box_muller(*WORDS), [radius * mirror * np.cos(angle), radius * np.sin(angle)], atol=3e-6)


def test_normals_are_normal_and_independent_across_everything():
    noise = Noise.of(0, 400)
    sources = [
        noise.normals(0, (500,)),
        noise.normals(1, (500,)),
        noise.later(1).normals(0, (500,)),
        Noise.of(1, 400).normals(0, (500,)),
    ]
    draws = np.reshape(sources, (8, -1))
    assert min(stats.kstest(x, "norm").pvalue for x in draws) > 1e-3
    neighbours = np.vstack([draws, np.roll(draws[0], 1), np.roll(draws[0], 400)])
    for x in (neighbours, neighbours**2):
        assert np.abs(np.corrcoef(x) - np.eye(10)).max() < 4.5 / np.sqrt(draws.shape[1])
