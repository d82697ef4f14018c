"""What-if scenarios, for the `scenario=` keyword of every sampling call. Bars count from 0."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real

from jaxsynth.errors import JaxsynthError, whole_number


def _between(name: str, value: object, low: float, high: float, advice: str = "") -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        raise JaxsynthError(f"{name} must lie strictly between {low:g} and {high:g}, not {value!r}.{advice}")


@dataclass(frozen=True)
class Shock:
    """A log move of `size`, added to one symbol evenly over `steps` bars from bar `start`. The others respond."""

    symbol: str
    size: float
    _: KW_ONLY
    start: int = 0
    steps: int = 1

    def __post_init__(self) -> None:
        advice = f" It is a log move: a fall of 5% is {math.log(0.95):.3f}."
        _between("A shock's size", self.size, -3, 3, advice)
        whole_number("A shock's start", self.start, 0)
        whole_number("A shock's steps", self.steps)


@dataclass(frozen=True)
class Correlation:
    """The correlation of two symbols' returns. Their volatilities, and all other symbols, stay as they were."""

    a: str
    b: str
    value: float

    def __post_init__(self) -> None:
        _between("A correlation", self.value, -1, 1)
        if self.a == self.b:
            raise JaxsynthError(f"The correlation of {self.a} with itself is 1, and cannot be set.")


@dataclass(frozen=True)
class Volatility:
    """Returns times `factor`: of some symbols or all, and from bar `start` for `steps` bars or to the end."""

    factor: float
    symbols: Sequence[str] | str | None = None
    _: KW_ONLY
    start: int = 0
    steps: int | None = None

    def __post_init__(self) -> None:
        _between("A volatility factor", self.factor, 0, 100)
        whole_number("A volatility's start", self.start, 0)
        if self.steps is not None:
            whole_number("A volatility's steps", self.steps)


Change = Shock | Correlation | Volatility
Scenario = Change | Sequence[Change] | None
