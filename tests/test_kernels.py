"""The faster backends without a GPU: they match the Flax modules, the kernels under Pallas's interpreter."""

import logging
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

from benchmarks.setup import first_carry, with_backend, with_random_weights
from jaxsynth.models.comets import Comets
from jaxsynth.models.comets import kernel as temporal
from jaxsynth.models.comets_sv import CometsSV, kernel, texture
from jaxsynth.models.comets_sv.parameters import Gains, Network
from jaxsynth.noise import Noise
from tests.conftest import GANS, each, fitted, needs

interpreted = needs(jax.__version_info__ >= (0, 12), "the Mosaic GPU interpreter needs JAX 0.12")


def error(got, want):
    return np.linalg.norm(np.asarray(got, "f") - want) / np.linalg.norm(want - want.mean())


def lively(name):
    return with_random_weights(fitted(name)) if name == "comets" else fitted(name)


def advance_inputs(model, method, paths):
    carries = jax.tree.map(lambda x: x[None], first_carry(model))
    clock = np.arange(method.block, dtype=np.int32)[:, None]
    return (
        method.pack(model.weights.params),
        method.for_paths(carries, np.zeros(paths, int)),
        Noise.of(1, paths),
        clock,
    )


def random_texture(assets, bars=16):
    """A network, and noise and boosts for it."""
    rng = np.random.default_rng(assets)

    def draw(*shape):
        return rng.uniform(-0.2, 0.25, shape).astype("f")

    mixings, convolutions = draw(2, assets, assets), (draw(64, 2 * bars), draw(64 // bars, assets).repeat(bars, 0))
    later = draw(2 * bars, 64), draw(2 * bars, 2 * bars), Gains(*draw(5, assets, 1))
    noise = Noise.of(1, 19)._replace(ids=rng.integers(2**32, size=19, dtype=np.uint32), block=np.uint32(5))
    return (
        Network(*mixings, *draw(2, assets, 1), *convolutions, *later),
        noise,
        rng.uniform(0.5, 2, (bars, 19)).astype("f"),
    )


@pytest.mark.parametrize("assets", [1, 14, 30, 64, 128])
def test_texture_kernel_lowers_for_cuda(assets):
    network, *inputs = random_texture(assets)
    traced = jax.jit(kernel.fused_texture, static_argnums=1).trace(kernel.pack(network), assets, *inputs)
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


@interpreted
@pytest.mark.parametrize("assets", [1, 30, 70])
def test_texture_kernel_matches_xla(assets):
    network, *inputs = random_texture(assets)
    got = jax.jit(partial(kernel.fused_texture, interpret=True), static_argnums=1)(
        kernel.pack(network), assets, *inputs
    )
    assert max(map(error, got, texture.texture(network, None, *inputs))) < 2e-3


@pytest.mark.parametrize(("assets", "bars"), [(1, 1), (30, 16), (7, 4)])
def test_the_rounded_network_is_the_same_function(assets, bars):
    network, *inputs = random_texture(assets, bars)
    want = jax.jit(texture.texture)(network, None, *inputs)
    for dtype, most in (("float32", 1e-5), ("float16", 3e-3)):
        got = jax.jit(texture.texture)(network, texture.Rounded.of(network, dtype), *inputs)
        assert max(map(error, got, want)) < most


@pytest.mark.parametrize("backend", each(["float16", "bfloat16"], ["float16"]))
def test_sixteen_bit_comets_sv_keeps_to_float32_over_weeks(backend):
    model = with_backend(fitted("comets-sv"), backend)
    fast, exact = (model.sample(8, steps=4000, precision=p).returns[:, -400:] for p in ("auto", "float32"))
    assert 0 < error(fast, exact) < {"float16": 0.002, "bfloat16": 0.02}[backend]


@pytest.mark.parametrize("paths", [256, 2048, 8192, 12288])
def test_the_first_comets_kernel_fills_the_card(paths):
    programs = np.prod(temporal.grid_of(temporal.GROUPS[0], 390, paths))
    assert programs / (132 * -(-programs // 132)) > (0.9 if paths > 256 else 0.2)


@pytest.mark.parametrize("name", GANS)
def test_fused_models_lower_for_cuda(name):
    method = replace(fitted(name).method, backend="fused")
    traced = jax.jit(method.advance).trace(*advance_inputs(fitted(name), method, 256))
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


@interpreted
@pytest.mark.parametrize("name", GANS)
def test_fused_models_match_their_flax_modules(name, monkeypatch):
    monkeypatch.setattr(kernel, "fused_texture", partial(kernel.fused_texture, interpret=True))
    monkeypatch.setattr(temporal, "fused_blocks", partial(temporal.fused_blocks, interpret=True))
    model = lively(name)

    def bars(method):
        """The ring of `comets` has turned, and its first kernel cuts this past into pieces."""
        params, carry, noise, clock = advance_inputs(model, method, 5)
        if name == "comets":
            carry = carry.then(carry.bars[::-1][:24])
        carry = method.react(params, carry, np.ones((3, 4, 1), "f"))
        return jax.tree.leaves(jax.jit(method.advance)(params, carry, noise, clock)[1])

    assert temporal.grid_of(temporal.GROUPS[0], 64, 64)[1] > 1
    assert 0 < max(map(error, bars(replace(model.method, backend="fused")), bars(model.method))) < 5e-3


def test_shapes_that_do_not_fit_are_declined():
    assert kernel.fits(128, 16) and not kernel.fits(129, 16) and not kernel.fits(30, 3)
    assert temporal.fits(64, 390) and not temporal.fits(66, 390) and not temporal.fits(60, 24)


def test_a_kernel_that_cannot_run_falls_back_with_a_message(monkeypatch, caplog):
    if jax.default_backend() != "cpu":
        pytest.skip("the kernel may well run here")
    monkeypatch.setattr(CometsSV, "backends", lambda *_: ("fused",))
    with caplog.at_level(logging.WARNING, "jaxsynth"):
        assert replace(fitted("comets-sv")).backend() == "float32"
    assert "fused backend of comets-sv failed" in caplog.text


def test_a_backend_that_is_wrong_falls_back_to_the_next(monkeypatch, caplog):
    def pack(self, params, original=Comets.pack):
        return original(self, params)._replace(drift=params.drift + (self.backend == "float16"))

    monkeypatch.setattr(Comets, "backends", lambda *_: ("float16", "bfloat16"))
    monkeypatch.setattr(Comets, "pack", pack)
    with caplog.at_level(logging.WARNING, "jaxsynth"):
        assert lively("comets").backend() == "bfloat16"
    assert "float16 backend of comets differs from float32" in caplog.text
