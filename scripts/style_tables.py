"""The style-transfer paper's tables and figures, on AUDUSD. Paths are as long as the daily training period."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from arch import arch_model
from data import kept, periods
from matplotlib.figure import Figure

import jaxsynth as js
from jaxsynth import stats
from jaxsynth.evaluation import copying
from jaxsynth.evaluation.random_walks import HORIZONS, evidence
from jaxsynth.market.bars import to_bars

BURN_IN = 500


def observed(market):
    returns = to_bars(market).returns[:, 0]
    return returns[np.isfinite(returns)].astype(np.float64)


def baselines(real, paths, rng):
    def normals(steps=0):
        return rng.standard_normal((paths, len(real) + steps))

    mean, size = real.mean(), real.std()
    v = np.sqrt(max(0, np.log((stats.moments(real).kurtosis + 3) / 3) / 4))
    centre, omega, alpha, beta = arch_model(100 * real).fit(disp="off").params
    garch, variance = normals(BURN_IN).T.copy(), np.full(paths, (100 * size) ** 2)
    for moves in garch:
        moves *= np.sqrt(variance)
        variance = omega + alpha * moves**2 + beta * variance
    return {
        "corrupted history": real + 0.5 * size * normals(),
        "GBM": mean + size * normals(),
        "GBM, stochastic volatility": mean + size * np.exp(v * normals() - v**2) * normals(),
        "GARCH(1,1)": (centre + garch[BURN_IN:].T) / 100,
    }


def tables(sources, real):
    ratios, rows = {}, {}
    for name, returns in sources.items():
        log_prices = np.pad(returns, [(0, 0), (1, 0)]).cumsum(1, np.float64)
        tests = {q: stats.variance_ratio(log_prices, q) for q in HORIZONS}
        ratios[name] = {
            f"{what}, {q}": np.median(getattr(tests[q], what)) for what in ("ratio", "p_value") for q in tests
        }
        rows[name] = {measure: x.mean() for measure, x in evidence(returns, real).items()}
    rows = pd.DataFrame(rows).T
    parts = {
        "Robust variance-ratio tests: medians": pd.DataFrame(ratios).T.join(rows.filter(like="random walk")),
        "Distributions: means over paths": rows.loc[:, "KS distance":"excess kurtosis"],
        "Autocorrelation and chart patterns": rows.loc[:, "autocorrelation at lag 1":],
    }
    for title, table in parts.items():
        print(f"\n{title}\n{table.round(3).to_string()}", flush=True)


def draw(sources, real, path):
    figure = Figure(figsize=(13, 1.7 * len(sources)), layout="constrained")
    panels, bins = figure.subplots(len(sources), 4, sharex="col"), np.linspace(-0.05, 0.05, 61)
    lags, wanted = np.arange(1, 31), stats.autocorrelation_bands(real).mean
    for (prices, moves, density, memory), (name, returns) in zip(panels, sources.items(), strict=True):
        prices.plot(np.exp(returns[:4].cumsum(1)).T, linewidth=0.6)
        prices.set_ylabel(name.replace(", ", ",\n"))
        moves.plot(returns[0], color="#2a6fbb", linewidth=0.4)
        moves.set_ylim(-0.08, 0.08)
        density.hist(real, bins, density=True, log=True, color="#c9ced4")
        density.hist(returns[:200].ravel(), bins, density=True, histtype="step", color="#2a6fbb")
        bands = stats.autocorrelation_bands(returns[:1000])
        memory.fill_between(lags, bands.low, bands.high, color="#2a6fbb", alpha=0.3)
        memory.plot(lags, wanted, color="#7b838c", linewidth=0.8)
    titles = "Prices", "One path's returns", "Density, over the real one", "Autocorrelations"
    for panel, title in zip(panels[0], titles, strict=True):
        panel.set_title(title)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", type=int, default=10_000)
    parser.add_argument("--published", type=int, default=40, help="paths of the published preset, which is slow")
    parser.add_argument("--figure", type=Path, default=Path("style.png"))
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the fitted models, and find them again")
    args = parser.parse_args()
    daily, later = periods("audusd_daily_2004_2023")
    content, later_content = periods("audusd_1min_2015_2022")[0].split(later.times[0])
    real, minutes, start = observed(daily), observed(content), time.perf_counter()
    model = kept(args.keep, "style", lambda: js.fit(daily, "style-transfer", content=content))
    print(f"Fitting: {time.perf_counter() - start:.0f} s")
    start = time.perf_counter()
    made = model.sample(args.paths, steps=len(real)).returns[..., 0]
    print(f"{args.paths:,} paths of {len(real):,} days: {time.perf_counter() - start:.0f} s", flush=True)

    # High-frequency paths are put at the daily standard deviation, so that only their shape differs.
    fast = minutes[: len(minutes) // len(real) * len(real)].reshape(-1, len(real))
    encoded = model.autoencoded(args.paths, steps=len(real)).returns[..., 0]
    sources = {"history": real[None], "history, minutes": fast * real.std() / fast.std()}
    sources |= baselines(real, args.paths, np.random.default_rng(0))
    sources |= {"autoencoder alone": encoded * real.std() / encoded.std(), "style transfer": made}
    if args.published:
        options = {"content": content, "preset": "published"}
        published = kept(args.keep, "style-published", lambda: js.fit(daily, "style-transfer", **options))
        sources["style transfer, published"] = published.sample(args.published, steps=len(real)).returns[..., 0]
    tables(sources, real)
    draw(sources, real, args.figure)

    print("\nNear-copies, of which 2% more than unseen data's would fail")
    for name, seen, unseen in (("style", real, observed(later)), ("content", minutes, observed(later_content))):
        ours, theirs = copying.nearest_distances(seen[:, None], [made[:100, :, None], [unseen[:, None]]])
        print(f"{name}: {copying.near_copies(ours, theirs):.1%}; unseen data {copying.near_copies(theirs, theirs):.1%}")
    print("\nMean profit of betting against yesterday, in basis points a day")
    for name, returns in sources.items():
        print(f"{name}: {-1e4 * (np.sign(returns[:, :-1]) * returns[:, 1:]).mean():.2f}")


if __name__ == "__main__":
    main()
