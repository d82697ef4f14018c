"""Paths to the host and to disk, a chunk at a time and in bounded memory."""

import pathlib
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

from jaxsynth import hardware
from jaxsynth.engine.sample.footprint import working_bytes
from jaxsynth.engine.sample.job import Done, Job
from jaxsynth.errors import whole_number
from jaxsynth.files import PathLike, digest
from jaxsynth.io.paths import Paths
from jaxsynth.limits import check_memory

_CPU_CHUNK_BYTES, _ACCELERATOR_CHUNK_BYTES = 1 << 26, 1 << 30
_MOST_AHEAD = 3
_TABLE_ROW_BYTES = 48
"""A long table is made of at least one whole path at a time."""


class Stream:
    """A job's paths, `chunk` at a time. The next chunks are made while one is used."""

    def __init__(self, job: Job, chunk: int | None, user_bytes: int = 0) -> None:
        """`user_bytes` is the memory that using a chunk takes."""
        total, path_bytes = job.request.total, job.bytes_of(job.fitted.fields, job.request.steps)
        if chunk is None:
            chunk = job.chunk_size(total, path_bytes, transfers=True)
            if job.devices.are_cpus:
                chunk <<= int(np.log2(max(_CPU_CHUNK_BYTES / (chunk * path_bytes), 1)))
            else:
                chunk = min(chunk, 2 ** int(np.log2(max(_ACCELERATOR_CHUNK_BYTES / path_bytes, 1))))
        self.job, self.chunk = job, min(whole_number("chunk", chunk), total)
        self.ahead = min(job.devices.workers(True), _MOST_AHEAD)
        # Those being made, the one that is handed over, and the one before it, which the caller still holds.
        held = min((self.ahead + 2) * self.chunk, total)
        size = held * path_bytes + working_bytes(job.sampler.method, job.devices, held) + user_bytes
        check_memory(size, f"Streaming {self.chunk:,} paths at a time", "Pass a smaller chunk, or use scan.")

    def chunks(self, rows: range, done: Done) -> Iterator[Paths]:
        job = self.job
        size = job.chunk_size(self.chunk, transfers=True)

        def make(at: int) -> Paths:
            own = rows[at : at + self.chunk]
            return job.labelled(job.collected(job.fitted.fields, own, size), own)

        for paths in hardware.in_order(make, range(0, len(rows), self.chunk), self.ahead):
            yield paths
            done(len(paths))

    def __iter__(self) -> Iterator[Paths]:
        with self.job.progress() as done:
            yield from self.chunks(range(self.job.request.total), done)


def write_paths(
    job: Job, path: PathLike, precision: str, overwrite: bool, resume: bool, part: int | None, history: object = None
) -> pathlib.Path:
    """See `Model.write`. Neither the file of the `history` nor that of the training data is ever replaced."""
    from jaxsynth.io.write import write  # It imports Arrow.

    request, values = job.request, job.request.steps * len(job.fitted.symbols)
    is_table = pathlib.Path(path).suffix.lower() != ".zarr"
    stream = Stream(job, None, _TABLE_ROW_BYTES * values * is_table)
    first_times = request.labels(np.arange(0, request.total, request.count), range(1), ["times"])["times"]
    identity = {
        "model": digest(jax.tree.leaves(job.fitted.weights)),
        "model's options": job.fitted.method.options(),
        "list of symbols": job.fitted.symbols,
        "history": digest(jax.tree.leaves(request.origins._replace(last=first_times))),
        "length": request.steps,
        "seed": request.seed,
        "first path": request.first_path,
        "drift": request.drift.tolist(),
        "choice of rate or drift": request.martingale,
        "precision": precision,
        "scenario": request.plan and repr(request.plan.changes),
    }
    size = None if part is None else whole_number("part", part)
    with job.progress("Writing paths") as done:
        chunks, inputs = partial(stream.chunks, done=done), (history, job.fitted.history)
        return write(chunks, request.total, values, path, identity, overwrite, resume, size, inputs)
