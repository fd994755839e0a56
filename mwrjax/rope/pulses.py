"""The pulse that a flaw leaves in the signal, as a smooth function of frequency.

A field that is measured at a distance r from its source has a spectrum of x^p exp(-x), where x = r * wavenumber.
p = 1.5 is close to a short break, a phase of 90 degrees turns the axial field into the radial one, and higher powers
describe long gaps, coils and filters. A few such terms fit any rig's pulse, and leave the examples' noise behind.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float
from scipy import fft

Spectrum = Complex[np.ndarray, "bins"]

TERMS = 16
_POWERS = 1.5 + np.arange(TERMS)
_NARROWEST = 2.0  # samples: anything narrower is a spike


def wavenumbers(length: int) -> Float[np.ndarray, "bins"]:
    return 2 * np.pi * fft.rfftfreq(length)


def _terms(length: int, scale: float, count: int = TERMS) -> Float[np.ndarray, "bins terms"]:
    """Each peaks at 1."""
    x, powers = wavenumbers(length)[:, None] * scale, _POWERS[:count]
    return np.exp(np.maximum(powers * (np.log(x + 1e-30) - np.log(powers) + 1) - x, -70))


class Pulse(NamedTuple):
    scale: float  # r, in samples
    weights: Complex[np.ndarray, "terms"]

    def spectrum(self, length: int, widening: float = 1.0) -> Spectrum:
        """Of the pulse centred on sample 0. Widening keeps its height."""
        return widening * _terms(length, self.scale * widening, len(self.weights)) @ self.weights

    def width(self, length: int) -> int:
        """The samples over which its energy lies: those above half the peak of its envelope."""
        envelope = np.abs(fft.ifft(self.spectrum(length), length))
        return max(int(np.count_nonzero(envelope > envelope.max() / 2)), 2)


def scales(length: int, per_octave: int) -> Float[np.ndarray, "scales"]:
    """From the narrowest pulse to the widest that a window of `length` samples holds."""
    octaves = np.log2(max(length / 16 / _NARROWEST, 1))
    return _NARROWEST * 2 ** (np.arange(int(octaves * per_octave) + 1) / per_octave)


def plain_pulses(length: int, per_octave: int = 2, phases: int = 4) -> list[Pulse]:
    """Short breaks at every distance, seen by sensors at every angle."""
    turns = np.exp(1j * np.pi * np.arange(phases) / phases)
    return [Pulse(scale, np.array([turn])) for scale, turn in itertools.product(scales(length, per_octave), turns)]


def fit_pulse(whitened: Spectrum, whitening: Float[np.ndarray, "bins"], length: int, near: float) -> Pulse:
    """The pulse with a scale near `near` that explains most with the fewest terms, by the information criterion."""
    best, lowest = Pulse(near, np.zeros(TERMS, complex)), np.inf
    for scale in near * 2 ** np.linspace(-0.5, 2, 6):
        orthogonal, triangle = np.linalg.qr(_terms(length, scale) * whitening[:, None])
        parts = orthogonal.T @ whitened
        energy = np.sum(np.abs(whitened) ** 2)
        left = np.maximum(energy - np.cumsum(np.abs(parts) ** 2), 1e-4 * energy + 1e-30)
        criterion = length * np.log(left) + 2 * np.log(length) * np.arange(1, len(left) + 1)
        if criterion.min() < lowest:
            lowest, count = criterion.min(), int(criterion.argmin()) + 1
            weights = np.linalg.lstsq(triangle[:count, :count], parts[:count])[0]
            best = Pulse(float(scale), np.pad(weights, (0, TERMS - count)))
    return best


def with_slopes(spectra: Complex[np.ndarray, "... bins"], length: int) -> Complex[np.ndarray, "... 3 bins"]:
    """Each pulse, and how it changes when it moves on by a sample and when it widens."""
    k = wavenumbers(length)
    widening = np.gradient(spectra, axis=-1) * np.arange(len(k))
    return np.stack([spectra, -1j * k * spectra, widening], axis=-2)
