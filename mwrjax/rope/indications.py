"""Measuring one segment: its indications, its noise and its gain."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mwrjax.rope import matching, noise, pulses, search
from mwrjax.rope.counting import Gauge
from mwrjax.rope.gain import UNMEASURED, Gain, GainMeter
from mwrjax.rope.matching import Match
from mwrjax.rope.model import Classify
from mwrjax.rope.search import Searched
from mwrjax.rope.sensors import Mask, Ring, angle_deg

Blocks = Float[np.ndarray, "blocks"]

WINDOW_WITHOUT_MODEL = 1024
_USUAL_DISTANCE_M = 0.008  # from a wire to a sensor: without a model, the noise is watched in such a pulse's band
_LEAST_WIRES = 0.45  # a rope's own grain gives smaller pulses
_WHOLE_WIRE = 0.67  # less is no break on its own, but may be all that shows of a row of them
_LEAST_UNKNOWN = 0.5  # of one wire's peak to peak
_SPIKE_STEPS, _SPIKE_M = 5, 0.004  # no sensor is close enough to a wire to see a pulse this short
_CLOSE_UP_POINTS = 256
_LEAST_SAG, _SAG_DEVIATIONS = 0.33, 5
_STEADY = 0.6  # a strand wave with more leeway than this also fades on sound rope
_QUIET = 2.0  # times the lower quartile of the noise's variance


class Indication(NamedTuple):
    place: float
    width: float  # in steps
    score: float  # in standard deviations of the local noise
    peak_to_peak: float
    angle_deg: float | None
    close_up: Float[np.ndarray, "points"]  # half a window of the signal
    gain: Gain
    trusted: bool  # it looks like breaks, and all of it was recorded
    scores: Float[np.ndarray, "shapes"] | None = None  # of the gauge's shapes; None for an unknown shape
    per_wire: Float[np.ndarray, "shapes"] | None = None
    view: Float[np.ndarray, "length channels"] | None = None  # for the classifier, until it has given `probabilities`
    probabilities: Float[np.ndarray, "classes"] | None = None


class Measurement(NamedTuple):
    indications: list[Indication]
    noise: Blocks  # the error of the size of the noise probe's pulse
    allowed: Blocks  # the same, as the search allowed for it: without the estimate's own scatter
    gain: Gain
    doubts: dict[str, Bool[np.ndarray, "blocks"]]


def _leeway(values: Blocks, usual: float) -> float:
    """How far a level can be from the usual one by its own scatter."""
    changes = np.abs(values[5:] - values[:-5])
    if not len(changes := np.sort(changes[~np.isnan(changes)])):
        return np.inf
    return max(_LEAST_SAG * usual, _SAG_DEVIATIONS * changes[len(changes) // 2] / 0.95)


@dataclasses.dataclass(eq=False)
class Instrument:
    """Without a gauge it finds pulses of any shape, and counts nothing."""

    window: int
    step_m: float
    gauge: Gauge | None = None
    classify: Classify | None = None
    channel_count: int = 1  # that `classify` takes
    diameter_m: float = 0.0
    hum_per_m: tuple[float, ...] = ()
    gain: Gain | None = None  # if it was given

    @functools.cached_property
    def _search(self) -> search.Search:
        if self.gauge:
            unknown = matching.unknown_shapes(self.window, min(self.gauge.shapes.widths.min() / 5, self.window / 32))
            return search.Search(self.window, self.gauge.shapes, unknown, 0)
        nearness = np.abs(np.log(pulses.scales(self.window, 1) * self.step_m / _USUAL_DISTANCE_M))
        return search.Search(self.window, None, matching.unknown_shapes(self.window), int(nearness.argmin()))

    @functools.cached_property
    def _probe(self) -> Float[np.ndarray, "bins"]:
        """The power of the pulse that noise is measured by: with a gauge, that of one wire."""
        if self.gauge:
            return np.abs(self.gauge.shapes.spectra[0]) ** 2
        return np.abs(self._search.unknown.probes[self._search.noise_probe].spectrum(self.window)) ** 2

    def _noise_behind(self, whitener: noise.Whitener) -> float:
        return float((2 * self._probe @ whitener.in_window.astype(float) ** 2 / self.window) ** -0.5)

    @functools.cached_property
    def training_noise(self) -> float | None:
        if not (self.gauge and len(power := self.gauge.calibration.power)):
            return None
        return self._noise_behind(noise.Whitener(power, self.window, self.window))

    @functools.cached_property
    def _meter(self) -> GainMeter | None:
        if not (self.gauge and len((calibration := self.gauge.calibration).power)):
            return None
        telling = self._probe / calibration.power
        span_m = self.window * self.step_m
        return GainMeter(
            calibration.power,
            int(calibration.background_windows),
            telling > 0.1 * telling.max(),
            span_m / self.diameter_m,
            tuple(span_m * hum for hum in self.hum_per_m),
        )

    def _windows(self, ring: Ring, places: list[int]) -> Float[np.ndarray, "windows length channels"]:
        windows = ring[np.array(places)[:, None] + np.arange(-self.window // 2, self.window // 2)]
        if windows.shape[2] == self.channel_count:
            return windows
        return np.repeat(windows.mean(2, keepdims=True), self.channel_count, axis=2)

    def _gain(self, found: Searched, ring: Ring) -> tuple[Gain, bool]:
        """Also whether the signal is familiar. A run without a stored background has only its classifier to ask."""
        whole = np.flatnonzero(~np.isnan(found.powers[:, 0]))
        if self._meter and len(whole):
            levels = found.levels[whole]  # corrosion must not pass for gain
            gain = self._meter(found.powers[whole[levels <= _QUIET * np.sort(levels)[len(levels) // 4]]])
            return (self.gain.beside(gain), gain.source != "moved") if self.gain else (gain, gain.familiar)
        gain = self.gain or UNMEASURED
        if not (self.classify and len(whole)):
            return gain, True
        places = (whole[np.linspace(0, len(whole) - 1, 5).astype(int)] * (self.window // 2)).tolist()
        return gain, bool(self.classify(self._windows(ring, places) / gain.best)[1].mean() < 0.5)

    def _uneven(self, found: Searched, level: Blocks, gain: Gain) -> dict[str, Bool[np.ndarray, "blocks"]]:
        """Where the segment's gain does not hold, and where a long row of breaks could pass for the strand wave."""
        if not (known := level[~np.isnan(level)]).size:
            return {}
        usual = min(float(noise.middle(known)), (self.training_noise or np.inf) * gain.best)
        doubts = {"weak signal": noise.silences(found.powers, found.power) | (level < usual - _leeway(level, usual))}
        if self._meter and (strand := self._meter.strand_power(found.powers, found.power)) is not None:
            wave = np.sqrt(strand)
            if (known := wave[~np.isnan(wave)]).size:
                leeway = _leeway(wave, usual := float(noise.middle(known)))
                doubts["weak signal"] |= (wave < usual - leeway) & (leeway < _STEADY * usual)
                doubts["raised strand wave"] = search.smoothed(wave, 3) > usual + max(leeway, usual)
        return doubts

    def _indication(self, match: Match, width: float, ring: Ring, missing: Mask, gain: Gain, fits: bool) -> Indication:
        around = slice(match.place - self.window // 4, match.place + self.window // 4)
        middle = match.raw[self.window // 4 :][: around.stop - around.start]
        mean, each = ring[around].mean(1), max(self.window // 2 // _CLOSE_UP_POINTS, 1)
        close_up = np.where(missing[around], np.nan, mean - noise.middle(mean))[: len(mean) // each * each]
        complete = not missing[max(match.place - int(width), 0) : match.place + int(width)].any()
        return Indication(
            place=match.place + match.shift,
            width=width,
            score=abs(match.score),
            peak_to_peak=float(np.ptp(match.raw)),
            angle_deg=angle_deg(middle, ring[around]),
            close_up=close_up.reshape(-1, each).mean(1).astype(np.float32),
            gain=gain,
            trusted=fits and complete,
        )

    def _views(self, ring: Ring, matches: list[Match], everything: list[Match], gain: Gain) -> list:
        """The classifier's view of each pulse: alone in its window, upright, and at the training gain."""
        if not (self.classify and self.gauge and matches and sum(count != 0 for count in self.gauge.counts) > 1):
            return [None] * len(matches)
        windows = self._windows(ring, [match.place for match in matches])
        for window, match in zip(windows, matches, strict=True):
            for other in everything:
                if other is not match and abs(shift := other.place - match.place) < self.window:
                    window -= np.pad(other.raw, self.window)[self.window - shift :][: self.window, None]
            window *= np.sign(match.score) / gain.best
        return list(windows)

    def classified(self, indications: list[Indication]) -> list[Indication]:
        """With the classifier's probabilities, where it finds the pulse familiar."""
        if not (views := [each.view for each in indications if each.view is not None]) or not self.classify:
            return indications
        opinions = iter([None if odd else each for each, odd in zip(*self.classify(np.array(views)), strict=True)])
        return [
            each if each.view is None else each._replace(view=None, probabilities=next(opinions))
            for each in indications
        ]

    def _counted(self, gauge: Gauge, found: Searched, ring: Ring, missing: Mask, gain: Gain) -> list[Indication]:
        """The pulses of known shape that are large enough to be breaks."""
        per_wire = [(found.matcher.norms / match.deviation).astype(np.float32) for match in found.known]
        sizes = np.array([gauge.size(m.scores, wire) for m, wire in zip(found.known, per_wire, strict=True)]) / gain.low
        places = np.array([match.place for match in found.known])
        company = np.sum(np.abs(places[:, None] - places[sizes >= _LEAST_WIRES]) < self.window // 8, axis=1)
        listed = np.flatnonzero((sizes >= _LEAST_WIRES / 2) & (company > 0))
        whole = sizes >= np.where(company > 2, _LEAST_WIRES, _WHOLE_WIRE)
        views = self._views(ring, [found.known[index] for index in listed], found.known, gain)
        indications = []
        for index, view in zip(listed, views, strict=True):
            match, fits = found.known[index], bool(found.explained[index] and whole[index])
            plain = self._indication(match, gauge.shapes.widths[match.shape], ring, missing, gain, fits)
            indications.append(plain._replace(scores=match.scores, per_wire=per_wire[index], view=view))
        return indications

    def measure(self, ring: Ring, missing: Mask) -> Measurement:
        blocks = len(ring) // (self.window // 2)
        if np.count_nonzero(~missing) < self.window // 2:
            unknown = np.full(blocks, np.nan)
            return Measurement([], unknown, unknown, UNMEASURED, {"dropout": np.ones(blocks, bool)})
        found = self._search(ring.mean(1) if ring.shape[1] > 1 else ring[:, 0], missing)
        usual = self._noise_behind(found.matcher.whitener)
        level, (gain, familiar) = np.sqrt(found.levels) * usual, self._gain(found, ring)
        doubts = {"unfamiliar": np.full(blocks, not familiar), "unexplained signal": found.bursts}
        indications, least = [], 0.0
        if self.gauge:
            doubts |= self._uneven(found, level, gain) if familiar else {}
            indications = self._counted(self.gauge, found, ring, missing, gain)
            least = _LEAST_UNKNOWN * self.gauge.wire_peak_to_peak * gain.low
        for match in found.unknown:
            width = self._search.unknown.widths[match.shape]
            spike = width <= _SPIKE_STEPS and width * self.step_m < _SPIKE_M
            if np.ptp(match.raw) >= least and not spike:
                indications.append(self._indication(match, width, ring, missing, gain, fits=not self.gauge))
        allowed = np.where(np.isnan(level), np.nan, found.deviations * usual)
        return Measurement(sorted(indications, key=lambda each: each.place), level, allowed, gain, doubts)
