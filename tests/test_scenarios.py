"""Scenarios and the simulator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsynth as js
from jaxsynth.stats.correlation import transport
from tests.conftest import fitted, small_market
from tests.test_kernels import lively

MODEL = "comets-sv"
A, B, C, D = small_market().symbols


def correlations(returns):
    return np.corrcoef(returns.reshape(-1, 4).T)


@pytest.mark.parametrize("value", [-0.8, 0.0, 0.95])
def test_a_correlation_is_met_and_nothing_else_moves(value):
    model = fitted("comets-sv")
    usual, paths = (model.sample(300, days=2, scenario=s).returns for s in (None, js.Correlation(A, C, value)))
    assert correlations(paths)[0, 2] == pytest.approx(value, abs=0.05)
    assert correlations(paths[:, 0::130])[0, 2] == pytest.approx(value, abs=0.12)
    np.testing.assert_allclose(paths.std((0, 1)), usual.std((0, 1)), rtol=0.05)
    np.testing.assert_allclose(paths[..., [1, 3]], usual[..., [1, 3]], atol=1e-7)


def test_several_correlations_from_several_origins(market):
    scenario = [js.Correlation(A, B, -0.6), js.Correlation(B, C, 0.7)]
    paths = fitted("garch").sample(
        200, steps=100, history=market, origins=market.times[[1310, 2090]], scenario=scenario
    )
    for returns in np.split(paths.returns, 2):
        assert correlations(returns)[[0, 1], [1, 2]] == pytest.approx([-0.6, 0.7], abs=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_transport_meets_any_feasible_request(seed):
    rng = np.random.default_rng(seed)
    covariance, wanted = np.cov(rng.standard_normal((5, 9))), np.corrcoef(rng.standard_normal((5, 9)))
    free = np.triu(rng.random((5, 5)) < 0.5, 1)
    matrix = transport(covariance, np.where(free | free.T, np.nan, wanted))
    got, size = matrix @ covariance @ matrix.T, np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((got / size / size[:, None])[~(free | free.T)], wanted[~(free | free.T)], atol=1e-6)


def test_a_shock_moves_the_others_by_their_betas_and_raises_volatility():
    model = fitted("comets-sv")
    usual, paths = (
        model.sample(300, days=1, scenario=s).returns for s in (None, js.Shock(A, -0.03, start=40, steps=8))
    )
    covariance = np.cov(usual[:, 1:].reshape(-1, 4).T)[0]
    np.testing.assert_allclose((paths - usual)[:, :48].sum(1).mean(0), -0.03 * covariance / covariance[0], rtol=0.1)
    assert paths[:, 48:80, 0].std() > 1.1 * usual[:, 48:80, 0].std()


def test_shocks_at_once_each_keep_their_own_size():
    scenario = [js.Shock(A, -0.03, start=3, steps=4), js.Shock(B, 0.02, start=3, steps=4), js.Shock(A, 0.01, start=4)]
    usual, paths = (fitted("gbm").sample(2, steps=10, scenario=s).returns for s in (None, scenario))
    np.testing.assert_allclose((paths - usual).sum(1)[:, :2], [[-0.02, 0.02]] * 2, atol=1e-6)


@pytest.mark.parametrize("symbols", [None, A])
@pytest.mark.parametrize("factor", [0.01, 2])
def test_volatility_changes_neither_a_shock_nor_its_aftermath(factor, symbols):
    model, shock = fitted("comets-sv"), js.Shock(A, -0.1)
    scenarios = None, shock, [shock, js.Volatility(factor, symbols, steps=1)]
    usual, shocked, both = (model.sample(8, steps=64, drift=0, scenario=s).returns for s in scenarios)
    np.testing.assert_allclose(both[:, 1:], shocked[:, 1:], atol=1e-7)
    gain = np.where([symbols in (None, name) for name in model.symbols], factor, 1)
    np.testing.assert_allclose(both[:, 0] - gain * usual[:, 0], (shocked - usual)[:, 0], atol=1e-6)


def test_comets_responds_through_its_past_alone():
    model, shock = lively("comets"), js.Shock(A, -0.05, start=10)
    usual, paths = (model.sample(2, steps=48, scenario=s, precision="float32").returns for s in (None, shock))
    np.testing.assert_allclose(paths[:, :24, 1:], usual[:, :24, 1:], atol=1e-9)
    assert np.abs(paths - usual)[:, 24:, 1:].max() > 1e-6


def test_volatility_is_exact_in_every_form_of_sampling():
    model, options = (
        fitted("garch"),
        {"steps": 450, "drift": 0, "scenario": js.Volatility(3, [B], start=100, steps=320)},
    )
    want = model.sample(2, steps=450, drift=0).returns
    want[:, 100:420, 1] *= 3
    simulator = model.simulator(2, **options)
    forms = (
        model.sample(2, **options),
        model.functional(2, **options)(model.weights),
        simulator.step(simulator.start, 450)[1],
    )
    for paths in forms:
        np.testing.assert_allclose(paths.returns, want, atol=1e-7)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (lambda: js.Shock("KO", -0.1), "names KO"),
        (lambda: js.Shock(A, -5), "log move"),
        (lambda: js.Shock(A, -0.1, start=95, steps=10), "does not fit"),
        (lambda: js.Correlation(A, B, 1.2), "between -1 and 1"),
        (lambda: js.Correlation(A, A, 0.5), "with itself"),
        (lambda: [js.Correlation(A, B, 0.5), js.Correlation(B, A, 0.4)], "two values"),
        (lambda: [js.Correlation(*pair, -0.9) for pair in ((A, B), (B, C), (A, C))], "negative variance"),
        (lambda: js.Volatility(0), "between 0 and"),
        (lambda: "crash", "takes Shock"),
    ],
)
def test_an_impossible_scenario_is_refused(scenario, message):
    with pytest.raises(js.JaxsynthError, match=message):
        fitted("gbm").sample(1, steps=100, scenario=scenario())


def test_an_agent_runs_under_scan_and_vmap():
    simulator = fitted("comets-sv").simulator(4, steps=60)

    def episode(impact):
        def turn(markets, _):
            markets, bars = simulator.step(markets, 3)
            return simulator.inject(markets, {A: impact * jnp.sign(bars.returns[:, -1, 0])}), bars.returns

        return jax.lax.scan(turn, simulator.start, length=21)[1].swapaxes(0, 1).reshape(4, 63, 4)

    alone, traded = jax.jit(jax.vmap(episode))(jnp.array([0, 0.01]))
    want = fitted("comets-sv").sample(4, steps=60, precision="float32").returns
    np.testing.assert_allclose(alone[:, :60], want, atol=1e-6)
    np.testing.assert_allclose(traded[:, :3], alone[:, :3], atol=1e-7)
    assert np.isnan(alone[:, 60:]).all()
    # The next bar has the move and the others' response; the one after is already wilder.
    assert ((traded - alone)[:, 3] * np.sign(alone[:, 2, :1]) > 0.001).all()
    assert np.abs(traded[:, 4, 0]).sum() > np.abs(alone[:, 4, 0]).sum()


def test_the_simulator_refuses_what_it_cannot_do():
    simulator = fitted("gbm").simulator(2, steps=5)
    with pytest.raises(js.JaxsynthError, match="made for 5 bars"):
        simulator.step(simulator.step(simulator.start, 3)[0], 3)
    with pytest.raises(js.JaxsynthError, match="one for each of 2"):
        simulator.inject(simulator.start, {A: [0.1, 0.2, 0.3]})
