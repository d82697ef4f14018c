"""What reading takes in memory. It is checked as files unpack, since their size on disk says little."""

from jaxsynth.limits import check_memory

REMEDY = "Read it in smaller parts, resample each with bar=, and save them together."
_PER_BYTE = 2.5
"""For each unpacked byte: the byte itself, its cell, and the copies made in parsing."""
_PER_ROW = 300
"""For each price, from its table through every repair."""
_LEAST_SHARE = 0.01
"""A smaller share of the data is too little to judge the whole by."""


def check_reading(source: str, size: int, rows: int, share: float = 1) -> None:
    """Refuse data that cannot fit, given the unpacked bytes and the rows in a share of it."""
    need = (_PER_BYTE * size + _PER_ROW * rows) / min(max(share, _LEAST_SHARE), 1)
    check_memory(int(need), f"Reading {source}", REMEDY)
