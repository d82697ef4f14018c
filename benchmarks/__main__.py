"""Print a side-by-side table for the device that is present, and write it as JSON."""

import argparse
import contextlib
import json
import os
from importlib import metadata
from pathlib import Path

# PyTorch shares the GPU, and compile times must be real ones.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")

from benchmarks import chart
from benchmarks.suites import SUITES
from jaxsynth import hardware


def versions():
    found = {}
    for package in ("jaxsynth", "jax", "flax", "torch", "arch"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=["sampling"], help=f"any of {', '.join(SUITES)}; or all")
    parser.add_argument("--models", nargs="+", default=["comets-sv", "comets"])
    parser.add_argument("--assets", nargs="+", type=int, default=[4, 30, 500], help="for scale")
    parser.add_argument("--budget", type=float, default=5, help="about the most seconds for a case of scale")
    parser.add_argument("--batches", nargs="+", type=int, help="PyTorch's batch sizes")
    parser.add_argument("--all-layouts", action="store_true", help="compile PyTorch's slower layouts too")
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"))
    parser.add_argument("--chart", type=Path, help="draw the sampling suite as a PNG")
    args = parser.parse_args()
    suites = list(SUITES) if args.suites == ["all"] else args.suites
    if unknown := set(suites) - set(SUITES):
        parser.error(f"unknown suite: {', '.join(unknown)}")

    results = {"device": hardware.describe(), "versions": versions(), "rows": []}
    print(results["device"], results["versions"])
    print(f"{'model':22}{'library':16}{'setting':38}{'batch':>10}{'rate':>14}{'':11}{'compile':>8}")
    for suite in suites:
        for row in SUITES[suite](args):
            print(
                "{model:22}{library:16}{setting:38}{batch:10,}{rate:14,.2f} {unit:10}{compile_s:7.1f}s".format(**row),
                flush=True,
            )
            results["rows"].append({"suite": suite, **row})
            args.json.write_text(json.dumps(results, indent=1))
    for name in dict.fromkeys(row["model"] for row in results["rows"]):
        ours, peers = chart.best_rows(results["rows"], name)
        for row in (row for row in ours if row.get("default")):
            for peer in peers:
                ratio = row["rate"] / peer["rate"]
                print(f"{name} ({row['setting']}): {ratio:.2f} x {peer['library']}, {peer['setting']}")
    if args.chart:
        chart.draw(results, args.chart)


main()
