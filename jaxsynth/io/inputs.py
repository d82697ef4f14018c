"""Keeping an output off the files that it is made from."""

import os
from pathlib import Path

from jaxsynth.errors import JaxsynthError
from jaxsynth.files import PathLike
from jaxsynth.market.market import MarketData


def check_spares(output: PathLike, *inputs: object) -> None:
    """Refuse an output that is, or holds, a file of one of the inputs, under any name.

    An input is a file, a folder, a glob, or a market that was read from one. Anything else has no files.
    """
    output = Path(output).expanduser()
    if not output.exists():
        return
    for source in (given.source if isinstance(given, MarketData) else given for given in inputs):
        for file in _files(source):
            if any(place.samefile(output) for place in (file, *file.resolve().parents)):
                raise JaxsynthError(f"Writing {output} would replace the input {file}. Choose another output.")


def _files(source: object) -> list[Path]:
    from jaxsynth.io.read import sources  # It imports Arrow.

    if not isinstance(source, str | os.PathLike):
        return []
    try:
        return sources.files(Path(source))
    except FileNotFoundError:  # Whatever reads it says so.
        return []
