"""The memory that an evaluation needs. The figures are measured peaks, rounded up."""

from jaxsynth import hardware
from jaxsynth.evaluation import daily, forecasts, free_running
from jaxsynth.io.market import Market
from jaxsynth.limits import check_compiled_work

FAN_PATHS = 64
"""The paths of each model that are kept for the report's pictures."""

_ANY_BYTES = 700_000_000
_REAL_BYTES, _PATH_BYTES, _EXAMPLE_BYTES, _MEASURING_BYTES = 160, 12, 8, 150
"""For each bar of each symbol: of the real data, of a path, of an example, and of a stretch that is being measured."""
_CHUNKS_HELD, _EXAMPLE_BARS = 5, 200


def peak_bytes(train: Market, test: Market, length: int, paths: int, models: int) -> int:
    """The most that scoring so many models adds to this process's memory. Free-running paths are `length` bars long."""
    fans = models * FAN_PATHS * min(length, len(test)) * _PATH_BYTES
    examples = (models + 3) * paths * _EXAMPLE_BARS * _EXAMPLE_BYTES
    horizon = forecasts.horizon(train.session.bars_per_day)
    chunk = max(-(-paths // free_running.STARTS) * length, forecasts.DRAWS * horizon)
    passing = _CHUNKS_HELD * chunk * _PATH_BYTES + min(hardware.cores(), paths) * length * _MEASURING_BYTES
    days = min(len(train) // train.session.bars_per_day, daily.MOST_RETURNS // len(train.symbols))
    passing = max(passing, daily.PATHS * days * _PATH_BYTES)
    return _ANY_BYTES + len(train.symbols) * (_REAL_BYTES * (len(train) + len(test)) + fans + examples + passing)


def check_fits(train: Market, test: Market, length: int, paths: int, models: int) -> None:
    what = f"Evaluating on the {len(train.symbols):,} symbols and {len(train) + len(test):,} bars of {train.source}"
    remedy = "Use fewer symbols, models or paths, a shorter period, or longer bars (bar=)."
    check_compiled_work(peak_bytes(train, test, length, paths, models), what, remedy)
