"""Columns of text as numbers, and how a bad cell is reported."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from jaxsynth.errors import DataError

_STRINGS = pd.ArrowDtype(pa.string())
_EMPTY = ["", "na", "n/a", "#n/a", "#n/a n/a", "nan", "nat", "<na>", "null", "none", "-", "--", ".", "\u2013", "\u2014"]
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽]|USD|EUR|GBP|JPY|CHF)"
_DRESSING = rf"^[='\"]+|\"$|{_CURRENCY}|[\s\x{{a0}}\x{{202f}}\x{{2019}}']"
_SUFFIXES = {"[kK]": "e3", "[mM]": "e6", "[bB]": "e9"}
_TAIL = r"(?:[eE][-+]?\d+|[kKmMbB%])?"
_SPELLINGS = {
    ".": rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d{{2,3}})*,\d{{3}})(?:\.\d*)?|\.\d+){_TAIL}",
    ",": rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d*)?|,\d+){_TAIL}",
}
_NUMBER = "|".join(_SPELLINGS.values())
FIRST_ROWS = 2000
"""So many rows are evidence enough of what a column holds."""
_SAMPLE_ROWS = 200


class NoPrices(DataError):
    """A table, or text, that holds something other than dated prices. Beside tables that do, it may be a note."""


def refuse(column: pd.Series, bad: pd.Series, source: str, problem: str) -> None:
    """Name the first bad cell. Rows count from 1, below the header."""
    if bad.any():
        row = bad.idxmax()
        value = "the cell" if pd.isna(column[row]) or column[row] == "" else repr(str(column[row]))
        others = f" ({bad.sum() - 1:,} more rows like it)" if bad.sum() > 1 else ""
        raise DataError(f"{source}, column {column.name!r}, row {row + 1}: {value} {problem}{others}.")


def text(column: pd.Series) -> pd.Series:
    """Stripped text in Arrow, whose string functions are fast. A missing cell is empty."""
    if pd.api.types.infer_dtype(column) == "bytes":  # They need not be text: a hash of each row, say.
        column = column.astype(object).str.decode("utf-8", "backslashreplace")
    if column.dtype != _STRINGS:
        column = column.astype("string[pyarrow]").astype(_STRINGS)
    return column.fillna("").str.strip()


def distinct(column: pd.Series) -> tuple[Int[np.ndarray, " row"], pd.Series]:
    """Each cell's place among the distinct ones, and those as text. A cell that repeats is then read only once."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return codes, text(pd.Series(values))


def is_empty(column: pd.Series) -> pd.Series:
    return column.isna() if column.dtype.kind in "iufmM" else text(column).str.lower().isin(_EMPTY)


def whole(cells: pd.Series, pattern: str) -> pd.Series:
    return pd.Series(np.asarray(pc.match_substring_regex(pa.array(cells), f"^(?:{pattern})$")), cells.index)


def _bare(column: pd.Series) -> pd.Series:
    return text(column).str.replace(_DRESSING, "", regex=True).str.replace("\u2212", "-")


def _marks(cells: pd.Series) -> list[str]:
    """The decimal marks under which the most cells are numbers."""
    counts = {mark: whole(cells, pattern).sum() for mark, pattern in _SPELLINGS.items()}
    return [mark for mark, count in counts.items() if count == max(counts.values())]


def sample(column: pd.Series) -> pd.Series:
    """The first cells that are not empty, as text."""
    for rows in (_SAMPLE_ROWS, None):
        cells = column.iloc[:rows]
        if len(cells := cells[~is_empty(cells)]):
            break
    return text(cells.iloc[:_SAMPLE_ROWS])


def are_numbers(column: pd.Series) -> pd.Series:
    """Which cells are numbers, under either decimal mark."""
    return whole(_bare(column), _NUMBER)


def is_words(column: pd.Series) -> bool:
    """Whether a column has cells, and hardly any of them is a number."""
    glimpse = (str(column.iloc[row]) for row in (-1, len(column) // 2))  # It spares most columns the full test.
    if column.dtype.kind in "iuf" or all(re.fullmatch(r"\d+\.?\d*", cell) for cell in glimpse):
        return False
    cells = sample(column)
    return bool(len(cells) and are_numbers(cells).mean() < 0.1)


def decimal_mark(table: pd.DataFrame, anglophone: bool) -> str | None:
    """What the table's columns of numbers show, for a column that could be read either way."""
    samples = [_bare(column[:FIRST_ROWS]) for _, column in table.items() if column.dtype.kind not in "iufbmM"]
    numeric = [x for x in samples if whole(x, _NUMBER).mean() > 0.5]
    shown = {marks[0] for marks in map(_marks, numeric) if len(marks) == 1}
    if shown:
        return shown.pop() if len(shown) == 1 else None
    # A file that writes 12345 in full does not write it as 12.345.
    ungrouped = any(whole(x, r"\d{4,}").any() for x in numeric)
    return "." if (anglophone or ungrouped) and not any(x.str.contains(",").any() for x in numeric) else None


def numbers(column: pd.Series, source: str, given: str | None = None, shown: Callable = lambda: ".") -> pd.Series:
    """Finite numbers, with NaN for empty cells.

    The decimal mark is the one `given`, or else the column's own, or else the one `shown()` by its table.
    """
    if column.dtype.kind in "iuf":
        values = column.astype(np.float64)
    else:
        cells = text(column)
        # Most files are plain, and show their decimal mark in their first rows.
        settled = given == "." or (not given and _marks(cells[:_SAMPLE_ROWS]) == ["."])
        if whole(cells, r"(?:-?\d+(?:\.\d+)?)?" if settled else r"\d*").all():
            filled = cells if (present := cells != "").all() else cells.where(present)
            values = filled.astype("float64[pyarrow]").astype(np.float64)
        else:
            values = _spelled(column, source, given, shown)
    refuse(column, np.isinf(values), source, "is not a finite number")
    return values


def _spelled(column: pd.Series, source: str, given: str | None, shown: Callable) -> pd.Series:
    cells = _bare(column)
    cells = cells[~is_empty(cells)]
    marks = [given] if given else _marks(cells)
    doubtful = cells.str.contains("[.,]").astype(bool)
    if len(marks) > 1 and doubtful.any() and whole(cells, _SPELLINGS["."]).all():
        marks = [shown()]
        if marks == [None]:
            problem = (
                "could have a decimal mark or a thousands separator. Give the decimal mark with --decimal (decimal=)"
            )
            refuse(column, doubtful, source, problem)
    refuse(column, ~whole(cells, _SPELLINGS[marks[0]]) | cells.str.endswith("%"), source, "is not a finite number")
    cells = cells.str.replace("," if marks[0] == "." else ".", "").str.replace(",", ".").str.lstrip("+")
    for suffix, power in _SUFFIXES.items():
        cells = cells.str.replace(f"{suffix}$", power, regex=True)
    return cells.astype("float64[pyarrow]").astype(np.float64).reindex(column.index)
