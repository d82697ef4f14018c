"""What NVIDIA's compilers make of the sampling programs. No GPU is needed."""

import json
from importlib.util import find_spec

import numpy as np
import pytest
from jax import lax

from benchmarks.estimate.costs import estimate
from benchmarks.estimate.recorder import Recorder
from benchmarks.estimate.traffic import UnknownLength, total_bytes
from jaxsynth.engine.sample.devices import Program
from jaxsynth.models.comets_sv import kernel
from tests.conftest import finished, fitted, needs, python
from tests.test_kernels import random_texture

compiler = needs(find_spec("jax_cuda13_plugin"), 'it needs pip install ".[estimate]"')


@compiler
def test_traffic_is_counted_for_every_turn_of_a_loop_of_known_length():
    def halved(x, turns=10):
        return lax.fori_loop(0, turns, lambda _, x: x / 2 + 1, x)

    recorder, x = Recorder.of("a100"), np.zeros(1 << 20, "f")
    recorder.run(Program(halved, 0, donated=0), x)
    assert total_bytes(recorder.dispatched[0].launches) == pytest.approx(10 * 2 * x.nbytes, rel=0.01)
    with pytest.raises(UnknownLength):
        recorder.run(Program(halved, 0), x, np.int32(10))


@compiler
@pytest.mark.parametrize("assets", [1, 14, 30, 64, 128])
def test_the_texture_kernel_compiles_to_machine_code(assets):
    (network, *inputs), recorder = random_texture(assets), Recorder.of("h100")

    def fused(packed, *inputs):
        return kernel.fused_texture(packed, assets, *inputs)

    recorder.run(Program(fused, 0), kernel.pack(network), *inputs)
    (code,) = recorder.dispatched[0].kernels
    assert 500 < code.in_loop < code.instructions and (assets > 64 or not code.spilled_bytes)


@compiler
def test_the_comets_kernels_compile_to_machine_code():
    row = estimate(fitted("comets"), "h100", 4096)
    assert row.backend == "fused" and len(row.kernels) == 4 and not any(code["spilled_bytes"] for code in row.kernels)


@compiler
def test_the_estimate_of_the_default_model_stays_within_its_traffic(tmp_path):
    finished(python("-m", "benchmarks", "estimate", "--models", "comets-sv", "--json", tmp_path / "a.json"))
    h100, a100 = json.loads((tmp_path / "a.json").read_text())["rows"]
    assert (h100["gpu"], h100["backend"], a100["gpu"], a100["backend"]) == ("h100", "fused", "a100", "float16")
    # Prices and volumes must at least be written once and read once.
    assert 72e3 < h100["bytes_per_window"] <= 760e3 and h100["bytes_per_window"] < a100["bytes_per_window"] <= 980e3
    assert h100["days_per_second"] > a100["days_per_second"] > 0
