"""What every generative method supplies: its options, its saved form, and its next bars."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jaxsynth import hardware, records
from jaxsynth.errors import JaxsynthError, listing, one_of, whole_number
from jaxsynth.market.features import Block, Clock, Series, Transform, Window
from jaxsynth.noise import Noise
from jaxsynth.protocol.layout import Layout

Centring = Literal["bar", "block", "usual"]
"""What has a mean of zero: each return given the past; only each block's sum; or returns of a fixed variance."""

_SET_BY_ENGINE = ("layout", "backend", "batch_parts")


class Saved(NamedTuple):
    """A method as a model file holds it. The parameters are nested dicts of arrays."""

    revision: int
    layout: Layout
    options: dict[str, Any]
    params: dict[str, Any]


def block_by_block(
    step: Callable[[PyTree, Array, PyTree], tuple[PyTree, PyTree]],
    state: PyTree,
    inputs: PyTree,
    block: int,
    blank: Callable = jnp.zeros,
) -> tuple[PyTree, PyTree]:
    """A scan whose `step(state, index, inputs)` takes and makes `block` bars, time first.

    Its length is known to the compiler, so a GPU runs it without asking the host whether to go on. `blank` makes the
    room for the results: `lax.empty` spares a GPU filling it with zeros.
    """
    inputs = jax.tree.map(lambda x: jnp.asarray(x).reshape(-1, block, *x.shape[1:]), inputs)
    count, step = len(jax.tree.leaves(inputs)[0]), jax.jit(step)

    def one(state: PyTree, index: Array) -> tuple[PyTree, PyTree]:
        return step(state, index, jax.tree.map(lambda x: x[index], inputs))

    def body(index: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        state, made = one(carry[0], index)
        return state, jax.tree.map(lambda whole, x: lax.dynamic_update_index_in_dim(whole, x, index, 0), carry[1], made)

    room = jax.tree.map(lambda x: blank((count, *x.shape), x.dtype), jax.eval_shape(one, state, jnp.int32(0))[1])
    state, made = lax.fori_loop(np.int32(0), np.int32(count), body, (state, room))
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
    revision: ClassVar[int] = 1
    """Raise it whenever the options or the parameters change form, and add the step to `upgrade`."""
    params_record: ClassVar[type | None] = None
    """The NamedTuple of the parameters, whose annotations are checked at load. With None, they are plain dicts."""
    takes_values: ClassVar[bool] = False
    """Whether it knows the `values` channel. If not, it gets and gives plain values in the place of returns."""
    ticks: ClassVar[bool] = False
    """Whether the smallest generated returns become exact zeros."""
    idles: ClassVar[bool] = False
    """Whether it makes bars without a trade itself, whose still prices then say nothing of ticks."""
    ties_twins: ClassVar[bool] = False
    """Whether the engine makes an asset follow the others, if they all but determine it."""
    centring: ClassVar[Centring | None] = None
    """How the engine can make its prices martingales. With None, its drift is left alone unless a rate is asked for."""
    mean_size: ClassVar[float | None] = None
    """The mean absolute value of its returns' features, if by design that is not the real ones'."""
    real_data: ClassVar[str | None] = None
    """What its parameters hold of the training data, if anything. Saving tells the user."""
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

    @classmethod
    def option_names(cls) -> list[str]:
        return [option.name for option in fields(cls) if option.name not in _SET_BY_ENGINE]

    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.option_names()}

    @classmethod
    def upgrade(cls, saved: Saved) -> Saved:
        """What an earlier revision saved, in the form of the revision after it. The engine raises the number."""
        raise JaxsynthError(f"{cls.name} has no upgrade from revision {saved.revision}.")

    @classmethod
    def upgraded(cls, saved: Saved) -> Saved:
        """Every step from the saved revision to the present one."""
        if saved.revision > cls.revision:
            raise JaxsynthError(
                f"It holds revision {saved.revision} of {cls.name}, and this version reads revisions up to "
                f"{cls.revision}: upgrade."
            )
        while saved.revision < cls.revision:
            saved = cls.upgrade(saved)._replace(revision=saved.revision + 1)
        return saved

    @classmethod
    def with_saved_options(cls, saved: Saved) -> Self:
        """Every option must be there: today's default need not be what the model was fitted with."""
        if missing := [name for name in cls.option_names() if name not in saved.options]:
            raise JaxsynthError(f"It lacks the option {listing(missing)}.")
        if unknown := [name for name in saved.options if name not in cls.option_names()]:
            raise JaxsynthError(f"It has the option {listing(unknown)}, which {cls.name} does not.")
        return cls(saved.layout, **saved.options)

    def restored(self, params: dict[str, Any]) -> PyTree:
        """The parameters, from their saved form."""
        return (
            params
            if self.params_record is None
            else records.restored(self.params_record, params, self.layout.sizes, "params")
        )

    @property
    @abstractmethod
    def block(self) -> int:
        """The bars that one `advance` makes."""

    @property
    def features(self) -> Transform:
        """The transform between real units and what the method sees: see `fit_scaling`."""
        return "seasonal"

    @property
    def context(self) -> int:
        """The bars of history that `start` reads."""
        return 1

    @property
    def recent_bars(self) -> int:
        """Those of the latest bars that no `summary` can stand for. A saved model keeps them."""
        return self.context

    @property
    def contagious(self) -> bool:
        return self.contagion and self.layout.assets > 1

    @property
    def stride(self) -> int:
        """Histories whose ends are a multiple of so many bars apart can go to `sliding_starts` together."""
        return 1

    @property
    def matmul_precision(self) -> str | None:
        """That of this backend's matrix products, unless one asks for its own."""
        return {"float32": "highest", "tensorfloat32": "tensorfloat32"}.get(self.backend)

    @property
    def backend_tolerance(self) -> float:
        """The largest relative error against float32 that this backend may have."""
        return 0.03 if self.backend == "bfloat16" else 0.01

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

    def fit_bytes(self, bars: int) -> int:
        """About the most memory that `prepare` or `finish` needs for so many bars, beside a few copies of them."""
        return 0

    @abstractmethod
    def prepare(self, real: Window) -> PyTree:
        """Whatever needs no training loop. Without one, the result is the parameters."""

    @abstractmethod
    def start(self, params: PyTree, history: Window) -> PyTree:
        """One path's carry, from `context` bars. A shorter history is padded in front with NaN."""

    def summary(self, carry: PyTree) -> PyTree | None:
        """What one path's carry knows of the past without repeating it, as nested dicts of arrays."""
        return None

    def resume(self, params: PyTree, history: Window, summary: PyTree | None) -> PyTree:
        """`start`, given the summary of all that came before the history, if there is one."""
        return self.start(params, history)

    @abstractmethod
    def advance(self, params: PyTree, carry: PyTree, noise: Noise, clock: Clock) -> tuple[PyTree, Block]:
        """The next `block` bars of a batch of paths, and the new carry."""

    def react(self, params: PyTree, carry: PyTree, moves: Float[Array, "time asset #path"]) -> PyTree:
        """The carry, had these moves been added to the latest returns. Moves of zero must change nothing."""
        return carry

    def backends(self, device: jax.Device) -> tuple[str, ...]:
        """Faster ways to `advance` on this device, best first. Each is checked against float32 before use."""
        return hardware.fast_products(device)

    def pack(self, params: PyTree) -> PyTree:
        """The parameters as `advance` wants them under this backend. Runs once, outside `jit`."""
        return params

    def for_paths(self, carries: PyTree, origins: Int[Array, " path"]) -> PyTree:
        """A carry for `advance`, from results of `start` stacked on axis 0 and each path's choice of them."""
        return jax.tree.map(lambda x: jnp.moveaxis(x[origins], 0, self.path_axis), carries)

    def unroll(self, params: PyTree, carry: PyTree, noise: Noise, clock: Clock) -> tuple[PyTree, Block]:
        """`advance` over a clock that is a whole number of blocks long."""

        def step(carry: PyTree, index: Array, slots: Clock) -> tuple[PyTree, Block]:
            return self.advance(params, carry, noise.later(index), slots)

        return block_by_block(step, carry, clock, self.block)

    @partial(jax.jit, static_argnums=0)
    def starts(self, params: PyTree, real: Window, ends: Int[Array, " path"], summary: PyTree | None = None) -> PyTree:
        """`resume` just before each of these positions in some real bars, stacked on axis 0."""

        def one(end: Array) -> PyTree:
            rows = end - self.context + jnp.arange(self.context)
            history = jax.tree.map(lambda x: x[jnp.maximum(rows, 0)], real)
            series = jax.tree.map(lambda x: jnp.where(rows[:, None] >= 0, x, jnp.nan), history.series)
            return self.resume(params, history._replace(series=series), summary)

        return lax.map(one, ends)

    def sliding_starts(self, params: PyTree, real: Window, ends: Int[Array, " path"], summary: PyTree | None) -> PyTree:
        """`starts`, where `real` is twice `context` long and the ends are whole strides into its second half.

        The histories then overlap, so a method with a long context can share nearly all of its work among them.
        """
        return self.starts(params, real, ends, summary)

    def free_run(
        self, params: PyTree, carry: PyTree, noise: Noise, slots: Int[Array, " #path"], bars: int
    ) -> tuple[PyTree, Series]:
        """`unroll` on the session's own clock, path first. `slots` is the time of the first bar."""
        clock = (slots + jnp.arange(-(-bars // self.block) * self.block)[:, None]) % self.layout.bars_per_day
        carry, block = self.unroll(params, carry, noise, clock)
        return carry, jax.tree.map(lambda x: x[:bars], block).by_path()
