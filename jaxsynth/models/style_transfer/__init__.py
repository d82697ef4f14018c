"""Da Silva and Shi's generator: a denoising autoencoder of minute returns, and style transfer onto its paths.

    content  c = autoencoder(real minutes + noise)
    texture  y = argmin |F(y) - F(c)|^2 + beta mean over layers l of |Gram(F_l(y)) - Gram(F_l(style))|^2
    returns    = envelope y

F_l are the encoder's activations and F the deepest, and each distance is relative to its target's size. The style is a
window of real days without its slow envelope of volatility, which is put back afterwards.
"""

from jaxsynth.models.style_transfer.autoencoder import Autoencoder
from jaxsynth.models.style_transfer.method import StyleTransfer
from jaxsynth.models.style_transfer.model import StyleModel

__all__ = ["Autoencoder", "StyleModel", "StyleTransfer"]
