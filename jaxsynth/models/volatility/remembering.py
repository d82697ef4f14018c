"""What every method does alike if its carry holds a forecaster's memory."""

from abc import abstractmethod

from jaxtyping import PyTree

from jaxsynth import records
from jaxsynth.market.features import Window
from jaxsynth.models.volatility.forecaster import Forecaster
from jaxsynth.models.volatility.memory import Memory
from jaxsynth.protocol import Method


class Remembering(Method):
    """The memory is its summary, so a saved model needs no real bars. Its parameters have a `forecast`."""

    @property
    @abstractmethod
    def forecaster(self) -> Forecaster: ...

    @property
    def context(self) -> int:
        return self.forecaster.context

    @property
    def recent_bars(self) -> int:
        return 0

    def memory_of(self, carry: PyTree) -> Memory | None:
        return carry

    def summary(self, carry: PyTree) -> PyTree | None:
        return records.as_dicts(self.memory_of(carry))

    def start(self, params: PyTree, history: Window) -> PyTree:
        return self.resume(params, history, None)

    def resume(self, params: PyTree, history: Window, summary: PyTree | None) -> PyTree:
        return self.forecaster.resume(params.forecast, history, summary)
