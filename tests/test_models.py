"""Each model against an independent reference, or against the truth that made its data."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arch import arch_model
from jax import lax
from scipy.signal import lfilter

import jaxsynth as js
from benchmarks.setup import features
from jaxsynth.evaluation.datasets import gaussian
from jaxsynth.market.bars import to_bars
from jaxsynth.models.baselines.garch import fit_arma, fit_garch
from jaxsynth.models.comets_sv.texture import convolution_matrix
from jaxsynth.models.volatility.memory import Memory, cut, recall, remember, update
from tests.conftest import GANS, each, fitted, with_critic, with_params
from tests.test_kernels import lively


@pytest.mark.parametrize("seed", range(3))
def test_garch_parameters_are_arch_s(seed):
    x = 100 * to_bars(js.simulated_market(1, days=3000, bars_per_day=1, seed=seed)).returns[1:, 0].astype(float)
    reference = arch_model(x, mean="Zero").fit(disp="off")
    weights, residuals = fit_garch(x)
    np.testing.assert_allclose(weights, reference.params, atol=2e-3)
    np.testing.assert_allclose(residuals, reference.std_resid, atol=2e-2)


def test_arma_recovers_its_coefficients():
    u = lfilter([1, -0.6], [1, -0.95], np.random.default_rng(0).standard_normal(50_000))
    np.testing.assert_allclose(fit_arma(u)[0], [0.95, -0.6], atol=0.01)


def test_the_bootstrap_copies_blocks_at_the_same_time_of_day(market):
    block = fitted("bootstrap").sample(5, steps=60).volumes[:, 30:]
    days = market.volumes.to_numpy().reshape(20, 130, 4)[:, 30:60]
    assert (np.abs(block[:, None] / days - 1).max((2, 3)).min(1) < 1e-3).all()


def test_a_patch_s_matrix_is_a_causal_convolution():
    rng = np.random.default_rng(0)
    kernel, x = rng.standard_normal((8, 2, 3), "f"), rng.standard_normal((2, 8), "f")
    want = lax.conv_general_dilated(
        x[None], kernel[::-1], (1,), [(7, 0)], dimension_numbers=("NCW", "WIO", "NCW"), precision="highest"
    )
    np.testing.assert_allclose(np.asarray(convolution_matrix(kernel)) @ x.ravel(), want.ravel(), atol=1e-5)


def test_the_rollout_s_memory_is_the_history_s(market):
    rates = np.geomspace(1, 0.1, 7, dtype="f")
    series = jax.tree.map(jnp.nan_to_num, features(fitted("comets-sv"), market).series)
    patches, before = cut(series, 16), remember(series, 16, rates)
    stepped = update(*jax.tree.map(lambda x: x[..., -1:], (before, patches)), rates)
    for got, want in zip(stepped, recall(series, 16, rates, None, Memory(1, 0, 0, 1), False), strict=True):
        np.testing.assert_allclose(got[..., 0], want[0], atol=1e-5)


def daily_sizes(model, market, factor):
    """Mean absolute returns on each of 250 days, after a history whose last days were `factor` times as wild."""
    moves = np.log(market.prices).diff().fillna(0)
    moves.iloc[-400:] *= factor
    history = replace(market, prices=100 * np.exp(moves.cumsum()))
    return model.map(lambda p: jnp.abs(p.returns).reshape(250, -1).mean(1), 64, days=250, history=history).mean(0)


def test_comets_sv_continues_the_volatility_it_is_shown_and_then_returns_to_the_data_s(market):
    calm, wild = (daily_sizes(fitted("comets-sv"), market, factor) for factor in (1, 10))
    assert wild[0] > 3 * calm[0]
    for run in (calm, wild):
        assert run[150:].mean() == pytest.approx(np.log(market.prices).diff().abs().mean(axis=None), rel=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_comets_sv_forgets_its_history_whatever_its_forecast_weights(seed, market):
    model, rng = fitted("comets-sv"), np.random.default_rng(seed)
    forecast = jax.tree.map(lambda x: x, model.weights.params.forecast)
    for name in ("mixture", "mixture_by_time", "mixture_by_asset", "persistence", "signal", "stress"):
        forecast["params"][name] += rng.standard_normal(forecast["params"][name].shape, "f") / 2
    random = with_params(model, forecast=forecast)
    gaps = np.abs(np.log(daily_sizes(random, market, 10) / daily_sizes(random, market, 1)))
    assert gaps[0] > 0.1 and gaps[-1] < 0.01


def test_comets_sv_returns_are_unpredictable_and_full_rank():
    returns = fitted("comets-sv").sample(64, days=4).returns.reshape(-1, 130, 4)[:, 1:]
    for lag in (1, 2, 16):
        signs = np.sign(returns[:, lag:] * returns[:, :-lag])
        assert np.abs(signs.mean((0, 1))).max() < 4.5 / np.sqrt(signs[..., 0].size)
    assert np.linalg.eigvalsh(np.corrcoef(returns.reshape(-1, 4).T)).min() > 0.4


def test_sixteen_bit_products_are_close_to_float32(monkeypatch):
    monkeypatch.setattr(type(fitted("comets").method), "backends", lambda *_: ("bfloat16",))
    model = lively("comets")
    fast, exact = (model.sample(4, steps=240, precision=p).returns for p in ("auto", "float32"))
    assert 0 < np.linalg.norm(fast - exact) / np.linalg.norm(exact) < 0.02


@pytest.mark.parametrize("name", each(GANS))
def test_critics_are_differentiable_and_alpha_weighs_the_correlation_head(name, market):
    model = with_critic(name)
    window = features(model, market).take(jnp.array([200, 900]), 88)
    past, future = (
        jax.tree.map(lambda x, rows=rows: x[:, rows], window.series) for rows in (slice(64), slice(64, None))
    )

    def score(future, alpha):
        return replace(model.method, alpha=alpha).critic(model.weights.params, past, future, window.slots).sum()

    (none, _), (one, gradient), (two, _) = (
        jax.jit(jax.value_and_grad(score), static_argnums=1)(future, a) for a in (0.0, 1.0, 2.0)
    )
    assert one != none and two - one == pytest.approx(float(one - none), abs=1e-4)
    assert np.isfinite(gradient.returns).all() and np.abs(gradient.returns).max() > 0


@pytest.mark.slow
def test_the_published_critic_is_spectrally_normalised(market):
    model = with_critic("comets")
    window = features(model, market).take(jnp.array([200]), 88)
    past, future = (
        jax.tree.map(lambda x, rows=rows: x[:, rows], window.series) for rows in (slice(64), slice(64, None))
    )
    params = jax.tree.map(lambda x: x, model.weights.params)
    want = model.method.critic(params, past, future, window.slots)
    for name, layer in params.critic["params"].items():
        if name != "time":
            layer["kernel"] *= 7
    np.testing.assert_allclose(model.method.critic(params, past, future, window.slots), want, rtol=1e-3)


@pytest.mark.slow
def test_one_asset_daily_without_volumes_or_dates():
    prices = js.simulated_market(1, days=1500, bars_per_day=1).prices.to_numpy()
    model = js.fit(js.Market.from_array(prices), steps=100, batch_size=16, progress=False)
    paths = model.sample(64, steps=500)
    assert paths.volumes is None and paths.times[0] == 1500
    assert paths.returns.std() == pytest.approx(np.diff(np.log(prices[:, 0])).std(), rel=0.15)
    with pytest.raises(js.JaxsynthError, match="no dates"):
        model.sample(1, days=1)


@pytest.mark.slow
def test_sequences_of_plain_values(tmp_path):
    data = gaussian(600, 0.8, 0.5, length=24, features=2) - 5
    js.fit(js.Market.from_values(data), steps=200, batch_size=16, progress=False).save(tmp_path / "values.model")
    model = js.load(tmp_path / "values.model")
    paths = model.sample(1, steps=12, history=js.Market.from_values(data[:, :12]))
    np.testing.assert_allclose(paths.start_prices, data[:, 11])
    shocks = (paths.prices + 5 - 0.8 * (paths.prices - paths.returns + 5)).reshape(-1, 2)
    np.testing.assert_allclose(np.cov(shocks.T), 0.04 * np.array([[1, 0.5], [0.5, 1]]), atol=0.005)
    with pytest.raises(js.JaxsynthError, match="beginnings"):
        model.sample(1, steps=3)


@pytest.mark.parametrize("name", each(["comets-sv", "garch", "gbm", "bootstrap"], ["garch", "gbm", "bootstrap"]))
def test_one_series_of_plain_values_has_no_returns_and_keeps_its_level(name):
    values = gaussian(1, 0.8, 0.5, length=3000, features=2)[0] - 5
    model = js.fit(js.Market.from_values(values), name, progress=False, **{"steps": 100} if name == "comets-sv" else {})
    assert model.weights.scaling.returns is None and model.method.layout.channels == ("values",)
    paths = model.sample(64, steps=128)
    made = paths.prices[:, 32:].reshape(-1, 2)
    np.testing.assert_allclose([made.mean(0), made.std(0)], [values.mean(0), values.std(0)], atol=0.05)
    assert np.corrcoef(made.T)[0, 1] == pytest.approx(np.corrcoef(values.T)[0, 1], abs=0.1)
    np.testing.assert_allclose(paths.start_prices[:, None] + paths.returns.cumsum(1), paths.prices, atol=1e-4)
