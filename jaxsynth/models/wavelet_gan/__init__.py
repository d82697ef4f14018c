"""Luna's wavelet-conditioned GAN, with a head that makes its forecasts random."""

from jaxsynth.models.wavelet_gan.method import WaveletGAN
from jaxsynth.models.wavelet_gan.networks import Discriminator, Generator

__all__ = ["Discriminator", "Generator", "WaveletGAN"]
