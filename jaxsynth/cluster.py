"""Joining the other processes of a job, each with its share of its host's GPUs."""

import os
import re
from collections.abc import Mapping
from typing import Any

from jaxsynth.errors import JaxsynthError


def slurm_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """This task's share of the GPUs that Slurm shows it; None outside Slurm, or without any.

    Left to itself, JAX gives every task one GPU, so a single task on a host would leave the others idle.
    """
    visible, layout = environment.get("CUDA_VISIBLE_DEVICES"), environment.get("SLURM_STEP_TASKS_PER_NODE")
    if not visible or not layout or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    gpus = list(range(len(visible.split(","))))
    if "SLURM_GPUS_PER_TASK" in environment or "SLURM_GPU_BIND" in environment:  # It is shown only its own.
        return gpus
    # Such as 2(x3),1: two tasks on each of three hosts, and then one.
    counts = [
        int(tasks) for tasks, hosts in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout) for _ in range(int(hosts or 1))
    ]
    task, tasks = int(environment["SLURM_LOCALID"]), counts[int(environment["SLURM_NODEID"])]
    return gpus[task::tasks] or [task % len(gpus)]


def join(coordinator: str | None, processes: int | None, index: int | None) -> None:
    import jax

    if coordinator == "auto":
        jax.distributed.initialize(local_device_ids=slurm_gpus(os.environ))
    elif coordinator and processes is not None and index is not None and 0 <= index < processes:
        # Without a bind address, the coordinator would listen on every interface.
        options: dict[str, Any] = {"cluster_detection_method": "deactivate", "coordinator_bind_address": coordinator}
        jax.distributed.initialize(coordinator, processes, index, **options)
    elif coordinator or processes is not None or index is not None:
        raise JaxsynthError("--coordinator HOST:PORT goes with --processes N and a --process-id from 0 to N - 1.")
