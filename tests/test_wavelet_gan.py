"""The wavelet GAN's parts against independent references, and its evaluation."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxsynth as js
from jaxsynth.evaluation.datasets import stress
from jaxsynth.evaluation.extrapolation import forecast_table
from jaxsynth.models import Layout, WaveletGAN
from jaxsynth.models.nn.convolution import plain, tiled
from jaxsynth.models.wavelet_gan import Discriminator
from jaxsynth.models.wavelet_gan.head import score
from jaxsynth.models.wavelet_gan.targets import detrended, reweighted, scale_factor
from tests.conftest import fitted

MODEL = "wavelet-gan"


@pytest.mark.parametrize(("kernel", "stride"), [((1, 3, 2, 3, 9), 1), ((2, 1, 3, 4, 9), 2), ((1, 1, 5, 1, 4), 1)])
def test_the_tiled_convolution_is_xla_s(kernel, stride):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(shape, "f") for shape in ((kernel[0] * kernel[2], 9, 29, 3), kernel)]
    got, want = (
        jax.jit(jax.value_and_grad(lambda x, f=f: jnp.sin(f(*x, stride)).sum()))(inputs) for f in (tiled, plain)
    )
    for ours, theirs in zip(*map(jax.tree.leaves, (got, want)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_the_targets():
    x = np.random.default_rng(0).standard_t(3, (80, 5))
    np.testing.assert_allclose(scale_factor(x), stats.norm.ppf(0.95, x.mean(0), x.std(0)), rtol=1e-4)
    distances = np.abs(x - np.median(x, 0)) / stats.median_abs_deviation(x, scale=0.6745)
    np.testing.assert_allclose(reweighted(x), x * np.minimum(1, 1.547 / distances), rtol=1e-5)
    tone = np.cos(2 * np.pi * 0.15 * np.arange(80))[:, None]
    np.testing.assert_allclose(detrended(tone + 5), tone, atol=1e-4)
    flat = jnp.zeros((80, 1))
    assert scale_factor(flat - 1) > 0 and not reweighted(flat).any()


def test_the_published_shapes():
    layout = Layout(1, False, 1440, 60)
    method = WaveletGAN(layout, **WaveletGAN.defaults(layout, 10**5, {"preset": "published"}))
    key, window = jax.random.key(0), jnp.ones((80, 2))
    estimate, variables = jax.eval_shape(method.generator.init_with_output, key, jnp.ones((1530, 2)), window)
    assert method.candles == 1530 and estimate.windows.shape == (30, 80, 2) and estimate.whole.shape == (80, 2)
    assert variables["params"]["encoder_sets"]["Convolution_3"]["kernel"].shape == (30, 4, 4, 3, 9)
    assert jax.eval_shape(Discriminator(16).init_with_output, key, window)[0].shape == (16, 32, 2)


def test_the_score_is_least_for_the_true_spread():
    real, draws = (jax.random.normal(jax.random.key(len(shape)), shape) for shape in ((16, 3000), (8, 16, 3000)))
    assert np.argmin([score(size * draws, real) for size in (0.0, 0.8, 1.0, 1.25)]) == 2


def test_the_spread_follows_current_volatility(market):
    wild = market.prices.iloc[-1] * (market.prices / market.prices.iloc[-1]) ** 3
    calm, stormy = (
        fitted(MODEL).sample(32, steps=17, history=replace(market, prices=p)) for p in (market.prices, wild)
    )
    assert 1.8 < stormy.returns[:, 1:].std() / calm.returns[:, 1:].std() < 3.3


@pytest.mark.slow
def test_white_noise_cannot_be_forecast_and_the_published_losses_train():
    train, test = stress(30_000).split(0.5)
    options = {"window": 56, "windows": 1, "width": 4, "batch_size": 8, "steps": 300, "losses": "published"}
    model = js.fit(train, MODEL, progress=False, **options)
    table = forecast_table(model, test, train=train, origins=600)
    assert model.log["error"].iloc[-1] < 0.9 * model.log["error"].iloc[0]
    assert table["RMSE"][MODEL] > 0.995 * table["RMSE"]["zero change"]
    assert table["sign accuracy"][MODEL] == pytest.approx(0.5, abs=0.03)
    assert table["RMSE"]["last value"] == pytest.approx(2**0.5 * table["RMSE"]["zero change"], rel=0.05)
    assert table["Luna's error, own scale"]["all zeros"] == pytest.approx(0.45, abs=0.02)
    assert table["coverage"].iloc[-1] == pytest.approx(0.9, abs=0.04)

    # Where there is something to forecast, the same table shows it.
    def trending(market):
        returns = np.log(market.prices).diff().fillna(0).ewm(alpha=0.1).mean()
        return replace(market, prices=np.exp(returns.cumsum()))

    table = forecast_table(model, trending(test), train=trending(train), origins=600)
    assert table["RMSE"]["ridge"] < 0.92 * table["RMSE"]["zero change"]
    with pytest.raises(js.DataError, match="must follow"):
        forecast_table(model, train[5000:], train=train[:5000])
