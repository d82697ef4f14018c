"""DiffTime: a transformer denoiser, which continues a history or is steered by a GAN's critic."""

from jaxsynth.models.difftime.denoiser import Denoiser
from jaxsynth.models.difftime.guided import Guided
from jaxsynth.models.difftime.method import DiffTime

__all__ = ["Denoiser", "DiffTime", "Guided"]
