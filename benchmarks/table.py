"""Run suites one after another, print a side-by-side table, and write it as JSON."""

import argparse
import os
from pathlib import Path

from benchmarks import report
from benchmarks.errors import Skipped, WrongInstall


def main(arguments: list[str], epilog: str) -> int:
    # PyTorch shares the GPU, and compile times must be real ones. JAX reads both settings when it starts.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")
    from benchmarks.setup import describe_device, refuse_unused_gpu
    from benchmarks.suites import SUITES

    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=epilog)
    parser.add_argument("suites", nargs="*", default=["sampling"], help=f"any of {', '.join(SUITES)}; or all")
    parser.add_argument("--models", nargs="+", default=["comets-sv", "comets"])
    parser.add_argument("--assets", nargs="+", type=int, default=[4, 30, 500], help="for scale")
    parser.add_argument("--budget", type=float, default=5, help="about the most seconds for a case of scale")
    parser.add_argument("--batches", nargs="+", type=int, help="PyTorch's batch sizes")
    parser.add_argument("--all-layouts", action="store_true", help="compile PyTorch's slower layouts too")
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"))
    parser.add_argument("--chart", type=Path, help="draw the sampling suite as a PNG")
    args = parser.parse_args(arguments)
    suites = list(SUITES) if args.suites == ["all"] else args.suites
    if unknown := set(suites) - set(SUITES):
        parser.error(f"unknown suite: {', '.join(unknown)}")
    try:
        refuse_unused_gpu()
    except WrongInstall as problem:
        parser.exit(1, f"{problem}\n")

    rows: list[report.Row] = []
    results = {"device": describe_device(), "versions": report.versions(), "rows": rows}
    print(results["device"], results["versions"])
    print(f"{'model':22}{'library':16}{'setting':48}{'batch':>10}{'rate':>14}{'':11}{'compile':>8}")
    line = "{model:22}{library:16}{setting:48}{batch:10,}{rate:14,.2f} {unit:10}{compile_s:7.1f}s"
    for suite in suites:
        try:
            for row in SUITES[suite](args):
                print(line.format(**row), flush=True)
                rows.append({"suite": suite, **row})
                report.write_json(results, args.json)
        except Skipped as reason:
            print(f"The rest of {suite} is skipped. {reason}")
    for ratio in report.ratios(rows):
        print(ratio)
    if args.chart:
        from benchmarks import chart

        chart.draw(results, args.chart)
    return 0
