"""The scorecard of a model on real data, averaged over seeds, and how its volatility holds over a year."""

import argparse
import time
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
from data import TEST_STARTS, kept, periods

import jaxsynth as js
from jaxsynth.evaluation.daily import FACTS
from jaxsynth.evaluation.value_at_risk import LEVELS
from jaxsynth.market.bars import to_bars

HEADLINES = [
    "facts ratio",
    *(row for what in ("volatility", "volume") for row in (f"CRPS, {what}", f"{what} CRPS over HAR's")),
    "coverage, volatility",
    "coverage, return",
    "passes",
    *(f"{level}, {row}" for level in LEVELS for row in ("breaches", "Kupiec's p-value", "loss over FHS's")),
    *FACTS,
    "detection score",
]


def yearlong(model, train, paths):
    """The median absolute return in each fifth of 250-day paths, over that of real 50-day stretches."""
    bars = 50 * train.session.bars_per_day
    sizes = model.map(lambda path: jnp.abs(path.returns).reshape(5, -1).mean(1), paths, steps=5 * bars)
    real = (
        pd.DataFrame(np.abs(to_bars(train).returns))
        .mean(axis=1)
        .rolling(min(bars, len(train)), min_periods=bars // 2)
        .mean()
    )
    return f"median {np.round(np.median(sizes, 0) / real.median(), 2)}, highest {sizes.max() / real.median():.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=list(TEST_STARTS)[:2], help=", ".join(TEST_STARTS))
    parser.add_argument("--model", default="comets-sv")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--years", type=int, default=128, help="the number of 250-day paths")
    parser.add_argument("--develop", action="store_true", help="stay before the test period")
    parser.add_argument("--quick", action="store_true", help="skip one-day VaR, the daily facts and detection")
    parser.add_argument("--keep", type=Path, help="a folder for the models and the report")
    args = parser.parse_args()
    for name in args.data:
        train, test = periods(name, args.develop)
        models = {}
        for seed in range(args.seeds):
            start = time.perf_counter()
            fit = partial(js.fit, train, args.model, seed=seed, progress=False)
            model = models[f"seed {seed}"] = kept(args.keep, f"{name} {args.model} {seed}", fit)
            seconds = time.perf_counter() - start
            print(f"{name}, seed {seed}: {seconds:.0f} s; a year on: {yearlong(model, train, args.years)}", flush=True)
        card = js.evaluate(models, test, train=train, thorough=not args.quick, progress=False)
        table = card.to_pandas()
        print(table.loc[table.index.intersection(HEADLINES), list(models)].round(3).to_string())
        table.insert(0, args.model, table[list(models)].mean(axis=1))
        print(table.drop(columns=list(models)).round(3).to_string(na_rep=""), flush=True)
        if args.keep:
            card.save(args.keep / f"{name}.html")


if __name__ == "__main__":
    main()
