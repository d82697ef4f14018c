"""Value at Risk, the daily facts, HAR, detection and standard errors, against closed forms and known markets."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import lfilter

import jaxsynth as js
from jaxsynth.evaluation import daily, har, random_walks, value_at_risk
from jaxsynth.evaluation.daily import daily_facts, facts_of
from jaxsynth.evaluation.detection import area_under_curve, detection_score
from jaxsynth.evaluation.estimates import clustered_mean, clustered_ratio
from jaxsynth.evaluation.forecasts import without_overlap
from jaxsynth.evaluation.free_running import Measured
from jaxsynth.evaluation.periods import daily_returns
from jaxsynth.stats.series import crps
from tests.conftest import fitted, small_market

SIZE = 0.01
LEVELS = np.array([0.01, 0.025])


def priced(returns, tick):
    prices = np.round(np.exp(returns.cumsum(0)) / tick) * tick
    return js.Market.from_array(prices, times=pd.bdate_range("1990-01-01", periods=len(prices)))


@cache
def random_walk():
    """One currency without volumes, on a coarse grid that is not cents; and the model that is true of it."""
    train, test = priced(np.random.default_rng(0).normal(0, SIZE, (4050, 1)), 0.0003).split(4000 / 4050)
    return js.fit(train, "gbm"), train, test


def without(market, rows):
    kept = np.delete(np.arange(len(market)), rows)
    return replace(market, prices=market.prices.iloc[kept], volumes=market.volumes.iloc[kept])


def test_daily_returns_run_from_close_to_close():
    whole = small_market()
    market = without(whole, np.r_[330:390, 5 * 130 : 15 * 130, -100:0])  # A half day, a hole, and an open last day.
    market = replace(market, excluded=((whole.times[135], whole.symbols[0]),))
    closes = np.log(whole.prices.to_numpy())[[129, 259, 329, *range(519, 2600, 130)]]
    want = np.diff(closes, axis=0)[[0, 1, 2, 3, 15, 16, 17]]
    want[0, 0] = np.nan
    np.testing.assert_allclose(daily_returns(market), want)


def test_the_true_model_s_value_at_risk_has_the_closed_form():
    model, train, test = random_walk()
    table = value_at_risk.backtest_var(model, train, test)
    outcomes = train.joined(test).prices.pct_change().to_numpy()[-50:, 0]
    assert table["value"]["days tested"] == 50
    for name, level in value_at_risk.LEVELS.items():
        excess = outcomes - SIZE * stats.norm.ppf(level)
        loss = 1e4 * np.maximum(level * excess, (level - 1) * excess).mean()
        assert table.loc[f"{name}, quantile loss (bp)", ["value", "baseline"]].tolist() == pytest.approx(
            [loss] * 2, 0.05
        )
        assert table["value"][f"{name}, breaches"] == (excess < 0).sum()
        ratio = stats.binom.pmf((excess < 0).sum(), 50, [(excess < 0).mean(), level])
        p_value = stats.chi2.sf(2 * np.log(ratio[0] / ratio[1]), 1)
        assert table["value"][f"{name}, Kupiec's p-value"] == pytest.approx(p_value)


def test_value_at_risk_after_a_half_day_covers_the_night_and_the_next_day_for_the_symbols_held():
    model, market = fitted("gbm"), without(small_market(), np.r_[-190:-130])
    real = daily_returns(market)[-1:].copy()
    real.iloc[0, 0] = np.nan
    paths = model.sample(100, steps=190, history=market[:-130])
    want = np.quantile((paths.prices[:, -1] / paths.prices[:, 59] - 1)[:, 1:].mean(1), LEVELS, method="weibull")
    np.testing.assert_allclose(value_at_risk._model_quantiles(model, market, real, 100, 0)[:, 0], want, rtol=1e-3)


def test_filtered_simulation_finds_the_quantiles_of_a_garch_process():
    sizes, shocks = np.ones(20_000), np.random.default_rng(0).standard_normal(20_000)
    for day in range(1, len(sizes)):
        sizes[day] = np.sqrt(0.02 + (0.1 * shocks[day - 1] ** 2 + 0.88) * sizes[day - 1] ** 2)
    found = value_at_risk.filtered_quantiles(*np.split(SIZE * sizes * shocks, [19_500]))
    np.testing.assert_allclose(found, SIZE * sizes[-500:] * stats.norm.ppf(LEVELS)[:, None], rtol=0.06)


def test_filtered_simulation_of_a_short_past_is_an_exponentially_weighted_average():
    x = np.random.default_rng(0).normal(0, SIZE, 60)
    sizes = np.sqrt(pd.Series(np.r_[np.mean(x[:50] ** 2), x[:-1] ** 2]).ewm(alpha=0.06, adjust=False).mean().to_numpy())
    np.testing.assert_allclose(value_at_risk.filtered_quantiles(x[:50], x[50:])[0], (x / sizes)[:50].min() * sizes[50:])
    assert np.isnan(value_at_risk.filtered_quantiles(x[:10], x[10:])).all()


def test_the_horizons_of_a_kupiec_test_do_not_overlap():
    assert without_overlap(np.array([30, 135, 240, 420, 525, 630]), 150) == [0, 2, 3, 5]
    assert without_overlap(np.arange(0, 50, 5), 20) == [0, 4, 8]


def test_daily_facts_are_as_defined():
    rng = np.random.default_rng(0)
    x = SIZE * (rng.standard_t(4, (300, 3)) + rng.standard_normal((300, 1)))
    portfolio = 100 * x.mean(1)
    want = [
        16 * portfolio.std(ddof=1),
        np.median(stats.kurtosis(x, bias=False)),
        portfolio.min(),
        16 * max(portfolio[day : day + 20].std(ddof=1) for day in range(281)),
        (np.corrcoef(x.T).sum() - 3) / 6,
    ]
    np.testing.assert_allclose(facts_of(np.column_stack([x, np.full(300, np.nan)]), 256), want)


def test_a_generated_day_runs_from_close_to_close_after_a_history_that_ends_at_noon():
    model, history = fitted("gbm"), small_market()[:-60]
    closes = np.log(model.sample(100, steps=190, history=history).prices[:, [59, -1]])
    np.testing.assert_allclose(daily._generated(model, history, 1, 100, 0), np.diff(closes, axis=1), atol=1e-5)


def test_the_true_model_s_bands_hold_the_daily_facts():
    table = daily_facts(*random_walk()[:2])
    assert len(table) == 4 and table.eval("low < real < high and days == 3999").all()
    width = 2 * 1.96 * 100 * SIZE * np.sqrt(252 / (2 * 3999))
    assert table.eval("high - low")["yearly volatility (%)"] == pytest.approx(width, rel=0.2)
    worst = 100 * SIZE * stats.norm.ppf(1 - 0.5 ** (1 / 3999))
    assert table["median"]["worst day (%)"] == pytest.approx(worst, rel=0.04)


def test_har_forecasts_an_autoregression_as_well_as_the_truth_and_does_not_look_ahead():
    slots, starts = np.arange(6000) % 2, np.arange(4000, 6000)
    logs = lfilter([0.5], [1, -0.8], np.random.default_rng(0).standard_normal((6000, 3)), axis=0)
    values = np.exp(logs + slots[:, None] + [0, 2, 5])
    design = har.Design(slots, 4000, np.arange(50, 4000), starts, 1, 2)
    forecast = har.forecast(values, design, np.log)
    scores = [crps(forecast.draws(i), np.log(values[start])) for i, start in enumerate(starts)]
    assert np.mean(scores) == pytest.approx(0.5 / np.sqrt(np.pi), rel=0.03)
    values[5000:] *= 10
    changed = har.forecast(values, design, np.log)
    np.testing.assert_allclose(changed.draws(1000), forecast.draws(1000))
    assert (changed.centres[1001] > forecast.centres[1001] + 1).all()


def test_detection_is_at_chance_for_the_true_model_and_spots_a_false_one():
    model, train, _ = random_walk()
    honest = detection_score(model, train)
    assert abs(honest.area - 0.5) < 2 * honest.error < 0.08
    shocks = np.random.default_rng(1).normal(0, SIZE, (4000, 1))
    false = detection_score(model, priced(lfilter([0.8, -0.6], 1, shocks, axis=0), 0.0003))
    assert false.area > 0.85 and false.clues.index[0] == "return at lag 1"
    assert np.isnan(detection_score(model, train[:100]).area)


def test_the_area_is_mann_and_whitney_s_and_copied_windows_do_not_shrink_its_error():
    real, made = np.random.default_rng(0).standard_normal((2, 400)).round(1)
    days = np.arange(400)
    area = area_under_curve(real, made, days)
    assert area.value == pytest.approx(stats.mannwhitneyu(made, real).statistic / 400**2)
    assert area.error == pytest.approx(np.sqrt(1 / 6 / 400), rel=0.3)
    assert area_under_curve(*(np.repeat(x, 30) for x in (real, made, days))) == pytest.approx(area)


def test_errors_count_clusters_and_not_values():
    x, clusters = np.random.default_rng(0).standard_normal((10, 6)) + np.arange(10)[:, None], np.arange(60) // 6
    assert clustered_mean(x.ravel(), clusters) == pytest.approx((x.mean(), stats.sem(x.mean(1))))
    assert clustered_ratio(x.ravel(), np.full(60, 2.0), clusters) == pytest.approx(
        (x.mean() / 2, stats.sem(x.mean(1)) / 2)
    )
    assert Measured({}, [None] * 60, each=6).mean_of(x.ravel(), 1).error == pytest.approx(stats.sem(x.mean(1)))


def test_errors_of_overlapping_stretches_match_the_scatter_of_their_means():
    starts, x = np.arange(0, 120, 5), np.random.default_rng(0).standard_normal((1000, 175))
    means = np.stack([x[:, start : start + 60].mean(1) for start in starts], 1)
    values, errors = np.transpose([Measured({}, [None] * 24, starts=starts).mean_of(row, 60) for row in means])
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(values.std(), rel=0.08)


def test_twin_assets_count_once_in_the_random_walk_tests():
    x = np.random.default_rng(0).normal(0, SIZE, (3, 100, 1))
    one, twins = (random_walks.of_stretches(list(r), r[0], 100) for r in (x, x.repeat(2, 2)))
    np.testing.assert_allclose(twins["skew"], stats.skew(x[..., 0], 1))
    np.testing.assert_equal(one, twins)
