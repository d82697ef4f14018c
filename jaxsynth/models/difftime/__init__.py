"""DiffTime: a transformer denoiser, which continues a history or is steered by a GAN's critic.

A window x is taken relative to the forecast from its past, and whitened. With a[k] the signal left at noise level k:

    noisy window   x[k] = sqrt(a[k]) x + sqrt(1 - a[k]) e,    e standard normal
    training       minimise |network(x[k], k, past) - target|^2,   the target being e or, if whitened, the velocity
    sampling       from x[K] standard normal, step k down to 0 with the predicted e
    guidance       take  weight sqrt(1 - a[k]) grad critic(estimate of x)  from the predicted e at each step

The bars are `sign exp(s) x` for returns and `m + x` for levels, where s and m are the forecast.
"""

from jaxsynth.models.difftime.denoiser import Denoiser
from jaxsynth.models.difftime.guided import Guided
from jaxsynth.models.difftime.method import DiffTime
from jaxsynth.models.difftime.model import DiffusionModel

__all__ = ["Denoiser", "DiffTime", "DiffusionModel", "Guided"]
