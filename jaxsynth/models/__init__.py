"""The generative methods. Each is networks, losses, one training step and one generation step."""

from jaxsynth.errors import JaxsynthError, listing
from jaxsynth.models.bootstrap import Bootstrap
from jaxsynth.models.comets import Comets
from jaxsynth.models.comets_sv import CometsSV
from jaxsynth.models.difftime import DiffTime, Guided
from jaxsynth.models.garch import Garch
from jaxsynth.models.gbm import GBM
from jaxsynth.models.protocol import Layout, Method, Trained, Window
from jaxsynth.models.style_transfer import StyleTransfer
from jaxsynth.models.wavelet_gan import WaveletGAN

__all__ = ["Layout", "Method", "Trained", "Window", "find", "register"]

_METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (CometsSV, Comets, DiffTime, Guided, StyleTransfer, WaveletGAN, Garch, Bootstrap, GBM)
}


def register(method: type[Method]) -> type[Method]:
    """Make a method of your own known to `fit` and `load`. Usable as a class decorator."""
    _METHODS[method.name] = method
    return method


def find(name: str) -> type[Method]:
    if name not in _METHODS:
        raise JaxsynthError(f"Unknown model {name!r}. The models are {listing(_METHODS, 20)}.")
    return _METHODS[name]
