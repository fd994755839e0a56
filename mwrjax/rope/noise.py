"""A pass's own background, measured as a spectrum, and the filter that turns it into white noise.

The strand wave, hum and drift are all peaks of that spectrum, so one filter takes them off on any rig. After it,
correlating with a pulse is the best possible test for a flaw, and gives its size with a known error.
"""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Float
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

Trace = Float[np.ndarray, "steps"]
Power = Float[np.ndarray, "bins"]

_FLOOR = 0.05  # of the power at low frequencies: a band that the instrument filtered away must not be trusted
_FILLING_STEPS = 40
_GRAIN = 5  # times the electronics' noise
_WANDER = 0.8  # a margin for a noise level that wanders


@functools.cache
def taper(length: int, share: float = 1.0) -> Trace:
    """A Tukey window, whose two slopes together take `share` of it. 1 is a Hann window."""
    from_edge = np.minimum(np.arange(length), length - np.arange(length)) / (share * length / 2)
    return (np.sin(np.pi / 2 * np.minimum(from_edge, 1)) ** 2).astype(np.float32)


def middle(x: np.ndarray) -> np.ndarray:
    """The median along the first axis, or the upper of two. On small arrays it takes a tenth of numpy's time."""
    return np.sort(x, axis=0)[len(x) // 2]


def periodograms(windows: Float[np.ndarray, "windows length"]) -> Float[np.ndarray, "windows bins"]:
    """Scaled so that white noise has its variance in every bin."""
    hann = taper(windows.shape[1])
    spectra = fft.rfft(windows * (hann / np.linalg.norm(hann)), overwrite_x=True)
    return spectra.real**2 + spectra.imag**2


def half_overlapping(x: np.ndarray, length: int) -> np.ndarray:
    return sliding_window_view(x, length)[:: length // 2]


def typical_power(powers: Float[np.ndarray, "windows bins"]) -> Power:
    """The mean, in which a window counts for less the more a flaw or corrosion raises it above the others."""
    low = powers[:, 2 : max(powers.shape[1] // 8, 3)]
    level = np.mean(low / (middle(low) + 1e-30), axis=1)
    weights = np.minimum(1.5 * middle(level) / (level + 1e-30), 1) ** 2 + 1e-30
    return weights @ powers / weights.sum()


def mean_power_at(deviations: float, count: float) -> float:
    """The mean of `count` independent powers of noise, that far out in its tail (by Wilson and Hilferty)."""
    return max(1 - 1 / (9 * count) + deviations / np.sqrt(9 * count), 0) ** 3


def silences(powers: Float[np.ndarray, "windows bins"], typical: Power) -> Bool[np.ndarray, "windows"]:
    """Windows that lack the rope's own grain, or all noise: there the sensor was not on the rope."""
    silent, bins = np.zeros(len(powers), bool), np.arange(len(typical))
    for band in (typical > _GRAIN * middle(typical), bins < len(bins) // 4):
        if count := np.count_nonzero(band := band & (bins > 2)) / 2:  # a Hann window makes neighbours alike
            silent |= np.mean(powers[:, band] / (typical[band] + 1e-30), axis=1) < mean_power_at(-6, count) * _WANDER
    return silent


def whitening_of(power: Power) -> Float[np.ndarray, "bins"]:
    floor = _FLOOR * middle(power[: len(power) // 4 + 1]) + 1e-12 * power.max() + 1e-30
    return np.where(np.arange(len(power)) > 0, 1 / np.sqrt(np.maximum(power, floor)), 0)


@dataclasses.dataclass(frozen=True, eq=False)
class Whitener:
    """A filter of `window` samples, for circular segments of `length`."""

    power: Power
    window: int
    length: int

    @functools.cached_property
    def _taps(self) -> Trace:
        taps = fft.fftshift(fft.irfft(whitening_of(self.power), self.window)) * taper(self.window)
        return taps - taper(self.window) * taps.sum() / taper(self.window).sum()  # no offset may pass

    def _response(self, length: int) -> Float[np.ndarray, "bins"]:
        centred = np.roll(np.pad(self._taps, (0, length - self.window)), -(self.window // 2))
        return fft.rfft(centred).real.astype(np.float32)

    @functools.cached_property
    def in_window(self) -> Float[np.ndarray, "bins"]:
        return self._response(self.window)

    @functools.cached_property
    def in_segment(self) -> Float[np.ndarray, "segment_bins"]:
        return self._response(self.length)

    def suits(self, power: Power) -> bool:
        """Whether noise of that spectrum still comes out white, in every octave, and at unit variance."""
        ratio = ((whitening_of(self.power) + 1e-30) / (whitening_of(power) + 1e-30))[1:] ** 2
        edges = np.append(0, 2 ** np.arange(4, np.log2(len(ratio))).astype(int))
        octaves = np.add.reduceat(ratio, edges) / np.diff(edges, append=len(ratio))
        return bool(np.abs(np.log(octaves)).max() < 0.25)

    def filled(self, x: Trace, missing: Bool[np.ndarray, "steps"]) -> Trace:
        """With the likeliest background in the gaps, so that their edges do not ring like flaws."""
        precision = self.in_segment.astype(float) ** 2 + 1e-9 * self.in_segment.max() ** 2

        def within_gaps(x: Trace, response: np.ndarray) -> Trace:
            return fft.irfft(fft.rfft(x) * response, self.length) * missing

        # Conjugate gradients on the whitened energy, with the noise's own covariance as the preconditioner.
        covariance = 1 / (precision + 1e-3 * np.median(precision))
        x = x.astype(float)
        residual, direction, progress = -within_gaps(x, precision), np.zeros(self.length), np.inf
        for _ in range(_FILLING_STEPS):
            step = within_gaps(residual, covariance)
            earlier, progress = progress, residual @ step
            if progress < 1e-2:
                break
            direction = step + progress / earlier * direction
            change = within_gaps(direction, precision)
            size = progress / (direction @ change)
            x, residual = x + size * direction, residual - size * change
        return x.astype(np.float32)
