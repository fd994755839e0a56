"""From a pulse's size and shape to a count of broken wires with its range.

Wires add, so a marked flaw of n wires gives the pulse of one. Each count and each shape is weighed against what was
measured, allowing for the noise, for the scatter among the marks and for what is unsure about the gain.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import fft

from mwrjax.rope import matching, pulses
from mwrjax.rope.calibration import Calibration
from mwrjax.rope.gain import Gain
from mwrjax.rope.noise import whitening_of

_WIDENINGS = (1.0, 0.8, 0.9, 1.1, 1.25, 1.5)  # a flaw's distance from the sensor, over the marks'
_WIDENING_SCATTER = 0.1
_SPACINGS = (0.3, 0.5, 0.7, 1.0, 1.3, 1.6)  # of a pair of breaks, in widths
_ONE_FLAW = 1.8  # widths: a wider pair is found one by one, and is weighed only in case its second break was missed
_PAIR_PRIOR = 0.1
_LEAST_SCATTER = 0.08
_SCATTER, _SCATTER_MARKS = 0.1, 4  # the relative scatter of size to assume, and how many marks that is worth
_PLAUSIBLE = 0.01  # a count is in the range if it is at least this likely beside the likeliest
_CLASSIFIER_WEIGHT = 30.0
_MOST_WIRES = 5000
_HOPELESS = 15  # how much lower a shape's log likelihood is than the best's


class Count(NamedTuple):
    wires: int | None  # None where the class's count is unknown
    least: int | None
    most: int | None
    label: int | None  # the trained class, if the flaw is one
    confidence: float
    size: float  # in wires, unrounded


class _Variant(NamedTuple):
    spectrum: pulses.Spectrum
    width: float
    log_prior: float
    label: int
    fewest: int


@dataclasses.dataclass(frozen=True, eq=False)
class Gauge:
    """The pulses of one wire on one rig. A class of unknown count stands for one wire."""

    calibration: Calibration
    counts: Sequence[int | None]  # of each class
    window: int

    @functools.cached_property
    def labels(self) -> list[int]:
        """The flaw classes that showed a pulse, the faintest first."""
        shown = [label for label, marks in enumerate(self.calibration.marks) if marks and self.counts[label] != 0]
        return sorted(shown, key=self._strength)

    def _strength(self, label: int) -> float:
        power = self.calibration.power if len(self.calibration.power) else np.ones(self.window // 2 + 1)
        return float(np.linalg.norm(self.calibration.pulse(label).spectrum(self.window) * whitening_of(power)))

    @functools.cached_property
    def scatter(self) -> float:
        """The relative error of a count that remains without noise, the error of the marks' own mean included."""
        marks, variances = self.calibration.marks[self.labels], self.calibration.variances[self.labels]
        pooled = ((marks - 1) @ variances + _SCATTER_MARKS * _SCATTER**2) / ((marks - 1).sum() + _SCATTER_MARKS)
        return float(np.sqrt(max(pooled, _LEAST_SCATTER**2) * (1 + 1 / marks.min())))

    def _variants_of(self, label: int) -> list[_Variant]:
        pulse, k = self.calibration.pulse(label), pulses.wavenumbers(self.window)
        pulse, width = pulse._replace(weights=pulse.weights / (self.counts[label] or 1)), pulse.width(self.window)
        variants = [
            _Variant(
                pulse.spectrum(self.window, widening),
                width * widening,
                -np.log1p((np.log(widening) / _WIDENING_SCATTER) ** 2) * 2,
                label,
                1,
            )
            for widening in _WIDENINGS
        ]
        own = variants[0].spectrum
        variants += [
            _Variant(own * np.cos(k * width * spacing / 2), width * (1 + spacing), np.log(_PAIR_PRIOR), label, 2)
            for spacing in _SPACINGS
        ]
        # Run the other way, the rope shows the mirror image.
        likeness = np.abs(fft.irfft(own**2)).max() / fft.irfft(np.abs(own) ** 2)[0]
        return variants + [each._replace(spectrum=each.spectrum.conj()) for each in variants if likeness < 0.98]

    @functools.cached_property
    def _variants(self) -> list[_Variant]:
        return [variant for label in self.labels for variant in self._variants_of(label)]

    @functools.cached_property
    def _label_of(self) -> Int[np.ndarray, "shapes"]:
        return np.array([variant.label for variant in self._variants])

    @functools.cached_property
    def _is_pair(self) -> Bool[np.ndarray, "shapes"]:
        return np.array([variant.fewest > 1 for variant in self._variants])

    @functools.cached_property
    def shapes(self) -> matching.Shapes:
        spectra, widths, log_prior, _, _ = map(np.array, zip(*self._variants, strict=True))
        probes: list[pulses.Pulse] = []
        units = spectra / np.linalg.norm(spectra, axis=1, keepdims=True)
        firsts = self.marked
        for index, first in enumerate(firsts):
            if all(np.abs(units[first] @ units[other].conj()) < 0.9 for other in firsts[:index]):
                probes.append(self.calibration.pulse(self._label_of[first]))
        taken = widths < _ONE_FLAW * widths[firsts][np.searchsorted(firsts, np.arange(len(widths)), "right") - 1]
        return matching.Shapes(spectra, widths, log_prior, taken, probes, matching.VISIBLE)

    @functools.cached_property
    def marked(self) -> Int[np.ndarray, "flaw_classes"]:
        """The shapes that are the marks' own."""
        return np.array([np.argmax(self._label_of == label) for label in self.labels])

    @functools.cached_property
    def wire_peak_to_peak(self) -> float:
        return float(np.ptp(fft.irfft(self.shapes.spectra[self.marked]), axis=1).min())

    def _likelihoods(
        self, scores: Float[np.ndarray, "shapes"], per_wire: Float[np.ndarray, "shapes"], gain_error: float
    ) -> Float[np.ndarray, "shapes wires"]:
        """Of 1, 2, 3 and more wires in each shape, with the likeliest at 1."""
        fit, scatter = matching.evidence(scores) + self.shapes.log_prior, np.hypot(self.scatter, gain_error)
        near = fit > fit.max() - _HOPELESS
        scores, per_wire = np.abs(scores[near]), per_wire[near]
        wires = np.arange(1, int(min(1.8 * (scores / per_wire).max() + 4, _MOST_WIRES)))
        expected = per_wire[:, None] * wires
        variance = scatter**2 + 1 / (expected * scores[:, None] + 1e-9)  # of the logarithm
        logs = -(np.log(scores[:, None] / expected + 1e-9) ** 2) / (2 * variance) - np.log(variance) / 2 - np.log(wires)
        logs += fit[near, None]
        logs[self._is_pair[near], 0] = -np.inf
        likelihoods = np.zeros((len(near), len(wires)))
        likelihoods[near] = np.exp(np.maximum(logs - logs.max(), -60))
        return likelihoods

    def size(self, scores: Float[np.ndarray, "shapes"], per_wire: Float[np.ndarray, "shapes"]) -> float:
        """In wires at the training gain, unrounded."""
        shape = self.shapes.likeliest(scores)
        return float(abs(scores[shape]) / per_wire[shape])

    def count(
        self,
        scores: Float[np.ndarray, "shapes"],
        per_wire: Float[np.ndarray, "shapes"],
        gain: Gain,
        probabilities: Float[np.ndarray, "classes"] | None = None,
    ) -> Count:
        """`per_wire` is one wire's score at the training gain. The classifier may choose, but only inside the range."""
        by_gain = {each: self._likelihoods(scores, per_wire * each, gain.error) for each in {*gain[:3]}}
        totals = [each.sum(0) for each in by_gain.values()]
        plausible = 1 + np.concatenate([np.flatnonzero(total >= _PLAUSIBLE * total.max()) for total in totals])
        weights, by_class = by_gain[gain.best].sum(0), {}
        for label in self.labels:
            if (wires := self.counts[label] or 1) <= len(weights):
                by_class[label] = by_gain[gain.best][self._label_of == label, wires - 1].sum()
                if probabilities is not None and wires in plausible:
                    by_class[label] *= 1 + (bonus := _CLASSIFIER_WEIGHT * len(self.labels) * probabilities[label])
                    weights[wires - 1] += by_class[label] * bonus / (1 + bonus)
        wires, size = int(weights.argmax()) + 1, self.size(scores, per_wire) / gain.best
        fitting = [label for label in by_class if (self.counts[label] or 1) == wires]
        best = max(fitting, key=by_class.__getitem__, default=None)
        confidence = float(weights.max() / weights.sum())
        shown = self._label_of[by_gain[gain.best][:, wires - 1].argmax()]
        if self.counts[label := int(shown) if best is None else best] is None:
            return Count(None, None, None, label, confidence, size)
        return Count(wires, int(plausible.min()), int(plausible.max()), best, confidence, size)
