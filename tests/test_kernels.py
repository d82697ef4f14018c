"""The fused kernels without a GPU: they lower for CUDA, and match the Flax modules under the interpreter."""

import logging
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from jaxsynth.kernels import temporal, texture

from benchmarks.setup import first_carry, with_random_weights
from jaxsynth.models.comets import Comets
from jaxsynth.models.comets_sv import CometsSV, generator
from jaxsynth.noise import Noise
from tests.conftest import GANS, fitted

interpreted = pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="the Mosaic GPU interpreter needs JAX 0.12")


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


def random_texture(assets):
    rng = np.random.default_rng(assets)
    shapes = {"bar_mixing": (2, assets, assets), "first": (64, 32), "second": (32, 64), "skip": (32, 32)}
    shapes |= {"embedding": (64, assets), "gains": (assets, 5), "beta": (assets,), "explained": (assets,)}
    weights = {name: rng.uniform(-0.2, 0.25, shape).astype("f") for name, shape in shapes.items()}
    noise = Noise.of(1, 19)._replace(ids=rng.integers(2**32, size=19, dtype=np.uint32), block=np.uint32(5))
    return {**weights, "kernel": texture.pack(weights)}, noise, rng.uniform(0.5, 2, (16, 19)).astype("f")


@pytest.mark.parametrize("assets", [1, 14, 30, 64, 128])
def test_texture_kernel_lowers_for_cuda(assets):
    lowered = jax.jit(texture.fused_texture).trace(*random_texture(assets)).lower(lowering_platforms=("cuda",))
    assert "mosaic_gpu" in lowered.as_text()


@interpreted
@pytest.mark.parametrize("assets", [1, 30, 70])
def test_texture_kernel_matches_xla(assets):
    inputs = random_texture(assets)
    got = jax.jit(partial(texture.fused_texture, interpret=True))(*inputs)
    assert max(map(error, got, generator.texture(*inputs))) < 2e-3


@pytest.mark.parametrize("name", GANS)
def test_fused_models_lower_for_cuda(name):
    method = replace(fitted(name).method, backend="fused")
    traced = jax.jit(method.advance).trace(*advance_inputs(fitted(name), method, 256))
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


@interpreted
@pytest.mark.parametrize("name", GANS)
def test_fused_models_match_their_flax_modules(name, monkeypatch):
    monkeypatch.setattr(texture, "fused_texture", partial(texture.fused_texture, interpret=True))
    monkeypatch.setattr(temporal, "fused_blocks", partial(temporal.fused_blocks, interpret=True))
    model = lively(name)
    got, want = (
        jax.jit(method.advance)(*advance_inputs(model, method, 5))[1]
        for method in (replace(model.method, backend="fused"), model.method)
    )
    assert 0 < max(map(error, got, want)) < 5e-3


def test_shapes_that_do_not_fit_are_declined():
    assert texture.fits(128, 16) and not texture.fits(129, 16) and not texture.fits(30, 3)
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
        return {**original(self, params), "drift": params["drift"] + (self.backend == "float16")}

    monkeypatch.setattr(Comets, "backends", lambda *_: ("float16", "bfloat16"))
    monkeypatch.setattr(Comets, "pack", pack)
    with caplog.at_level(logging.WARNING, "jaxsynth"):
        assert lively("comets").backend() == "bfloat16"
    assert "float16 backend of comets differs from float32" in caplog.text
