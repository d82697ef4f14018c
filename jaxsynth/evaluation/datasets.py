"""The synthetic benchmarks of TimeGAN and CoMeTS-GAN. Where code and paper differ, the default is the code's."""

import numpy as np
from jaxtyping import Float

from jaxsynth.errors import JaxsynthError
from jaxsynth.io.market import Market


def sines(
    samples: int, length: int = 48, features: int = 5, *, seed: int = 0, paper: bool = False
) -> Float[np.ndarray, "sample time feature"]:
    """Independent sine waves. The code's cover under a cycle and lie in [0, 1]; the paper's are far faster."""
    draws, time = np.random.default_rng(seed).random((2, samples, 1, features)), np.arange(length)[:, None]
    if paper:
        return np.sin(2 * np.pi * draws[0] * time + np.pi * (2 * draws[1] - 1))
    return (np.sin(0.1 * draws[0] * time + 0.1 * draws[1]) + 1) / 2


def gaussian(
    samples: int, phi: float, sigma: float, length: int = 48, features: int = 5, *, seed: int = 0, paper: bool = False
) -> Float[np.ndarray, "sample time feature"]:
    """An autoregression with coefficient `phi`, whose features have correlation `sigma`.

    The code multiplies each shock by `1 - phi`; the paper does not.
    """
    if not (0 <= phi < 1 and -1 / max(features - 1, 1) < sigma < 1):
        raise JaxsynthError(f"phi must lie in [0, 1) and sigma between -1/(features - 1) and 1, not {phi} and {sigma}.")
    factor = np.linalg.cholesky(sigma + (1 - sigma) * np.eye(features))
    x = np.random.default_rng(seed).standard_normal((samples, length, features)) @ factor.T
    for time in range(1, length):
        x[:, time] = phi * x[:, time - 1] + (1 if paper else 1 - phi) * x[:, time]
    return x


def stress(count: int = 1_051_200, student: bool = False, seed: int = 0) -> Market:
    """Luna's stress data as one undated price series. Nothing in it can be forecast.

    Each return, in basis points, is a sum of 30 Gaussians whose scales are drawn once from U(0, 5). That is
    white Gaussian noise. With `student`, it is Student's t with 30 degrees of freedom, at the same scale.
    """
    rng = np.random.default_rng(seed)
    size = np.linalg.norm(rng.uniform(0, 5, 30))
    returns = size * (rng.standard_t(30, count) if student else rng.standard_normal(count))
    return Market.from_array(100 * np.exp(1e-4 * returns.cumsum()), symbols=["STRESS"])
