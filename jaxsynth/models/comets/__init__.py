"""CoMeTS-GAN as published by Masi, Coletta and Bartolini."""

from jaxsynth.models.comets.method import Comets
from jaxsynth.models.comets.networks import Critic, Generator

__all__ = ["Comets", "Critic", "Generator"]
