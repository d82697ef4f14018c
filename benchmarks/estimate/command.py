"""Estimate each model's speed on an H100 and an A100, from every program that one `map` call dispatches.

These are estimates from the compiler's output, and not measurements.
"""

import argparse
import json
import os
import sys
from pathlib import Path

# The models are fitted on the CPU, and a program taken from the cache would show no machine code.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

import jax

from benchmarks.errors import WrongInstall
from benchmarks.estimate.cards import CARDS, absent_device
from benchmarks.estimate.costs import estimate
from benchmarks.setup import model

MODELS = (
    "comets-sv",
    "comets",
    "garch",
    "bootstrap",
    "gbm",
    "difftime",
    "difftime-guided",
    "style-transfer",
    "wavelet-gan",
)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks estimate", description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("estimate.json"))
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--gpus", nargs="+", default=list(CARDS), choices=list(CARDS))
    parser.add_argument("--paths", type=int, default=65_536, help="of 24 days each")
    options = parser.parse_args(arguments)
    try:
        absent_device(options.gpus[0])
    except WrongInstall as error:
        sys.exit(str(error))
    results: dict = {"measured": False, "jax": jax.__version__, "rows": []}
    print(f"Estimates, not measurements, with JAX {jax.__version__}")
    print(f"{'model':18}{'gpu':6}{'backend':15}{'kB a window':>12}{'launches':>12}{'days a second':>15}")
    for name in options.models:
        for gpu in options.gpus:
            row = estimate(model(name), gpu, options.paths)
            results["rows"].append(row._asdict())
            options.json.write_text(json.dumps(results, indent=1))
            figures = f"{row.bytes_per_window / 1e3:12,.0f}{row.launches:12,}{row.days_per_second:15,.0f}"
            print(f"{name:18}{gpu:6}{row.backend:15}{figures}", flush=True)
    return 0
