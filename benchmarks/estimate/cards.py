"""NVIDIA cards as XLA's compiler sees them, and the rates at which the estimate charges their work."""

from functools import cache
from typing import NamedTuple

import jax
from jax.experimental import topologies

from benchmarks.errors import WrongInstall

BANDWIDTH_REACHED, LAUNCH_SECONDS = 0.8, 2e-6
INSTRUCTION_SECONDS = 2.7e-12
"""For one warp's instruction in a Pallas kernel on an H100: 40% of the card's peak, as a similar kernel reached."""
USABLE_BYTES = 60 << 30
"""JAX takes three quarters of an 80 GB card."""


class Card(NamedTuple):
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    bandwidth: float
    cache_bytes: int
    shared_bytes: int
    operations_per_second: dict[str, float]
    """Of matrix products by their operands: about 60% of the peak on tensor cores, and 75% without them."""


CARDS = {
    "h100": Card(
        "NVIDIA H100 80GB HBM3",
        (9, 0),
        132,
        3.352e12,
        50 << 20,
        233472,
        {"16-bit": 6e14, "tf32": 3e14, "float32": 5e13},
    ),
    "a100": Card(
        "NVIDIA A100-SXM4-80GB",
        (8, 0),
        108,
        2.039e12,
        40 << 20,
        167936,
        {"16-bit": 1.9e14, "tf32": 9.5e13, "float32": 1.5e13},
    ),
}


@cache
def absent_device(gpu: str) -> jax.Device:
    """A device to compile for, on which nothing can run."""
    card = CARDS[gpu]
    major, minor = card.capability
    description = f"""gpu_device_info {{
        threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048 fpus_per_core: 128
        shared_memory_per_block: 49152 shared_memory_per_core: {card.shared_bytes}
        shared_memory_per_block_optin: {card.shared_bytes - 1024} core_count: {card.multiprocessors}
        block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
        memory_bandwidth: {int(card.bandwidth)} l2_cache_size: {card.cache_bytes} clock_rate_ghz: 1.9
        device_memory_size: {80 << 30} registers_per_core_limit: 65536 registers_per_block_limit: 65536
        cuda_compute_capability {{ major: {major} minor: {minor} }} }}
        platform_name: "CUDA" device_description_str: "{card.name}"
        dnn_version_info {{ major: 9 minor: 22 }} runtime_version {{ major: 13 }}"""
    try:
        return topologies.get_topology_desc(gpu, "cuda", target_config=description, topology="1x1x1").devices[0]
    except (NotImplementedError, RuntimeError) as error:
        raise WrongInstall('Compiling for a GPU needs its compiler: pip install ".[estimate]".') from error
