"""The shape of a market, as a method is told it."""

from typing import NamedTuple

from jaxtyping import Array

from jaxsynth.market.features import Block
from jaxsynth.market.market import MarketData


class Layout(NamedTuple):
    """What a method knows of its market before it sees any data."""

    assets: int
    volumes: bool
    bars_per_day: int = 1
    bar_seconds: int = 0
    values: bool = False
    """Whether the market has plain values, in place of returns and volumes."""

    @classmethod
    def of(cls, market: MarketData) -> "Layout":
        session, channels = market.session, market.channels
        return cls(len(market.symbols), "volumes" in channels, session.bars_per_day, session.bar, "values" in channels)

    @property
    def returns(self) -> bool:
        return not self.values

    @property
    def levels(self) -> bool:
        return self.volumes or self.values

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(name for name in Block._fields if getattr(self, name))

    @property
    def sizes(self) -> dict[str, int]:
        """The lengths of the axes that annotations name."""
        return {"asset": self.assets, "slot": self.bars_per_day}

    def block(self, returns: Array | None, levels: Array | None) -> Block:
        """Those of these bars that the market has a channel for."""
        return Block(
            returns if self.returns else None, levels if self.volumes else None, levels if self.values else None
        )

    @property
    def sequences(self) -> bool:
        """Whether each "day" is a separate sequence, which tells nothing of the next."""
        return self.bars_per_day > 1 and not self.bar_seconds

    def bars_in(self, minutes: int) -> int:
        """The number of whole bars in so many minutes, and at least 1."""
        return max(1, 60 * minutes // self.bar_seconds) if self.bar_seconds else 1
