"""A fitted model, and the ways to sample from it."""

import pathlib
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self, Unpack

import jax
from jaxtyping import PyTree

from jaxsynth import hardware
from jaxsynth.engine import storage
from jaxsynth.engine.fitted import Fitted
from jaxsynth.engine.sample import histories
from jaxsynth.engine.sample.delivery import Stream, write_paths
from jaxsynth.engine.sample.devices import Devices
from jaxsynth.engine.sample.functional import functional
from jaxsynth.engine.sample.planner import Planner
from jaxsynth.engine.sample.request import Options
from jaxsynth.engine.sample.simulator import Simulator, simulator
from jaxsynth.errors import JaxsynthError, NotOfferedError
from jaxsynth.files import PathLike
from jaxsynth.io.market import Market, Source
from jaxsynth.io.paths import Paths
from jaxsynth.market.paths import Path


class Model(Fitted):
    """A fitted generator. Make one with `jaxsynth.fit` or `jaxsynth.load`.

    The keywords of the sampling calls are described by `jaxsynth.engine.sample.request.Options`. A kind of model with
    calls of its own has a subclass.
    """

    own_calls: ClassVar[Mapping[str, str]] = {}
    """What a subclass adds, each with what to tell someone who asks another kind of model for it."""

    def __repr__(self) -> str:
        first, last = self.training_range
        return f"<Model {self.name}: {len(self.symbols)} symbols, trained from {first} to {last}; {self.session}>"

    def __getattr__(self, name: str) -> Any:
        for kind in Model.__subclasses__():
            if name in kind.own_calls and not isinstance(self, kind):
                raise NotOfferedError(f"{kind.own_calls[name]}, and this one is {self.name}.")
        return object.__getattribute__(self, name)

    @cached_property
    def planner(self) -> Planner:
        return Planner(Fitted(*self.parts()), Devices(hardware.local_mesh()))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is without the planner, which belongs to this process's devices."""
        return type(self), tuple(self.parts())

    def save(self, path: PathLike, *, history: bool = False, overwrite: bool = False) -> None:
        """Write one file, with the last bar and the state that sampling needs.

        Args:
            history: Also keep the latest real bars, so that `origins` among them need no other history.
        """
        storage.save(self.planner, path, history, overwrite)

    def updated(self, new_rows: Market | Source) -> Self:
        """The same weights, going on from later data. The rows may overlap those that the model has seen."""
        return type(self)(*histories.updated(self, new_rows).parts())

    def sample(self, paths: int, **options: Unpack[Options]) -> Paths:
        """Generate paths, from each origin, into memory."""
        return self.planner.job(paths, options).sampled()

    def stream(self, paths: int, *, chunk: int | None = None, **options: Unpack[Options]) -> Iterator[Paths]:
        """Generate paths `chunk` at a time, in bounded memory. The next chunk is made while this one is used."""
        return iter(Stream(self.planner.job(paths, options), chunk))

    def write(
        self,
        path: PathLike,
        paths: int,
        *,
        overwrite: bool = False,
        resume: bool = False,
        part: int | None = None,
        **options: Unpack[Options],
    ) -> pathlib.Path:
        """Generate paths straight to a .parquet, .csv or .zarr output, in bounded memory, and return its name.

        Args:
            resume: Continue an interrupted job from its last finished part.
            part: The paths in a part. The default is about 130 million rows' worth.
        """
        job, path = self.planner.job(paths, {"progress": True, **options}), pathlib.Path(path)
        if jax.process_count() > 1 and options.get("distributed", True):
            path = path.with_stem(f"{path.stem}-{jax.process_index()}-of-{jax.process_count()}")
        return write_paths(job, path, options.get("precision", "auto"), overwrite, resume, part, options.get("history"))

    def map(self, function: Callable[[Path], PyTree], paths: int, **options: Unpack[Options]) -> PyTree:
        """Apply a JAX function to each path on the device, and stack what it returns as NumPy arrays."""
        return self.planner.job(paths, options).mapped(function)

    def scan(
        self, step: Callable[[PyTree, Path], PyTree], init: PyTree, paths: int, **options: Unpack[Options]
    ) -> PyTree:
        """Fold `state = step(state, stretch)` along each path, and stack the final states.

        A stretch is a `Path` of a few hundred bars at most, so no whole path is ever held.
        """
        return self.planner.job(paths, options).folded(step, init)

    def functional(self, paths: int, **options: Unpack[Options]) -> Callable[..., Path]:
        """A pure function `(weights, first_path=0) -> Path` with a leading path axis, for `jit` and `grad`.

        It makes the paths that `sample` does with `precision="float32"`.
        """
        return functional(self, self.planner.request(paths, options))

    def simulator(self, paths: int, **options: Unpack[Options]) -> Simulator:
        """Markets to advance bar by bar, and to move between bars. The default length is 250 days, or 10,000 steps."""
        if self.method.layout.values:
            raise JaxsynthError("The simulator is for prices, and this model makes plain values.")
        if options.get("days") is None and options.get("steps") is None:
            options["steps"] = min(250 * self.session.bars_per_day, 400_000) if self.session.dated else 10_000
        return simulator(self.planner.job(paths, {**options, "precision": "float32"}))

    def backend(self, precision: str = "auto") -> str:
        """How this model computes here: "float32", "tensorfloat32", a 16-bit type, or "fused"."""
        return self.planner.sampler(precision).method.backend
