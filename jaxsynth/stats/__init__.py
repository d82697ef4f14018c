"""Statistics of arrays. The tests and counts named here take batches of paths, with time on the last axis."""

from jaxsynth.stats.hypotheses import autocorrelation_bands, ks_test, moments, variance_ratio
from jaxsynth.stats.patterns import chart_patterns

__all__ = ["autocorrelation_bands", "chart_patterns", "ks_test", "moments", "variance_ratio"]
