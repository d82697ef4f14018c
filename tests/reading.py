"""Made-up tables for the tests of reading."""

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js

DAYS = pd.bdate_range("2023-01-02", periods=60)
SERIALS = (DAYS - pd.Timestamp("1899-12-30")).days
"""The days as a spreadsheet counts them."""


def walk(seed, level=50.0, length=60, step=0.01):
    return (level * np.exp(np.random.default_rng(seed).normal(0, step, length).cumsum())).round(2)


def counts(seed, length=60):
    return np.random.default_rng(seed).lognormal(12, 0.5, length).round().astype(int)


def securities(seed, levels, **labels):
    """A long table without symbols, and each security's prices. Each label has a value for each security."""
    prices = [walk([seed, index], level) for index, level in enumerate(levels)]
    tables = [
        pd.DataFrame({"date": DAYS} | {name: values[index] for name, values in labels.items()}).assign(
            close=close, volume=counts([seed, index]), trades=counts([seed, index, 1]) % 7
        )
        for index, close in enumerate(prices)
    ]
    return pd.concat(tables, ignore_index=True), prices


@pytest.fixture(params=["frame", "csv"])
def read(request, tmp_path):
    """Reads a table as it is, or from a CSV file of it. Either way a lone series is called "asset"."""

    def saved(table, **options):
        table.to_csv(tmp_path / "asset.csv", index=False)
        return js.read(tmp_path / "asset.csv", **options)

    return js.read if request.param == "frame" else saved
