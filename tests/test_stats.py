"""The public statistics against arch, SciPy, pandas and patterns drawn by rule."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from arch.unitroot import VarianceRatio

import jaxsynth as js
from jaxsynth import stats

RETURNS = np.random.default_rng(0).standard_t(4, (2, 3, 400)).round(1)


@pytest.mark.parametrize("lags", [2, 5, 16])
@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("debiased", [False, True])
def test_the_variance_ratio_is_arch_s(lags, robust, debiased):
    got = stats.variance_ratio(RETURNS.cumsum(-1), lags, robust, debiased)
    want = VarianceRatio(RETURNS[1, 2].cumsum(), lags, robust=robust, debiased=debiased)
    assert [x[1, 2] for x in got] == pytest.approx([want.vr, want.stat, want.pvalue], rel=1e-9)


def test_kolmogorov_smirnov_is_scipy_s_even_with_ties():
    real = np.random.default_rng(1).standard_normal(3000).round(1)
    got, want = stats.ks_test(RETURNS, real), scipy.stats.ks_2samp(RETURNS, real, axis=-1, method="asymp")
    np.testing.assert_allclose(got.distance, want.statistic, atol=1e-12)
    np.testing.assert_allclose(got.p_value, want.pvalue, atol=0.02)


def test_moments_and_autocorrelations():
    want = RETURNS.mean(-1), RETURNS.std(-1), scipy.stats.skew(RETURNS, -1), scipy.stats.kurtosis(RETURNS, -1)
    np.testing.assert_allclose(stats.moments(RETURNS), want)
    assert stats.autocorrelation_bands(RETURNS, 3).paths[0, 1, 2] == pytest.approx(
        pd.Series(RETURNS[0, 1]).autocorr(3), abs=0.003
    )
    bands = stats.autocorrelation_bands(np.random.default_rng(0).standard_normal((2000, 400)))
    np.testing.assert_allclose(bands.high - bands.low, 2 * 1.96 / 20, rtol=0.12)


@pytest.mark.parametrize(
    ("corners", "pattern"),
    [
        ([100, 110, 92, 106, 97, 101, 100], "triangles"),
        ([100, 90, 108, 94, 103, 99, 100], "triangles"),
        ([100, 103, 98, 107, 102, 111, 108], "channels"),
        ([100, 105, 95, 105, 95, 105, 100], "rectangles"),
        ([100, 101, 99, 106, 90, 120, 100], None),
    ],
)
def test_a_drawn_pattern_is_counted_once(corners, pattern):
    prices = np.interp(np.arange(50), [0, 12, 18, 24, 30, 36, 49], corners)
    counts = {name: rate * 50 / 1000 for name, rate in stats.chart_patterns([prices, prices]).items()}
    want = {name: [float(name == pattern or (name, pattern) == ("channels", "rectangles"))] * 2 for name in counts}
    assert {name: list(x.round(6)) for name, x in counts.items()} == want


def test_missing_values_are_refused():
    with pytest.raises(js.JaxsynthError, match="missing"):
        stats.variance_ratio([0, 1, np.nan, 2, 3])
