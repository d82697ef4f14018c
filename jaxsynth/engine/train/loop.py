"""The training loop: many steps to a dispatch, validation, checkpoints, and no non-finite weights."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from jaxsynth import hardware
from jaxsynth.engine.progress import progress_bar
from jaxsynth.errors import JaxsynthError, TrainingError
from jaxsynth.market.features import Scaling
from jaxsynth.protocol import Metrics, Trained

if TYPE_CHECKING:
    from jaxsynth.engine.train.checkpoints import Checkpoints

DISPATCH_SECONDS = 1.0
CHECKPOINT_SECONDS = 15.0


class Run(NamedTuple):
    """All the arrays that a resumed run needs. Keys come from the seed and the step's number."""

    state: PyTree
    best: PyTree
    totals: Metrics
    """The metrics of the finite steps since the last validation, summed; "steps" counts them."""


def _all_finite(tree: PyTree) -> Bool[Array, ""]:
    return jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(tree)], bool).all()


@lru_cache(16)
def programs(method: Trained, mesh: Mesh) -> tuple[Callable, Callable, Callable]:
    """Compiled `init`, a run of steps, and `validate`."""

    def shared_out(x: Array) -> Array:
        """Batches are split over the devices by their leading axis, and XLA sums the gradients."""
        divides = mesh.size > 1 and x.ndim and len(x) % mesh.size == 0
        return lax.with_sharding_constraint(x, NamedSharding(mesh, P("path"))) if divides else x

    def step(state: PyTree, data: PyTree, key: PRNGKeyArray) -> tuple[PyTree, Metrics]:
        batch_key, step_key = jax.random.split(key)
        new, metrics = method.train_step(state, jax.tree.map(shared_out, method.batch(batch_key, data)), step_key)
        finite = _all_finite((new, metrics))
        metrics = {name: jnp.where(finite, x, 0.0) for name, x in {**metrics, "steps": jnp.float32(1)}.items()}
        # With `where`, XLA copies the whole check into every array's choice, and compiles for minutes.
        return lax.cond(finite, lambda: new, lambda: state), metrics

    traced_once = jax.jit(step)

    def init(key: PRNGKeyArray, data: PyTree) -> Run:
        state = method.init(key, data)
        return Run(state, state, jax.tree.map(jnp.zeros_like, traced_once.eval_shape(state, data, key)[1]))

    def steps(state: PyTree, totals: Metrics, data: PyTree, key: PRNGKeyArray, first: Array, last: Array) -> Any:
        def body(index: Array, carry: tuple[PyTree, Metrics]) -> tuple[PyTree, Metrics]:
            state, metrics = traced_once(carry[0], data, jax.random.fold_in(key, index))
            return state, jax.tree.map(jnp.add, carry[1], metrics)

        return lax.fori_loop(first, last, body, (state, totals))

    options = hardware.compiler_options(mesh.devices.flat[0])
    # `init` runs once, and optimising its many random draws can take half a minute.
    hasty = {"xla_backend_optimization_level": 1} if mesh.devices.flat[0].platform == "cpu" else {}
    return jax.jit(init, compiler_options=hasty), jax.jit(steps, compiler_options=options), jax.jit(method.validate)


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Ctrl-C sets the event instead of raising, so that the loop can save first. A second one raises."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def handler(*_: Any) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)


def train(
    method: Trained, data: PyTree, scaling: Scaling, seed: int, checkpoints: "Checkpoints | None", show: bool
) -> tuple[PyTree, pd.DataFrame]:
    """The parameters of the best validated state, and the training log."""
    mesh = hardware.local_mesh()
    everywhere = NamedSharding(mesh, P())
    timeless = replace(method, steps=1, batch_parts=mesh.size)
    init, steps, validate = programs(timeless, mesh)
    init_key, train_key, validation_key, finish_key = jax.random.split(jax.random.key(seed), 4)
    data = jax.device_put(data, everywhere)
    done, run, log = 0, init(init_key, data), []
    if checkpoints and (restored := checkpoints.restore(run)):
        done, run, log = restored[0], restored[1], restored[2]["log"]
        if done > method.steps:
            raise JaxsynthError(f"The checkpoint is at step {done}, past the {method.steps} steps asked for.")

    def validated(run: Run, log: list[dict[str, float]]) -> tuple[Run, list[dict[str, float]]]:
        totals = {name: float(x) for name, x in run.totals.items()}
        if not (count := totals.pop("steps")):
            raise TrainingError(
                f"Training {method.name} gave only non-finite losses up to step {done}. Try a lower learning rate."
            )
        row = {"step": done, **{name: x / count for name, x in totals.items()}}
        row |= {name: float(x) for name, x in validate(run.state, data, validation_key).items()}
        earlier = [r["validation"] for r in log if np.isfinite(r["validation"])]
        kept = not earlier or row["validation"] <= min(earlier) * (1 + method.validation_slack)
        best = run.state if kept else run.best
        return Run(run.state, best, jax.tree.map(jnp.zeros_like, run.totals)), [*log, row]

    every, stride, saved_at = method.validate_every, 1, time.monotonic()
    with (
        progress_bar(f"Training {method.name}", method.steps, show, done) as bar,
        _deferred_interrupt() as interrupted,
    ):
        while done < method.steps:
            last, started = min(done + stride, (done // every + 1) * every, method.steps), time.monotonic()
            state, totals = jax.device_put((run.state, run.totals), everywhere)
            state, totals = jax.block_until_ready(steps(state, totals, data, train_key, done, last))
            stride = max(int((last - done) * DISPATCH_SECONDS / (time.monotonic() - started + 1e-6)), 1)
            done, run = last, Run(state, run.best, totals)
            if done % every == 0:
                run, log = validated(run, log)
            bar.reach(done)
            stop = interrupted.is_set()
            if checkpoints and (stop or done == method.steps or time.monotonic() - saved_at > CHECKPOINT_SECONDS):
                checkpoints.save(done, run, {"log": log})
                saved_at = time.monotonic()
            if stop:
                raise KeyboardInterrupt
    if done % every:  # Kept out of the checkpoint, which a longer run must be able to continue exactly.
        run, log = validated(run, log)
    params = timeless.finish(jax.device_put(run.best, everywhere), data, scaling, finish_key)
    return params, pd.DataFrame(log).set_index("step")
