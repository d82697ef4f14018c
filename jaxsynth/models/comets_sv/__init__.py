"""CoMeTS-GAN with a stochastic-volatility generator.

Bars are made a patch at a time. The memory summarises the past, and the forecast turns it into each asset's expected
log volatility s and level m, and the market's stress. For a bar t of asset i, in features:

    return[t, i] = shock[t, i] exp(s[i] + news[i] + weather + burst[t] + f(|shock|, pulse)[t, i])
    volume[t, i] = m[i] + news[i] + flow[i] + weather + burst[t] + g(|shock|, pulse)[t, i]

Every term after s and m has a learned loading. Shocks and pulses are standard normals for each bar, correlated across
assets, and more so under stress; news and flow are the same for each patch. Weather and bursts are shared by all
assets. f and g are one small causal convolutional network. Plain values take the second equation alone.

Only this generator is trained against the critic.
"""

from jaxsynth.models.comets_sv.critic import Critic
from jaxsynth.models.comets_sv.generator import Generator
from jaxsynth.models.comets_sv.method import CometsSV
from jaxsynth.models.volatility.forecast import Forecast

__all__ = ["CometsSV", "Critic", "Forecast", "Generator"]
