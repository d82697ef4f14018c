"""Wavelets as banks of filters, worked out in float64. A bank says how to pad a signal, and what to multiply by."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Inexact
from scipy import fft, optimize, special

from jaxsynth.errors import JaxsynthError, one_of, whole_number

Scales = Float[np.ndarray, " scale"]

_NEGLIGIBLE = 1e-8
_PAD_MODES = {"reflect": "symmetric", "periodic": "wrap", "zero": "constant"}


class Framing(NamedTuple):
    """A padded signal is cut into blocks of `size` that overlap. Each gives `kept` outputs, from `first` on."""

    before: int
    mode: str
    size: int
    first: int
    kept: int
    complex: bool

    @classmethod
    def in_blocks(cls, reach: float, length: int, mode: str, complex: bool) -> "Framing":
        """For a filter that reaches so far either way. Short FFTs stay in the cache, and are three times as fast."""
        reach = 1 << int(np.ceil(np.log2(max(reach, 64))))
        size = min(reach * (16 if reach <= 256 else 8), fft.next_fast_len(length + 2 * reach, True))
        return cls(reach, mode, size, reach, size - 2 * reach, complex)


def _mode(boundary: str | None, default: str) -> str:
    one_of("boundary", boundary or default, tuple(_PAD_MODES))
    return _PAD_MODES[boundary or default]


@dataclass(frozen=True)
class Morse:
    """The generalized Morse wavelet, in MATLAB's convention: a unit cosine has coefficients of magnitude 1.

    `beta` is the time-bandwidth product over `gamma`. `voices` is the automatic scales in an octave.
    """

    gamma: float = 3.0
    beta: float = 20.0
    voices: int = 10

    def __post_init__(self) -> None:
        whole_number("voices", self.voices)
        if not (0 < self.gamma < np.inf and 0.5 < self.beta < np.inf):
            raise JaxsynthError(f"A Morse wavelet needs gamma above 0 and beta above 0.5, not {self}.")

    @property
    def peak(self) -> float:
        """The angular frequency at which it responds most, at scale 1."""
        return float((self.beta / self.gamma) ** (1 / self.gamma))

    def response(self, frequency: Any) -> Any:
        """At angular frequencies of at least 0."""
        ratio = np.maximum(frequency, 1e-300) / self.peak
        return 2 * np.exp(self.beta * np.log(ratio) + self.beta / self.gamma * (1 - ratio**self.gamma))

    def _log_moment(self, power: float, decay: float) -> float:
        """The log of the integral of w^power exp(-decay w^gamma)."""
        order = (power + 1) / self.gamma
        return float(special.gammaln(order) - order * np.log(decay) - np.log(self.gamma))

    @cached_property
    def admissibility(self) -> float:
        """The integral of the response over the log of frequency."""
        return float(
            2 * np.exp(self.beta / self.gamma - self.beta * np.log(self.peak) + self._log_moment(self.beta - 1, 1))
        )

    def scales(self, length: int) -> Scales:
        """From where the response at the Nyquist frequency is half its peak, to two spreads in time a signal."""
        smallest = optimize.brentq(lambda w: self.response(w) - 1, self.peak, 100 * self.peak) / np.pi
        beta, gamma = self.beta, self.gamma
        terms = ((beta**2, -2), (-2 * beta * gamma, gamma - 2), (gamma**2, 2 * gamma - 2))
        slope = sum(c * np.exp(self._log_moment(2 * beta + p, 2) - self._log_moment(2 * beta, 2)) for c, p in terms)
        octaves = np.log2(length / (2 * self.peak * np.sqrt(slope)) / smallest)
        return smallest * 2 ** (np.arange(max(int(self.voices * octaves), 0) + 1) / self.voices)

    def frequencies(self, scales: Scales) -> Scales:
        return self.peak / (2 * np.pi * scales)

    @cached_property
    def _reach(self) -> float:
        """The time beyond which the wavelet is negligible, at scale 1."""
        scale, size = 8 * self.peak, 1 << 16
        sizes = np.abs(fft.ifft(self.response(scale * 2 * np.pi * fft.rfftfreq(size)), size))[: size // 2]
        last = np.flatnonzero(sizes > _NEGLIGIBLE * sizes.max())[-1]
        return float(last / scale) if last < size // 4 else np.inf

    def framing(self, scale: float, length: int, boundary: str | None) -> Framing:
        """One FFT of the padded signal, or shorter ones where they give the same."""
        mode = _mode(boundary, "reflect")
        # A response that the Nyquist frequency cuts off rings for ever.
        smooth = np.pi * scale > self.peak and self.response(np.pi * scale) < _NEGLIGIBLE
        if smooth and max(scale * self._reach, 64) < length / 4:
            return Framing.in_blocks(scale * self._reach, length, mode, True)
        before = 0 if mode == "wrap" else length // 2
        return Framing(before, mode, length + 2 * before, before, length, True)

    def responses(self, scales: Scales, framing: Framing) -> Inexact[np.ndarray, "scale frequency"]:
        """Up to the Nyquist frequency. There is none at negative ones."""
        return np.stack([self.response(scale * 2 * np.pi * fft.rfftfreq(framing.size)) for scale in scales])


@dataclass(frozen=True)
class Sampled:
    """A continuous wavelet of PyWavelets, applied exactly as `pywt.cwt` applies it."""

    name: str
    settings: tuple[tuple[str, Any], ...]
    precision: int

    @classmethod
    def of(cls, wavelet: Any, precision: int) -> "Sampled":
        import pywt

        try:
            wavelet = pywt.ContinuousWavelet(wavelet) if isinstance(wavelet, str) else wavelet
            names = ("lower_bound", "upper_bound", "center_frequency", "bandwidth_frequency", "fbsp_order")
            settings = tuple((name, value) for name in names if (value := getattr(wavelet, name)) is not None)
        except (ValueError, AttributeError):
            raise JaxsynthError(
                f"Unknown wavelet {wavelet!r}. Use 'morse', or one of pywt.wavelist(kind='continuous')."
            ) from None
        return cls(wavelet.name, settings, whole_number("precision", precision, 2, 24))

    @cached_property
    def _definition(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The wavelet's running integral, its grid, and its central frequency."""
        import pywt

        wavelet = pywt.ContinuousWavelet(self.name)
        for name, value in self.settings:
            setattr(wavelet, name, value)
        integral, grid = pywt.integrate_wavelet(wavelet, self.precision)
        return np.conj(integral), grid, pywt.central_frequency(wavelet, self.precision)

    def scales(self, length: int) -> Scales:
        """Ten to an octave, over the frequencies that the Morse wavelet covers."""
        return self._definition[2] / Morse().frequencies(Morse().scales(length))

    def frequencies(self, scales: Scales) -> Scales:
        return self._definition[2] / scales

    def _taps(self, scale: float, reach: int) -> tuple[np.ndarray, np.ndarray]:
        """One scale's filter and its lags, up to `reach` either way."""
        integral, grid, _ = self._definition
        rows = (np.arange(scale * (grid[-1] - grid[0]) + 1) / (scale * (grid[1] - grid[0]))).astype(int)
        kernel = integral[rows[rows < len(integral)]][::-1]
        if len(kernel) < 2:
            raise JaxsynthError(f"A scale of {scale:g} is too small for {self.name}.")
        lags = np.arange(len(kernel) + 1) - len(kernel) // 2
        return -np.sqrt(scale) * np.diff(np.pad(kernel, 1))[abs(lags) <= reach], lags[abs(lags) <= reach]

    def framing(self, scale: float, length: int, boundary: str | None) -> Framing:
        (integral, grid, _), mode = self._definition, _mode(boundary, "zero")
        reach = scale * (grid[-1] - grid[0]) / 2 + 2
        return Framing.in_blocks(
            min(reach, length) if mode == "constant" else reach, length, mode, np.iscomplexobj(integral)
        )

    def responses(self, scales: Scales, framing: Framing) -> Inexact[np.ndarray, "scale frequency"]:
        filters = np.zeros((len(scales), framing.size), complex if framing.complex else float)
        for row, scale in zip(filters, scales, strict=True):
            taps, lags = self._taps(scale, framing.before)
            row[lags] = taps
        return np.asarray(fft.fft(filters) if framing.complex else fft.rfft(filters))


Wavelet = Morse | Sampled


def resolve(wavelet: Any, precision: int) -> Wavelet:
    if isinstance(wavelet, Morse | Sampled):
        return wavelet
    return Morse() if wavelet == "morse" else Sampled.of(wavelet, precision)
