"""CoMeTS-GAN with a stochastic-volatility generator.

Bars are made a patch at a time. `memory` summarises the past, `forecast` turns that into expected
levels, and `generator` draws bars around them. Only the generator is trained against the `critic`.
"""

from jaxsynth.models.comets_sv.critic import Critic
from jaxsynth.models.comets_sv.generator import Generator
from jaxsynth.models.comets_sv.method import CometsSV
from jaxsynth.models.forecast import Forecast

__all__ = ["CometsSV", "Critic", "Forecast", "Generator"]
