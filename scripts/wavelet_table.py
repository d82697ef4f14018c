"""The wavelet GAN's forecasts beside simple ones: on Bitcoin minutes, and on white noise, where any skill is a leak."""

import argparse
import time
from pathlib import Path

from data import kept, periods

import jaxsynth as js
from jaxsynth.evaluation.datasets import stress
from jaxsynth.evaluation.extrapolation import forecast_table

DATA = {"bitcoin": lambda: periods("btcusdt_1min_2022"), "stress": lambda: stress().split(0.8)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=list(DATA), help=" or ".join(DATA))
    parser.add_argument("--losses", default="scored", choices=("scored", "published"))
    parser.add_argument("--steps", type=int, help="the default is the model's")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the fitted models, and find them again")
    args = parser.parse_args()
    options = {"losses": args.losses} | ({"steps": args.steps} if args.steps else {})
    for name in args.data:
        (train, test), start = DATA[name](), time.perf_counter()
        model = kept(args.keep, f"{name}-{args.losses}", lambda train=train: js.fit(train, "wavelet-gan", **options))
        print(f"{name}: {time.perf_counter() - start:.0f} s to fit")
        print(forecast_table(model, test, train=train).round(3).to_string(na_rep=""), flush=True)


if __name__ == "__main__":
    main()
