"""Devices that compile each program of a sampling call for an absent GPU, and count it, in place of running it."""

import os
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks.estimate.arithmetic import MachineCode, machine_code, products
from benchmarks.estimate.cards import USABLE_BYTES, absent_device
from benchmarks.estimate.traffic import Launch, launches
from jaxsynth.engine.sample.devices import DryDevices, Program, compiled


class Bill(NamedTuple):
    """Of one dispatch."""

    name: str
    launches: list[Launch]
    operations: Counter[str]
    """Those of XLA's matrix products, by their operands."""
    kernels: list[MachineCode]
    hlo: str
    results: Any


@dataclass(frozen=True)
class Recorder(DryDevices):
    bills: dict[Any, Bill] = field(default_factory=dict, compare=False)
    dispatched: list[Bill] = field(default_factory=list, compare=False)

    @classmethod
    def of(cls, gpu: str) -> "Recorder":
        return cls(Mesh(np.array([absent_device(gpu)]), ("path",)))

    @property
    def memory(self) -> int:
        return USABLE_BYTES

    def run(self, program: Program, *arguments: Any) -> Any:
        def described(x: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(
                x.shape, jax.dtypes.canonicalize_dtype(x.dtype), sharding=NamedSharding(self.mesh, PartitionSpec())
            )

        constants, shapes = arguments[: program.static], jax.tree.map(described, arguments[program.static :])
        leaves, structure = jax.tree.flatten(shapes)
        if (key := (program, constants, structure, *leaves)) not in self.bills:
            traced = compiled(program, self.first).trace(*constants, *shapes)
            with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, MOSAIC_GPU_DUMP_TO=folder):
                hlo = traced.lower().compile({"xla_gpu_autotune_level": "0"}).as_text()
                kernels = machine_code(Path(folder))
            name = program.function.__name__
            self.bills[key] = Bill(name, launches(hlo), products(traced.jaxpr.jaxpr), kernels, hlo, traced.out_info)
        self.dispatched.append(self.bills[key])
        return self.bills[key].results

    def workers(self, transfers: bool) -> int:
        return 1

    def replicated(self, tree: Any) -> Any:
        return jax.device_get(tree)
