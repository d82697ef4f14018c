"""The transform: one matrix product for short windows, and FFTs for long signals."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Inexact, Int
from numpy.typing import ArrayLike
from scipy import fft

from jaxsynth import hardware
from jaxsynth.errors import JaxsynthError, one_of
from jaxsynth.limits import check_memory
from jaxsynth.wavelets.banks import Framing, Morse, Scales, Wavelet, resolve

SHORT = 256
"""The longest window that takes a matrix product."""
MOST_SCALE = 1e6
_LARGE, _CHUNK_VALUES = 1 << 15, 1 << 19
_SCIPY = SimpleNamespace(pad=np.pad, arange=np.arange, fft=fft)


class Bank(NamedTuple):
    """Everything that a transform depends on, but for the signal's values."""

    wavelet: Wavelet
    scales: tuple[float, ...]
    length: int
    boundary: str | None

    @classmethod
    def of(cls, wavelet: Any, scales: ArrayLike | None, length: int, boundary: str | None, precision: int) -> "Bank":
        wavelet = resolve(wavelet, precision)
        if not length:
            raise JaxsynthError("The signal is empty.")
        if isinstance(scales, jax.core.Tracer):
            raise JaxsynthError("The scales set the filters' lengths, so they must be fixed: pass a NumPy array.")
        scales = _automatic(wavelet, length) if scales is None else np.atleast_1d(np.asarray(scales, np.float64))
        if scales.ndim != 1 or not len(scales) or not ((scales > 0) & (scales <= MOST_SCALE)).all():
            raise JaxsynthError(f"The scales must be a list of positive numbers, of at most {MOST_SCALE:,.0f}.")
        return cls(wavelet, tuple(scales.tolist()), length, boundary)

    def parts(self) -> dict[Framing, tuple[Int[np.ndarray, " scale"], Inexact[np.ndarray, "scale frequency"]]]:
        """The scales that share each framing: their rows in the result, and their responses."""
        framings = [self.wavelet.framing(scale, self.length, self.boundary) for scale in self.scales]
        rows = {own: np.flatnonzero([framing == own for framing in framings]) for own in dict.fromkeys(framings)}
        return {own: (x, self.wavelet.responses(np.array(self.scales)[x], own)) for own, x in rows.items()}

    def matrix(self) -> Inexact[np.ndarray, "input scale output"]:
        """The transform of every unit impulse."""
        made: dict[int, np.ndarray] = {}
        for framing, part in self.parts().items():
            spectra = _spectra(_SCIPY, framing, np.eye(self.length))
            made |= {row: _filtered(_SCIPY, framing, self.length, spectra, x) for row, x in zip(*part, strict=True)}
        return np.stack([made[row] for row in sorted(made)], 1)


@lru_cache(64)
def _automatic(wavelet: Wavelet, length: int) -> Scales:
    return wavelet.scales(length)


def _spectra(xp: Any, framing: Framing, x: Float[Array, "*batch time"] | np.ndarray) -> Any:
    """Of a signal's overlapping blocks: (batch, block, frequency). `xp` is JAX's NumPy, or SciPy."""
    blocks = -(-x.shape[-1] // framing.kept)
    after = (blocks - 1) * framing.kept + framing.size - x.shape[-1] - framing.before
    x = xp.pad(x, [*[(0, 0)] * (x.ndim - 1), (framing.before, after)], framing.mode)
    x = x[..., None, :] if blocks == 1 else x[..., framing.kept * xp.arange(blocks)[:, None] + xp.arange(framing.size)]
    return xp.fft.fft(x) if framing.complex else xp.fft.rfft(x)


def _filtered(xp: Any, framing: Framing, length: int, spectra: Any, response: Any) -> Any:
    """One scale's coefficients: (batch, time)."""
    product = spectra[..., : len(response)] * response
    blocks = (xp.fft.ifft if framing.complex else xp.fft.irfft)(product, framing.size)
    return blocks[..., framing.first :][..., : framing.kept].reshape(*blocks.shape[:-2], -1)[..., :length]


def _on_device(values: np.ndarray, dtype: np.dtype) -> Array:
    values = np.where(np.abs(values) < 1e-30, 0, values)  # Subnormal numbers are slow.
    with jax.ensure_compile_time_eval():
        return jnp.asarray(values.astype(np.result_type(dtype, np.complex64) if np.iscomplexobj(values) else dtype))


@lru_cache(8)
def _filters(bank: Bank, short: bool, dtype: np.dtype) -> tuple[tuple[Framing, ...], Any]:
    """On the device: the matrix's real and imaginary parts; or each framing's rows and responses."""
    if short:
        matrix = bank.matrix()
        return (), [
            _on_device(x, dtype) for x in ((matrix.real, matrix.imag) if np.iscomplexobj(matrix) else (matrix,))
        ]
    found = bank.parts()
    return tuple(found), [(rows, _on_device(x, dtype)) for rows, x in found.values()]


def _along(way: Callable, framings: tuple[Framing, ...], filters: Any, axis: int, x: Array) -> Array:
    if axis == x.ndim - 1:  # Outside `jit`, even a move to the same place is a copy.
        return way(framings, filters, x)
    return jnp.moveaxis(way(framings, filters, jnp.moveaxis(x, axis, -1)), -1, axis + 1)


def _by_product(_: Any, parts: list[Array], x: Float[Array, "*batch time"]) -> Inexact[Array, "scale *batch time"]:
    def product(x: Array) -> Array:
        made = [jnp.tensordot(x, part, 1, precision="highest") for part in parts]
        return jnp.moveaxis(lax.complex(*made) if len(made) > 1 else made[0], -2, 0)

    rows, size = x.reshape(-1, x.shape[-1]), max(_CHUNK_VALUES // parts[0][0].size, 256)
    if len(parts) == 1 or len(rows) < 2 * size or jax.default_backend() != "cpu":
        return product(x)

    # Fresh memory costs a CPU more than the product does, so the parts are joined a few rows at a time.
    def place(index: Array, made: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(
            made, product(lax.dynamic_slice_in_dim(rows, index * size, size)), index * size, 1
        )

    blank = jnp.zeros((parts[0].shape[1], *rows.shape), jnp.result_type(x, jnp.complex64))
    return lax.fori_loop(0, -(-len(rows) // size), place, blank).reshape(-1, *x.shape)


def _by_fft(
    framings: tuple[Framing, ...], filters: Any, x: Float[Array, "*batch time"]
) -> Inexact[Array, "scale *batch time"]:
    dtype = jnp.result_type(x, jnp.complex64) if framings[0].complex else x.dtype
    made = jnp.zeros((sum(len(rows) for rows, _ in filters), *x.shape), dtype)
    for framing, (rows, responses) in zip(framings, filters, strict=True):
        one = partial(_filtered, jnp, framing, x.shape[-1], _spectra(jnp, framing, x))

        def place(made: Array, inputs: tuple[Array, Array], one: Callable = one) -> tuple[Array, None]:
            return lax.dynamic_update_index_in_dim(made, one(inputs[1]), inputs[0], 0), None

        if x.size >= _LARGE and jax.default_backend() == "cpu":  # A scale at a time, only the result leaves the cache.
            made = lax.scan(place, made, (rows, responses))[0]
        else:
            made = made.at[rows].set(jax.vmap(one)(responses))
    return made


def _by_threads(framings: tuple[Framing, ...], filters: Any, x: Float[Array, "*batch time"]) -> Array:
    """`_by_fft` for a CPU outside `jit`. XLA runs an FFT on one core, and fills its result page by small page."""
    dtype = np.result_type(x.dtype, np.complex64) if framings[0].complex else x.dtype
    shape = sum(len(rows) for rows, _ in filters), *x.shape
    memory = np.empty(np.prod(shape) * dtype.itemsize + 64, np.uint8)
    made = (
        memory[-memory.ctypes.data % 64 :][: len(memory) - 64].view(dtype).reshape(shape)
    )  # Aligned, for JAX to share.

    def fill(task: tuple[Framing, np.ndarray, int, np.ndarray]) -> None:
        made[task[2]] = _filtered(_SCIPY, task[0], x.shape[-1], task[1], task[3])

    tasks = []
    for framing, (rows, responses) in zip(framings, filters, strict=True):
        spectra = _spectra(_SCIPY, framing, np.asarray(x))
        tasks += [(framing, spectra, *pair) for pair in zip(rows, np.asarray(responses), strict=True)]
    with ThreadPoolExecutor(hardware.cores()) as pool:
        list(pool.map(fill, tasks))
    return jax.device_put(made, may_alias=True)


_compiled = jax.jit(_along, static_argnums=(0, 1, 3))


def _signal(x: ArrayLike, axis: int, skipped: int = 0) -> tuple[Array, int]:
    array = jnp.asarray(x)
    axes = array.ndim - skipped
    if not -axes <= axis < axes:
        raise JaxsynthError(f"A signal with {max(axes, 0)} axes has no axis {axis}.")
    return array.astype(jnp.result_type(array.dtype, jnp.float32)), axis % axes


def _eager_on_cpu(x: Array) -> bool:
    return not isinstance(x, jax.core.Tracer) and jax.default_backend() == "cpu"


def _apply(bank: Bank, x: Array, axis: int, method: str = "auto") -> Array:
    if jnp.iscomplexobj(x):
        return _apply(bank, x.real, axis, method) + 1j * _apply(bank, x.imag, axis, method)
    short = bank.length <= SHORT and method != "fft"
    if not short and _eager_on_cpu(x) and x.size >= _LARGE:
        return _along(_by_threads, *_filters(bank, short, x.dtype), axis, x)
    return _compiled(_by_product if short else _by_fft, *_filters(bank, short, x.dtype), axis, x)


def cwt(
    data: ArrayLike,
    scales: ArrayLike | None = None,
    wavelet: Any = "morse",
    sampling_period: float = 1.0,
    method: str = "auto",
    axis: int = -1,
    *,
    precision: int = 12,
    boundary: str | None = None,
    residual: bool = False,
) -> tuple[Inexact[Array, "scale *shape"], Scales]:
    """The continuous wavelet transform, with the arguments and results of `pywt.cwt`.

    Args:
        data: Signals of any shape, along `axis`. One NaN spoils a whole signal.
        scales: The default is ten to an octave, over what the length allows.
        wavelet: "morse", a `Morse`, or a continuous wavelet of PyWavelets or its name.
        sampling_period: The time between samples, for the frequencies.
        method: "fft" uses FFTs at any length. "auto" and "conv" choose. The results are the same.
        axis: The time axis.
        precision: PyWavelets samples its wavelets at 2 to this power points.
        boundary: "reflect", "periodic" or "zero". The default is "reflect" for Morse, and else "zero".
        residual: Add a last row, of frequency 0, with what the wavelets miss. `icwt` is then exact.

    Returns:
        The coefficients, with a leading axis over the scales, and each scale's frequency.
    """
    one_of("method", method, ("auto", "conv", "fft"))
    if not sampling_period > 0:
        raise JaxsynthError(f"sampling_period must be positive, not {sampling_period!r}.")
    x, axis = _signal(data, axis)
    bank = Bank.of(wavelet, scales, x.shape[axis], boundary, precision)
    if _eager_on_cpu(x) and x.size * len(bank.scales) > 1 << 26:
        check_memory(
            3 * len(bank.scales) * x.nbytes, "The coefficients", "Use fewer scales, or fewer signals at a time."
        )
    coefficients = _apply(bank, x, axis, method)
    frequencies = bank.wavelet.frequencies(np.array(bank.scales)) / sampling_period
    if not residual:
        return coefficients, frequencies
    missed = x - _inverse(bank, coefficients, axis)
    return jnp.concatenate([coefficients, missed[None].astype(coefficients.dtype)]), np.append(frequencies, 0)


@lru_cache(8)
def _dual(bank: Bank) -> tuple[Framing, Inexact[np.ndarray, "scale frequency"]]:
    """Filters that undo the bank wherever it responds, on one FFT of a whole signal."""
    framing = bank.wavelet.framing(max(bank.scales), bank.length, bank.boundary)
    framing = framing._replace(size=bank.length + 2 * framing.before)
    responses = bank.wavelet.responses(np.array(bank.scales), framing)
    # Each scale gets the same say, however PyWavelets has scaled it.
    dual = np.conj(responses) / np.abs(responses).max(1, keepdims=True) ** 2
    power = (dual * responses).real.sum(0)
    if framing.complex:  # The real part of the result joins each frequency with its negative.
        power = (power + np.roll(power[::-1], 1)) / 2
    return framing, dual * power / (power**2 + (0.01 * power.max()) ** 2)


def _inverse(bank: Bank, coefficients: Array, axis: int) -> Array:
    if isinstance(bank.wavelet, Morse):
        logs = np.log(bank.scales)
        order = np.argsort(logs)
        widths = np.gradient(logs[order])[np.argsort(order)] if len(logs) > 1 else np.log([2]) / bank.wavelet.voices
        weights = (2 * widths / bank.wavelet.admissibility).astype(coefficients.real.dtype)
        return jnp.tensordot(weights, coefficients.real, 1, precision="highest")
    (framing, dual), rows = _dual(bank), jnp.moveaxis(coefficients, axis + 1, -1)
    forward, backward = (jnp.fft.fft, jnp.fft.ifft) if framing.complex else (jnp.fft.rfft, jnp.fft.irfft)
    spectra = forward(rows if framing.complex else rows.real, framing.size)
    total = (spectra * dual.astype(spectra.dtype).reshape(len(dual), *[1] * (rows.ndim - 2), -1)).sum(0)
    return jnp.moveaxis(backward(total, framing.size).real[..., : bank.length], -1, axis)


def icwt(
    coefficients: ArrayLike,
    scales: ArrayLike | None = None,
    wavelet: Any = "morse",
    axis: int = -1,
    *,
    precision: int = 12,
    boundary: str | None = None,
) -> Inexact[Array, "*shape"]:
    """The signal, from coefficients that `cwt` made with the same arguments.

    With the row of `residual=True` it is exact. Without, it is the real signal's part in the scales' band:
    MATLAB's single integral for Morse, and the dual filters for other wavelets.
    """
    rows, axis = _signal(coefficients, axis, 1)
    bank = Bank.of(wavelet, scales, rows.shape[axis + 1], boundary, precision)
    count = len(bank.scales)
    if len(rows) not in (count, count + 1):
        raise JaxsynthError(f"There are {len(rows)} rows of coefficients for {count} scales. Pass cwt's scales.")
    band = _inverse(bank, rows[:count], axis)
    return band if len(rows) == count else band + rows[count].real
