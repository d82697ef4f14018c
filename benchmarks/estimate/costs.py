"""From the programs of one `map` call to a rate."""

from typing import NamedTuple

import jaxsynth as js
from benchmarks.estimate.cards import BANDWIDTH_REACHED, CARDS, INSTRUCTION_SECONDS, LAUNCH_SECONDS
from benchmarks.estimate.recorder import Bill, Recorder
from benchmarks.estimate.traffic import total_bytes
from benchmarks.setup import DAY, WINDOW, reduction, with_backend
from jaxsynth.models import Comets, CometsSV, Method

_DAYS, _ASSETS, _WARPS_IN_A_GROUP = 24, 30, 4


class Estimate(NamedTuple):
    model: str
    gpu: str
    backend: str
    bytes_per_window: float
    days_per_second: float
    launches: int
    seconds: dict[str, float]
    """Of the whole call, by cause. They are added up, as if none overlapped."""
    kernels: list[dict]
    """The machine code of its Pallas kernels."""


def _kernel_instructions(method: Method, bill: Bill) -> int:
    """The instructions that a dispatch's warps execute in Pallas kernels."""
    if not bill.kernels:
        return 0
    from jaxsynth.models.comets import kernel as temporal
    from jaxsynth.models.comets_sv import kernel as texture

    bars, assets, paths = bill.results[1]["prices"].shape
    assert isinstance(method, Comets | CometsSV)
    loads = temporal.workloads(method.past, paths) if isinstance(method, Comets) else [texture.workload(assets, paths)]
    total = 0
    for load in loads:
        code = next(code for code in bill.kernels if load.name in code.name)
        total += (code.instructions - code.in_loop) * load.warpgroups + code.in_loop * load.turns
    return total * _WARPS_IN_A_GROUP * (bars // method.block)


def estimate(model: js.Model, gpu: str, paths: int) -> Estimate:
    """For the backend that the model would try first. A window of fewer than 30 assets counts as its share of one."""
    card, recorder = CARDS[gpu], Recorder.of(gpu)
    backend = (*model.method.backends(recorder.first), "float32")[0]
    with_backend(model, backend, recorder).map(reduction, paths, steps=_DAYS * DAY)
    bills, days = recorder.dispatched, paths * _DAYS * len(model.symbols) / _ASSETS
    moved = sum(total_bytes(bill.launches) for bill in bills)
    launches = sum(launch.times for bill in bills for launch in bill.launches)
    rates = card.operations_per_second
    seconds = {
        "memory": moved / (BANDWIDTH_REACHED * card.bandwidth),
        "launches": launches * LAUNCH_SECONDS,
        "products": sum(count / rates[kind] for bill in bills for kind, count in bill.operations.items()),
        "kernels": INSTRUCTION_SECONDS * sum(_kernel_instructions(model.method, bill) for bill in bills),
    }
    kernels = [code._asdict() for code in dict.fromkeys(code for bill in bills for code in bill.kernels)]
    rate = days / sum(seconds.values())
    return Estimate(model.name, gpu, backend, moved / (days * DAY / WINDOW), rate, launches, seconds, kernels)
