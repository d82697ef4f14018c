"""The scorecard of a model's fastest backend on this device, beside that of float32, with the same noise."""

import argparse

import numpy as np
from data import periods

import jaxsynth as js


class Exact(js.Model):
    def stream(self, paths, **options):
        return super().stream(paths, **options, precision="float32")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["comets-sv", "comets"])
    parser.add_argument("--steps", type=int, help="training steps")
    parser.add_argument("--batch-size", type=int)
    args = parser.parse_args()
    train, test = periods("largecap_1min_2019_2020")
    options = {name: value for name in ("steps", "batch_size") if (value := getattr(args, name))}
    for name in args.models:
        fast = js.fit(train, name, **options)
        crash = {"steps": 3900, "history": train, "origins": ["2020-03-09", "2020-03-16 10:00", "2020-03-23"]}
        got, want = (fast.sample(32, precision=precision, **crash).returns for precision in ("auto", "float32"))
        error = np.linalg.norm(got - want) / np.linalg.norm(want)
        print(f"{name}, {fast.backend()}: from March 2020, returns differ by {error:.2%}")
        exact = Exact(*fast.parts())
        table = js.evaluate({"fastest": fast, "float32": exact}, test, train=train).to_pandas()
        print(table[["fastest", "float32"]].round(4).to_string())


if __name__ == "__main__":
    main()
