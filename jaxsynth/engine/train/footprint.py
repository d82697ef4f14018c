"""The memory that a fit needs."""

from jaxsynth.io.market import Market
from jaxsynth.limits import check_memory
from jaxsynth.protocol import Method

_BYTES_A_CELL = 80
"""The least that fitting takes, for each bar of each symbol."""


def check_fits(method: Method, market: Market) -> None:
    size = _BYTES_A_CELL * market.prices.size
    check_memory(size, f"Fitting to {market.source}", "Use fewer symbols, a shorter period, or longer bars (bar=).")
