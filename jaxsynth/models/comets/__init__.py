"""CoMeTS-GAN as published by Masi, Coletta and Bartolini.

    future = G(past, z + time embedding)
    score  = realism(past, future) + alpha w . correlations(future)

G is seven causal convolutional blocks, with dilations from 1 to 64, and then a linear map along time. z is one standard
normal for each past bar. The critic raises the score of real futures over generated ones, and G raises its own. A long
path is made by moving each future into the past.
"""

from jaxsynth.models.comets.method import Comets
from jaxsynth.models.comets.networks import Critic, Generator

__all__ = ["Comets", "Critic", "Generator"]
