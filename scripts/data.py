"""The real data sets behind the published tables. `JAXSYNTH_DATA` names their folder."""

import os
import sys
from pathlib import Path

import jaxsynth as js

TEST_STARTS = {
    "djia_1min_2018": "2018-04-10",
    "largecap_1min_2019_2020": "2020-08-10",
    "djia_daily_2000_2024": "2020-01-02",
    "spy_daily_1993_2026": "2015-01-02",
    "btcusdt_1min_2022": "2022-10-01",
    "audusd_1min_2015_2022": "2021-01-01",
    "audusd_daily_2004_2023": "2019-01-01",
}


def file(name):
    if "JAXSYNTH_DATA" not in os.environ:
        sys.exit(f"Set JAXSYNTH_DATA to the folder that holds {name}.")
    return Path(os.environ["JAXSYNTH_DATA"], name)


def kept(folder, name, fit):
    """The model from an earlier run if the folder has it; else a new one, which is saved there."""
    if folder is None:
        return fit()
    path = folder / f"{name.replace(' ', '-')}.model"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        fit().save(path)
    return js.load(path)


def periods(name, develop=False, symbols=None):
    """Training and test data. For development, both come from before the test period."""
    market = js.read(file(f"{name}.parquet"), symbols=symbols, quiet=True)
    train, test = market.split(TEST_STARTS[name])
    return train.split(0.8) if develop else (train, test)
