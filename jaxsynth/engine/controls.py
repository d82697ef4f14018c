"""A scenario as arrays: what is done to each bar after the model has made it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsynth.errors import JaxsynthError, listing
from jaxsynth.scenarios import Change, Correlation, Scenario, Shock, Volatility
from jaxsynth.stats.correlation import completed_correlation, transport

Covariances = Float[np.ndarray, "origin 2 asset asset"]
"""Of the model's own returns after each origin: within days, and overnight."""


class Controls(NamedTuple):
    """One stretch of bars. A part that the scenario does not use is None, and costs nothing."""

    gain: Float[Array, "time asset 1"] | None = None
    push: Float[Array, "time asset #path"] | None = None
    paired: Int[Array, " paired"] | None = None
    """The assets whose correlations are set."""
    mixing: Float[Array, "2 paired paired #path"] | None = None
    """Their new returns from their old ones: within days, and overnight."""


def _named(change: Change) -> list[str]:
    if isinstance(change, Volatility):
        return [change.symbols] if isinstance(change.symbols, str) else list(change.symbols or [])
    return [change.symbol] if isinstance(change, Shock) else [change.a, change.b]


def checked(scenario: Scenario, symbols: list[str], steps: int, priced: bool) -> tuple[Change, ...]:
    """The changes of a scenario, or the reason that it is impossible."""
    changes = () if scenario is None else tuple(scenario) if isinstance(scenario, list | tuple) else (scenario,)
    if odd := [change for change in changes if not isinstance(change, Change)]:
        raise JaxsynthError(f"scenario takes Shock, Correlation and Volatility, or a list of them; not {odd[0]!r}.")
    if changes and not priced:
        raise JaxsynthError("Scenarios apply to prices, and this model makes plain values.")
    for change in changes:
        assert isinstance(change, Change)
        if unknown := [name for name in _named(change) if name not in symbols]:
            raise JaxsynthError(f"{change} names {listing(unknown)}, but the model has {listing(symbols)}.")
        if isinstance(change, Correlation):
            continue
        if change.start + (change.steps if isinstance(change, Shock) else 1) > steps:
            raise JaxsynthError(f"{change} does not fit in the paths' {steps:,} bars, which count from 0.")
    _wanted(changes, symbols)  # type: ignore[arg-type]
    return changes  # type: ignore[return-value]


def _wanted(changes: Sequence[Change], symbols: list[str]) -> tuple[Int[np.ndarray, " paired"], np.ndarray]:
    """The assets whose correlations are set, and the matrix that is asked for, with NaN where it is free."""
    pairs = [change for change in changes if isinstance(change, Correlation)]
    names = sorted({name for pair in pairs for name in _named(pair)}, key=symbols.index)
    wanted = np.where(np.eye(len(names)), 1, np.nan)
    for pair in pairs:
        a, b = names.index(pair.a), names.index(pair.b)
        if abs(wanted[a, b] - pair.value) > 0:
            raise JaxsynthError(f"The correlation of {pair.a} and {pair.b} is set to two values.")
        wanted[a, b] = wanted[b, a] = pair.value
    if pairs and completed_correlation(wanted, np.eye(len(names))) is None:
        raise JaxsynthError(
            f"No market can have all these correlations among {listing(names)}: some portfolio of them would "
            "have a negative variance. Bring them closer to 0."
        )
    return np.array([symbols.index(name) for name in names], np.int32), wanted


def needs_covariances(changes: Sequence[Change], contagion: bool) -> bool:
    return any(isinstance(c, Correlation) or (contagion and isinstance(c, Shock)) for c in changes)


@dataclass(frozen=True)
class Plan:
    """A checked scenario. Without `covariances`, a shock moves its own asset alone."""

    changes: tuple[Change, ...]
    symbols: list[str]
    origins: int
    paired: Int[np.ndarray, " paired"] | None = None
    mixing: Float[np.ndarray, "origin 2 paired paired"] | None = None
    covariances: Float[np.ndarray, "origin asset asset"] | None = None
    """Within days, under the scenario's correlations."""

    def measured(self, own: Covariances, contagion: bool) -> "Plan":
        """The plan for a model whose own returns have these covariances."""
        paired, wanted = _wanted(self.changes, self.symbols)
        if not len(paired):
            return replace(self, covariances=own[:, 0] if contagion else None)
        among = own[:, :, paired][..., paired]
        mixing = np.array([[transport(covariance, wanted) for covariance in pair] for pair in among])
        whole = np.tile(np.eye(len(self.symbols)), (len(own), 1, 1))
        whole[:, paired[:, None], paired] = mixing[:, 0]
        mixed = whole @ own[:, 0] @ whole.swapaxes(1, 2)
        return replace(self, paired=paired, mixing=mixing, covariances=mixed if contagion else None)

    def responses(self, shocked: Bool[np.ndarray, " asset"]) -> Float[np.ndarray, "origin asset shocked"]:
        """Every asset's expected move, for a unit move in each of some assets while the rest of those hold still."""
        if self.covariances is None:
            return np.eye(len(shocked))[None][..., shocked]
        rows = self.covariances[:, shocked]
        return np.linalg.solve(rows[..., shocked], rows).swapaxes(1, 2)

    def controls(self, first: int, length: int, origins: Int[np.ndarray, " path"] | slice) -> Controls:
        bars, assets = first + np.arange(length), len(self.symbols)
        gain, moves, shocked = np.ones((length, assets)), np.zeros((length, assets)), np.zeros((length, assets), bool)
        for change in self.changes:
            if isinstance(change, Correlation):
                continue
            during = (bars >= change.start) & (bars < change.start + (change.steps or np.inf))
            cells = during[:, None] & np.isin(self.symbols, _named(change) or self.symbols)
            if isinstance(change, Shock):
                moves[cells] += change.size / change.steps
                shocked |= cells
            else:
                gain[cells] *= change.factor
        controls, kinds = Controls(), set(map(type, self.changes))
        if Volatility in kinds:
            controls = controls._replace(gain=gain[..., None].astype(np.float32))  # type: ignore[arg-type]
        if Shock in kinds:
            push = np.zeros((length, assets, self.origins), np.float32)
            for which in np.unique(shocked[shocked.any(1)], axis=0):
                rows = (shocked == which).all(1)
                push[rows] = np.einsum("oas,ts->tao", self.responses(which), moves[rows][:, which])
            # An asset that is scaled responds by as much more as its beta grows.
            relative = np.where(shocked, 1, gain / _mean_where(gain, shocked))[..., None].astype(np.float32)
            controls = controls._replace(push=(push * relative)[..., origins])  # type: ignore[arg-type]
        if self.mixing is not None:
            mixing = np.moveaxis(self.mixing[origins], 0, -1).astype(np.float32)
            controls = controls._replace(paired=self.paired, mixing=mixing)  # type: ignore[arg-type]
        return controls


def _mean_where(x: Float[np.ndarray, "time asset"], cells: Bool[np.ndarray, "time asset"]) -> np.ndarray:
    return ((x * cells).sum(1, keepdims=True) + 1e-12) / (cells.sum(1, keepdims=True) + 1e-12)
