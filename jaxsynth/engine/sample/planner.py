"""From a sampling call's arguments to a job. What one call can share with the next is kept."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import jax
import numpy as np

from jaxsynth.engine.ending import Summary
from jaxsynth.engine.fitted import Fitted
from jaxsynth.engine.sample.backends import fastest_sampler
from jaxsynth.engine.sample.beginnings import begin
from jaxsynth.engine.sample.devices import Devices
from jaxsynth.engine.sample.footprint import check_start
from jaxsynth.engine.sample.histories import History
from jaxsynth.engine.sample.job import Job
from jaxsynth.engine.sample.origins import Origins, at_end, locate_origins
from jaxsynth.engine.sample.pilot import covariances
from jaxsynth.engine.sample.plan import needs_covariances
from jaxsynth.engine.sample.request import Options, Request, make_request
from jaxsynth.engine.sample.rollout import Beginnings, segment_bars
from jaxsynth.engine.sample.sampler import Sampler
from jaxsynth.errors import JaxsynthError, listing


class Planner:
    def __init__(self, fitted: Fitted, devices: Devices) -> None:
        self.fitted, self.devices = fitted, devices
        self._quiet, self._told = False, set[str]()

    @cached_property
    def plain(self) -> Sampler:
        return Sampler(self.fitted.method, self.fitted.weights, self.devices)

    @cached_property
    def fastest(self) -> Sampler:
        method = self.fitted.method
        if method.layout.values:  # They can be smooth enough for 16-bit rounding to show.
            return self.plain
        options: Options = {"steps": segment_bars(method), "distributed": False}
        request = make_request(self.fitted, self.devices.chunk_size(method, 1, 0), options, self.own_origins)
        return fastest_sampler(Job(self.fitted, request, self.plain, self._own_beginnings))

    def sampler(self, precision: str) -> Sampler:
        if precision not in ("auto", "float32"):
            raise JaxsynthError(f"precision must be 'auto' or 'float32', not {precision!r}.")
        return self.plain if precision == "float32" else self.fastest

    @cached_property
    def own_origins(self) -> Origins:
        """The end of the model's own history, reached as its saved form reaches it, so that both round alike."""
        fitted = self.summarised() if self.fitted.method.recent_bars else self.fitted
        return at_end(fitted, History(fitted.history, fitted.ending))

    @cached_property
    def _own_beginnings(self) -> Beginnings:
        return begin(self.fitted.method, self.plain.weights, self.own_origins, self.devices)

    def summarised(self) -> Fitted:
        """The same model, with a summary in the place of every real bar that its method can do without."""
        fitted, method = self.fitted, self.fitted.method
        history, recent = fitted.history, method.recent_bars
        if len(history) <= recent + 1 and (recent or fitted.ending.summary is not None):
            return fitted
        earlier = at_end(fitted, History(history[: len(history) - recent], fitted.ending))
        found = jax.device_get(begin(method, self.plain.weights, earlier, self.devices))
        carry, volatility = jax.tree.map(lambda x: x[0], (found.carries, found.volatility))
        ending = fitted.ending._replace(summary=Summary(method.summary(carry), volatility))
        return replace(fitted, history=history.tail(recent + 1), ending=ending)

    @contextmanager
    def quietly(self) -> Iterator[None]:
        """For calls that the user did not make, and need not hear about."""
        self._quiet = True
        try:
            yield
        finally:
            self._quiet = False

    def _tell_once(self, message: str) -> None:
        if not self._quiet and message not in self._told:
            self._told.add(message)
            logging.getLogger("jaxsynth").warning(message)

    def request(self, paths: int, options: Options) -> Request:
        fitted, history, times = self.fitted, options.get("history"), options.get("origins")
        origins = self.own_origins if history is None and times is None else locate_origins(fitted, history, times)
        request, end = make_request(fitted, paths, options, origins), fitted.training_range[1]
        if fitted.session.dated and origins.last.min() < end:
            self._tell_once(f"Paths that start before {end} are in-sample: the model has learned from what came next.")
        if idle := list(np.array(fitted.symbols)[~origins.trading.all(0)]):
            self._tell_once(f"Delisted or not yet listed, so with a flat price and no volume: {listing(idle)}.")
        return request

    def job(self, paths: int, options: Options) -> Job:
        request, method = self.request(paths, options), self.fitted.method
        check_start(self.fitted, request, self.devices)
        sampler = self.sampler(options.get("precision", "auto"))
        own = request.origins is vars(self).get("own_origins")
        beginnings = self._own_beginnings if own else begin(method, self.plain.weights, request.origins, self.devices)
        job = Job(self.fitted, request, sampler, beginnings)
        if request.plan and needs_covariances(request.plan.changes, method.contagious):
            return replace(
                job, request=replace(request, plan=request.plan.measured(covariances(job), method.contagion))
            )
        return job
