"""Matched filters: how well each of a set of pulses fits the whitened signal, and how large it is there."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float
from scipy import fft

from mwrjax.rope import pulses
from mwrjax.rope.noise import Trace, Whitener

VISIBLE = 5.5  # standard deviations: Gaussian noise reaches it about once in 100 km
_UNKNOWN_VISIBLE = 6.5  # the same when pulses of every shape are tried
_SHAPE_TOLERANCE = 0.06  # of a pulse's size: a difference in shape that proves nothing, however clear the signal


@dataclasses.dataclass(frozen=True, eq=False)
class Shapes:
    """The pulses to search for, on the frequencies of one window."""

    spectra: Complex[np.ndarray, "shapes bins"]
    widths: Float[np.ndarray, "shapes"]  # in samples
    log_prior: Float[np.ndarray, "shapes"]
    taken: Bool[np.ndarray, "shapes"]  # the others are only scored
    probes: Sequence[pulses.Pulse]  # a few that between them answer to all
    visible: float

    def likeliest(self, scores: Float[np.ndarray, "shapes"]) -> int:
        return int(np.argmax(np.where(self.taken, evidence(scores) + self.log_prior, -np.inf)))


class Match(NamedTuple):
    place: int
    shift: float  # from `place` to the pulse's true middle
    shape: int
    scores: Float[np.ndarray, "shapes"]  # each shape's best correlation here, in standard deviations of the noise
    deviation: float  # of the local noise, over the segment's
    whitened: Float[np.ndarray, "window"]  # what the pulse adds, centred on `place`
    raw: Float[np.ndarray, "window"]

    @property
    def score(self) -> float:
        return float(self.scores[self.shape])


@functools.lru_cache(8)
def _waves(length: int, bins: int) -> Float[np.ndarray, "2*bins shifts"]:
    """The inverse transform of the first `bins` complex numbers, for the middle half of a window only."""
    angles = np.outer(pulses.wavenumbers(length)[:bins], np.arange(length // 4, length - length // 4))
    return (np.stack([np.cos(angles), -np.sin(angles)], axis=1) * 2 / length).reshape(2 * bins, -1).astype(np.float32)


def evidence(scores: Float[np.ndarray, "shapes"]) -> Float[np.ndarray, "shapes"]:
    """Each shape's log likelihood, but for a constant."""
    return scores**2 / 2 / (1 + (_SHAPE_TOLERANCE * np.abs(scores).max()) ** 2)


@dataclasses.dataclass(frozen=True, eq=False)
class Matcher:
    """Shapes as they look behind one whitening filter."""

    shapes: Shapes
    whitener: Whitener

    @functools.cached_property
    def norms(self) -> Float[np.ndarray, "shapes"]:
        """Each shape's size in standard deviations of the noise."""
        power = np.abs(self.shapes.spectra * self.whitener.in_window) ** 2
        return np.sqrt(2 * power.sum(1) / self.whitener.window) + 1e-30

    @functools.cached_property
    def _filters(self) -> Complex[np.ndarray, "shapes bins"]:
        """Cut where all have died away."""
        filters = self.shapes.spectra.conj() * self.whitener.in_window / self.norms[:, None]
        energy = np.cumsum(np.max(np.abs(filters) ** 2, axis=0))
        return np.ascontiguousarray(
            filters[:, : int(np.searchsorted(energy, 0.9999 * energy[-1]) // 32 + 1) * 32], np.complex64
        )

    @functools.cached_property
    def _probes(self) -> list[Complex[np.ndarray, "few_bins"]]:
        """Filters over the segment, cut where they have died away, so that each needs only a short transform."""
        length, filters = self.whitener.length, []
        for probe in self.shapes.probes:
            spectrum = probe.spectrum(length) * self.whitener.in_segment
            energy = np.cumsum(np.abs(spectrum) ** 2) + 1e-30
            bins = min(1 << int(1.5 * np.searchsorted(energy, 0.99 * energy[-1]) + 512).bit_length(), length // 2)
            scaled = spectrum[:bins].conj() * bins * np.sqrt(2 / (length * energy[-1]))
            filters.append(scaled.astype(np.complex64))
        return filters

    def envelopes(self, spectrum: pulses.Spectrum) -> list[Float[np.ndarray, "few_steps"]]:
        """The squared score of each probe at its best phase, along a whitened segment. Noise gives a mean of 2."""
        responses = (fft.ifft(spectrum[: len(probe)] * probe, overwrite_x=True) for probe in self._probes)
        return [response.real**2 + response.imag**2 for response in responses]

    def independent_share(self, probe: int) -> float:
        """Independent values of a probe's envelope for each step of the segment."""
        return self._independent_shares[probe]

    @functools.cached_property
    def _independent_shares(self) -> list[float]:
        powers = (np.abs(probe).astype(float) ** 2 for probe in self._probes)
        return [power.sum() ** 2 / (power @ power) / self.whitener.length for power in powers]

    @functools.cached_property
    def _bases(self) -> dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        return {}

    def basis(self, shape: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A shape with its slopes: raw, whitened, and the matrix that fits them."""
        if shape not in self._bases:
            window = self.whitener.window
            spectra = pulses.with_slopes(self.shapes.spectra[shape] / self.norms[shape], window)
            raw, white = (fft.fftshift(fft.irfft(spectra * f, window), 1) for f in (1, self.whitener.in_window))
            self._bases[shape] = raw, white, np.linalg.solve(white @ white.T, white)
        return self._bases[shape]

    def match(self, white: Trace, near: int, reach: int, deviation: float) -> Match | None:
        """The likeliest pulse within `reach` of `near`, if it is large enough to count."""
        window, half, bins = self.whitener.window, self.whitener.window // 2, self._filters.shape[1]
        reach = min(reach, window // 4 - 1)
        shifts = np.arange(max(-reach, half - near), min(reach, len(white) - half - near) + 1)
        products = fft.rfft(white[near - half : near + half])[:bins] * self._filters
        waves = _waves(window, bins)[:, half - window // 4 + shifts[0] :][:, : len(shifts)]
        correlations = products.view(np.float32) @ waves / deviation
        best = np.abs(correlations).argmax(1)
        scores = correlations[np.arange(len(best)), best]
        shape = self.shapes.likeliest(scores)
        if abs(scores[shape]) < self.shapes.visible:
            return None
        place, (raw, whitened, fitting) = near + int(shifts[best[shape]]), self.basis(shape)
        amounts = fitting @ white[place - half : place + half]
        # A slope that is large beside the pulse itself would be fitting a neighbour.
        most = abs(amounts[0]) * np.array([np.inf, 1, 0.1])
        amounts = amounts.clip(-most, most)
        return Match(place, amounts[1] / amounts[0], shape, scores, deviation, amounts @ whitened, amounts @ raw)


def unknown_shapes(window: int, least_scale: float = 0.0) -> Shapes:
    """For a rig of which nothing is known, and for whatever the known shapes leave."""
    plain, probes = (
        [pulse for pulse in pulses.plain_pulses(window, *grid) if pulse.scale >= least_scale]
        for grid in ((2, 4), (1, 1))
    )
    spectra = np.array([pulse.spectrum(window) for pulse in plain])
    widths = np.array([pulse.width(window) for pulse in plain], float)
    # Sensors are axial or radial, and an angle in between would let a pulse's place slide.
    log_prior = np.array([-4 * abs(np.sin(2 * np.angle(pulse.weights[0]))) for pulse in plain])
    return Shapes(spectra, widths, log_prior, widths > 0, probes, _UNKNOWN_VISIBLE)
