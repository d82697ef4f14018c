"""The same paths on one device or four, in one process or two, and after a kill."""

import os
import re
import socket
import time

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from jaxsynth import cluster
from tests.conftest import GANS, each, finished, fitted, fitted_afresh, python

FOUR = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
FOUR["XLA_FLAGS"] = os.environ["XLA_FLAGS"] + " --xla_backend_optimization_level=0"  # These programs hardly run.

SAMPLE = """
import sys, jax, numpy as np, jaxsynth as js
from tests.test_devices import scenario
assert jax.local_device_count() == 4
for name in sys.argv[2:]:
    model = js.load(f"{sys.argv[1]}/{name}.model")
    options = dict(steps=500, precision="float32")
    np.savez(
        f"{sys.argv[1]}/{name}.npz",
        prices=model.sample(9, **options).prices,
        mapped=model.map(lambda path: path.prices[-1], 9, **options),
        scanned=model.scan(lambda _, stretch: stretch.prices[-1], np.zeros(len(model.symbols)), 9, **options),
        origins=model.sample(2, origins=model.history.times[[-40, -9]], scenario=scenario(model), **options).prices,
    )
"""

TRAIN = """
import sys, jax
from tests.conftest import fitted_afresh
assert jax.local_device_count() == 4
fitted_afresh(sys.argv[2]).save(sys.argv[1])
"""


def scenario(model):
    return (
        [js.Shock(model.symbols[0], 0.01, start=5), js.Correlation(*model.symbols[:2], 0)]
        if model.name == "garch"
        else None
    )


@pytest.mark.parametrize("name", each([*GANS, "garch", "bootstrap", "gbm"], ["comets-sv"]))
def test_sampling_on_four_devices(name, tmp_path):
    model, options = fitted(name), {"steps": 500, "precision": "float32"}
    model.save(tmp_path / f"{name}.model", history=True)
    finished(python("-c", SAMPLE, tmp_path, name, env=FOUR))
    got, want = np.load(tmp_path / f"{name}.npz"), model.sample(9, **options).prices
    origins = model.sample(2, origins=model.history.times[[-40, -9]], scenario=scenario(model), **options).prices
    for key, value in {"prices": want, "mapped": want[:, -1], "scanned": want[:, -1], "origins": origins}.items():
        np.testing.assert_allclose(got[key], value, rtol=2e-5, err_msg=key)


@pytest.mark.parametrize("name", each(GANS, []))
def test_training_on_four_devices_matches_one(name, tmp_path):
    finished(python("-c", TRAIN, tmp_path / "four.model", name, env=FOUR))
    four, one = js.load(tmp_path / "four.model"), fitted_afresh(name)
    pd.testing.assert_frame_equal(four.log, one.log, rtol=0.02, atol=2e-3)
    got, want = (model.sample(4, steps=100, precision="float32").returns for model in (four, one))
    assert np.linalg.norm(got - want) / np.linalg.norm(want) < 0.02


STEP = """
import sys, jax
from dataclasses import replace
from benchmarks.setup import features
from jaxsynth.engine.train.loop import programs
from jaxsynth.hardware import local_mesh
from tests.conftest import fitted, small_market
model = fitted("comets-sv")
data, key = model.method.prepare(features(model, small_market())), jax.random.key(0)
for size in map(int, sys.argv[1:]):
    init, steps, _ = programs(replace(model.method, batch_size=size, batch_parts=8), local_mesh())
    run = jax.eval_shape(init, key, data)
    print(steps.lower(run.state, run.totals, data, key, 0, 1).compile().as_text(), "NEXT")
"""


@pytest.mark.slow
def test_eight_devices_exchange_only_moments_and_gradients():
    """Whether or not the batch divides among them."""
    for program in finished(python("-c", STEP, 32, 68, env={**FOUR, "JAX_NUM_CPU_DEVICES": "8"})).split("NEXT")[:2]:
        found = re.findall(
            r" (all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)(?:-start)?\(", program
        )
        assert found == ["all-reduce"] * 2


@pytest.mark.parametrize(
    ("visible", "layout", "task", "more", "want"),
    [
        ("0,1,2,3", "1(x2)", 0, {}, [0, 1, 2, 3]),
        ("4,5,6,7", "1,2(x3)", 1, {}, [1, 3]),
        ("0,1,2,3", "4(x2)", 3, {}, [3]),
        ("2", "4(x2)", 3, {}, [0]),
        ("0,1", "2(x2)", 1, {"SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        ("0,1", "1(x2)", 0, {"JAX_LOCAL_DEVICE_IDS": "1"}, None),
        ("", "1(x2)", 0, {}, None),
    ],
)
def test_slurm_s_tasks_share_out_all_of_a_host_s_gpus(visible, layout, task, more, want):
    place = {"SLURM_STEP_TASKS_PER_NODE": layout, "SLURM_NODEID": "1", "SLURM_LOCALID": str(task)}
    assert cluster.slurm_gpus({"CUDA_VISIBLE_DEVICES": visible, **place, **more}) == want


def test_two_processes_each_write_their_own_range(tmp_path):
    model = fitted("comets-sv")
    model.save(tmp_path / "a.model")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = (
        f"-m jaxsynth sample a.model -o out.parquet --paths 7 --steps 50 --coordinator 127.0.0.1:{port} --processes 2"
    )
    processes = [
        python(*command.split(), "--process-id", index, cwd=tmp_path, env={"JAX_PLATFORMS": "cpu"})
        for index in range(2)
    ]
    try:
        list(map(finished, processes))
    finally:
        for process in processes:
            process.kill()
    tables = [pd.read_parquet(tmp_path / f"out-{index}-of-2.parquet") for index in range(2)]
    assert [list(table.path.unique()) for table in tables] == [[0, 1, 2], [3, 4, 5, 6]]
    np.testing.assert_allclose(
        pd.concat(tables).close, model.sample(7, steps=50, precision="float32").prices.ravel(), rtol=2e-5
    )


def test_a_killed_job_resumes_where_it_stopped(tmp_path):
    model = fitted("comets-sv")
    model.save(tmp_path / "a.model")
    command = ["-m", "jaxsynth", "sample", "a.model", "-o", "out.parquet", "--paths", 600, "--steps", 200, "--part", 2]
    process, first = (python(*command, cwd=tmp_path), tmp_path / "out.parquet.partial/parts/part-0000000000.parquet")
    deadline = time.monotonic() + 120
    while not first.exists() and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.005)
    process.kill()
    process.communicate()
    written = first.stat().st_mtime_ns
    assert not (tmp_path / "out.parquet").exists()
    finished(python(*command, "--resume", cwd=tmp_path))
    assert (tmp_path / "out.parquet" / first.name).stat().st_mtime_ns == written
    np.testing.assert_array_equal(
        pd.read_parquet(tmp_path / "out.parquet").close, model.sample(600, steps=200).prices.ravel()
    )


def test_a_second_run_compiles_from_the_cache(tmp_path):
    fitted("garch").save(tmp_path / "a.model")
    code = """
import jax, jaxsynth as js
jax.config.update("jax_compilation_cache_dir", None)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
js.load("a.model").sample(1, steps=5)
print(sum(event.endswith("cache_hits") for event in events))
"""
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path)}
    first, second = (int(finished(python("-c", code, cwd=tmp_path, env=env))) for _ in range(2))
    assert first == 0 < second
