"""The published model on four stocks, trained for as long as you like. Run it again with more steps to go on."""

import argparse

from data import periods

import jaxsynth as js


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000, help="the default is the paper's")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--usual-ratio", action="store_true", help="five critic updates to one of the generator")
    parser.add_argument("--checkpoint", default="comets-four.checkpoint")
    args = parser.parse_args()
    train, test = periods("djia_1min_2018", symbols=["KO", "PEP", "XOM", "CVX"])
    options = {"steps": args.steps, "batch_size": args.batch_size}
    options |= {"critic_updates": 5, "generator_updates": 1} if args.usual_ratio else {}
    model = js.fit(train, "comets", checkpoint=args.checkpoint, resume=True, **options)
    print(model.log.iloc[:: max(len(model.log) // 15, 1)].round(3).to_string())
    print("kept:", model.log.loc[[model.log["validation"].idxmin()]].round(3).to_string(), sep="\n")
    print(js.evaluate(model, test, train=train))


if __name__ == "__main__":
    main()
