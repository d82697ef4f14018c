"""Keeping an output off the files that it is made from."""

import glob
import os
from pathlib import Path

from jaxsynth.errors import JaxsynthError
from jaxsynth.files import PathLike
from jaxsynth.io.formats import is_paths_table
from jaxsynth.market.market import MarketData

_NEVER_DATA = (".model", ".html", ".json")
"""Models and reports may lie in a folder of data. Any other file there is taken for part of it."""


def check_spares(output: PathLike, *inputs: object) -> None:
    """Refuse an output that is, or holds, a file of one of the inputs, under any name.

    An input is a file, a folder, a glob, or a market that was read from one. Anything else has no files.
    """
    output = Path(output).expanduser()
    if not output.exists():
        return
    for file in (file for given in inputs for file in _files(given, output)):
        if any(place.samefile(output) for place in (file, *file.resolve().parents)):
            raise JaxsynthError(f"Writing {output} would replace the input {file}. Choose another output.")


def _files(given: object, output: Path) -> list[Path]:
    source = given.source if isinstance(given, MarketData) else given
    if not isinstance(source, str | os.PathLike):
        return []
    path = Path(source).expanduser()
    if os.path.isfile(path):  # LOBSTER's messages and order book are read together, whichever is named.
        halves = (path.name.replace("_message", "_orderbook"), path.name.replace("_orderbook", "_message"))
        return [file for file in (path, *map(path.with_name, halves)) if file.is_file()]
    if isinstance(given, MarketData) and (output.is_dir() or is_paths_table(output)):
        return []  # These paths were written beside the market's files after it was read.
    found = path.rglob("*") if os.path.isdir(path) else map(Path, glob.glob(str(path), recursive=True))
    return [file for file in found if file.suffix.lower() not in _NEVER_DATA and file.is_file()]
