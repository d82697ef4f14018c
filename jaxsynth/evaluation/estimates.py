"""Means and their standard errors, for values that are not independent of their neighbours in time."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxsynth.stats.series import mean

_MOST_BLOCKS = 20


class Estimate(NamedTuple):
    value: float
    error: float = np.nan


def blocks(days: Int[np.ndarray, " value"], least: int = 1) -> Int[np.ndarray, " value"]:
    """Number up to 20 runs of whole days, each at least `least` days long. Neighbouring days share their weather."""
    span = np.ptp(days) + 1
    return (days - days.min()) * np.clip(span // least, 1, _MOST_BLOCKS) // span


def clustered_mean(values: Float[np.ndarray, " value"], clusters: Int[np.ndarray, " value"]) -> Estimate:
    """The mean of what was observed. Its error takes the clusters as independent, and not the values within one."""
    seen, centre = np.isfinite(values), float(mean(values))
    totals = np.bincount(np.unique(clusters[seen], return_inverse=True)[1], values[seen] - centre)
    if len(totals) < 2:
        return Estimate(centre)
    return Estimate(centre, float(np.sqrt(totals @ totals * len(totals) / (len(totals) - 1)) / seen.sum()))


def clustered_ratio(
    values: Float[np.ndarray, " value"], others: Float[np.ndarray, " value"], clusters: Int[np.ndarray, " value"]
) -> Estimate:
    """One mean over another, for values that come in pairs. The error is by the delta method."""
    if not (scale := float(mean(others))) > 0:
        return Estimate(np.nan)
    ratio = float(mean(values)) / scale
    return Estimate(ratio, clustered_mean((values - ratio * others) / scale, clusters).error)


def independent_stretches(starts: Int[np.ndarray, " stretch"], length: int) -> float:
    """How many separate stretches would say as much as these, which are correlated by the share that they overlap."""
    return float(1 / np.maximum(1 - np.abs(starts - starts[:, None]) / length, 0).mean())


def comparison(own: dict[str, Estimate], baseline: dict[str, Estimate]) -> pd.DataFrame:
    """A row for each of a model's measures, beside a baseline's."""
    rows = [(*estimate, *baseline.get(measure, Estimate(np.nan))) for measure, estimate in own.items()]
    return pd.DataFrame(rows, list(own), ["value", "error", "baseline", "baseline error"], dtype=float)
