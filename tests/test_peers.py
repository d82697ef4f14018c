"""The PyTorch twins in `benchmarks/` compute what jaxsynth does. They are also an independent reference for it."""

import jax
import numpy as np
import pytest

from benchmarks.setup import first_carry
from tests.test_kernels import advance_inputs, lively

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("name", "layout"), [("comets-sv", "paths-last"), *(("comets", x) for x in ("conv1d", "channels-last", "matmul"))]
)
def test_same_weights_and_noise_give_the_same_prices(name, layout):
    from benchmarks.peers import comets, comets_sv
    from benchmarks.peers.pipeline import Pipeline, tensors

    model, paths, blocks = lively(name), 3, 4
    method = model.method
    params, carry, noise, _ = advance_inputs(model, method, paths)
    clock = np.arange(blocks * method.block)[:, None] % model.session.bars_per_day
    with jax.default_matmul_precision("highest"):
        returns, volumes = model.weights.scaling.decode(method.unroll(params, carry, noise, clock)[1], clock)
    prices = model.history.prices.to_numpy()[-1][:, None] * np.exp(np.cumsum(returns, 0))

    def draws(noise):
        if name == "comets":
            return [np.concatenate(noise.normals(0, (method.past // 2,))).T]
        return [np.stack(noise.normals(i, shape)) for i, shape in enumerate([(4, 16), (4,), (16,), ()])]

    peer = (comets if name == "comets" else comets_sv).Generator(
        model, first_carry(model), "cpu", torch.float32, layout
    )
    supply = (tensors(draws(noise.later(block)), "cpu") for block in range(blocks))
    peer.noise = lambda _: next(supply)
    mean_prices, total_volumes, _ = Pipeline(model, peer, "cpu", False).run(paths, len(clock))
    assert np.std(prices.mean(0), -1).min() > 1e-3
    np.testing.assert_allclose(mean_prices, prices.mean(0), rtol=2e-6)
    np.testing.assert_allclose(total_volumes, volumes.sum(0), rtol=1e-4)
