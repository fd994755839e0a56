"""Finding the flaws in one segment of a pass.

The flaw shapes learned in training propose places, and the classifier judges each place with its neighbours
subtracted. Sliding windows then catch what the classifier sees and the shapes did not.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from mwrjax.data.sources import Source
from mwrjax.data.windows import levelled
from mwrjax.tasks.classify.conditioning import NetworkInput, cut_windows
from mwrjax.tasks.classify.trained import Prediction, TrainedClassifier
from mwrjax.training.inference import map_rows

Signal = Float[np.ndarray, "steps channels"]

_PROPOSED = 0.4  # of the weakest class's strength: generous, because the classifier has the last word
_ACCEPTED_UNJUDGED = 0.6  # the same, where no healthy class can overrule a proposal
_CONFIRMED = 0.5
_SURE_FLAW = 0.02  # with less chance of being healthy, a place is a flaw even if it matches no shape
_NOISE_SIGMAS = 5
_OVERLAPPING = 0.2  # of a stronger flaw's strength: less than this on its flank is misfit
_MOST_PER_WINDOW = 8
_OFFSETS = (-0.1, 0.0, 0.1)  # of a window: each place is judged at these shifts


class Proposal(NamedTuple):
    place: int
    strength: float
    fitted: Float[np.ndarray, "samples channels"]  # what the flaw adds to the signal, centred on `place`


class Finding(NamedTuple):
    place: int
    label: int  # the likeliest flaw class
    confidence: float
    is_flaw: bool
    unfamiliar: bool


@dataclasses.dataclass(frozen=True)
class Search:
    trained: TrainedClassifier
    healthy: Bool[np.ndarray, "classes"]

    @functools.cached_property
    def _templates(self) -> tuple[Float[np.ndarray, "shapes samples channels"], float]:
        """Each flaw class's shape at unit energy, mirrored too for a pass the other way, and the weakest strength."""
        shapes = self.trained.calibration["shapes"][~self.healthy].astype(float)
        taper = np.minimum(np.hanning(shapes.shape[1] + 2)[1:-1] * 4, 1)[:, None]
        shapes = (shapes - (shapes * taper).sum(1, keepdims=True) / taper.sum()) * taper
        strengths = np.sqrt((shapes**2).sum((1, 2))).clip(1e-30)
        units = shapes / strengths[:, None, None]
        distinct: list[np.ndarray] = []
        for unit in (*units[np.argsort(-strengths)], *units[:, ::-1]):
            if all(np.sum(unit * other) < 0.98 for other in distinct):
                distinct.append(unit)
        return np.array(distinct), float(strengths.min())

    def _classified(self, signal: Sequence[Signal] | np.ndarray) -> Prediction:
        source = Source("the pass", np.asarray(signal), [""] * len(signal), continuous=False)
        return self.trained.predict(
            cut_windows([source], self.trained.config.signal, self.trained.signature.window, 0, None).x
        )

    def _without_background(self, windows: Float[np.ndarray, "windows length channels"]) -> np.ndarray:
        scale = np.abs(self.trained.calibration["shapes"]).max((0, 1)).clip(1e-30)
        return map_rows(NetworkInput(self.trained.config.signal.tones), scale, levelled(windows), 8) * scale

    def _events(
        self, windows: Float[np.ndarray, "windows length channels"], starts: Int[np.ndarray, "windows"]
    ) -> Signal:
        """The segment without its background, pieced together from the middle of each window."""
        events, length = self._without_background(windows), windows.shape[1]
        edges = np.concatenate([[0], (starts[1:] + starts[:-1] + length) // 2, [starts[-1] + length]])
        return np.concatenate(
            [event[a - start : b - start] for event, start, a, b in zip(events, starts, edges, edges[1:], strict=False)]
        )

    def _responses(self, padded: Signal) -> Float[np.ndarray, "shapes steps"]:
        templates = self._templates[0]
        size = 1 << (len(padded) - 1).bit_length()
        spectra = np.fft.rfft(padded, size, axis=0) * np.fft.rfft(templates, size, axis=1).conj()
        return np.fft.irfft(spectra.sum(2), size)[:, : len(padded) - templates.shape[1] + 1]

    def _pursue(self, events: Signal) -> tuple[list[Proposal], Float[np.ndarray, "steps"]]:
        """Takes the best match off the signal again and again. Also returns how well what is left still matches."""
        templates, weakest = self._templates
        size = templates.shape[1]
        rest = np.pad(events, ((size // 2, size // 2), (0, 0)))
        responses = self._responses(rest)
        best = responses.max(0)
        least = _PROPOSED * weakest
        if not self.healthy.any():
            least = max(_ACCEPTED_UNJUDGED * weakest, _NOISE_SIGMAS * np.median(np.abs(responses[0])) / 0.6745)
        proposals: list[Proposal] = []
        spent = np.zeros(len(best), bool)
        for _ in range(_MOST_PER_WINDOW * len(events) // self.trained.signature.window):
            place = int(best.argmax())
            if (strength := best[place]) < least:
                break
            spent[max(place - size // 8, 0) : place + size // 8 + 1] = True
            near = slice(max(place - size, 0), place + size)
            if all(abs(place - other.place) > size or strength > _OVERLAPPING * other.strength for other in proposals):
                shape = templates[responses[:, place].argmax()]
                # Lift-off changes a flaw's width.
                widening = np.gradient(shape, axis=0) * (np.arange(size) - size // 2)[:, None]
                basis = np.stack([shape.ravel(), widening.ravel()], axis=1)
                fitted = (basis @ np.linalg.lstsq(basis, rest[place : place + size].ravel())[0]).reshape(shape.shape)
                rest[place : place + size] -= fitted
                proposals.append(Proposal(place, strength, fitted))
                responses[:, near] = self._responses(rest[near.start : near.stop + size - 1])
            best[near] = np.where(spent[near], 0, responses[:, near].max(0))
        return proposals, best

    def _judged(self, signal: Signal, proposals: Sequence[Proposal]) -> list[Finding]:
        length, half = self.trained.signature.window, self._templates[0].shape[1] // 2
        flaws, weakest = np.zeros((len(signal) + 2 * half, signal.shape[1])), self._templates[1]
        sure = [proposal.strength >= _ACCEPTED_UNJUDGED * weakest for proposal in proposals]
        for proposal in (proposal for proposal, subtract in zip(proposals, sure, strict=True) if subtract):
            flaws[proposal.place : proposal.place + 2 * half + 1] += proposal.fitted
        bare, windows, places = np.pad(signal, ((half, half), (0, 0))) - flaws, [], []
        for (place, _, fitted), subtracted in zip(proposals, sure, strict=True):
            for offset in _OFFSETS:
                start = int(np.clip(place - length * (0.5 + offset), 0, len(signal) - length))
                alone = bare[start : start + length + 2 * half].copy()
                alone[place - start : place - start + 2 * half + 1] += fitted * subtracted
                windows.append(alone[half:-half])
                places.append(place - start)
        # Alone in its window, a proposal must still show: the classifier may be answering to a neighbour's remains.
        events = np.pad(self._without_background(np.array(windows)), ((0, 0), (half, half), (0, 0)))
        shown = [
            np.sum(self._templates[0] * event[at : at + 2 * half + 1], axis=(1, 2)).max()
            for event, at in zip(events, places, strict=True)
        ]
        shows = np.reshape(shown, (len(proposals), -1)).mean(1) >= _CONFIRMED * weakest
        prediction = self._classified(windows)
        own = prediction.by_member.mean(1).reshape(len(proposals), len(_OFFSETS), -1).mean(1)
        reported = prediction.probabilities.reshape(len(proposals), len(_OFFSETS), -1).mean(1)
        labels = np.where(self.healthy, -1, own).argmax(1)
        unfamiliar = prediction.unfamiliar.reshape(len(proposals), -1).all(1)
        centres, health = np.array([proposal.place for proposal in proposals]), own[:, self.healthy].sum(1)
        lonely = (np.abs(centres[:, None] - centres[sure]) < length).sum(1) <= np.array(sure)
        is_flaw = ((health < 0.5) & shows) | ((health < _SURE_FLAW) & lonely & self.healthy.any())
        fields = [centres, labels, reported[np.arange(len(labels)), labels], is_flaw, unfamiliar]
        return [Finding(*(value.item() for value in values)) for values in zip(*fields, strict=True)]

    def __call__(self, signal: Signal) -> tuple[list[Finding], Int[np.ndarray, "windows 2"]]:
        """Every place that was judged, and the spans of the unfamiliar windows."""
        length = self.trained.signature.window
        starts = np.unique(np.append(np.arange(0, len(signal) - length, length // 2), len(signal) - length))
        windows = sliding_window_view(signal, length, axis=0)[starts].transpose(0, 2, 1)
        sliding = self._classified(windows)
        proposals, leftover = self._pursue(self._events(windows, starts))
        findings = self._judged(signal, proposals) if proposals else []

        probabilities, reach = sliding.by_member.mean(1), self._templates[0].shape[1] // 2
        suspect = self.healthy.any() & (probabilities[:, self.healthy].sum(1) < 0.5) & ~sliding.unfamiliar
        for start in starts[suspect]:
            if not any(start - reach <= finding.place < start + length + reach for finding in findings):
                place = start + int(leftover[start : start + length].argmax())
                neighbours = [proposal for proposal in proposals if abs(proposal.place - place) < 2 * length]
                shapeless = Proposal(place, 0.0, np.zeros_like(self._templates[0][0]))
                findings.append(self._judged(signal, [*neighbours, shapeless])[-1])
        return sorted(findings), starts[sliding.unfamiliar, None] + np.array([0, length])
