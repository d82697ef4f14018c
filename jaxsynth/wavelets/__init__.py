"""The continuous wavelet transform and its inverse, under `jit`, `vmap` and `grad`."""

from typing import TYPE_CHECKING, Any

from jaxsynth.wavelets.banks import Morse
from jaxsynth.wavelets.transform import cwt, icwt

if TYPE_CHECKING:
    from jaxsynth.wavelets.layer import CWT
    from jaxsynth.wavelets.plot import scalogram

__all__ = ["CWT", "Morse", "cwt", "icwt", "scalogram"]


def __getattr__(name: str) -> Any:
    """Flax and Matplotlib are imported only for what needs them."""
    if name == "CWT":
        from jaxsynth.wavelets.layer import CWT

        return CWT
    if name == "scalogram":
        from jaxsynth.wavelets.plot import scalogram

        return scalogram
    raise AttributeError(f"module 'jaxsynth.wavelets' has no attribute {name!r}")
