"""The scorecard's statistics against SciPy and pandas, and its power to catch each kind of fake."""

import json
from dataclasses import replace
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxsynth as js
from jaxsynth.evaluation.datasets import gaussian, sines
from jaxsynth.evaluation.forecasts import Outcomes, score_origin
from jaxsynth.evaluation.scores import REAL
from jaxsynth.evaluation.timegan import discriminative_score, predictive_score
from jaxsynth.evaluation.value_at_risk import backtest_var, kupiec
from jaxsynth.stats import series
from jaxsynth.stats.correlation import pairwise
from tests.conftest import fitted

DAYS, BARS, ASSETS = 90, 130, 4


@pytest.mark.parametrize("seed", range(3))
def test_statistics_skip_missing_values_as_their_references_do(seed):
    rng = np.random.default_rng(seed)
    full = rng.standard_t(5, (400, 3)) + rng.standard_normal((400, 1)).cumsum(0) / 5
    x = np.where(rng.random(full.shape) < 0.1, np.nan, full)
    np.testing.assert_allclose(series.quantiles(x, [0, 0.3, 0.999]), np.nanquantile(x, [0, 0.3, 0.999], 0))
    np.testing.assert_allclose(pairwise(x), pd.DataFrame(x).corr())
    np.testing.assert_allclose(series.rolling_sum(x, 5), pd.DataFrame(x).rolling(5).sum()[4:])
    np.testing.assert_allclose(
        series.autocorrelation(x, [2])[0], pd.DataFrame(x).apply(pd.Series.autocorr, lag=2), atol=0.03
    )
    a, b = full[:200, :1], full[200:300, 1:2]
    assert series.wasserstein(a, b)[0] == pytest.approx(stats.wasserstein_distance(a[:, 0], b[:, 0]))


def test_crps_and_coverage_of_a_perfect_forecast():
    draws, outcome = np.split(np.random.default_rng(0).standard_normal((49, 40_000)), [48])
    scores = score_origin(Outcomes(draws, None, draws / 100), Outcomes(outcome[0], None, outcome[0] / 100))
    assert scores["CRPS, volatility"] == pytest.approx(1 / np.sqrt(np.pi), rel=0.01)
    assert scores["coverage, volatility"] == pytest.approx(0.9, abs=0.006)
    assert kupiec(5, 100, 0.05) == pytest.approx(1) and kupiec(10, 100, 0.05) == pytest.approx(0.042, abs=1e-3)


@cache
def card_of_fakes():
    """Each fake spoils one property of paths that are otherwise as good as real."""
    whole, rng = js.simulated_market(ASSETS, days=25 * DAYS, bars_per_day=BARS), np.random.default_rng(0)
    train, test = whole[: DAYS * BARS], whole[DAYS * BARS : (DAYS + 10) * BARS]
    moves, volumes = np.log(whole.prices).diff().fillna(0).to_numpy(), whole.volumes.to_numpy()

    def stretches(x, starts):
        return np.stack([x[day * BARS : (day + 24) * BARS] for day in starts])

    r, v = (stretches(x, range(200, 1400, 24)) for x in (moves, volumes))
    inside = np.flatnonzero(np.arange(24 * BARS) % BARS)
    order = np.arange(24 * BARS)
    order[inside] = rng.permutation(inside)
    normal = rng.multivariate_normal(np.zeros(ASSETS), np.cov(r[:, inside].reshape(-1, ASSETS).T), r.shape[:2])
    fakes = {
        "honest": (r, v),
        "shuffled time": (r[:, order], v[:, order]),
        "independent assets": [np.stack([np.roll(x[..., i], i, 0) for i in range(ASSETS)], -1) for x in (r, v)],
        "gaussian": (normal, v),
        "flat volume": (r, v.mean((0, 1)) * rng.uniform(0.99, 1.01, v.shape)),
        "copied": (1.1 * stretches(moves, range(1, 66, 3)), stretches(volumes, range(1, 66, 3))),
    }
    paths = {
        name: js.Paths.from_arrays(np.exp(r.cumsum(1)), v, start_prices=np.ones(ASSETS))
        for name, (r, v) in fakes.items()
    }
    card = js.evaluate(paths, test, train=train, paths=24, thorough=False, progress=False)
    with patch("jaxsynth.evaluation.random_walks.of_stretches", return_value={}):  # Slow, and not looked at here.
        card.to_pandas()
    return card


@pytest.mark.parametrize(
    ("fake", "fails", "keeps"),
    [
        (
            "shuffled time",
            ["volatility clustering", "volume memory", "volatility U-shape", "volume U-shape"],
            ["tails", "return correlation"],
        ),
        (
            "independent assets",
            ["return correlation", "volatility correlation", "volume correlation", "price correlation"],
            ["tails", "volume memory"],
        ),
        ("gaussian", ["tails", "volatility clustering", "volume-volatility"], ["return correlation", "volume levels"]),
        (
            "flat volume",
            ["volume levels", "volume U-shape", "volume memory", "volume-volatility"],
            ["tails", "price correlation"],
        ),
    ],
)
def test_each_fake_fails_the_rows_it_should(fake, fails, keeps):
    table = card_of_fakes().to_pandas()
    ratios = table[fake] / table["honest"]
    assert (ratios[fails] > 3).all() and (ratios[keeps] < 2).all(), ratios
    assert ratios["facts ratio"] > 1.3


def test_only_copies_fail_the_copying_gate():
    card = card_of_fakes()
    passes = card.to_pandas().loc["passes"]
    assert set(passes.index[passes == 0]) == {"copied", "bootstrap"}
    assert card.verdict("copied")[0].startswith("copied fails")


@pytest.mark.slow
def test_comets_sv_beats_the_baselines_on_a_market_with_memory():
    later = js.simulated_market(4, days=60, bars_per_day=130)
    train, test = later.split(0.67)
    model = js.fit(train, steps=300, batch_size=32, progress=False)
    table = js.evaluate(model, test, train=train, paths=48, thorough=False, progress=False).to_pandas()
    table = table.drop(columns="HAR")
    assert table["comets-sv"]["facts ratio"] < 0.9 and table["comets-sv"]["passes"]
    assert table.loc["CRPS, volatility"].idxmin() == table.loc["CRPS, volume"].idxmin() == "comets-sv"
    assert 0.82 < table["comets-sv"]["coverage, volatility"] < 0.96


@cache
def card_with_a_peg():
    market = js.simulated_market(2, days=500, bars_per_day=1)
    names = ["<script>alert(1)</script>", r"$\oops$", "PEG"]
    prices, volumes = market.prices.assign(PEG=1.0), market.volumes.assign(PEG=100.0)
    market = js.Market.from_array(prices, volumes, symbols=names, times=market.times)
    train, test = replace(market, source="<b>.csv").split(0.8)
    with patch("jaxsynth.evaluation.evaluate.backtest_var", partial(backtest_var, paths=100)):
        return js.evaluate({"<i>mine": js.fit(train, "garch")}, test, train=train, paths=24, progress=False)


def test_the_report_stands_alone_and_keeps_text_as_text(tmp_path):
    card = card_with_a_peg()
    card.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert not any(text in page for text in ("<script", "<i>", "<b>", "http:", "https:"))
    assert "&lt;i&gt;mine is" in page and page.count("data:image/png") == 7
    assert all(f">{text}<" in page for text in ("HAR", "FHS", "worst day (%), low", "detection score"))
    rows = json.loads(card.to_json())["rows"]
    assert {"part": "facts", "measure": "facts ratio", "source": "garch", "value": 1.0, "error": 0.0} in rows


def test_every_model_gets_every_score_though_a_symbol_is_pegged():
    card = card_with_a_peg()
    table = card.to_pandas()
    assert {"forecasts", "value at risk", "daily", "detection"} < set(card.parts())
    assert np.isfinite(table[["<i>mine", "garch", "bootstrap"]]).all(axis=None)
    assert table["garch"]["days tested"] == 100 and table["FHS"]["99% VaR, breaches due"] == 1
    for what in ("volatility", "volume"):
        scores = table.loc[f"CRPS, {what}"]
        assert table["garch"][f"{what} CRPS over HAR's"] == pytest.approx(scores["garch"] / scores["HAR"])
        assert scores["HAR"] < 0.3
    assert table[REAL]["variance ratio"] == pytest.approx(1, abs=0.25)
    assert "Its one-day 99% VaR is breached on" in repr(card)


def test_a_model_is_not_scored_on_what_it_was_trained_on(market):
    train, test = market.split(0.5)
    with pytest.raises(js.DataError, match="has seen the test period"):
        js.evaluate(fitted("gbm"), test, train=train)


def test_the_benchmark_data_has_its_stated_moments():
    x = gaussian(20_000, 0.8, 0.5)
    np.testing.assert_allclose(x.var(0).mean(1), 1 / 9 + 8 / 9 * 0.8 ** (2 * np.arange(48)), rtol=0.04)
    assert np.corrcoef(x[:, -1, 0], x[:, -1, 1])[0, 1] == pytest.approx(0.5, abs=0.02)
    assert np.corrcoef(x[:, -1, 0], x[:, -3, 0])[0, 1] == pytest.approx(0.64, abs=0.02)
    assert 0.5 <= sines(1000, 24).min() < sines(1000, 24).max() <= 1


@pytest.mark.slow
def test_timegan_s_scores_tell_fakes_from_the_real_thing():
    real, same, other = (gaussian(2000, 0.5, sigma, length=12, seed=i) for i, sigma in enumerate((0.8, 0.8, 0.8)))
    options = {"steps": 1000, "repeats": 3, "units": 4}
    assert (
        discriminative_score(real, same, **options).mean()
        < 0.04
        < 0.25
        < discriminative_score(real, other + 0.5, **options).mean()
    )
    assert predictive_score(real, same, **options).mean() < 0.8 * predictive_score(real, other + 1, **options).mean()
