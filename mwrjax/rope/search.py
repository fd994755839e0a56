"""Finding the pulses in one segment of a pass: the best match is taken off the whitened signal, again and again."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float
from scipy import fft

from mwrjax.rope import noise, pulses
from mwrjax.rope.noise import Trace, Whitener

VISIBLE = 5.5  # standard deviations: Gaussian noise reaches it about once in 100 km
UNKNOWN_VISIBLE = 6.5  # the same when pulses of every shape are tried
SHAPE_TOLERANCE = 0.06  # of a pulse's size: a difference in shape that proves nothing, however clear the signal

_MISFIT = 0.15  # of a stronger neighbour's size
_REACH = 3  # widths, within which pulses are neighbours
_MOST_ROUNDS = 16  # of taking the strongest pulse out of each window
_RAISED = 1.5  # a local noise variance below this is the estimate's own scatter
_LEVEL_BLOCKS = 5


@dataclasses.dataclass(frozen=True, eq=False)
class Shapes:
    """The pulses to search for, on the frequencies of one window."""

    spectra: Complex[np.ndarray, "shapes bins"]
    widths: Float[np.ndarray, "shapes"]  # in samples
    log_prior: Float[np.ndarray, "shapes"]
    probes: Sequence[pulses.Pulse]  # a few that between them answer to all
    visible: float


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


def evidence(scores: Float[np.ndarray, "shapes"]) -> Float[np.ndarray, "shapes"]:
    """Each shape's log likelihood, but for a constant."""
    return scores**2 / 2 / (1 + (SHAPE_TOLERANCE * np.abs(scores).max()) ** 2)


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
        return (self.shapes.spectra.conj() * self.whitener.in_window / self.norms[:, None]).astype(np.complex64)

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

    def envelopes(self, white: Trace) -> list[Float[np.ndarray, "few_steps"]]:
        """The squared score of each probe at its best phase, along the segment. Noise gives a mean of 2."""
        spectrum = fft.rfft(white)
        responses = (fft.ifft(spectrum[: len(probe)] * probe, overwrite_x=True) for probe in self._probes)
        return [response.real**2 + response.imag**2 for response in responses]

    @functools.cached_property
    def _bases(self) -> dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        return {}

    def _basis(self, shape: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A shape with its slopes: raw, whitened, and the matrix that fits them."""
        if shape not in self._bases:
            window = self.whitener.window
            spectra = pulses.with_slopes(self.shapes.spectra[shape] / self.norms[shape], window)
            raw, white = (fft.fftshift(fft.irfft(spectra * f, window), 1) for f in (1, self.whitener.in_window))
            self._bases[shape] = raw, white, np.linalg.solve(white @ white.T, white)
        return self._bases[shape]

    def match(self, white: Trace, near: int, reach: int, deviation: float) -> Match | None:
        """The likeliest pulse within `reach` of `near`, if it is large enough to count."""
        half = self.whitener.window // 2
        shifts = np.arange(max(-reach, half - near), min(reach, len(white) - half - near) + 1)
        spectrum = fft.rfft(white[near - half : near + half])
        correlations = fft.irfft(spectrum * self._filters, overwrite_x=True)[:, half + shifts] / deviation
        best = np.abs(correlations).argmax(1)
        scores = correlations[np.arange(len(best)), best]
        shape = int(np.argmax(evidence(scores) + self.shapes.log_prior))
        if abs(scores[shape]) < self.shapes.visible:
            return None
        place, (raw, whitened, fitting) = near + int(shifts[best[shape]]), self._basis(shape)
        amounts = fitting @ white[place - half : place + half]
        # A slope that is large beside the pulse itself would be fitting a neighbour.
        most = abs(amounts[0]) * np.array([np.inf, 1, 0.1])
        amounts = amounts.clip(-most, most)
        return Match(place, amounts[1] / amounts[0], shape, scores, deviation, amounts @ whitened, amounts @ raw)


def add(x: Trace, place: int, pulse: Float[np.ndarray, "window"]) -> None:
    x[place - len(pulse) // 2 : place + len(pulse) // 2] += pulse


def noise_levels(envelope: Float[np.ndarray, "few_steps"], blocks: int) -> Float[np.ndarray, "blocks"]:
    """The noise's local variance in equal blocks. Medians, so that flaws do not raise it."""
    by_block = np.sort(envelope[: len(envelope) // blocks * blocks].reshape(blocks, -1))
    return by_block[:, by_block.shape[1] // 2] / (2 * np.log(2))


def smoothed(levels: Float[np.ndarray, "blocks"]) -> Float[np.ndarray, "blocks"]:
    """A running median that passes over blocks that are NaN."""
    known = ~np.isnan(levels)
    if not known.any():
        return levels
    padded = np.pad(levels[known], _LEVEL_BLOCKS // 2, "reflect")
    result = levels.copy()
    result[known] = np.sort(np.lib.stride_tricks.sliding_window_view(padded, _LEVEL_BLOCKS))[:, _LEVEL_BLOCKS // 2]
    return result


def deviations_of(levels: Float[np.ndarray, "blocks"]) -> Float[np.ndarray, "blocks"]:
    return np.sqrt(np.where(levels > _RAISED, levels, 1))


@dataclasses.dataclass
class Pursuit:
    """One segment's search. `white` is left as the residual."""

    white: Trace
    searched: Bool[np.ndarray, "steps"]
    deviations: Float[np.ndarray, "blocks"]
    exhausted: bool = True  # False if pulses were still being found at the end
    _found: list[tuple[Match, float]] = dataclasses.field(default_factory=list)  # by earlier runs, with their widths

    def _peaks(self, matcher: Matcher, open_steps: Bool[np.ndarray, "steps"]) -> list[tuple[int, int]]:
        """Places worth a match, strongest first and far enough apart not to disturb each other, with their reach."""
        window, length, peaks = matcher.whitener.window, len(self.white), []
        for probe, envelope in zip(matcher.shapes.probes, matcher.envelopes(self.white), strict=True):
            above = np.flatnonzero(envelope > (0.9 * matcher.shapes.visible) ** 2)
            places = above * length // len(envelope)
            strengths = envelope[above] / self.deviations[places * len(self.deviations) // length] ** 2
            kept = open_steps[places] & (strengths > (0.9 * matcher.shapes.visible) ** 2)
            reach = int(min(probe.scale + length / len(envelope), window // 8))
            peaks += [(strength, place, reach) for strength, place in zip(strengths[kept], places[kept], strict=True)]
        chosen, free = [], np.ones(length if peaks else 0, bool)
        for _, place, reach in sorted(peaks, reverse=True):
            if free[place]:
                chosen.append((int(place), reach))
                free[max(place - window // 2, 0) : place + window // 2] = False
        return chosen

    def _take(self, matcher: Matcher, near: int, reach: int, others: Sequence[Match]) -> Match | None:
        deviation = float(self.deviations[near * len(self.deviations) // len(self.white)])
        if (match := matcher.match(self.white, near, reach, deviation)) is None:
            return None
        width = matcher.shapes.widths[match.shape]
        for other, other_width in [*self._found, *((each, matcher.shapes.widths[each.shape]) for each in others)]:
            # What a pulse leaves of itself falls off with the distance from it.
            distance = abs(other.place - match.place) / (_REACH * max(width, other_width))
            if abs(match.score) < _MISFIT * abs(other.score) / max(distance, 1) ** 2:
                return None
        add(self.white, match.place, -match.whitened)
        return match

    def _refitted(self, matcher: Matcher, group: list[Match]) -> list[Match]:
        """Each pulse again, with the others taken off, until the group settles."""
        for _ in range(6):
            before, waiting, group = group, list(group), []
            while waiting:
                add(self.white, (old := waiting.pop(0)).place, old.whitened)
                reach = int(matcher.shapes.widths[old.shape] // 2)
                if new := self._take(matcher, old.place, reach, group + waiting):
                    group.append(new)
            if [(each.place, each.shape) for each in group] == [(each.place, each.shape) for each in before]:
                break
        return group

    def run(self, matcher: Matcher) -> list[Match]:
        matches: list[Match] = []
        open_steps, widths = self.searched.copy(), matcher.shapes.widths
        for _ in range(_MOST_ROUNDS):
            if not (peaks := self._peaks(matcher, open_steps)):
                break
            for near, reach in peaks:
                if (match := self._take(matcher, near, reach, matches)) is None:
                    open_steps[max(near - 2 * reach, 0) : near + 2 * reach + 1] = False
                    continue
                close = [abs(other.place - match.place) < _REACH * widths[other.shape] for other in matches]
                group = [match, *(other for other, is_close in zip(matches, close, strict=True) if is_close)]
                matches = [other for other, is_close in zip(matches, close, strict=True) if not is_close]
                matches += self._refitted(matcher, group) if len(group) > 1 else group
        else:
            self.exhausted = False
        self._found += [(match, widths[match.shape]) for match in matches]
        return sorted(matches, key=lambda match: match.place)

    def explained(self, matcher: Matcher, matches: Sequence[Match]) -> list[bool]:
        """Whether each pulse looks like breaks. A step or a burst is fitted badly, or by pulses of both signs."""
        verdicts = []
        for match in matches:
            reach = int(min(1.5 * matcher.shapes.widths[match.shape], matcher.whitener.window // 2))
            group = [other for other in matches if abs(other.place - match.place) <= reach]
            left = self.white[match.place - reach : match.place + reach] / match.deviation
            excess = left @ left - len(left) - 5 * np.sqrt(2 * len(left))
            opposed = sum(other.score**2 for other in group if other.score * match.score < 0)
            verdicts.append(max(excess, 0) + opposed < 0.25 * sum(other.score**2 for other in group) - 0.25 * opposed)
        return verdicts


def unknown_shapes(window: int) -> Shapes:
    """For a rig of which nothing is known, and for whatever the known shapes leave."""
    plain = pulses.plain_pulses(window)
    spectra = np.array([pulse.spectrum(window) for pulse in plain])
    widths = np.array([pulse.width(window) for pulse in plain], float)
    # Sensors are axial or radial, and an angle in between would let a pulse's place slide.
    log_prior = np.array([-4 * abs(np.sin(2 * np.angle(pulse.weights[0]))) for pulse in plain])
    return Shapes(spectra, widths, log_prior, pulses.plain_pulses(window, 1, 1), UNKNOWN_VISIBLE)


def without_pulses(x: Trace, matches: Sequence[Match]) -> Trace:
    rest = x.copy()
    for match in matches:
        add(rest, match.place, -match.raw)
    return rest


class Searched(NamedTuple):
    known: list[Match]
    explained: list[bool]
    unknown: list[Match]
    exhausted: bool
    rest: Trace  # the segment without its pulses
    powers: Float[np.ndarray, "blocks bins"]  # of `rest`; NaN where a window has a gap
    power: noise.Power
    levels: Float[np.ndarray, "blocks"]  # the noise's local variance behind the filter; NaN at a gap
    matcher: Matcher  # of the known shapes, or else of the unknown ones


@dataclasses.dataclass
class Search:
    """Searches segment after segment, and keeps its filter for as long as the background stays the same."""

    window: int
    known: Shapes | None
    unknown: Shapes
    noise_probe: int  # which probe shows the noise in a flaw's band
    _matchers: Sequence[Matcher] = ()

    def _powers(self, x: Trace, whole: Bool[np.ndarray, "blocks"]) -> tuple[np.ndarray, noise.Power]:
        """Window i is centred on the start of block i."""
        powers = noise.periodograms(noise.half_overlapping(np.roll(x, self.window // 2), self.window))
        powers = np.concatenate([powers, powers[-1:]])
        return np.where(whole[:, None], powers, np.nan), noise.typical_power(powers[whole] if whole.any() else powers)

    def _adopt(self, power: noise.Power, length: int) -> None:
        whitener = Whitener(power, self.window, length)
        self._matchers = [Matcher(shapes, whitener) for shapes in (self.known, self.unknown) if shapes]

    def __call__(self, x: Trace, missing: Bool[np.ndarray, "steps"]) -> Searched:
        """`x` is a whole number of windows, with straight lines across what is `missing`. Its ends are context."""
        half, length = self.window // 2, len(x)
        x = ((x - x.mean()) * noise.taper(length, self.window / length)).astype(np.float32)
        searched = ~missing
        searched[:half] = searched[-half:] = False
        complete = searched.reshape(-1, half).all(1)
        whole, gaps = complete & np.roll(complete, 1), bool(missing.any())
        if not self._matchers or self._matchers[0].whitener.length != length:
            self._adopt(self._powers(x, whole)[1], length)
        rest = x
        for attempt in range(4):
            first, last = self._matchers[0], self._matchers[-1]
            if gaps:
                x = x + first.whitener.filled(rest, missing) - rest
            white = first.whitener(x)
            levels = noise_levels(first.envelopes(white)[self.noise_probe], len(complete))
            levels = smoothed(np.where(complete, levels, np.nan))
            pursuit = Pursuit(white, searched, deviations_of(np.nan_to_num(levels)))
            known = pursuit.run(first) if self.known else []
            explained, unknown = pursuit.explained(first, known), pursuit.run(last)
            rest = without_pulses(x, known + unknown)
            powers, power = self._powers(rest, whole)
            if first.whitener.suits(power) and (attempt or not gaps):
                break
            self._adopt(power, length)
        return Searched(known, explained, unknown, pursuit.exhausted, rest, powers, power, levels, first)


def strongest_scores(windows: Float[np.ndarray, "windows length"]) -> Float[np.ndarray, "windows"]:
    """How much each window stands out from the others as a pulse of any shape."""
    length = windows.shape[1]
    spectra = fft.rfft((windows - windows.mean(1, keepdims=True)) * noise.taper(length, 0.2))
    whitening, best = noise.whitening_of(noise.typical_power(np.abs(spectra) ** 2)), np.zeros(len(windows))
    for pulse in pulses.plain_pulses(length, 1, 1):
        probe = pulse.spectrum(length) * whitening
        best = np.maximum(best, np.abs(fft.ifft(spectra * whitening * probe)).max(1) / np.linalg.norm(probe))
    return best
