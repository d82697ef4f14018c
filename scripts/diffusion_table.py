"""The CoMeTS-GAN paper's Table 4 and Figure 15: price correlations of diffusion windows, with and without guidance."""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from data import kept, periods
from matplotlib.figure import Figure

import jaxsynth as js
from jaxsynth.market.bars import to_bars
from jaxsynth.stats.series import wasserstein
from jaxsynth.stats.windows import autocorrelations, price_correlations, tails

SYMBOLS = ["AMD", "NVDA", "HAL", "OXY"]
PAIRS = ["-".join(pair) for pair in itertools.combinations(SYMBOLS, 2)]
WINDOW, COUNTERFACTUAL = 150, -0.3
DIFFUSIONS = {"default": {}, "briefly trained": {"steps": 400, "whiten": False}}


def real_windows(train):
    """Two windows from each full day, which neither overlap nor hold an overnight move, and their first times."""
    bars = to_bars(train)
    starts = np.flatnonzero(np.isin(bars.slots, (45, 225)) & (bars.days > 0))
    windows = bars.returns[starts[:, None] + np.arange(WINDOW)]
    whole = (np.isfinite(windows).mean((1, 2)) > 0.95) & np.isin(starts, bars.rows) & np.isin(starts - 1, bars.rows)
    return windows[whole], train.times[np.searchsorted(bars.rows, starts[whole])]


def row(windows, real):
    distances = wasserstein(price_correlations(windows), price_correlations(real))
    memory = autocorrelations(windows)[:, 0]
    facts = {"tails": tails(windows), "lag 1": memory[0], "lag 1 of sizes": memory[1]}
    return {**dict(zip(PAIRS, distances, strict=True)), "mean": distances.mean(), **facts}


def draw(samples, real, path):
    figure = Figure(figsize=(13, 1.7 * len(samples)), layout="constrained")
    panels, bins = figure.subplots(len(samples), len(PAIRS), sharex=True, sharey="col"), np.linspace(-1, 1, 21)
    for line, (name, windows) in zip(panels, samples.items(), strict=True):
        for panel, made, wanted in zip(line, price_correlations(windows).T, price_correlations(real).T, strict=True):
            panel.hist(wanted, bins, density=True, color="#c9ced4", label="real")
            panel.hist(made, bins, density=True, histtype="step", color="#2a6fbb", linewidth=1.5, label="generated")
            panel.set_yticks([])
        line[0].set_ylabel(name.replace(", ", ",\n"))
    for panel, pair in zip(panels[0], PAIRS, strict=True):
        panel.set_title(pair)
    panels[0, 0].legend(frameon=False)
    figure.supxlabel(f"Correlation of prices within {WINDOW} minutes")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=3, help="windows from each history")
    parser.add_argument("--figure", type=Path, default=Path("guidance.png"))
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the fitted models, and find them again")
    args = parser.parse_args()
    train = periods("largecap_1min_2019_2020", symbols=SYMBOLS)[0]
    real, origins = real_windows(train)
    print(f"{len(real)} real windows, and {args.each * len(real)} of each model")
    gan = kept(args.keep, "four-comets-sv", lambda: js.fit(train))

    # Two independent resamples differ as a perfect model's windows would from the real ones, at this many of each.
    rng = np.random.default_rng(0)
    floor = [row(*(real[rng.integers(len(real), size=n * len(real))] for n in (args.each, 1))) for _ in range(20)]
    rows, samples = {"real, resampled": pd.DataFrame(floor).mean()}, {}
    for name, options in DIFFUSIONS.items():
        plain = kept(args.keep, f"four-difftime-{name}", lambda o=options: js.fit(train, "difftime", **o))
        models = {"unguided": plain, "guided": plain.guided(gan, train=train)}
        models["counterfactual"] = plain.guided(gan, train=train, weight=COUNTERFACTUAL)
        if options:
            models["noisy form"] = plain.guided(gan, train=train, mode="noisy")
            models["critic as trained"] = plain.guided(gan, train=train, tune=False)
        for kind, model in models.items():
            windows = model.sample(args.each, steps=WINDOW, history=train, origins=origins).returns
            rows[f"{name}, {kind}"] = {"weight": model.guidance.weight if model.guidance else 0, **row(windows, real)}
            if kind in ("unguided", "guided", "counterfactual"):
                samples[f"{name}, {kind}"] = windows
            print(name, kind, pd.Series(rows[f"{name}, {kind}"]).round(3).to_dict(), flush=True)
    print(pd.DataFrame({name: pd.Series(x) for name, x in rows.items()}).T.round(3).to_string(na_rep=""))
    draw(samples, real, args.figure)


if __name__ == "__main__":
    main()
