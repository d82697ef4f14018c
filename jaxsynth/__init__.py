"""Learn from real prices and volumes, and generate realistic synthetic markets by the million."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxsynth.api import fit as fit
    from jaxsynth.api import load as load
    from jaxsynth.engine.model import Model as Model
    from jaxsynth.errors import DataError as DataError
    from jaxsynth.errors import JaxsynthError as JaxsynthError
    from jaxsynth.evaluation.evaluate import evaluate as evaluate
    from jaxsynth.evaluation.scorecard import Scorecard as Scorecard
    from jaxsynth.hardware import local_range as local_range
    from jaxsynth.io.market import Market as Market
    from jaxsynth.io.market import read as read
    from jaxsynth.io.paths import Paths as Paths
    from jaxsynth.market.paths import Path as Path
    from jaxsynth.scenarios import Correlation as Correlation
    from jaxsynth.scenarios import Shock as Shock
    from jaxsynth.scenarios import Volatility as Volatility
    from jaxsynth.simulated import simulated_market as simulated_market

__version__ = "0.1.0"

# Names are imported on first use, so that the command line starts without loading JAX or pandas.
_EXPORTS = {
    "Correlation": "scenarios",
    "DataError": "errors",
    "JaxsynthError": "errors",
    "Market": "io.market",
    "Model": "engine.model",
    "Path": "market.paths",
    "Paths": "io.paths",
    "Scorecard": "evaluation.scorecard",
    "Shock": "scenarios",
    "Volatility": "scenarios",
    "evaluate": "evaluation.evaluate",
    "fit": "api",
    "load": "api",
    "local_range": "hardware",
    "read": "io.market",
    "simulated_market": "simulated",
}
_MODULES = ("diffusion", "models", "stats", "wavelets")
__all__ = [*_EXPORTS, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"jaxsynth.{name}")
    if name not in _EXPORTS:
        raise AttributeError(f"module 'jaxsynth' has no attribute {name!r}")
    return getattr(import_module(f"jaxsynth.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
