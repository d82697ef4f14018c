"""The CoMeTS-GAN paper's table of discriminative scores on Gaussian and Sines data, with its alpha = 0 ablation."""

import argparse

import numpy as np
import pandas as pd

import jaxsynth as js
from jaxsynth.evaluation.datasets import gaussian, sines
from jaxsynth.evaluation.timegan import discriminative_score, predictive_score

PAST, SCORED = 24, 10_000
# (phi, sigma), or None for Sines; then the paper's scores with and without the correlation head.
SETTINGS = {
    "phi 0.2, sigma 0.8": ((0.2, 0.8), 0.187, 0.211),
    "phi 0.5, sigma 0.8": ((0.5, 0.8), 0.183, 0.195),
    "phi 0.8, sigma 0.8": ((0.8, 0.8), 0.102, 0.137),
    "phi 0.8, sigma 0.2": ((0.8, 0.2), 0.180, 0.187),
    "phi 0.8, sigma 0.5": ((0.8, 0.5), 0.164, 0.206),
    "sines": (None, 0.013, np.nan),
}
MODELS = {"comets-sv": ("comets-sv", {}), "comets": ("comets", {}), "alpha0": ("comets", {"alpha": 0.0})}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settings", nargs="+", default=list(SETTINGS), choices=list(SETTINGS))
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--steps", type=int, default=500, help="training steps of each model")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--predictive", action="store_true", help="give the predictive score too")
    args = parser.parse_args()

    rows = {}
    for setting in args.settings:
        shape, *published = SETTINGS[setting]
        # Training, the pasts to continue, the real futures and the control all have seeds of their own.
        train, pasts, real, control = (
            gaussian(SCORED, *shape, seed=seed) if shape else sines(SCORED, seed=seed) for seed in range(4)
        )
        futures = {"real": control[:, PAST:]}
        for label in args.models:
            name, options = MODELS[label]
            model = js.fit(js.Market.from_values(train), name, steps=args.steps, batch_size=args.batch_size, **options)
            futures[label] = model.sample(1, steps=PAST, history=js.Market.from_values(pasts[:, :PAST])).prices
        row = dict(zip(("paper", "paper, alpha0"), (f"{x:.3f}" for x in published), strict=True))
        for label, future in futures.items():
            scores = discriminative_score(real[:, PAST:], future)
            row[label] = f"{scores.mean():.3f} ± {scores.std():.3f}"
            if args.predictive:
                row[f"{label}, predictive"] = f"{predictive_score(real[:, PAST:], future).mean():.3f}"
        rows[setting] = row
        print(setting, row, flush=True)
    print(pd.DataFrame(rows).T.to_string())


if __name__ == "__main__":
    main()
