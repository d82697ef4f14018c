"""`Scorecard`: the scores, and saving them."""

from pathlib import Path

from jaxsynth.errors import JaxsynthError
from jaxsynth.evaluation.scores import Scores
from jaxsynth.files import PathLike, atomic


def check_format(path: PathLike) -> str:
    ending = Path(path).suffix.lower()
    if ending not in (".html", ".json"):
        raise JaxsynthError(f"Cannot tell the format of {path}. End the name in .html or .json.")
    return ending


class Scorecard(Scores):
    """What `evaluate` found. It prints as a table and a verdict."""

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one self-contained HTML report, or JSON, by the name's ending."""
        from jaxsynth.evaluation.report import render

        html = check_format(path) == ".html"
        with atomic(path, overwrite) as scratch:
            scratch.write_text(render(self) if html else self.to_json(), encoding="utf-8")
