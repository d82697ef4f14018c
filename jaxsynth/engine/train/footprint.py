"""The memory that a fit needs. The figures are measured peaks, rounded up."""

from jaxsynth import hardware
from jaxsynth.io.market import Market
from jaxsynth.limits import check_compiled_work
from jaxsynth.market.bars import on_grid
from jaxsynth.protocol import Method, Trained
from jaxsynth.stats.correlation import BYTES_A_PAIR

_ANY_FIT_BYTES = 120_000_000
_HELD_BYTES, _PASSING_BYTES = 12, 8
"""The engine's copies of a bar: for each symbol's channel and once more, through the fit and while they are made."""


def peak_bytes(method: Method, market: Market, content: Market | None = None) -> int:
    """The most that a fit adds to this process's memory. Its stages come one after another, so the largest counts."""
    layout, bars = method.layout, _bars(market)
    values = bars * layout.assets * (1 + len(layout.channels))
    if content is not None:
        values += 3 * _bars(content) * len(content.symbols)
    stages = [_PASSING_BYTES * values, BYTES_A_PAIR * layout.assets**2 * market.session.has_nights]
    if isinstance(method, Trained):
        steps_on_host = hardware.local_mesh().devices.flat[0].platform == "cpu"
        stages.append(method.compiler_bytes + max(method.fit_bytes(bars), method.step_bytes * steps_on_host))
    else:
        stages.append(method.fit_bytes(bars))
    return _ANY_FIT_BYTES + _HELD_BYTES * values + max(stages)


def _bars(market: Market) -> int:
    """Those of the session's whole grid, which thinly traded symbols fill only in part."""
    return int(on_grid(market)[1][-1]) + 1 if len(market) else 0


def check_fits(method: Method, market: Market, content: Market | None = None) -> None:
    what = f"Fitting {method.name} to the {len(market.symbols):,} symbols and {len(market):,} bars of {market.source}"
    remedy = "Use fewer symbols, a shorter period, longer bars (bar=), or a smaller model or batch."
    check_compiled_work(peak_bytes(method, market, content), what, remedy)
