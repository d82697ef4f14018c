"""The copying gate finds disguised copies, and passes generators that copy nothing."""

from functools import cache

import numpy as np
import pytest

import jaxsynth as js
from jaxsynth.evaluation import copying

BARS, LENGTH = 3000, 200


@cache
def moves(assets):
    """Training, unseen and honest returns of one process, with a U-shaped day and clustered volatility."""
    market = js.simulated_market(assets, days=70, bars_per_day=130)
    return np.diff(np.log(market.prices.to_numpy()), axis=0)[: 3 * BARS].reshape(3, BARS, assets)


def share(training, made, unseen):
    ours, theirs = copying.nearest_distances(training, [made.reshape(-1, LENGTH, made.shape[1]), [unseen]])
    return copying.near_copies(ours, theirs) - copying.near_copies(theirs, theirs)


def signs(rng, *shape):
    return rng.choice([-1.0, 1.0], shape)


def noise(x, rng):
    return 0.1 * x.std(0) * rng.standard_normal(x.shape)


DISGUISES = {
    "all signs flipped": lambda x, rng: -x,
    "some symbols flipped": lambda x, rng: x * np.resize([-1, 1], x.shape[1]),
    "each bar flipped at random": lambda x, rng: x * signs(rng, len(x), 1),
    "each value flipped at random": lambda x, rng: x * signs(rng, *x.shape),
    "each symbol rescaled": lambda x, rng: x * np.geomspace(0.1, 10, x.shape[1]),
    "backwards": lambda x, rng: -x[::-1],
    "renamed": lambda x, rng: np.roll(x, 1, 1),
    "shifted apart": lambda x, rng: np.stack([np.roll(own, 137 * i) for i, own in enumerate(x.T)], 1),
    "one symbol in two": lambda x, rng: np.where(np.arange(x.shape[1]) % 2, rng.permutation(x), x),
    "with a drift": lambda x, rng: x + 0.05 * x.std(0),
    "flipped under noise": lambda x, rng: x * np.resize([-1, 1], x.shape[1]) + noise(x, rng),
}


@pytest.mark.parametrize("assets", [1, 6])
@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_disguised_copy_fails(disguise, assets):
    training, unseen, _ = moves(assets)
    assert share(training, DISGUISES[disguise](training, np.random.default_rng(0)), unseen) > 0.3


@pytest.mark.parametrize("assets", [1, 6])
@pytest.mark.parametrize("data", ["complete", "gaps", "coarse ticks", "ticks that got finer"])
def test_honest_generators_pass(data, assets):
    rng, returns = np.random.default_rng(0), moves(assets).copy()
    training, unseen, fresh = returns
    if "ticks" in data:
        tick = 2 * training.std(0)
        coarse = returns if data == "coarse ticks" else returns[::2]
        coarse[:] = tick * np.sign(coarse) * np.ceil(np.abs(coarse) / tick) * (rng.random(coarse.shape) < 0.9)
    gaps = (rng.random((2, *training.shape)) < 0.3) & (data == "gaps")
    gaussian = training.std(0) * rng.standard_normal(training.shape)
    for made in (fresh, gaussian, rng.permutation(training)):
        # Generated paths are given the gaps of the training data.
        blanked = (np.where(gap, np.nan, x) for x, gap in ((training, gaps[0]), (made, gaps[0]), (unseen, gaps[1])))
        assert share(*blanked) <= copying.ALLOWED
