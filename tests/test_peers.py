"""The PyTorch twins in `benchmarks/` compute what jaxsynth does. They are also an independent reference for it."""

import jax
import numpy as np
import pytest

from benchmarks.setup import first_carry
from jaxsynth.models.style_transfer import Autoencoder, transfer
from jaxsynth.models.wavelet_gan import Discriminator
from jaxsynth.models.wavelet_gan.networks import subsample
from tests.conftest import fitted
from tests.test_kernels import advance_inputs, lively

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow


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
        returns, volumes, _ = model.weights.scaling.decode(method.unroll(params, carry, noise, clock)[1], clock)
    prices = model.history.prices.to_numpy()[-1][:, None] * np.exp(np.cumsum(returns, 0))

    def draws(noise):
        if name == "comets":
            return [np.concatenate(noise.normals(0, (method.past // 2,))).T]
        return [np.stack(noise.normals(*stream)) for stream in {0: (4, 16), 1: (4,), 2: (16,), 4: (1,)}.items()]

    peer = (comets if name == "comets" else comets_sv).Generator(
        model, first_carry(model), "cpu", torch.float32, layout
    )
    supply = (tensors(draws(noise.later(block)), "cpu") for block in range(blocks))
    peer.noise = lambda _: next(supply)
    mean_prices, total_volumes, _ = Pipeline(model, peer, "cpu", False).run(paths, len(clock))
    assert np.std(prices.mean(0), -1).min() > 1e-3
    np.testing.assert_allclose(mean_prices, prices.mean(0), rtol=2e-6)
    np.testing.assert_allclose(total_volumes, volumes.sum(0), rtol=1e-4)


def normals(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, "f")


@pytest.mark.parametrize("name", ["difftime"])
def test_the_denoiser_and_the_critic_match(name):
    from benchmarks.peers import difftime

    model, gan, x = fitted(name), fitted("comets-sv"), normals(2, 24, 4, 3)
    rng, method = np.random.default_rng(0), model.method
    params = jax.tree.map(lambda x: x + 0.1 * rng.standard_normal(x.shape, "f"), model.weights.params.denoiser)
    memory = jax.tree.map(lambda x: x[..., None], first_carry(model))
    condition = method.outlook(model.weights.params, memory, np.arange(24)[:, None])[1]
    want = jax.jit(method.denoiser.apply)({"params": params}, x, np.array([30]), condition)
    for attention in difftime.ATTENTIONS:
        peer = difftime.Denoiser(method, params, condition, "cpu", attention)
        got = peer(torch.tensor(x).movedim(-1, 0).contiguous(), peer.steps[30], peer.bar[30])
        np.testing.assert_allclose(got.movedim(0, -1), want, atol=2e-3)
    critic, bars = gan.weights.params.critic, normals(2, 4, 3, 32)
    got = difftime.Critic(method.layout, critic["params"], 7, "cpu")(torch.tensor(bars).permute(2, 0, 3, 1))
    np.testing.assert_allclose(got, gan.method.critic_network.apply(critic, bars, np.full(3, 7)), atol=1e-4)


@pytest.mark.parametrize("name", ["wavelet-gan"])
def test_the_wavelet_networks_match(name):
    from benchmarks.peers.wavelet_gan import Networks

    method, variables = fitted(name).method, fitted(name).weights.params.generator
    x, previous = normals(method.candles, 5), normals(method.window, 5)[::-1]
    want = jax.jit(lambda: method.generator.apply(variables, x, previous, mutable=["batch_stats"])[0])()
    critic = jax.jit(Discriminator(2).init)(jax.random.key(0), previous)
    logits = jax.jit(lambda: Discriminator(2).apply(critic, previous, mutable=["batch_stats"])[0])()
    peer = Networks(method, variables["params"], critic["params"], "cpu", "channels-last")
    inputs = subsample(x / want.scale, method.window, method.window - method.overlap), previous / want.scale
    with torch.no_grad():
        got = (
            *peer.generate(*(torch.tensor(np.moveaxis(np.array(z), -1, 0)) for z in inputs)),
            peer.discriminate(torch.tensor(previous.T.copy())),
        )
    for ours, theirs in zip((want.windows, want.detrended, want.whole, logits), got, strict=True):
        np.testing.assert_allclose(theirs.movedim(0, -1), ours, atol=2e-3)


@pytest.mark.parametrize("name", ["style-transfer"])
def test_the_transfer_matches(name):
    from benchmarks.peers import style_transfer

    method, network = fitted(name).method, fitted(name).weights.params.network
    start, content, style = windows = normals(3, method.window, 2)
    losses = transfer.objective(
        lambda y: Autoencoder().apply({"params": network}, y, method="encode"), content, style, method.beta, 0
    )
    want = transfer.optimise(
        losses, start, np.zeros((method.window, 1), bool), method.transfer_steps, method.transfer_rate, method.momentum
    )
    assert (losses(want) < 0.7 * losses(start)).all()
    for layout in style_transfer.LAYOUTS:
        got = style_transfer.Transfer(method, network, "cpu", layout, False)(
            *(torch.tensor(x.T.copy()) for x in windows)
        )
        np.testing.assert_allclose(got.T, want, atol=5e-3)
