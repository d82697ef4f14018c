"""The contract that every model keeps."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from jaxsynth.engine.sample import sampler
from jaxsynth.engine.sample.devices import Devices, compiled
from jaxsynth.market.bars import to_bars
from jaxsynth.market.features import Block
from jaxsynth.models import Method, register
from jaxsynth.models.volatility.forecast import shifted
from tests.conftest import MODELS, each, fitted, long_table, with_params


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=2e-5)


def last_field(path):
    return path.prices if path.volumes is None else path.volumes


@pytest.mark.parametrize("model", MODELS, indirect=True)
def test_paths_are_priced_dated_and_continue_the_data(model, market):
    paths = model.sample(5, days=4)
    assert paths.prices.shape == paths.returns.shape == (5, 520, len(market.symbols))
    assert paths.symbols == market.symbols
    assert list(paths.times) == list(js.simulated_market(1, days=24, bars_per_day=130).times[-520:])
    np.testing.assert_array_equal(paths.start_prices, np.tile(market.prices.iloc[-1], (5, 1)))
    close(paths.prices, paths.start_prices[:, None] * np.exp(paths.returns.cumsum(1, np.float64)))
    assert (paths.volumes is None) == (market.volumes is None)
    if market.volumes is not None:
        assert (
            paths.volumes.shape == paths.prices.shape and (paths.volumes >= 0).all() and not (paths.volumes % 1).any()
        )
    assert (paths.prices[0] != paths.prices[1]).any()


def test_a_path_depends_on_its_number_and_seed_alone(model):
    many = model.sample(140, steps=500, seed=3)
    close(model.sample(2, steps=450, seed=3, first_path=131).prices, many.prices[131:133, :450])
    chunks = list(model.stream(140, chunk=50, steps=500, seed=3))
    assert [len(chunk) for chunk in chunks] == [50, 50, 40] and chunks[2].ids[0] == 100
    close(np.concatenate([chunk.prices for chunk in chunks]), many.prices)
    assert not np.allclose(model.sample(2, steps=500, seed=4).returns, many.returns[:2])


@pytest.mark.parametrize("name", each(["comets-sv", "comets", "difftime", "style-transfer", "garch"]))
def test_the_devices_chunk_size_changes_nothing(name, monkeypatch):
    model = fitted(name)
    want = model.sample(7, steps=200, precision="float32")
    monkeypatch.setattr(Devices, "chunk_size", lambda *_: 3 * jax.local_device_count())
    close(model.sample(7, steps=200, precision="float32").prices, want.prices)


def test_map_and_scan_see_the_same_paths(model):
    paths = model.sample(6, steps=900)
    got = model.map(
        lambda p: {"high": p.prices.max(0), "parts": (p.returns[-1], last_field(p)[3], p.start_prices, p.times)},
        6,
        steps=900,
    )
    close(got["high"], paths.prices.max(1))
    for part, want in zip(
        got["parts"], (paths.returns[:, -1], last_field(paths)[:, 3], paths.start_prices), strict=False
    ):
        close(part, want)
    assert list(got["parts"][3][0].astype("datetime64[m]")) == list(paths.times)

    def step(state, stretch):
        return jnp.maximum(state[0], stretch.prices.max(0)), state[1] + jnp.log(
            stretch.prices[-1] / stretch.start_prices
        )

    high, total = model.scan(step, (np.zeros(len(model.symbols)), 0.0), 6, steps=900)
    close(high, paths.prices.max(1))
    np.testing.assert_allclose(total, paths.returns.sum(1), atol=1e-5)


def test_origins_are_histories_cut_short(model, market):
    origins = [market.times[1500], market.times[2000]]
    together = model.sample(3, steps=100, history=market, origins=origins, precision="float32")
    assert together.times.shape == (6, 100) and list(together.ids) == [0, 1, 2] * 2
    for index, origin in enumerate(origins):
        alone = model.sample(3, steps=100, history=market.split(origin)[0], precision="float32")
        assert alone.times[0] == origin == together.times[3 * index, 0]
        close(together.prices[3 * index :][:3], alone.prices)


def test_a_saved_model_makes_the_same_paths(model, tmp_path):
    model.save(tmp_path / "a.model")
    loaded = js.load(tmp_path / "a.model")
    got, want = loaded.sample(3, days=2), model.sample(3, days=2)
    np.testing.assert_array_equal(got.prices, want.prices)
    np.testing.assert_array_equal(got.volumes, want.volumes)
    assert got.times.equals(want.times) and loaded.training_range == model.training_range
    pd.testing.assert_frame_equal(loaded.log, model.log)


def test_the_functional_form_matches_and_lowers_for_tpu_and_cuda(model):
    generate = jax.jit(model.functional(3, steps=450))
    close(generate(model.weights, 2).prices, model.sample(3, steps=450, first_path=2, precision="float32").prices)
    for platform in ("tpu", "cuda"):
        text = generate.trace(model.weights, 2).lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.exponential" in text and "custom_call" not in text
        products = [line for line in text.splitlines() if "dot_general" in line or "stablehlo.convolution" in line]
        assert products and all("HIGHEST" in line for line in products)


def test_gradients_reach_every_weight_across_the_gaps_of_a_history(model):
    generate = model.functional(2, steps=8)

    def size(weights):
        return sum(jnp.log(jnp.mean(x**2)) for x in generate(weights).by_field().values())

    slopes = jax.jit(jax.grad(size, allow_int=True))(model.weights)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(slopes) if x.dtype != jax.dtypes.float0)
    assert np.abs(slopes.scaling.returns.size).max() > 0


def test_drift_is_the_expected_log_return(model):
    count = 128 if model.name == "wavelet-gan" else 512
    totals = model.map(lambda path: path.returns.sum(0), count, days=3, drift=0)
    assert (np.abs(totals.mean(0)) < 4.5 * totals.std(0) / np.sqrt(count)).all()
    drifted = model.map(lambda path: path.returns.sum(0), 8, days=3, drift={model.symbols[-1]: 0.84})
    np.testing.assert_allclose(drifted - totals[:8], np.tile([0, 0, 0, 0.01][-len(model.symbols) :], (8, 1)), atol=1e-5)


def test_the_simulator_follows_the_same_paths_and_answers_a_move(model):
    simulator, want = model.simulator(3, steps=500, seed=2), model.sample(3, steps=500, seed=2, precision="float32")
    markets, first = simulator.step(simulator.start, 250)
    _, second = simulator.step(simulator.inject(markets, {model.symbols[0]: 0.0}), 250)
    close(np.concatenate([first.prices, second.prices], 1), want.prices)
    _, moved = simulator.step(simulator.inject(markets, {model.symbols[0]: -0.02}), 250)
    close(moved.start_prices, first.prices[:, -1])
    np.testing.assert_allclose(moved.returns[:, 0, 0] - second.returns[:, 0, 0], -0.02, atol=0.008)
    # Models without a memory have nothing to change.
    remembers = model.name not in ("gbm", "bootstrap", "style-transfer")
    assert remembers == (np.abs(moved.returns[:, 1:8] - second.returns[:, 1:8]).max() > 0)


def test_a_scenario_is_met(model):
    names = model.symbols
    changes = [js.Shock(names[0], -0.03, start=20, steps=10), js.Volatility(2, start=100)]
    usual, paths = (model.sample(64, steps=260, scenario=scenario).returns for scenario in (None, changes))
    np.testing.assert_allclose(paths[:, :20], usual[:, :20], atol=1e-7)
    assert (paths - usual)[:, 20:30, 0].sum(1).mean() == pytest.approx(-0.03, abs=0.003)
    assert paths[:, 100:].std() / usual[:, 100:].std() == pytest.approx(2.1, abs=0.25)


def test_new_counts_lengths_and_histories_do_not_recompile_the_network(market, monkeypatch):
    model = replace(fitted("comets-sv"))
    model.sample(3, days=1)
    monkeypatch.setattr(type(model.method), "advance", None)
    program = compiled(sampler.NEXT_BARS, jax.local_devices()[0])
    before = program._cache_size()
    monkeypatch.setattr(type(model.method), "sliding_starts", None)
    assert model.sample(200, steps=77, history=market[:1234], rate=0.1).prices.shape == (200, 77, 4)
    assert program._cache_size() == before


def test_gradients_flow_through_the_generator():
    model = fitted("comets-sv")
    generate = model.functional(8, steps=48)

    def traded(shift):
        forecast = shifted(model.weights.params.forecast, jnp.full((2, 4), shift))
        return jnp.log(generate(with_params(model, forecast=forecast).weights).volumes).mean()

    traded = jax.jit(jax.value_and_grad(traded))
    assert traded(0.0)[1] == pytest.approx(float(traded(0.01)[0] - traded(-0.01)[0]) / 0.02, rel=0.02)


def test_a_program_with_64_bit_types_gets_the_same_paths(market):
    want = fitted("garch").sample(2, steps=30).prices
    jax.config.update("jax_enable_x64", True)
    try:
        model = js.fit(market, "garch")
        close(model.sample(2, steps=30).prices, want)
        close(jax.jit(model.functional(2, steps=30))(model.weights).prices, want)
        assert model.map(lambda path: path.prices.astype(jnp.float64).sum(), 2, steps=30).dtype == np.float64
    finally:
        jax.config.update("jax_enable_x64", False)


def test_map_follows_a_change_to_a_captured_variable():
    model, factor = fitted("gbm"), {}

    def scaled(path):
        return (path.prices[0] * factor["array"]).sum() * factor["number"]

    results = []
    for factor["number"], factor["array"] in ((1, np.ones(4)), (2, np.ones(4)), (2, np.full(4, 3.0))):
        results.append(model.map(scaled, 2, steps=5))
    close(results, np.outer([1, 2, 6], results[0]))


def test_a_history_in_mid_session_runs_to_the_coming_close(market, tmp_path):
    model, history = fitted("comets-sv"), market[1300:1340]
    long_table(history).iloc[::-1].to_csv(tmp_path / "history.csv")
    paths = model.sample(2, days=2, history=tmp_path / "history.csv")
    assert list(paths.times) == list(market.times[1340:1560])
    close(paths.prices, model.sample(2, days=2, history=history).prices)


def test_overnight_moves_are_put_back_at_the_open():
    market = js.simulated_market(6, days=250, bars_per_day=39)
    bars = to_bars(market)
    made = js.fit(market, "gbm").sample(64, days=30).returns.reshape(-1, 39, 6)
    np.testing.assert_allclose(np.abs(made[:, 0]).mean(0), np.nanmean(np.abs(bars.overnight), 0), rtol=0.12)
    np.testing.assert_allclose(made[:, 1:].std((0, 1)), np.nanstd(bars.returns, 0), rtol=0.03)
    assert np.corrcoef(made[:, 0].T).mean() == pytest.approx(np.corrcoef(bars.overnight[1:].T).mean(), abs=0.08)


@pytest.mark.parametrize("assets", [1, 50, 300])
def test_any_number_of_assets(assets):
    market = js.simulated_market(assets, days=10, bars_per_day=39)
    paths = js.fit(market, "gbm").sample(40, days=2)
    assert paths.prices.shape == (40, 78, assets)
    assert paths.returns.std() == pytest.approx(np.log(market.prices).diff().stack().std(), rel=0.2)


def test_prices_stay_accurate_over_a_year_of_minutes():
    paths = fitted("gbm").sample(2, steps=100_000)
    exact = paths.start_prices[:, None] * np.exp(paths.returns.cumsum(1, np.float64))
    np.testing.assert_allclose(paths.prices, exact, rtol=5e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "days or as steps"),
        ({"days": 1, "steps": 1}, "not both"),
        ({"days": 0}, "days must be a whole number"),
        ({"steps": 1.5}, "steps must be a whole number"),
        ({"days": 1, "seed": -1}, "seed must be"),
        ({"days": 1, "colour": 1}, "Unknown option colour"),
        ({"days": 1, "drift": {"KO": 0.1}}, "drift names KO"),
        ({"days": 1, "rate": [1, 2]}, "rate must be"),
        ({"days": 1, "rate": 0.1, "drift": 0}, "not both"),
        ({"days": 1, "drift": np.nan}, "drift must be"),
        ({"days": 1, "origins": ["2031-01-01"]}, "outside the history"),
        ({"days": 1, "origins": ["2024-01-25 10:00", "2024-01-25 11:00"]}, "different lengths"),
        ({"days": 1, "history": js.simulated_market(2, days=3, bars_per_day=130)}, "lacks SIM_OIL1, SIM_FOOD1"),
        ({"days": 1, "history": js.simulated_market(4, days=30, bars_per_day=1)}, "has daily bars"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(js.JaxsynthError, match=message):
        fitted("gbm").sample(1, **options)


def test_a_request_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(js.JaxsynthError, match=r"would take 624,\d+\.\d GB.*stream"):
        fitted("gbm").sample(10**9, days=100)


def test_a_model_of_your_own(market, tmp_path):
    @register
    @dataclass(frozen=True)
    class Alternating(Method):
        name, block, path_axis = "alternating", 1, 1

        def prepare(self, real):
            return {"size": jnp.float32(2)}

        def start(self, params, history):
            return jnp.sign(history.series.returns[-1])

        def advance(self, params, carry, noise, clock):
            return -carry, Block(-params["size"] * carry[None], None)

    js.fit(market.prices, "alternating").save(tmp_path / "own.model")
    signs = np.sign(js.load(tmp_path / "own.model").sample(1, steps=3, history=market[:200]).returns[0])
    np.testing.assert_array_equal(signs, np.outer([-1, 1, -1], np.sign(market.prices.diff().iloc[199])))


def test_a_model_that_knows_nothing_of_plain_values_still_makes_them():
    @register
    @dataclass(frozen=True)
    class Independent(Method):
        name, block = "independent", 16

        def prepare(self, real):
            return {"size": jnp.nanstd(real.series.returns, 0)}

        def start(self, params, history):
            return ()

        def advance(self, params, carry, noise, clock):
            returns, volumes = noise.normals(0, (self.block, self.layout.assets))
            return carry, Block(params["size"][:, None] * returns, volumes if self.layout.volumes else None)

    values = np.random.default_rng(0).normal([-5, 2], [1, 3], (2000, 2))
    made = js.fit(js.Market.from_values(values), "independent").sample(64, steps=64).prices.reshape(-1, 2)
    np.testing.assert_allclose([made.mean(0), made.std(0)], [values.mean(0), values.std(0)], atol=0.15)
