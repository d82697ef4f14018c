"""The generative methods. Each is networks, losses, one training step and one generation step."""

from jaxsynth.market.features import Window
from jaxsynth.models.baselines.bootstrap import Bootstrap
from jaxsynth.models.baselines.garch import Garch
from jaxsynth.models.baselines.gbm import GBM
from jaxsynth.models.comets import Comets
from jaxsynth.models.comets_sv import CometsSV
from jaxsynth.models.difftime import DiffTime, DiffusionModel, Guided
from jaxsynth.models.registry import find, register
from jaxsynth.models.style_transfer import StyleModel, StyleTransfer
from jaxsynth.models.wavelet_gan import WaveletGAN
from jaxsynth.protocol import Adversarial, Layout, Method, Saved, Trained

__all__ = ["Adversarial", "Layout", "Method", "Saved", "Trained", "Window", "find", "register"]

register(CometsSV)
register(Comets)
register(DiffTime, DiffusionModel)
register(Guided, DiffusionModel)
register(StyleTransfer, StyleModel)
register(WaveletGAN)
register(Garch)
register(Bootstrap)
register(GBM)
