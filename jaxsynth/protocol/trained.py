"""What a method adds if it has a training loop, and if it has a critic."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxsynth.errors import JaxsynthError
from jaxsynth.market.features import Block, Clock, Scaling, Series, Window
from jaxsynth.protocol.method import Method

Metrics = dict[str, Float[Array, ""]]


@dataclass(frozen=True)
class Trained(Method):
    """A method with a training loop. `prepare` returns its training data."""

    validate_every: ClassVar[int] = 100
    validation_slack: ClassVar[float] = 0.0
    """A later state is kept if its validation is within this share of the lowest, which is then only noise."""
    compiler_bytes: ClassVar[int] = 900_000_000
    """About the most memory that compiling its training needs."""
    takes_content: ClassVar[bool] = False
    """Whether `prepare` takes a second market, and the model makes no volumes."""
    takes_scaling: ClassVar[bool] = False
    """Whether `prepare` takes the `scaling` of its features, by that name."""

    steps: int = 1000
    batch_parts: int = field(default=1, kw_only=True)
    """The devices among which the engine splits each array of a batch, by its first axis. It is not an option."""

    @property
    def step_bytes(self) -> int:
        """About how much device memory `train_step` or `validate` needs, with the state."""
        return 0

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
        """The parameters to save: a `params_record`, or nested dicts of arrays."""


@dataclass(frozen=True)
class Adversarial(Trained):
    """A method whose critic outlives training, to score bars or to guide another model."""

    @property
    @abstractmethod
    def judged_lengths(self) -> range:
        """The numbers of bars that the critic can score."""

    @abstractmethod
    def judge(self, params: PyTree, carry: PyTree, future: Block, clock: Clock) -> tuple[PyTree, Float[Array, " path"]]:
        """The carry after these bars, and the critic's score of them. Higher is more realistic."""

    @abstractmethod
    def for_judging(self, params: PyTree) -> PyTree | None:
        """The part of the parameters that `start` and `judge` read; None if they hold no critic."""

    @abstractmethod
    def with_head(self, params: PyTree, head: Float[Array, "channel channel"]) -> PyTree:
        """The parameters, with a correlation head of norm 1 in place of the critic's own."""

    def critic(
        self, params: PyTree, past: Series, future: Series, slots: Int[Array, "#path time"]
    ) -> Float[Array, " path"]:
        """`judge` for encoded bars, path first. `slots` covers the past and the future, and a gap counts as 0."""
        paths, length = jax.tree.leaves(future)[0].shape[:2]
        if length not in self.judged_lengths:
            raise JaxsynthError(
                f"The critic of {self.name} cannot score {length} bars. Give it {self.judged_lengths[0]}."
            )
        whole = jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), past, future)
        real = Window(whole, jnp.broadcast_to(slots, (paths, slots.shape[1])))
        judged = length - length % self.block  # Bars before the last whole blocks join the past.
        before = jax.tree.map(lambda x: x[:, :-judged][:, -self.context :], real)
        after = jax.tree.map(lambda x: jnp.nan_to_num(x[:, -judged:]), real)
        carry = self.for_paths(jax.vmap(partial(self.start, params))(before), jnp.arange(paths))
        return self.judge(params, carry, after.series.paths_last(), after.slots.T)[1]
