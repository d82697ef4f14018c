"""What fitting makes, and what a model file holds."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxsynth.engine.ending import Ending
from jaxsynth.engine.stages.overnight import night_context
from jaxsynth.engine.stages.weights import Weights
from jaxsynth.io.market import Market
from jaxsynth.market.features import Scaling, Series, Window
from jaxsynth.market.paths import fields_from
from jaxsynth.market.session import Session
from jaxsynth.protocol import Method


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """A method with its weights and the end of its data. `Model` adds the calls."""

    method: Method
    weights: Weights
    history: Market
    """The latest real bars. A model that was saved without its history has only those that it cannot do without."""
    ending: Ending
    pegged: tuple[str, ...]
    """The symbols whose price is held at a level, and is carried there."""
    training_range: tuple[Any, Any]
    """The times of the first and last training bars."""
    historical_drift: Float[np.ndarray, " asset"]
    log: pd.DataFrame
    """Losses and validation measures, by training step."""

    @property
    def name(self) -> str:
        return self.method.name

    @property
    def symbols(self) -> list[str]:
        return self.history.symbols

    @property
    def session(self) -> Session:
        return self.history.session

    @property
    def fields(self) -> tuple[str, ...]:
        """Those of a bar's fields that its paths have."""
        return fields_from(self.method.layout.channels)

    def parts(self) -> list[Any]:
        """The arguments that make this model again, as any subclass."""
        return [getattr(self, part.name) for part in dataclasses.fields(Fitted)]


def context_bars(method: Method) -> int:
    """The bars of history that the method and the overnight moves depend on."""
    return max(method.context, night_context(method.layout.bars_per_day))


def encoded(method: Method, scaling: Scaling, real: Window) -> Window:
    """Bars in real units, as the method sees them."""
    series = scaling.encode(*real)
    return real._replace(series=series if series.values is None or method.takes_values else Series(series.values, None))
