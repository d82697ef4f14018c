"""What the default model has beyond its forecast: falls, storms, thin stocks, twins, and levels that do not jump."""

from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

import jaxsynth as js
from benchmarks.setup import features
from jaxsynth.engine.stages.twins import fit_twins, followed, followed_covariance
from jaxsynth.market.bars import to_bars
from jaxsynth.market.features import Block, fit_scaling, real_window
from jaxsynth.models.comets_sv import measure, swings
from jaxsynth.models.comets_sv.carry import Carry, late_weights, leads
from jaxsynth.models.comets_sv.shaping import shaped, thinned
from jaxsynth.models.comets_sv.texture import Texture
from jaxsynth.models.volatility.forecast import Outlook
from jaxsynth.models.volatility.memory import Memory
from jaxsynth.noise import Noise
from tests.conftest import fitted, small_market, with_params
from tests.test_kernels import advance_inputs

MODEL = "comets-sv"


def with_measured(model, **changes):
    return with_params(model, measured=model.weights.params.measured._replace(**changes))


def test_market_falls_are_skewed_and_have_a_mean_of_zero():
    model = fitted(MODEL)
    learned = model.weights.params.generator["params"]
    falling = with_params(model, generator={"params": learned | {"shape": learned["shape"].at[0].set(0.6)}})
    market = falling.sample(512, days=2, drift=0).returns.reshape(-1, 130, 4)[:, 1:].mean(2, float).ravel()
    assert stats.skew(market) < -0.8 and abs(market.mean()) < 3 * market.std() / len(market) ** 0.5


def test_storms_are_rare_bounded_and_leave_the_expected_volatility_alone():
    strengths = np.asarray(swings._daily_strengths(jnp.arange(200), Noise.of(3, 20_000), 200))
    assert (strengths.max(0) > 0.1).mean() == pytest.approx(1 - np.exp(-1), abs=0.03) and strengths.max() < 1
    assert np.abs(strengths.mean(1)).max() < 0.015


@pytest.mark.parametrize("size", [0, 3])
def test_the_size_of_storms_is_recovered(size):
    rng = np.random.default_rng(size)
    strengths = np.asarray(swings._daily_strengths(jnp.arange(2000), Noise.of(7, 9), 200))
    calm = np.exp(lfilter([0.1], [1, -0.9], rng.standard_normal((10, 2000))))
    found = [swings.storm_size(calm[i] * np.exp(size * strengths[:, i]), calm.ravel(), 200) for i in range(9)]
    assert np.median(found) == pytest.approx(size, abs=0.5)
    assert swings.storm_size(calm[0, :60] * np.exp(np.arange(60) / 20), calm.ravel(), 200) == 0


def test_a_storm_raises_volatility_volumes_and_correlation_together():
    model = fitted(MODEL)
    slow = model.weights.params.measured.swings._replace(storm=jnp.float32(3), volume_slope=jnp.ones(4))
    paths = with_measured(model, swings=slow._replace(stress_slope=jnp.float32(0.4))).sample(128, days=60)
    returns = paths.returns[:, -1300:].reshape(128, 10, 130, 4)[:, :, 1:].reshape(128, -1, 4)
    size, volume = np.abs(returns).mean((1, 2)), paths.volumes[:, -1300:].mean((1, 2))
    together = returns.mean(2).var(1) / returns.var(1).mean(1)
    wild = size > 2.5 * np.median(size)
    assert 5 < wild.sum() < 40 and volume[wild].mean() > 1.5 * np.median(volume)
    assert together[wild].mean() > np.median(together) + 0.1


def test_a_patch_goes_on_from_the_last_bars_of_the_one_before():
    """In an autoregression, the share of each bar's variance that the leads explain is known."""
    x = lfilter([1], [1, -0.7], np.random.default_rng(0).standard_normal((3, 16 * 4000)), axis=1)
    patches = x.reshape(3, -1, 16).transpose(2, 0, 1).astype("f")
    memory = Memory(None, patches[..., :-1].mean(0, keepdims=True), None, None)
    ahead = leads(Carry.of(memory, patches[..., :-1]), Outlook(None, np.zeros((3, 3999), "f"), None))
    explained = np.einsum("lb,lap->bap", measure._carry_over(patches[..., 1:], np.asarray(ahead)), ahead)
    covariance = 0.7 ** np.abs(np.arange(32) - np.arange(32)[:, None])
    known = np.pad([late_weights(16), np.full(16, 1 / 16)], [(0, 0), (0, 16)])
    across = (known @ covariance)[:, 16:]
    want = (across * np.linalg.solve(known @ covariance @ known.T, across)).sum(0)
    np.testing.assert_allclose(explained.var((1, 2)) / x.var(), want, atol=0.02)


def test_the_summary_of_a_history_goes_on_as_the_history_does():
    model = fitted(MODEL)
    method, params, real = model.method, model.weights.params, features(model, small_market())
    whole = method.starts(params, real, np.array([len(real.slots)]))
    summary = method.summary(jax.tree.map(lambda x: x[0], whole))
    np.testing.assert_allclose(method.starts(params, real, np.array([0]), summary).late, whole.late, atol=1e-6)


def test_temper_leaves_each_patch_s_mean_alone():
    model, rng = fitted(MODEL), np.random.default_rng(0)
    own, made = model.method.pack(model.weights.params).coefficients, Texture(*rng.standard_normal((2, 16, 4, 3), "f"))
    wild = own._replace(temper=jax.tree.map(lambda x: x + 0.2, own.temper))
    tempered, plain = (shaped(made, x, [jnp.ones((4, 3))] * 3) for x in (wild, own._replace(temper=None)))
    assert np.abs(tempered - plain).mean() > 0.3
    np.testing.assert_allclose(tempered.mean(0), plain.mean(0), atol=1e-5)


def test_an_accelerator_s_arithmetic_makes_the_same_patch_as_a_cpu_s(monkeypatch):
    model = fitted(MODEL)
    inputs = advance_inputs(model, model.method, 3)
    want = jax.jit(lambda: model.method.advance(*inputs))()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *given, default, **_: default(*given))
    chex.assert_trees_all_close(jax.jit(lambda: model.method.advance(*inputs))(), want, atol=1e-4)


def thin_market():
    """The first stock trades in one bar of four, and the second in three. Their prices wait for a trade."""
    market = small_market()
    idle = np.random.default_rng(0).random(market.volumes.shape) < [0.75, 0.25, 0, 0]
    return replace(market, prices=market.prices.mask(idle).ffill().bfill(), volumes=market.volumes.mask(idle, 0))


def test_a_normal_level_is_thinned_to_the_real_share_of_zeros():
    raw = real_window(thin_market())[0]
    scaling = fit_scaling(raw, 130, "seasonal", True)
    thin = measure._thin(raw._replace(series=scaling.encode(*raw)), scaling)
    levels, clock = np.random.default_rng(0).standard_normal((130, 4, 200), "f"), np.arange(130)[:, None]
    returns, made = thinned(jax.tree.map(jnp.float32, thin), np.ones_like(levels), levels, 0, clock)
    volumes = np.asarray(scaling.decode(Block(None, made), clock).volumes)
    np.testing.assert_allclose((volumes == 0).mean((0, 2)), [0.75, 0.25, 0, 0], atol=0.04)
    np.testing.assert_allclose(made[:, 2:], levels[:, 2:], atol=1e-5)
    assert not volumes[returns == 0].any() and (returns == 0).mean() > 0.99 * (volumes == 0).mean()


@pytest.mark.slow
def test_thin_stocks_and_twins_are_like_the_real_ones(tmp_path):
    market = thin_market()
    a, b = market.symbols[2:]
    apart = np.random.default_rng(0).normal(0, 2e-5, len(market)).cumsum()
    market = replace(market, prices=market.prices.assign(**{b: market.prices[a] * np.exp(apart)}))
    js.fit(market, steps=300, batch_size=16, patch=16, progress=False).save(tmp_path / "a.model")
    paths = js.load(tmp_path / "a.model").sample(64, days=20)
    np.testing.assert_allclose(paths.volumes.mean((0, 1)), market.volumes.mean(), rtol=0.25)
    np.testing.assert_allclose((paths.volumes == 0).mean((0, 1)), (market.volumes == 0).mean(), rtol=0.25)
    assert (paths.returns[..., 2] - paths.returns[..., 3]).std() == pytest.approx(2e-5, rel=0.5)


def with_fund(seed, error):
    """Five stocks, a fund that holds them equally, and a second share class of the first."""
    rng = np.random.default_rng(seed)
    stocks = rng.standard_normal((6000, 5)) + rng.standard_normal((6000, 1))
    twins = np.column_stack([stocks.mean(1), stocks[:, 0]]) + error * rng.standard_normal((6000, 2))
    return np.hstack([stocks, twins]).astype("f")


@pytest.mark.parametrize(("seed", "error"), [(0, 0.01), (1, 0.1), (2, 0)])
def test_followers_get_the_real_tracking_error_whatever_the_model_made(seed, error):
    twins, loose = fit_twins(with_fund(seed, error)), with_fund(seed + 10, 0.4)
    made = np.asarray(followed(twins, loose.T[None], Noise.of(0, len(loose))))[0].T
    assert len(twins.spread) == 2
    for spread in (made[:, 5] - made[:, :5].mean(1), made[:, 6] - made[:, 0]):
        assert spread.std() == pytest.approx(error, rel=0.2, abs=1e-4)
    np.testing.assert_allclose(followed_covariance(twins, np.cov(loose.T)), np.cov(made.T), atol=0.02)


def test_ordinary_stocks_have_no_twins():
    assert fit_twins(to_bars(small_market()).returns) is None
    assert fit_twins(np.random.default_rng(0).standard_normal((70, 60))) is None
