"""Prices are martingales by default, and no model's paths explode."""

from dataclasses import replace
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import jaxsynth as js
from jaxsynth.engine.stages.martingale import without_growth
from tests.conftest import each, fitted, small_market

YEAR = 252


def wild(model, factor=3.0):
    """The same model, with the simulated stocks' 20% volatility times this."""
    weights, moves = model.weights, model.weights.scaling.returns
    scaling = weights.scaling._replace(returns=moves._replace(size=factor * moves.size, still=factor * moves.still))
    overnight = weights.overnight._replace(size=factor * weights.overnight.size)
    return replace(model, weights=weights._replace(scaling=scaling, overnight=overnight))


@cache
def daily_market(skew=0.0):
    """Two stocks at about 60% a year, with clustered volatility and, with `skew`, crashes."""
    rng = np.random.default_rng(0)
    moves = 3 * np.log(js.simulated_market(2, days=3000, bars_per_day=1).prices).diff().fillna(0)
    moves -= skew * (rng.random(moves.shape) < 0.004)
    return js.read(100 * np.exp(moves.cumsum()), splits="none", quiet=True)


def yearly_growth(model, paths, days, **options):
    """The mean growth a year, and its standard error, with the noise that log returns share taken out.

    Under `drift=0` a log return has a mean of zero, which another test checks. So it can be subtracted from the simple
    return on the same noise, and what is left varies far less.
    """

    def total(function, **options):
        return model.map(lambda path: function(path.returns).sum(0), paths, days=days, **options).astype(float)

    plain = {name: value for name, value in options.items() if name != "rate"}
    excess = (total(jnp.expm1, **options) - total(jnp.asarray, drift=0, **plain)) * YEAR / days
    return excess.mean(0), excess.std(0) / np.sqrt(paths)


@pytest.mark.parametrize("name", each(["comets-sv", "garch", "gbm", "wavelet-gan"], ["comets-sv", "garch", "gbm"]))
def test_each_bar_s_expected_growth_is_zero_at_sixty_percent_volatility(name):
    growth, error = yearly_growth(wild(fitted(name)), 1280 if name == "gbm" else 64, 3)
    assert np.abs(growth).max() < 0.002 and error.max() < 0.001


def test_under_zero_drift_the_same_measure_finds_half_the_variance():
    model = wild(fitted("garch"))
    returns = model.sample(256, days=3, drift=0).returns.astype(float)
    growth = (np.expm1(returns) - returns).sum(1).mean(0) * YEAR / 3
    np.testing.assert_allclose(growth, (returns**2).sum(1).mean(0) * YEAR / 3 / 2, rtol=0.05)
    assert growth.min() > 0.1


@pytest.mark.parametrize("name", ["garch", "gbm"])
def test_a_year_s_growth_is_zero_on_daily_bars_with_crashes(name):
    model = js.fit(daily_market(0.3), name)
    growth, error = yearly_growth(model, 8000, YEAR)
    assert np.abs(growth).max() < 0.002 and error.max() < 0.0005
    ends = model.map(lambda path: path.prices[-1] / path.start_prices, 20_000, days=YEAR).astype(float)
    assert np.log(ends).std(0).min() > 0.5 and (np.abs(ends.mean(0) - 1) < 3 * ends.std(0) / 20_000**0.5).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["difftime", "difftime-guided"])
def test_a_diffusion_s_window_has_no_expected_growth_whatever_its_autocorrelation(name):
    model, options = wild(fitted(name)), {"steps": 24, "history": small_market()[:-60]}
    fair, plain = (model.sample(64, **options, **more).returns.sum(1, float) for more in ({}, {"drift": 0}))
    # The window's sum is as likely as its opposite, so growth that is odd in it has a mean of zero.
    np.testing.assert_allclose(np.expm1(fair), plain, atol=2e-6)


def test_a_call_has_the_price_of_black_and_scholes():
    """It is priced through the put, which varies less."""
    model, rate = js.fit(daily_market(), "gbm"), 0.03
    ends = model.map(lambda path: path.prices[-1] / path.start_prices, 40_000, days=YEAR, rate=rate).astype(float)
    sigma = np.log(daily_market().prices).diff().std().to_numpy() * YEAR**0.5
    up = (rate + sigma**2 / 2) / sigma
    want = norm.cdf(up) - np.exp(-rate) * norm.cdf(up - sigma)
    np.testing.assert_allclose(1 + np.exp(-rate) * (np.maximum(1 - ends, 0).mean(0) - 1), want, rtol=0.015)


def test_rate_is_the_growth_a_year_under_a_scenario_too():
    model = fitted("comets-sv")
    a, b = model.symbols[:2]
    scenario = [js.Volatility(3), js.Correlation(a, b, -0.5)]
    growth, _ = yearly_growth(model, 64, 3, rate={a: 0.05, b: -0.02}, scenario=scenario)
    np.testing.assert_allclose(growth, [0.05, -0.02, 0, 0], atol=0.002)


def test_the_bootstrap_still_copies_its_returns():
    model = js.fit(daily_market(0.3), "bootstrap")
    fair, plain = (model.sample(8, days=90, **options).returns for options in ({}, {"drift": 0}))
    variance = np.log(daily_market(0.3).prices).diff().var().to_numpy()
    np.testing.assert_allclose(plain - fair, np.broadcast_to(variance / 2, fair.shape), rtol=0.02)


@pytest.mark.parametrize("centring", ["bar", "block"])
def test_any_move_gives_a_finite_return_and_its_opposite_undoes_its_growth(centring):
    moves = jnp.float32([0, 1e-6, 1e-3, 0.1, 0.5, 2, 50]).reshape(1, -1, 1)
    up, down = (without_growth(sign * moves, centring, moves, moves[:, :1] < 0) for sign in (1, -1))
    assert np.isfinite(down).all() and up[0, 0, 0] == 0 and up.max() < np.log(2) + 1e-5
    np.testing.assert_allclose(np.expm1(up), -np.expm1(down), rtol=1e-4)


def test_a_move_is_taken_as_the_simple_return():
    moves = np.linspace(-0.75, 0.75, 301, dtype="f").reshape(1, -1, 1)
    made = np.asarray(without_growth(jnp.asarray(moves), "bar", jnp.asarray(moves), jnp.zeros((1, 1, 1), bool)))
    np.testing.assert_allclose(made, np.log1p(moves.astype(float)), rtol=3e-5)
    np.testing.assert_allclose(made[0, 60:], np.log1p(moves[0, 60:].astype(float)), rtol=1e-6)


def test_under_a_drift_no_price_doubles_or_halves_in_a_bar():
    returns = wild(fitted("comets-sv"), 100).sample(64, days=3, drift=0).returns
    assert 0.6 < returns.max() < np.log(2) and -0.6 > returns.min() > -np.log(2)


def test_garch_stays_within_reach_of_its_data_for_ten_years():
    market = daily_market(0.3)
    real = np.log(market.prices).diff().abs().max().to_numpy()
    made = js.fit(market, "garch").map(
        lambda p: (jnp.abs(p.returns).max(0), p.returns.var(0)), 1000, days=2520, drift=0
    )
    assert (made[0].max(0) < 2 * real).all()
    np.testing.assert_allclose(made[1].mean(0) ** 0.5, np.log(market.prices).diff().std(), rtol=0.1)


def test_no_real_stock_doubles_in_a_day_of_garch(real_data):
    model = js.fit(js.read(real_data / "djia_daily_2000_2024.parquet", quiet=True), "garch")
    best = model.map(lambda path: path.returns.max(), 500, days=2520, drift=0)
    assert (best > np.log(2)).mean() < 0.01 and best.max() < 1
