"""From a sampling call's arguments to a job. What one call can share with the next is kept."""

from dataclasses import replace
from functools import cached_property

from jaxsynth.engine.fitted import Fitted, context_bars
from jaxsynth.engine.sample.backends import fastest_sampler
from jaxsynth.engine.sample.beginnings import begin
from jaxsynth.engine.sample.devices import Devices
from jaxsynth.engine.sample.job import Job
from jaxsynth.engine.sample.origins import Origins, conform, locate_origins
from jaxsynth.engine.sample.pilot import covariances
from jaxsynth.engine.sample.plan import needs_covariances
from jaxsynth.engine.sample.request import Options, Request, make_request
from jaxsynth.engine.sample.rollout import Beginnings, segment_bars
from jaxsynth.engine.sample.sampler import Sampler
from jaxsynth.errors import JaxsynthError


class Planner:
    def __init__(self, fitted: Fitted, devices: Devices) -> None:
        self.fitted, self.devices = fitted, devices

    @cached_property
    def plain(self) -> Sampler:
        return Sampler(self.fitted.method, self.fitted.weights, self.devices)

    @cached_property
    def fastest(self) -> Sampler:
        method = self.fitted.method
        if method.layout.values:  # They can be smooth enough for 16-bit rounding to show.
            return self.plain
        options: Options = {"steps": segment_bars(method), "precision": "float32", "distributed": False}
        return fastest_sampler(self.job(self.devices.chunk_size(method, 1, 0), options))

    def sampler(self, precision: str) -> Sampler:
        if precision not in ("auto", "float32"):
            raise JaxsynthError(f"precision must be 'auto' or 'float32', not {precision!r}.")
        return self.plain if precision == "float32" else self.fastest

    @cached_property
    def own_origins(self) -> Origins:
        """The end of the model's own history."""
        history, session = self.fitted.history, self.fitted.session
        history = history[-session.bars_per_day :] if session.sequences else history
        return locate_origins(history, None, context_bars(self.fitted.method))

    @cached_property
    def _own_beginnings(self) -> Beginnings:
        return begin(self.fitted.method, self.plain.weights, self.own_origins, self.devices)

    def request(self, paths: int, options: Options) -> Request:
        fitted, history, times = self.fitted, options.get("history"), options.get("origins")
        if history is None and times is None:
            return make_request(fitted, paths, options, self.own_origins)
        history = fitted.history if history is None else conform(history, fitted.history)
        return make_request(fitted, paths, options, locate_origins(history, times, context_bars(fitted.method)))

    def job(self, paths: int, options: Options) -> Job:
        request, method = self.request(paths, options), self.fitted.method
        sampler = self.sampler(options.get("precision", "auto"))
        own = request.origins is vars(self).get("own_origins")
        beginnings = self._own_beginnings if own else begin(method, self.plain.weights, request.origins, self.devices)
        job = Job(self.fitted, request, sampler, beginnings)
        if request.plan and needs_covariances(request.plan.changes, method.contagious):
            return replace(
                job, request=replace(request, plan=request.plan.measured(covariances(job), method.contagion))
            )
        return job
