"""Style transfer on simulated data, whose content has a strong bid-ask bounce."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import jaxsynth as js
from jaxsynth import stats
from jaxsynth.evaluation import copying

MODEL = "style-transfer"


@cache
def data():
    rng = np.random.default_rng(0)
    volatility = np.exp(0.5 * np.sin(np.arange(2000) / 60))
    daily = 0.01 * volatility * rng.standard_t(6, 2000)
    minutes = 1e-4 * (rng.standard_normal(30_000).cumsum() + 1.5 * rng.choice([-1, 1], 30_000))
    return daily, minutes


@cache
def model():
    daily, minutes = (js.Market.from_array(np.exp(x)) for x in (data()[0].cumsum(), data()[1]))
    return js.fit(daily, MODEL, content=minutes, steps=300, window=128, progress=False)


@cache
def returns():
    return model().sample(48, steps=2016).returns[..., 0]


def test_paths_have_the_daily_distribution():
    real, made = stats.moments(data()[0]), stats.moments(returns())
    assert made.std.mean() == pytest.approx(real.std, rel=0.1)
    assert 0.5 < made.kurtosis.mean() / real.kurtosis < 2
    gaussian = np.random.default_rng(0).normal(0, real.std, (48, 2016))
    assert (
        stats.ks_test(returns(), data()[0]).distance.mean() < 0.6 * stats.ks_test(gaussian, data()[0]).distance.mean()
    )


def test_the_bounce_is_in_the_autoencoder_s_paths_and_not_in_the_daily_ones():
    fast = model().autoencoded(16, steps=1000).returns[..., 0]
    assert stats.autocorrelation_bands(fast, 1).mean < -0.3
    assert fast.std() == pytest.approx(np.diff(data()[1]).std(), rel=0.1)
    assert np.abs(stats.autocorrelation_bands(returns(), 5).mean).max() < 0.05


def test_there_are_no_seams():
    sizes = np.log(np.abs(returns()).reshape(48, -1, 14, 8).mean(-1))
    jumps = np.abs(np.diff(sizes.reshape(48, -1), append=np.nan)).reshape(-1, 14)
    assert np.nanmean(jumps[:, -1]) == pytest.approx(np.nanmean(jumps[:, :-1]), rel=0.1)
    np.testing.assert_allclose(sizes.mean((0, 1)), sizes.mean(), atol=0.08)


def test_nothing_is_copied():
    unseen = np.random.default_rng(1).standard_normal((3000, 1))
    for seen in (data()[0], np.diff(data()[1])):
        ours, theirs = copying.nearest_distances(seen[:, None], [returns()[..., None], [unseen]])
        assert copying.near_copies(ours, theirs) < copying.ALLOWED


def test_your_own_paths_keep_their_shape_and_take_the_style():
    moves = 1e-4 * np.random.default_rng(2).standard_normal((6, 300, 1))
    own = js.Paths.from_arrays(50 * np.exp(moves.cumsum(1)), start_prices=[50])
    styled = model().restyled(own)
    assert styled.prices.shape == own.prices.shape and (styled.start_prices == 50).all()
    assert styled.returns.std() == pytest.approx(data()[0].std(), rel=0.4)
    assert np.corrcoef(styled.returns.ravel(), moves.ravel())[0, 1] > 0.4


def test_bad_calls_are_refused(market):
    with pytest.raises(js.JaxsynthError, match="needs high-frequency data"):
        js.fit(market, MODEL)
    with pytest.raises(js.JaxsynthError, match="takes no content"):
        js.fit(market, "gbm", content=market)
    with pytest.raises(js.JaxsynthError, match="one series"):
        js.fit(market, MODEL, content=market)
    with pytest.raises(js.DataError, match="Too little content"):
        js.fit(replace(market.select(market.symbols[0]), volumes=None), MODEL, content=market[:100])
