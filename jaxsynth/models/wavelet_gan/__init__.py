"""Luna's wavelet-conditioned GAN, with a head that makes its forecasts random.

    estimate     = G(wavelet transforms of the latest windows of returns, the previous estimate)
    loss of G    = Huber errors against reweighted targets - log D(transform of the estimate) + CRPS of the head's draws
    return[t, i] = z[t, i] exp(s[i] + size[t, i] + shared[i] a[i] + own[i] b[t, i])

s is the forecast of log volatility. The head reads G's features and gives `size`, `shared` and `own`; z, a and b are
standard normals, correlated across assets. With the published losses, the returns are the estimate itself.
"""

from jaxsynth.models.wavelet_gan.method import WaveletGAN
from jaxsynth.models.wavelet_gan.networks import Discriminator, Generator

__all__ = ["Discriminator", "Generator", "WaveletGAN"]
