"""A scenario as arrays: what is done to each bar after the model has made it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsynth.engine.stages.pipeline import Pairing
from jaxsynth.errors import JaxsynthError, listing
from jaxsynth.scenarios import Change, Correlation, Scenario, Shock, Volatility
from jaxsynth.stats.correlation import betas, completed_correlation, transport

Covariances = Float[np.ndarray, "origin 2 asset asset"]
"""Of the model's own returns after each origin: within days, and overnight."""


def _named(change: Change) -> list[str]:
    if isinstance(change, Volatility):
        return [change.symbols] if isinstance(change.symbols, str) else list(change.symbols or [])
    return [change.symbol] if isinstance(change, Shock) else [change.a, change.b]


def checked(
    scenario: Scenario, symbols: list[str], steps: int, moving: Bool[np.ndarray, " asset"]
) -> tuple[Change, ...]:
    """The changes of a scenario, or the reason that it is impossible."""
    changes = () if scenario is None else tuple(scenario) if isinstance(scenario, list | tuple) else (scenario,)
    if odd := [change for change in changes if not isinstance(change, Change)]:
        raise JaxsynthError(f"scenario takes Shock, Correlation and Volatility, or a list of them; not {odd[0]!r}.")
    for change in changes:
        assert isinstance(change, Change)
        if unknown := [name for name in _named(change) if name not in symbols]:
            raise JaxsynthError(f"{change} names {listing(unknown)}, but the model has {listing(symbols)}.")
        if isinstance(change, Correlation):
            if flat := [name for name in _named(change) if not moving[symbols.index(name)]]:
                raise JaxsynthError(f"{change} cannot hold: {listing(flat)} is pegged or unlisted, and does not move.")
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

    def _responses(
        self, shocked: Bool[np.ndarray, " asset"], origins: Int[np.ndarray, " #path"]
    ) -> Float[np.ndarray, "#path asset shocked"]:
        if self.covariances is None:
            return np.eye(len(shocked))[None][..., shocked]
        distinct, column = np.unique(origins, return_inverse=True)
        return betas(self.covariances[distinct], np.flatnonzero(shocked))[column]

    def changes_to(self, bars: Int[np.ndarray, " time"], origins: Int[np.ndarray, " #path"]) -> tuple[Any, Any]:
        """The `gain` and the `push` of a `Schedule`."""
        shape, kinds = (len(bars), len(self.symbols)), set(map(type, self.changes))
        gain, moves, shocked = np.ones(shape), np.zeros(shape), np.zeros(shape, bool)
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
        push = None
        if Shock in kinds:
            push = np.zeros((*shape, len(origins)), np.float32)
            for which in np.unique(shocked[shocked.any(1)], axis=0):
                rows = (shocked == which).all(1)
                push[rows] = np.einsum("oas,ts->tao", self._responses(which, origins), moves[rows][:, which])
        return gain[..., None].astype(np.float32) if Volatility in kinds else None, push

    def pairing(self, origins: Int[np.ndarray, " #path"]) -> Pairing | None:
        if self.paired is None or self.mixing is None:
            return None
        return Pairing(self.paired, *np.moveaxis(self.mixing[origins], 0, -1).astype(np.float32))  # type: ignore[arg-type]
