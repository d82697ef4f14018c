"""The state at every origin. Origins that are near each other share one pass over their history."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jaxsynth import hardware
from jaxsynth.engine.ending import Summary
from jaxsynth.engine.fitted import encoded
from jaxsynth.engine.sample.devices import Devices, Program
from jaxsynth.engine.sample.origins import Origins, Past
from jaxsynth.engine.sample.rollout import Beginnings
from jaxsynth.engine.stages.overnight import night_context, recent_volatility
from jaxsynth.engine.stages.weights import Weights
from jaxsynth.market.features import Window
from jaxsynth.protocol import Method
from jaxsynth.records import present

_GROUP_SIZES = (1, 32, 128)
"""Groups are padded to one of these, so that few are ever compiled."""
_SMALLEST_GROUP = 4


def _carries(
    method: Method, params: PyTree, summary: Summary | None, real: Window, ends: Int[Array, " origin"]
) -> PyTree:
    with jax.default_matmul_precision("highest"):
        return method.sliding_starts(params, real, ends, summary and summary.method)


def _volatility(
    method: Method, _: PyTree, summary: Summary | None, real: Window, ends: Int[Array, " origin"]
) -> Float[Array, "origin asset"]:
    before = None if summary is None else summary.volatility
    return recent_volatility(present(real.series.returns), ends, method.layout.bars_per_day, before)


def _parts(method: Method, weights: Weights, at_origins: Callable[[Callable, int, int], PyTree]) -> tuple[Any, Any]:
    """The carries and the recent volatility, given `at_origins(function, context, stride)`."""
    nights = night_context(method.layout.bars_per_day)
    volatility = None if weights.overnight is None else at_origins(_volatility, nights, 1)
    return at_origins(_carries, method.context, method.stride), volatility


def _groups(ends: Int[np.ndarray, " origin"], context: int, stride: int) -> Iterator[Int[np.ndarray, " member"]]:
    """Origins whose ends are whole strides apart and within `context` of each other, in order of their ends."""
    for phase in np.unique(ends % stride):
        members = np.flatnonzero(ends % stride == phase)
        members = members[np.argsort(ends[members], kind="stable")]
        ordered, at = ends[members], 0
        while at < len(members):
            count = min(int(np.searchsorted(ordered, ordered[at] + context, "right")) - at, _GROUP_SIZES[-1])
            count = count if count >= _SMALLEST_GROUP else 1
            yield members[at : at + count]
            at += count


def _padded(real: Window, bars: int) -> Window:
    """With so many missing bars in front."""

    def pad(x: Any, fill: float) -> Any:
        return x.__array_namespace__().pad(x, [(bars, 0)] + [(0, 0)] * (x.ndim - 1), constant_values=fill)

    return Window(jax.tree.map(lambda x: pad(x, np.nan), real.series), pad(real.slots, 0))


def _in_order(xp: Any, members: list[Int[np.ndarray, " member"]], found: Iterable[PyTree]) -> PyTree:
    """What was found for some groups of origins, origin by origin."""
    order = np.argsort(np.concatenate(members))
    return jax.tree.map(lambda *parts: xp.concatenate(parts)[order], *found)


def begin(method: Method, weights: Weights, origins: Origins, devices: Devices) -> Beginnings:
    """From weights on the devices, to beginnings on them."""
    scaling = devices.fetched(weights.scaling)

    def after(past: Past) -> tuple[Any, Any]:
        features = encoded(method, scaling, past.real)

        def at_origins(function: Callable, context: int, stride: int) -> PyTree:
            real, groups = _padded(features, 2 * context), list(_groups(past.ends, context, stride))

            def of_group(members: Int[np.ndarray, " member"]) -> PyTree:
                last, size = past.ends[members[-1]], next(size for size in _GROUP_SIZES if size >= len(members))
                ends = np.pad(past.ends[members] - last + 2 * context, (0, size - len(members)), "edge")
                inputs = jax.tree.map(lambda x: x[last : last + 2 * context], real), ends.astype(np.int32)
                found = devices.run(Program(function, 1), method, weights.params, past.summary, *inputs)
                return jax.tree.map(lambda x: x[: len(members)], devices.fetched(found))

            return _in_order(np, groups, hardware.in_order(of_group, groups, devices.workers(True)))

        return _parts(method, weights, at_origins)

    carries, volatility = _in_order(np, [past.members for past in origins.pasts], map(after, origins.pasts))
    return devices.replicated(Beginnings(carries, origins.prices.astype(np.float32), volatility))  # type: ignore[arg-type]


def traced_begin(method: Method, weights: Weights, origins: Origins) -> Beginnings:
    """`begin` as a pure function of the weights, an origin at a time."""

    def after(past: Past) -> tuple[Any, Any]:
        features = encoded(method, *jax.tree.map(jnp.asarray, (weights.scaling, past.real)))

        def at_origins(function: Callable, context: int, _: int) -> PyTree:
            real, ends = _padded(features, 2 * context), jnp.full(1, 2 * context)

            def of_origin(end: Int[Array, ""]) -> PyTree:
                window = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, end, 2 * context), real)
                return jax.tree.map(lambda x: x[0], function(method, weights.params, past.summary, window, ends))

            return lax.map(of_origin, past.ends.astype(np.int32))

        return _parts(method, weights, at_origins)

    carries, volatility = _in_order(jnp, [past.members for past in origins.pasts], map(after, origins.pasts))
    return Beginnings(carries, jnp.asarray(origins.prices, jnp.float32), volatility)
