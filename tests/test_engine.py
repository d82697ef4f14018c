"""How the engine runs a job: what it compiles, what it stores, and what many origins cost it."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.extend.core import jaxprs_in_params
from jaxtyping import TypeCheckError

import jaxsynth as js
from jaxsynth.engine.sample import beginnings, sampler
from jaxsynth.engine.sample.devices import Devices, compiled
from jaxsynth.market.features import exp_of_bars
from jaxsynth.stats.sliding import Step, over_windows
from tests.conftest import MODELS, each, fitted

MODEL = "comets-sv"


@pytest.fixture
def dispatched(monkeypatch):
    """Each program that runs, with its arguments and its results."""
    calls, original = [], Devices.run

    def run(self, program, *arguments):
        calls.append((program, arguments, results := original(self, program, *arguments)))
        return results

    monkeypatch.setattr(Devices, "run", run)
    return calls


def primitives(jaxpr):
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in jaxprs_in_params(equation.params):
            yield from primitives(inner)


@pytest.mark.parametrize("name", each())
def test_every_loop_has_a_known_length(name, dispatched):
    replace(fitted(name)).sample(1, steps=500, precision="float32")
    found = set()
    for program, arguments, _ in dispatched:
        found |= set(primitives(compiled(program, jax.local_devices()[0]).trace(*arguments).jaxpr.jaxpr))
    assert "scan" in found and "while" not in found


@pytest.mark.parametrize(("read", "stored"), [(lambda p: p.prices[-1], {"prices"}), (lambda p: p.start_prices, set())])
def test_a_field_that_is_not_read_is_not_stored(read, stored, dispatched):
    fitted("gbm").map(read, 2, steps=800)
    made = [results[1] for program, _, results in dispatched if program is sampler.NEXT_BARS]
    assert [set(fields) for fields in made] == [stored] * 2


def test_a_path_s_end_is_the_same_from_each_program_that_can_make_it(dispatched):
    model = fitted("comets-sv")
    few, many, longer = model.sample(32, steps=100), model.sample(1200, steps=100), model.sample(32, steps=400)
    lengths = {len(results[1]["prices"]) for program, _, results in dispatched if program is sampler.NEXT_BARS}
    assert lengths == {16, 112, 400}
    for other in (many, longer):
        np.testing.assert_array_equal(other.returns[:32, :100], few.returns)


class Card(Devices):
    are_cpus, memory = False, 60 << 30


@pytest.mark.parametrize("seed", range(5))
def test_an_accelerator_s_chunks_fit_and_waste_little(seed):
    rng, card, method = np.random.default_rng(seed), Card(SimpleNamespace(size=1)), fitted("comets-sv").method
    assert card.chunk_size(method, 20_000, 10**5) == 20_480
    for total, path_bytes in np.exp(rng.uniform([6, 8], [16, 18], (200, 2))).astype(int).tolist():
        size = card.chunk_size(method, total, path_bytes)
        assert size * path_bytes <= card.memory / 2 and -(-total // size) * size <= 1.25 * total


def test_paths_are_the_caller_s_own_whatever_the_device_hands_over():
    model = fitted("gbm")
    for paths in (model.sample(3, steps=30), next(model.stream(3, steps=30))):
        assert all(x.flags.writeable and x.flags.owndata for x in paths.by_field().values())


def test_stream_s_guard_counts_every_chunk_in_flight(monkeypatch):
    chunk_bytes = 1000 * 100 * 4 * 12
    for name in ("_COMPILER_BYTES", "_SEGMENT_BYTES"):  # They would dwarf these small chunks.
        monkeypatch.setattr(f"jaxsynth.engine.sample.footprint.{name}", 0)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2.5 * chunk_bytes))
    assert sum(map(len, fitted("gbm").stream(2000, chunk=1000, steps=100))) == 2000
    with pytest.raises(js.JaxsynthError, match="Streaming 1,000 paths at a time"):
        fitted("gbm").stream(10_000, chunk=1000, steps=100)


@pytest.mark.parametrize("seed", range(3))
def test_windows_of_a_moving_average_match_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    rates, pushes = rng.random((2, 20, 3), "f") * (rng.random((20, 3)) < 0.7)
    got = over_windows(lambda row: Step(*row), (rates, pushes), np.arange(11))(2.0)
    for shift in range(11):
        x = 2.0
        for rate, push in zip(rates[shift : shift + 10], pushes[shift : shift + 10], strict=True):
            x = (1 - rate) * x + push
        alone = over_windows(lambda row: Step(*row), (rates, pushes), np.array([shift]))(2.0)
        np.testing.assert_allclose([got[shift], alone[0]], [x, x], rtol=1e-5)


@pytest.mark.parametrize("name", each(["comets-sv", "garch", "comets", "difftime"]))
def test_many_origins_share_their_work_and_each_is_as_if_alone(name, market, dispatched):
    rng, model = np.random.default_rng(0), fitted(name)
    prices = market.prices.mask(rng.random(market.prices.shape) < 0.1)
    prices.iloc[:2], prices.iloc[1500:1900, 1] = market.prices.iloc[:2], np.nan
    history = replace(market, prices=prices, volumes=market.volumes.where(prices.notna()))
    origins = market.times[rng.integers(2, len(market), 600)]
    options = {"steps": 16, "history": history, "precision": "float32"}
    together = model.sample(1, origins=origins, progress=False, **options)
    assert sum(program.function is beginnings._carries for program, _, _ in dispatched) < 60
    for index in [origins.argmin(), origins.argmax(), *range(10)]:
        alone = model.sample(1, origins=[origins[index]], **options)
        assert alone.times[0] == origins[index] == together.timelines[index][0]
        np.testing.assert_allclose(together.returns[index], alone.returns[0], atol=1e-7, rtol=1e-4)


def test_an_origin_s_state_is_that_of_the_method_s_own_start(market):
    from benchmarks.setup import features

    model, ends = fitted("comets-sv"), np.array([5, 700, 2599])
    job = model.planner.job(1, {"steps": 1, "history": market, "origins": market.times[ends]})
    want = model.method.starts(model.weights.params, features(model, market), ends)
    jax.tree.map(partial(np.testing.assert_allclose, atol=2e-5), job.beginnings.carries, want)


def test_origins_may_be_written_in_any_way(market):
    zoned = js.read(market.prices.tz_localize("America/New_York"))
    forms = ["2024-01-10 10:00", pd.Timestamp("2024-01-10 15:00", tz="UTC"), np.datetime64("2024-01-10T10:02:59.5")]
    paths = js.fit(zoned, "gbm").sample(1, steps=1, history=zoned, origins=forms)
    assert {str(times[0]) for times in paths.timelines} == {"2024-01-10 10:00:00-05:00"}


def test_many_origins_show_their_progress(market, capsys):
    for count, options, shown in ((100, {}, True), (99, {}, False), (100, {"progress": False}, False)):
        fitted("gbm").sample(2, steps=3, history=market, origins=market.times[-count:], **options)
        assert ("200/200" in capsys.readouterr().err) == shown


@pytest.mark.parametrize("name", MODELS)
def test_a_call_belongs_to_its_own_kind_of_model(name):
    model = fitted(name)
    assert isinstance(model, js.Model) and not hasattr(model, "colour")
    for call, owner in (("windows", "difftime"), ("restyled", "style-transfer")):
        assert hasattr(model, call) == name.startswith(owner)
        if not name.startswith(owner):
            with pytest.raises(js.JaxsynthError, match=f"{owner} model, and this one is {name}"):
                getattr(model, call)(1)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_every_model_can_use_an_accelerator_s_matrix_units(name, platform):
    backends = fitted(name).method.backends(SimpleNamespace(platform=platform, compute_capability="8.0"))
    assert backends and "float32" not in backends and "fused" not in backends


def test_the_tests_enforce_shape_annotations():
    with pytest.raises(TypeCheckError):
        exp_of_bars(jnp.ones((3, 40)))
