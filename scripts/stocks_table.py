"""DiffTime's discriminative score on TimeGAN's Stocks, beside the published ones."""

import argparse

import numpy as np
import pandas as pd
from data import file

import jaxsynth as js
from jaxsynth.evaluation.timegan import discriminative_score

LENGTH = 24
PUBLISHED = {"DiffTime": "0.097 ± 0.016", "Diffusion-TS": "0.067", "TimeGAN": "0.102 ± 0.021"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6000)
    args = parser.parse_args()
    # As in TimeGAN's loader: reversed in time, scaled to [0, 1], and cut into every window. None is held out.
    table = pd.read_csv(file("timegan_stocks.csv")).to_numpy()[::-1]
    table = (table - table.min(0)) / (np.ptp(table, axis=0) + 1e-7)
    real = np.stack([table[start : start + LENGTH] for start in range(len(table) - LENGTH)])
    real = np.random.default_rng(0).permutation(real)
    model = js.fit(js.Market.from_values(real), "difftime", conditional=False, steps=args.steps)
    made, half = model.windows(len(real)).prices, len(real) // 2
    for name, pair in (("real data", (real[:half], real[half:])), ("difftime", (real, made))):
        for units in (None, 32):
            scores = discriminative_score(*pair, units=units)
            print(f"{name}, {units or 3} units: {scores.mean():.3f} ± {scores.std():.3f}", flush=True)
    print("Published, with 3 units:", PUBLISHED)


if __name__ == "__main__":
    main()
