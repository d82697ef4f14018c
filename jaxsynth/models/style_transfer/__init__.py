"""Da Silva and Shi's generator: a denoising autoencoder of minute returns, and style transfer onto its paths."""

from jaxsynth.models.style_transfer.autoencoder import Autoencoder
from jaxsynth.models.style_transfer.method import StyleTransfer

__all__ = ["Autoencoder", "StyleTransfer"]
