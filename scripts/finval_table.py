"""Daily models under `finval`, an outside scorer: pip install finval."""

import argparse

import finval
import numpy as np
import pandas as pd
from data import periods

import jaxsynth as js

DAYS, PATHS, DRAWS = 60, 8, 200


def windows(market, history):
    """The origins of the back-to-back windows in which every stock trades, and their returns."""
    returns = np.log(history.prices).diff().loc[market.times].dropna()
    count = len(returns) // DAYS
    return returns.index[: count * DAYS : DAYS], returns.to_numpy()[: count * DAYS].reshape(count, DAYS, -1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--develop", action="store_true", help="stay before the test period")
    parser.add_argument("--seeds", type=int, default=3, help="sampling seeds")
    parser.add_argument("--details", action="store_true")
    args = parser.parse_args()
    train, test = periods("djia_daily_2000_2024", args.develop)
    history, rows = train.joined(test), {}
    for name in ("comets-sv", "garch", "bootstrap"):
        model = js.fit(train, name)
        for period, market in (("training", train), ("test", test)):
            origins, real = windows(market, history)
            scores = []
            for seed in range(args.seeds):
                options = {"history": history, "origins": origins, "seed": seed}
                paths = model.sample(PATHS, steps=DAYS, **options).returns
                first_days = model.sample(DRAWS, steps=1, **options).returns.reshape(len(origins), DRAWS, -1)
                report = finval.validate_full(
                    paths, real, forecast_samples=first_days, actuals=real[:, 0], n_independent=len(real)
                )
                details = {key: metric.value for key, metric in report.metrics.items()} if args.details else {}
                scores.append({"overall": report.overall_score, **report.per_lens, **details})
            rows[period, name] = pd.DataFrame(scores).mean()
    print(pd.DataFrame(rows).sort_index(axis=1).round(3).to_string())


if __name__ == "__main__":
    main()
