"""The transform against PyWavelets, MATLAB's documented figures, and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import pywt
from jax.test_util import check_grads

import jaxsynth as js
from jaxsynth.wavelets import CWT, Morse, cwt, icwt

NAMES = [name for name in pywt.wavelist(kind="continuous") if name not in ("cmor", "shan", "fbsp")]
NAMES += ["cmor1.5-1.0", "shan1.5-1.0", "fbsp2-1.0-0.5"]


def noise(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape)


def error(got, want):
    assert got.shape == want.shape
    return np.abs(got - want).max() / np.abs(want).max()


@pytest.mark.parametrize("name", NAMES)
def test_every_wavelet_agrees_with_pywavelets(name):
    scales = [1, 2.5, 7, 32]
    for x in (noise(3, 80), noise(700)):
        got, want = cwt(x.astype("f"), scales, name, 0.5), pywt.cwt(x, scales, name, 0.5)
        assert error(got[0], want[0]) < 1e-5 and got[0].dtype.kind == want[0].dtype.kind
        np.testing.assert_allclose(got[1], want[1])


@pytest.mark.parametrize("length", [1, 16, 17, 256, 257, 4099, 100_000])
@pytest.mark.parametrize("name", ["morl", "cmor1.5-1.0"])
def test_every_length_agrees_with_pywavelets(name, length):
    x, scales = noise(length).cumsum(), [0.7, 3, 40.5, 300]
    want = pywt.cwt(x, scales, name, method="fft")[0]
    assert error(cwt(x, scales, name)[0], want) < 1e-5
    assert error(jax.jit(lambda x: cwt(x, scales, name)[0])(x), want) < 1e-5


def test_a_large_batch_and_its_gradient():
    x, scales = noise(3, 401, 80), np.arange(1, 33)
    assert error(cwt(x, scales, "cgau1")[0], pywt.cwt(x, scales, "cgau1", method="fft")[0]) < 1e-5
    gradient = jax.jit(jax.grad(lambda x: (jnp.abs(cwt(x, scales, "cgau1")[0]) ** 2).sum()))
    assert error(gradient(x)[:, -200:][2], gradient(x[2, -200:])) < 1e-5


def test_axes_complex_data_and_a_wavelet_object():
    wavelet = pywt.ContinuousWavelet("mexh")
    wavelet.lower_bound, wavelet.upper_bound = -4, 4
    x = noise(2, 40, 3) + 1j * noise(2, 40, 3)[::-1]
    for method in ("conv", "fft"):
        assert error(cwt(x, 3, wavelet, 1, method, 1)[0], pywt.cwt(x, 3, wavelet, 1, method, 1)[0]) < 1e-5
    assert error(cwt(np.arange(20), [2], "gaus1")[0], pywt.cwt(np.arange(20), [2], "gaus1")[0]) < 1e-5
    with jax.enable_x64():
        assert error(cwt(x.real, [2, 5], "morl", axis=1)[0], pywt.cwt(x.real, [2, 5], "morl", axis=1)[0]) < 1e-12


def test_morse_follows_matlab():
    assert [len(Morse().scales(n)) for n in (80, 1000)] == [34, 71]
    coefficients, frequencies = cwt(np.cos(2 * np.pi * 0.1 * np.arange(1000)))
    assert frequencies[[0, -1]] == pytest.approx([0.4341, 0.0034], abs=1e-4)
    sizes = np.abs(coefficients[:, 500])
    assert sizes.max() == pytest.approx(1, abs=0.02) and frequencies[sizes.argmax()] == pytest.approx(0.1, rel=0.04)
    assert Morse().admissibility == pytest.approx(0.655343, rel=1e-5)


@pytest.mark.parametrize("length", [80, 301, 40_000])
@pytest.mark.parametrize("scale", [0.8, 2.0, 9.0])
def test_morse_is_its_definition(length, scale):
    x = noise(length)
    w = scale * 2 * np.pi * np.arange(1, length // 2 + 1) / length
    response = np.zeros(length)
    response[1 : len(w) + 1] = 2 * (w / 1.882072) ** 20 * np.exp(1.882072**3 - w**3)
    assert error(cwt(x, [50, scale, 1], boundary="periodic")[0][1], np.fft.ifft(np.fft.fft(x) * response)) < 1e-5
    mirrored = cwt(np.pad(x, length // 2, "symmetric"), [scale], boundary="periodic")[0][0]
    assert error(cwt(x, [scale])[0][0], mirrored[length // 2 :][:length]) < 1e-5


@pytest.mark.parametrize("length", [16, 80, 5000])
@pytest.mark.parametrize("name", ["morse", "morl", "cgau2"])
def test_the_exact_inverse(name, length):
    x = 3 + noise(2, length)
    assert error(icwt(cwt(x, None, name, residual=True)[0], None, name), x) < 1e-5


@pytest.mark.parametrize("name", ["morse", "morl", "gaus1", "cmor1.5-1.0"])
def test_the_plain_inverse_keeps_the_band(name):
    tone = np.cos(2 * np.pi * 0.05 * np.arange(2000))

    assert error(icwt(cwt(tone, None, name)[0], None, name)[900:1100], tone[900:1100]) < 0.02


@pytest.mark.parametrize("length", [24, 300])
@pytest.mark.parametrize("name", ["morse", "morl"])
def test_gradients_jit_and_vmap(name, length):
    def energy(x):
        coefficients = cwt(x, [2, 5], name)[0]
        return (jnp.abs(coefficients) ** 2).mean() + jnp.sin(icwt(coefficients, [2, 5], name)).mean()

    x = noise(3, length)
    np.testing.assert_allclose(jax.jit(jax.vmap(energy))(x), [energy(row) for row in x], rtol=1e-4)
    with jax.enable_x64():
        check_grads(jax.jit(energy), (x[0],), 2, eps=1e-4)


def test_the_layer_and_the_picture():
    x = noise(2, 80, 3)
    images, want = CWT().apply({}, x), cwt(x[1, :, 2])[0]
    assert images.shape == (2, 34, 80, 6) and error(images[1, ..., 4] + 1j * images[1, ..., 5], want) < 1e-5
    tone = pd.Series(np.sin(np.arange(5000) * np.pi / 5), pd.date_range("2024", periods=5000, freq="min"), name="$x^$")
    figure = js.wavelets.scalogram(tone)
    figure.canvas.draw()
    mesh = figure.axes[1].collections[0]
    assert mesh.get_coordinates()[mesh.get_array()[:, 800].argmax(), 0, 1] == pytest.approx(0.1, rel=0.04)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cwt(noise(9), [0], "morl"), "positive"),
        (lambda: cwt(noise(9), [0.01], "morl"), "too small"),
        (lambda: cwt(noise(9), [1], "db4"), "Unknown wavelet"),
        (lambda: cwt([]), "empty"),
        (lambda: cwt(noise(9), axis=1), "no axis 1"),
        (lambda: jax.jit(cwt)(noise(9), np.ones(2)), "must be fixed"),
        (lambda: icwt(noise(5, 80)), "5 rows"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(js.JaxsynthError, match=message):
        call()
