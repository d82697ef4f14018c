"""CoMeTS-GAN with a stochastic-volatility generator.

Bars are made a patch at a time. The memory summarises the past, and the forecast turns it into each asset's expected
log volatility s and level m, and the market's stress. For a bar t of asset i, in features:

    return[t, i] = exp(s[i] + news[i] + swing[i]) (shock[t, i] exp(burst[t] + f(|shock|, pulse)[t, i]) + fall[t])
    volume[t, i] = m[i] + leads[t, i] + ramp[t] (news[i] + flow[i]) + swing[i] + burst[t] + g(|shock|, pulse)[t, i]

Every term after s and m has a loading. Shocks and pulses are standard normals for each bar, correlated across assets,
and more so under stress; news and flow are the same for each patch. Bursts are shared by all assets, and a fall is a
skewed function of the burst. f and g are one small causal convolutional network, after which g gets spikes and the
temper of its patch. Leads carry the latest volumes on, and swings are slow. Plain values take the second equation.

| Module | Job |
|---|---|
| `design`, `method` | The options, sampling and judging; training |
| `parameters`, `carry` | What is saved; what a path keeps between patches |
| `generator`, `shaping`, `swings` | A patch; its levels' marginal and temper; spells and storms |
| `texture`, `kernel` | The network, and the same as one GPU kernel |
| `examples`, `moments`, `traits`, `critic` | Real runs, and what generated ones are compared with them by |
| `measure`, `calibration` | What is taken from the data before training, and corrected after it |
"""

from jaxsynth.models.comets_sv.critic import Critic
from jaxsynth.models.comets_sv.generator import Generator
from jaxsynth.models.comets_sv.method import CometsSV
from jaxsynth.models.volatility.forecast import Forecast

__all__ = ["CometsSV", "Critic", "Forecast", "Generator"]
