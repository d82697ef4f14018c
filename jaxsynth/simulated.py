"""A simulated stock market, for the demo and for tests. It holds no real data."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from jaxsynth.errors import whole_number
from jaxsynth.io.market import Market

_SECTORS = ("TECH", "BANK", "OIL", "FOOD", "DRUG")


def simulated_market(stocks: int = 30, days: int = 60, seed: int = 0, bars_per_day: int = 390) -> Market:
    """Stocks in five sectors, with fat tails, clustered volatility, overnight moves and U-shaped volume.

    The day runs from 09:30 to 16:00, in `bars_per_day` bars; 1 gives daily bars.
    """
    rng = np.random.default_rng(seed)
    length = whole_number("days", days, 2) * whole_number("bars_per_day", bars_per_day, most=390)
    sector = np.arange(whole_number("stocks", stocks)) % len(_SECTORS)

    def shared(market: float, industry: float) -> np.ndarray:
        """Unit normals, with these shares of their variance from the market and from the sector."""
        common = rng.standard_normal((length, 1 + len(_SECTORS)))
        own = rng.standard_normal((length, stocks))
        return (
            market**0.5 * common[:, :1] + industry**0.5 * common[:, 1 + sector] + (1 - market - industry) ** 0.5 * own
        )

    def persistent(bars: float) -> np.ndarray:
        keep, shocks = np.exp(-1 / bars), shared(0.5, 0.15)
        shocks[1:] *= np.sqrt(1 - keep**2)
        return lfilter([1], [1, -keep], shocks, axis=0)

    slots = np.arange(length) % bars_per_day
    elapsed = (slots / bars_per_day)[:, None]
    activity = 0.25 * persistent(max(4 * bars_per_day, 40)) + 0.2 * persistent(20)
    pulse = shared(0.15, 0.05)
    curve = 0.75 + 1.5 * np.exp(-12 * elapsed) + 0.3 * elapsed**8 if bars_per_day > 1 else 1
    daily = rng.uniform(0.008, 0.016, stocks)
    returns = daily / bars_per_day**0.5 * curve * np.exp(activity + 0.3 * pulse) * shared(0.3, 0.25)
    if bars_per_day > 1:
        gaps = 0.4 * daily * np.exp(activity) * shared(0.45, 0.2) / np.sqrt(rng.chisquare(5, (length, stocks)) / 5)
        returns[slots == 0] = gaps[slots == 0]
    shape = 1.2 * np.exp(-10 * elapsed) + 1.4 * elapsed**8
    level = rng.uniform(14, 16, stocks) - np.log(bars_per_day)
    volumes = np.exp(level + shape + activity + 0.15 * persistent(200) + 0.45 * pulse).round()

    times = pd.bdate_range("2024-01-01", periods=days).repeat(bars_per_day)
    if bars_per_day > 1:
        times += pd.to_timedelta(570 + slots * (390 // bars_per_day), "min")
    symbols = [f"SIM_{_SECTORS[s]}{i // len(_SECTORS) + 1}" for i, s in enumerate(sector)]
    prices = rng.uniform(30, 300, stocks) * np.exp(returns.cumsum(0))
    return replace(Market.from_array(prices, volumes, symbols=symbols, times=times), source="the simulated market")
