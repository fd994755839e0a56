"""What the marked flaws teach about a rig: each class's pulse, how much its size scatters, and the background."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int
from scipy import fft

from mwrjax.data.windows import Windows
from mwrjax.rope import noise, pulses
from mwrjax.rope.pulses import Pulse
from mwrjax.signal import quality

Spectra = Complex[np.ndarray, "windows bins"]

SHORTEST_WINDOW = 64
_WINDOWS = 384  # shared among the classes and the unlabelled windows
_ROUNDS = 4
_VISIBLE = 5.0  # standard deviations of the noise
_MISMARKED = 1.5  # a mark this many times larger or smaller than its class's median belongs to another class


class Calibration(NamedTuple):
    scales: Float[np.ndarray, "classes"]
    weights: Float[np.ndarray, "classes terms 2"]  # real and imaginary parts, in the recording's unit
    marks: Int[np.ndarray, "classes"]  # the windows that showed the class's pulse; 0 if most did not
    variances: Float[np.ndarray, "classes"]  # of their relative sizes, less what the noise explains
    power: noise.Power  # of the background; empty where it is unknown
    background_windows: Int[np.ndarray, ""]

    def pulse(self, label: int) -> Pulse:
        return Pulse(float(self.scales[label]), self.weights[label] @ np.array([1, 1j]))


def _matches(whitened: Spectra, shape: pulses.Spectrum, length: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Where a whitened pulse fits each window best, its size there, and the error of that size."""
    norm = np.linalg.norm(fft.irfft(shape, length)) + 1e-30
    sizes = fft.irfft(whitened * shape.conj(), length) / norm**2
    places = np.abs(sizes).argmax(1)
    return places, sizes[np.arange(len(sizes)), places], float(1 / norm)


def _moved(places: np.ndarray, length: int) -> Spectra:
    return np.exp(-1j * places[:, None] * pulses.wavenumbers(length))


def _centred(pulse: Pulse, whitening: noise.Power, length: int) -> Spectra:
    """The shift that brings the middle of a pulse's energy to sample 0."""
    energy = np.abs(fft.ifft(pulse.spectrum(length) * whitening, length)) ** 4
    return _moved(
        np.angle(energy @ np.exp(2j * np.pi * np.arange(length) / length))[None] * -length / (2 * np.pi), length
    )


def _class_pulse(whitened: Spectra, whitening: noise.Power, length: int) -> Pulse:
    """Aligns the windows and fits their mean, twice. It starts from a plain pulse, or from one window's own."""

    def strength(pulse: Pulse) -> float:
        _, sizes, error = _matches(whitened[:8], pulse.spectrum(length) * whitening, length)
        return float(np.median(np.abs(sizes)) / error)

    def aligned(pulse: Pulse, windows: Spectra) -> Pulse:
        places, sizes, _ = _matches(windows, pulse.spectrum(length) * whitening, length)
        signs = np.sign(sizes) * (np.sign(np.median(sizes)) or 1)
        mean = np.mean(windows / _moved(places, length) * signs[:, None], axis=0)
        return pulses.fit_pulse(mean * _centred(pulse, whitening, length)[0], whitening, length, plain.scale)

    plain = max(pulses.plain_pulses(length, phases=2), key=strength)
    start = max([plain, aligned(plain, whitened[:1])], key=strength)
    return aligned(aligned(start, whitened), whitened)


def _flaws_in(
    whitened: Spectra, shapes: Complex[np.ndarray, "classes bins"], whitening: noise.Power, least: float
) -> Spectra:
    """What the pulse that fits each window best adds to it, where one scores over `least`."""
    length = 2 * (len(whitening) - 1)
    flaws, strongest = np.zeros_like(whitened), np.full(len(whitened), least)
    for shape in shapes:
        places, sizes, error = _matches(whitened, shape * whitening, length)
        better, moved = np.abs(sizes) / error > strongest, _moved(places, length)
        basis = pulses.with_slopes(shape, length)
        gram = ((basis * whitening) @ (basis * whitening).conj().T).real
        amounts = ((whitened / moved) @ (basis * whitening).conj().T).real @ np.linalg.pinv(gram)
        flaws[better], strongest[better] = (amounts @ basis * moved)[better], (np.abs(sizes) / error)[better]
    return flaws


def _sizes(whitened: Spectra, shape: pulses.Spectrum, length: int) -> tuple[float, int, float]:
    """The marks' mean size, their number, and the variance of their relative sizes."""
    _, sizes, error = _matches(whitened, shape, length)
    sizes = np.abs(sizes)
    if (median := np.median(sizes)) < _VISIBLE * error:
        return 1.0, 0, 0.0
    sizes = sizes[np.abs(np.log(sizes / median + 1e-30)) <= np.log(_MISMARKED)]
    if len(sizes) < 2:
        return float(median), 1, 0.0
    return sizes.mean(), len(sizes), max(sizes.var(ddof=1) - error**2, 0) / sizes.mean() ** 2


def _fitted(x: Float[np.ndarray, "windows length"], y: Int[np.ndarray, "windows"], classes: int) -> Calibration:
    """Pulses and background are fitted in turn, since in many sets every window holds a flaw."""
    length = x.shape[1]
    ramp, taper = np.linspace(-1, 1, length), noise.taper(length, 0.2)
    x = x - x.mean(1, keepdims=True) - np.outer(x @ ramp / (ramp @ ramp), ramp)
    spectra, flaws = fft.rfft(x * taper), np.zeros((len(x), length // 2 + 1), complex)
    found = dict.fromkeys(range(classes), (Pulse(1.0, np.zeros(pulses.TERMS, complex)), 0, 0.0))
    for left in reversed(range(_ROUNDS)):
        whitening = noise.whitening_of(noise.typical_power(np.abs(spectra - flaws) ** 2 / length))
        for label in np.unique(y[y >= 0]):
            whitened = spectra[y == label] * whitening
            pulse = _class_pulse(whitened, whitening, length)
            size, marks, variance = _sizes(whitened, pulse.spectrum(length) * whitening, length)
            found[label] = Pulse(pulse.scale, size * pulse.weights), marks, variance
        # While flaws are still taken for background they look weak, so at first every class's pulse is taken off.
        shapes = np.array([pulse.spectrum(length) for pulse, marks, _ in found.values() if marks or left > 1][:16])
        flaws = _flaws_in(spectra * whitening, shapes, whitening, 0 if left > 1 else _VISIBLE)
    power = noise.typical_power(noise.periodograms(x - fft.irfft(flaws, length)))
    return _gathered(list(found.values()), power, len(x))


def _gathered(found: list[tuple[Pulse, int, float]], power: noise.Power, windows: int) -> Calibration:
    weights = np.array([pulse.weights for pulse, _, _ in found]).reshape(-1, pulses.TERMS)
    return Calibration(
        np.array([pulse.scale for pulse, _, _ in found]),
        np.stack([weights.real, weights.imag], axis=-1),
        np.array([marks for _, marks, _ in found], int),
        np.array([variance for _, _, variance in found]),
        power,
        np.array(windows),
    )


def calibrate(train: Windows, classes: int) -> dict[str, np.ndarray]:
    """From raw training windows. Several channels count as their mean, as a ring of sensors does."""
    length, labels = train.x.shape[1] // 2 * 2, np.unique(train.y)
    if length < SHORTEST_WINDOW:
        return _gathered([], np.zeros(0), 0)._asdict()
    each = max(_WINDOWS * 1024 // max(length, 1024) // len(labels), 4)
    own = (np.flatnonzero(train.y == label) for label in labels)
    rows = np.concatenate([rows[:: -(-len(rows) // each)] for rows in own])
    x = np.array([quality.without_spikes(train.x[row, :length].mean(1, dtype=float)) for row in rows])
    return _fitted(x, train.y[rows], classes)._asdict()


def stored_calibration(stored: Mapping[str, np.ndarray], window: int) -> Calibration:
    """Run formats 1 and 2 hold each class's mean shape, and nothing of the scatter or the background."""
    if "shapes" not in stored:
        return Calibration(**stored)
    shapes, flat = stored["shapes"].mean(2), np.ones(window // 2 + 1)
    spectra = fft.rfft(shapes * noise.taper(shapes.shape[1], 0.2), window)
    found = [(_class_pulse(spectrum[None], flat, window), int(spectrum.any()), 0.0) for spectrum in spectra]
    return _gathered(found, np.zeros(0), 0)
