"""Printing rates and writing results, for every command."""

import contextlib
import json
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

Row = dict[str, Any]
"""One measured rate, as made by `benchmarks.setup.row`."""


def versions() -> dict[str, str]:
    found = {}
    for package in ("jaxsynth", "jax", "flax", "torch", "arch"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def write_json(results: dict[str, Any], path: Path) -> None:
    """Replace the file in one step, so that a reader never finds half of it."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(results, indent=1))
    partial.replace(path)


def best_rows(rows: list[Row], name: str) -> tuple[list[Row], list[Row]]:
    """jaxsynth's rows for a model, and each peer's best at each precision."""
    ours = [row for row in rows if row["model"] == name and row["library"] == "jaxsynth"]
    peers = sorted((row for row in rows if row["model"] == name and row not in ours), key=lambda row: row["rate"])
    return ours, list({(row["library"], row.get("dtype")): row for row in peers}.values())


def ratios(rows: list[Row]) -> Iterator[str]:
    """Lines that set jaxsynth's default beside each of the peers' best rows."""
    for name in dict.fromkeys(row["model"] for row in rows):
        ours, peers = best_rows(rows, name)
        for row in (row for row in ours if row.get("default")):
            for peer in peers:
                ratio = row["rate"] / peer["rate"]
                yield f"{name} ({row['setting']}): {ratio:.2f} x {peer['library']}, {peer['setting']}"
