"""What a generative method must supply. The engine does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxsynth.errors import JaxsynthError, one_of, whole_number
from jaxsynth.market.features import Block, Features, Scaling, Series
from jaxsynth.market.market import MarketData
from jaxsynth.noise import Noise

Metrics = dict[str, Float[Array, ""]]
Clock = Int[Array, "time #path"]
"""Each bar's slot in its day. The path axis has length 1 where all paths share their times."""


class Layout(NamedTuple):
    """What a method knows of its market before it sees any data."""

    assets: int
    volumes: bool
    bars_per_day: int = 1
    bar_seconds: int = 0
    priced: bool = True
    """If not, the data is plain values. They arrive as volumes, and the returns mean nothing."""

    @classmethod
    def of(cls, market: MarketData) -> "Layout":
        session, levels = market.session, market.volumes is not None or not market.priced
        return cls(len(market.symbols), levels, session.bars_per_day, session.bar, market.priced)

    @property
    def sequences(self) -> bool:
        """Whether each "day" is a separate sequence, which tells nothing of the next."""
        return self.bars_per_day > 1 and not self.bar_seconds

    def bars_in(self, minutes: int) -> int:
        """The number of whole bars in so many minutes, and at least 1."""
        return max(1, 60 * minutes // self.bar_seconds) if self.bar_seconds else 1


class Window(NamedTuple):
    """Consecutive real bars, in a method's features."""

    series: Series
    slots: Int[Array, "*batch time"]

    def take(self, starts: Int[Array, " batch"], length: int) -> "Window":
        """A batch of shorter windows, cut on the device."""
        return jax.tree.map(lambda x: jax.vmap(lambda i: lax.dynamic_slice_in_dim(x, i, length))(starts), self)


def block_by_block(
    step: Callable[[PyTree, Array, PyTree], tuple[PyTree, PyTree]],
    state: PyTree,
    inputs: PyTree,
    block: int,
    blocks: Array | None = None,
) -> tuple[PyTree, PyTree]:
    """A scan whose `step(state, index, inputs)` takes and makes `block` bars, time first.

    With `blocks`, it stops after that many and leaves the rest undefined. That count may change without
    recompiling, but rules out `grad`.
    """
    inputs = jax.tree.map(lambda x: jnp.asarray(x).reshape(-1, block, *x.shape[1:]), inputs)
    count, step = len(jax.tree.leaves(inputs)[0]), jax.jit(step)

    def one(state: PyTree, index: Array) -> tuple[PyTree, PyTree]:
        return step(state, index, jax.tree.map(lambda x: x[index], inputs))

    def body(index: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        state, made = one(carry[0], index)
        return state, jax.tree.map(lambda whole, x: lax.dynamic_update_index_in_dim(whole, x, index, 0), carry[1], made)

    blank: Any = jnp.zeros if blocks is None else lax.empty
    empty = jax.tree.map(lambda x: blank((count, *x.shape), x.dtype), jax.eval_shape(one, state, jnp.int32(0))[1])
    state, made = lax.fori_loop(0, count if blocks is None else blocks, body, (state, empty))
    return state, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), made)


def choice(*choices: str) -> Any:
    """An option that is one of some words. The first is the default."""
    return field(default=choices[0], metadata={"choices": choices})


@dataclass(frozen=True)
class Method(ABC):
    """A kind of model with its options: a hashable bundle of pure functions, which holds no weights.

    Subclasses are frozen dataclasses whose extra fields are the keywords of `jaxsynth.fit`.
    """

    name: ClassVar[str]
    ticks: ClassVar[bool] = False
    """Whether the smallest generated returns become exact zeros."""
    contagion: ClassVar[bool] = True
    """Whether a shock to one asset moves the others at once, by their betas, as well as through `react`."""
    path_axis: ClassVar[int] = 2
    """The axis on which `advance` expects the paths, in every array of the carry."""

    layout: Layout
    backend: str = field(default="float32", kw_only=True)
    """How `advance` computes. The engine picks one of `backends`; it is not an option."""

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if type(option.default) is int:
                object.__setattr__(self, option.name, whole_number(option.name, value, option.metadata.get("least", 1)))
            elif type(option.default) is bool:
                if value not in (True, False):
                    raise JaxsynthError(f"{option.name} must be true or false, not {value!r}.")
                object.__setattr__(self, option.name, bool(value))
            elif "choices" in option.metadata:
                one_of(option.name, value, option.metadata["choices"])
            elif type(option.default) is float and not (isinstance(value, int | float) and 0 <= value < jnp.inf):
                raise JaxsynthError(f"{option.name} must be a number of at least 0, not {value!r}.")

    @classmethod
    def defaults(cls, layout: Layout, bars: int, given: dict[str, Any]) -> dict[str, Any]:
        """The defaults of options that depend on the bar size, the number of bars, or the options given."""
        return {}

    def options(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in ("layout", "backend")}

    @property
    @abstractmethod
    def block(self) -> int:
        """The bars that one `advance` makes."""

    @property
    def features(self) -> Features:
        """The transform between real units and what the method sees: see `fit_scaling`."""
        return "seasonal"

    @property
    def context(self) -> int:
        """The bars of history that `start` reads."""
        return 1

    @property
    def cache_paths(self) -> int:
        """How many 30-asset paths a CPU core advances at once without leaving its cache.

        XLA vectorises the path axis well from 64 paths on.
        """
        return 64

    @property
    def scratch_bytes(self) -> int:
        """About how much device memory `advance` needs for one path."""
        return 64 * self.block * self.layout.assets

    @property
    def least_bars(self) -> int:
        """The shortest training data that will do."""
        return 30

    @abstractmethod
    def prepare(self, real: Window) -> PyTree:
        """Whatever needs no training loop. Without one, the result is the parameters."""

    @abstractmethod
    def start(self, params: PyTree, history: Window) -> PyTree:
        """One path's carry, from `context` bars. A shorter history is padded in front with NaN."""

    @abstractmethod
    def advance(self, params: PyTree, carry: PyTree, noise: Noise, clock: Clock) -> tuple[PyTree, Block]:
        """The next `block` bars of a batch of paths, and the new carry."""

    def react(self, params: PyTree, carry: PyTree, moves: Float[Array, "time asset #path"]) -> PyTree:
        """The carry, had these moves been added to the latest returns. Moves of zero must change nothing."""
        return carry

    def backends(self, device: jax.Device) -> tuple[str, ...]:
        """Faster ways to `advance` on this device, best first. Each is checked against float32 before use."""
        return ()

    def pack(self, params: PyTree) -> PyTree:
        """The parameters as `advance` wants them under this backend. Runs once, outside `jit`."""
        return params

    def spread(self, carries: PyTree, origins: Int[Array, " path"]) -> PyTree:
        """A carry for `advance`, from results of `start` stacked on axis 0 and each path's choice of them."""
        return jax.tree.map(lambda x: jnp.moveaxis(x[origins], 0, self.path_axis), carries)

    def unroll(self, params: PyTree, carry: PyTree, noise: Noise, clock: Clock) -> tuple[PyTree, Block]:
        """`advance` over a clock that is a whole number of blocks long."""

        def step(carry: PyTree, index: Array, slots: Clock) -> tuple[PyTree, Block]:
            return self.advance(params, carry, noise.later(index), slots)

        return block_by_block(step, carry, clock, self.block)

    @partial(jax.jit, static_argnums=0)
    def starts(self, params: PyTree, real: Window, ends: Int[Array, " path"]) -> PyTree:
        """`start` just before each of these positions in the training data, stacked on axis 0."""

        def one(end: Array) -> PyTree:
            rows = end - self.context + jnp.arange(self.context)
            history = jax.tree.map(lambda x: x[jnp.maximum(rows, 0)], real)
            series = jax.tree.map(lambda x: jnp.where(rows[:, None] >= 0, x, jnp.nan), history.series)
            return self.start(params, history._replace(series=series))

        return lax.map(one, ends)

    def free_run(
        self, params: PyTree, carry: PyTree, noise: Noise, slots: Int[Array, " #path"], bars: int
    ) -> tuple[PyTree, Series]:
        """`unroll` on the session's own clock, path first. `slots` is the time of the first bar."""
        clock = (slots + jnp.arange(-(-bars // self.block) * self.block)[:, None]) % self.layout.bars_per_day
        carry, block = self.unroll(params, carry, noise, clock)
        return carry, jax.tree.map(lambda x: x[:bars], block).by_path()


@dataclass(frozen=True)
class Trained(Method):
    """A method with a training loop. `prepare` returns its training data."""

    validate_every: ClassVar[int] = 100
    takes_content: ClassVar[bool] = False
    """Whether `prepare` takes a second market, and the model makes no volumes."""

    steps: int = 1000

    @abstractmethod
    def init(self, key: PRNGKeyArray, data: PyTree) -> PyTree:
        """The training state: weights, optimisers and whatever else `train_step` changes."""

    @abstractmethod
    def batch(self, key: PRNGKeyArray, data: PyTree) -> PyTree:
        """One step's windows."""

    @abstractmethod
    def train_step(self, state: PyTree, batch: PyTree, key: PRNGKeyArray) -> tuple[PyTree, Metrics]:
        """One step. It must not depend on `steps`, so that a finished run can be taken further."""

    @abstractmethod
    def validate(self, state: PyTree, data: PyTree, key: PRNGKeyArray) -> Metrics:
        """Measures on windows that `batch` never draws. The state with the lowest "validation" is kept."""

    @abstractmethod
    def finish(self, state: PyTree, data: PyTree, scaling: Scaling, key: PRNGKeyArray) -> PyTree:
        """The parameters to save, as nested dicts of arrays."""
