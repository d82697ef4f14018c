"""The CoMeTS-GAN paper's Figures 12 and 13 on DJIA minutes, and how closely scenarios are met."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from data import kept, periods
from matplotlib.figure import Figure

import jaxsynth as js
from jaxsynth.market.bars import to_bars
from jaxsynth.stats.correlation import pairwise
from jaxsynth.stats.windows import price_correlations

START, LENGTH, STEPS = 150, 150, 750
INTENSITIES = np.linspace(0, 0.8, 9)


def scenarios(model, train):
    index = model.symbols.index
    usual = model.sample(1000, days=1)
    shocked = model.sample(1000, days=1, scenario=js.Shock("CVX", -0.03, start=60, steps=30))
    moved = (shocked.returns - usual.returns).sum(1).mean(0)
    covariance = pd.DataFrame(to_bars(train).returns, columns=model.symbols).cov()["CVX"]
    for name in ("CVX", "XOM", "KO"):
        beta = covariance[name] / covariance["CVX"]
        print(f"CVX falls 3%: {name} moves {moved[index(name)]:.2%}; by its real beta, {-0.03 * beta:.2%}")
    for days in (1, 10):
        for value in (-0.9, -0.5, 0.0, 0.9):
            paths = model.sample(1000 // days, days=days, scenario=js.Correlation("KO", "PEP", value))
            pair = paths.returns[..., [index("KO"), index("PEP")]]
            pooled, each = pairwise(pair.reshape(-1, 2))[0, 1], pairwise(pair)[:, 0, 1].mean()
            print(f"KO and PEP at {value} over {days} days: {pooled:.3f} pooled, {each:.3f} for the mean path")


def figures(model, train, path):
    """As in the paper, each of KO's returns in one window gains a multiple of their standard deviation."""
    pair = [model.symbols.index(name) for name in ("KO", "PEP")]
    usual = model.sample(500, steps=STEPS)
    spread = usual.returns[:, START : START + LENGTH, pair[0]].std()

    def perturbed(intensity):
        shock = js.Shock("KO", float(intensity * spread * LENGTH), start=START, steps=LENGTH)
        return model.sample(500, steps=STEPS, scenario=shock)

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    panels, example = figure.subplot_mosaic([["KO", "sweep"], ["PEP", "sweep"]]), perturbed(0.4)
    for name, column in zip(("KO", "PEP"), pair, strict=True):
        panels[name].axvspan(START, START + LENGTH, color="#f6e3dc")
        panels[name].plot(usual.prices[0, :, column], color="#7b838c", label="left alone")
        panels[name].plot(example.prices[0, :, column], color="#2a6fbb", label="KO perturbed by 0.4")
        panels[name].set(ylabel=name)
    panels["KO"].legend(frameon=False)
    panels["PEP"].set(xlabel="Minutes")

    def together(ko, pep):
        return price_correlations(np.stack([ko.returns[..., pair[0]], pep.returns[..., pair[1]]], -1)).mean()

    real = to_bars(train).returns[:, pair]
    real = price_correlations(real[: len(real) // STEPS * STEPS].reshape(-1, STEPS, 2)).mean()
    curves = {
        intensity: {
            "real": real,
            "generated": together(usual, usual),
            "perturbed KO, PEP left alone": together(paths, usual),
            "perturbed KO, PEP responding": together(paths, paths),
        }
        for intensity, paths in zip(INTENSITIES, map(perturbed, INTENSITIES), strict=True)
    }
    table = pd.DataFrame(curves).T
    table.plot(ax=panels["sweep"], xlabel="Intensity", ylabel="Correlation of KO's and PEP's prices")
    figure.suptitle(model.name)
    figure.savefig(path, dpi=110)
    print(table.round(2).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="comets-sv")
    parser.add_argument("--figure", type=Path, default=Path("reactivity.png"))
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the fitted model, and find it again")
    args = parser.parse_args()
    train = periods("djia_1min_2018")[0]
    model = kept(args.keep, f"djia-{args.model}", lambda: js.fit(train, args.model))
    scenarios(model, train)
    figures(model, train, args.figure)


if __name__ == "__main__":
    main()
