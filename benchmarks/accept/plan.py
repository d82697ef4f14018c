"""What is checked and timed, and in which order. When the time runs out, the end of the list is what is lost."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.accept.calls import CALLS
from benchmarks.accept.recipes import GUIDED, GUIDED_PARTS, RECIPES
from benchmarks.accept.task import Result, Task
from benchmarks.variants import PUBLISHED_BATCH, Variant, variants

_CHECKS, _TIMINGS = "benchmarks.accept.checks", "benchmarks.accept.timings"
MACHINE = Task("machine", f"{_CHECKS}:machine", timeout=120)
PYTORCH = Task("PyTorch", f"{_CHECKS}:pytorch", group="PyTorch")


class Workload(NamedTuple):
    """The sizes at which a generator is timed."""

    paths: int
    float32_paths: int
    peer_batch: int
    peer_days: int
    """PyTorch's cost for each bar does not depend on the length, so its paths are short."""


_CPU_WORKLOADS = {"comets-sv": Workload(256, 256, 128, 8), "comets": Workload(32, 32, 32, 5)}
_ACCELERATOR_WORKLOADS = {"comets-sv": Workload(65536, 4096, 65536, 2), "comets": Workload(16384, 1024, 2048, 10)}
_PEER_LAYOUTS = {"comets-sv": ["paths-last"], "comets": ["conv1d", "channels-last"]}
"""The layout that is usually shipped comes first, and the one to compile last."""


@dataclass(frozen=True)
class Planner:
    models: list[str]
    folder: Path
    platform: str

    def tasks(self, results: Mapping[str, Result]) -> list[Task]:
        """The default model in full; then each other model's paths; then their other calls; then training."""
        first = [name for name in self.models if name == "comets-sv"]
        others = [name for name in RECIPES if name in self.models and name not in first]
        later_calls = [call for call in CALLS if call != "sample"]
        tasks = [PYTORCH]
        for name in first:
            tasks += self._paths(name, results) + self._sampling_timings(name, results)
            tasks += self._checks(name, later_calls, results) + self._training(name)
        for name in others:
            tasks += self._paths(name, results) + self._sampling_timings(name, results)
        for name in others:
            tasks += self._checks(name, later_calls, results)
        for name in others:
            tasks += self._training(name)
        if "comets" in self.models:
            tasks += self._training_timings("comets")
        # Several tasks may need the same fit or reference, which keeps its first place.
        return list({task.name: task for task in tasks}.values())

    def _task(self, name: str, label: str, function: str, *arguments: Any, group: str, **fields: Any) -> Task:
        """A task that works on the saved model `name`."""
        needs = (f"{name}: fit on the CPU", *fields.pop("needs", ()))
        return Task(f"{name}: {label}", function, (self.folder, name, *arguments), group, needs, **fields)

    def _fits(self, name: str) -> list[Task]:
        """Models are fitted on the CPU, so that sampling can be checked even where training fails."""
        parts = [task for part in GUIDED_PARTS for task in self._fits(part)] if name == GUIDED else []
        fit = self._task(name, "fit on the CPU", f"{_CHECKS}:fit", group=f"{name}: reference", on_device=False)
        return [*parts, replace(fit, needs=tuple(part.name for part in parts))]

    def _paths(self, name: str, results: Mapping[str, Result]) -> list[Task]:
        """All that it takes to check `sample` under every backend, and under the one that a user gets."""
        checks = self._checks(name, ["sample"], results)
        auto = self._check(name, "auto", "sample", group=f"{name}: float32") if self._offered(name, results) else []
        return [*self._fits(name), self._backends(name), *checks, *auto]

    def _backends(self, name: str) -> Task:
        return self._task(name, "backends", f"{_CHECKS}:backends", group=f"{name}: float32")

    def _offered(self, name: str, results: Mapping[str, Result]) -> list[str]:
        """The faster backends, which are unknown until a worker has asked the model."""
        return list(results.get(self._backends(name).name, Result()).values.get("backends", ()))

    def _checks(self, name: str, calls: list[str], results: Mapping[str, Result]) -> list[Task]:
        tasks = []
        for call in (call for call in calls if name in CALLS[call].models):
            if CALLS[call].every_backend:
                for backend in [*self._offered(name, results), "float32"]:
                    tasks += self._check(name, backend, call, group=f"{name}: {backend}")
            else:
                tasks += self._check(name, "float32", call, group=f"{name}: other calls")
        return tasks

    def _check(self, name: str, backend: str, call: str, group: str) -> list[Task]:
        """A check, after its reference."""
        function = CALLS[call].reference
        label = f"reference for {function.__name__.replace('_', ' ')}"
        reference = self._task(
            name, label, f"{_CHECKS}:reference", function, group=f"{name}: reference", on_device=False
        )
        check = self._task(
            name, f"{call}, {backend}", f"{_CHECKS}:check", backend, call, group=group, needs=[reference.name]
        )
        return [reference, check]

    def _training(self, name: str) -> list[Task]:
        task = self._task(name, "training", f"{_CHECKS}:training", group=f"{name}: training", timeout=400)
        return [task] if RECIPES[name].trained else []

    def _sampling_timings(self, name: str, results: Mapping[str, Result]) -> list[Task]:
        workload = (_CPU_WORKLOADS if self.platform == "cpu" else _ACCELERATOR_WORKLOADS).get(name)
        if workload is None:
            return []
        peers = self._variants(name, workload.peer_batch, ("bfloat16", "float32"))
        in_float32 = self._timing(name, "time map in float32", "mapping", workload.float32_paths, "float32")
        return [
            self._timing(name, "time map", "mapping", workload.paths, "auto"),
            *(self._peer_timing(name, "time", "peer_sampling", variant, workload.peer_days) for variant in peers),
            *([in_float32] if self._offered(name, results) else []),
            self._timing(name, "time stream", "streaming", min(workload.paths * 4, 16384)),
        ]

    def _training_timings(self, name: str) -> list[Task]:
        peers = self._variants(name, PUBLISHED_BATCH, ("float32",))
        return [
            self._timing(name, "time training", "training"),
            *(self._peer_timing(name, "time training", "peer_training", variant) for variant in peers),
        ]

    def _variants(self, name: str, batch: int, compiled_dtypes: tuple[str, ...]) -> list[Variant]:
        layouts = _PEER_LAYOUTS[name]
        return variants(
            "cuda" if self.platform == "gpu" else "cpu", layouts[:1], [batch], layouts[-1:], compiled_dtypes
        )

    def _timing(self, name: str, label: str, function: str, *arguments: Any) -> Task:
        """All of jaxsynth's timings share a process, since each may take half of the device's memory."""
        # PyTorch uses one GPU, so jaxsynth is timed on the same one.
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        environment = {"CUDA_VISIBLE_DEVICES": first_gpu} if self.platform == "gpu" else {}
        return self._task(name, label, f"{_TIMINGS}:{function}", *arguments, group="timings", environment=environment)

    def _peer_timing(self, name: str, label: str, function: str, variant: Variant, *arguments: Any) -> Task:
        """Each has a process of its own, so that they compile side by side."""
        task = self._timing(name, f"{label} in PyTorch, {variant.setting}", function, variant, *arguments)
        return replace(task, group=task.name, needs=(*task.needs, PYTORCH.name), timeout=400)
