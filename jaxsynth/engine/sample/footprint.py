"""The memory that a sampling call needs on the host, beside its results. The figures are measured peaks, rounded up."""

from jaxsynth.engine.fitted import Fitted, context_bars
from jaxsynth.engine.sample.devices import Devices
from jaxsynth.engine.sample.plan import needs_covariances
from jaxsynth.engine.sample.request import Request
from jaxsynth.engine.sample.rollout import segment_bars
from jaxsynth.limits import check_memory
from jaxsynth.protocol import Method

_COMPILER_BYTES = 150_000_000
_SEGMENT_BYTES = 40
"""For each bar of each symbol of a chunk's segment: its fields as they are made, joined, and turned path first."""
_CONTEXT_BYTES, _UPDATE_BYTES = 90, 60
"""For each symbol's bar of history that is read, and for each update of the state along it."""
_COVARIANCE_BYTES, _PILOT_BYTES = 40, 1_200_000
"""Under a scenario: for each origin's pair of symbols, and for each symbol's returns in the run that measures them."""


def working_bytes(method: Method, devices: Devices, paths: int) -> int:
    """What the chunks in flight take while so many paths are made."""
    segment = _SEGMENT_BYTES * segment_bars(method) * method.layout.assets
    if not devices.are_cpus:  # `Devices.chunk_size` fits them to the device's own memory.
        return _COMPILER_BYTES
    chunk = devices.chunk_size(method, paths, segment // 2)
    in_flight = min(devices.workers(True), -(-paths // chunk))
    return _COMPILER_BYTES + in_flight * chunk * (segment + method.scratch_bytes // 2)


def check_start(fitted: Fitted, request: Request, devices: Devices) -> None:
    """Refuse a call whose origins cannot be prepared: the state at each, and the covariances of its scenario."""
    method, assets, origins = fitted.method, len(fitted.symbols), len(request.timelines)
    one_pass = assets * (_CONTEXT_BYTES * context_bars(method) + _UPDATE_BYTES * method.context // method.stride)
    size = min(origins, devices.workers(True)) * one_pass
    if request.plan and needs_covariances(request.plan.changes, method.contagious):
        size = max(size, _COVARIANCE_BYTES * origins * assets**2 + _PILOT_BYTES * assets)
    what = f"Starting {assets:,} symbols from {origins:,} origin{'s' * (origins > 1)}"
    check_memory(_COMPILER_BYTES + size, what, "Take fewer origins at a time, or fit fewer symbols.")
