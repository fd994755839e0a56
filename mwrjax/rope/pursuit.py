"""Taking pulses off one whitened segment: the best match first, and whole clusters where that is not enough."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import fft

from mwrjax.rope.deconvolution import deconvolved
from mwrjax.rope.matching import Match, Matcher
from mwrjax.rope.noise import Trace, mean_power_at
from mwrjax.signal import quality

_MISFIT = 0.15  # of a stronger neighbour's size
_REACH = 3  # widths, within which pulses are neighbours
_MOST_ROUNDS = 16  # of taking the strongest pulse out of each window
_RAISED = 1.5  # a local noise variance below this is the estimate's own scatter
_WORTH_A_LOOK, _UNEXPLAINED = 3.5, 6.0  # standard deviations of a burst's energy
_PULSE_COST = 16  # the energy that each further pulse of a cluster must explain
_MOST_CLUSTERS = 16
_CROWDED = 6  # pulses that each overlap the next


def rows_of(places: Float[np.ndarray, "pulses"], width: float) -> list[slice]:
    """The runs of two or more neighbouring pulses, among places in order."""
    return [slice(first, last + 1) for first, last in quality.runs(np.diff(places) < _REACH * width)]


def add(x: Trace, place: int, pulse: Float[np.ndarray, "window"]) -> None:
    x[place - len(pulse) // 2 : place + len(pulse) // 2] += pulse


@dataclasses.dataclass
class Pursuit:
    """One segment's search. `white` is left as the residual."""

    white: Trace
    searched: Bool[np.ndarray, "steps"]
    levels: Float[np.ndarray, "blocks"]  # the noise's local variance, and at least 1
    _spectrum: np.ndarray | None = None  # of `white` as it stands
    _envelopes: dict[Matcher, list] = dataclasses.field(default_factory=dict)
    _found: list[tuple[Match, float]] = dataclasses.field(default_factory=list)  # by earlier runs, with their widths

    @functools.cached_property
    def deviations(self) -> Float[np.ndarray, "blocks"]:
        return np.sqrt(np.where(self.levels > _RAISED, self.levels, 1))

    def _deviation(self, place: int) -> float:
        return float(self.deviations[place * len(self.deviations) // len(self.white)])

    def _add(self, place: int, pulse: Float[np.ndarray, "window"]) -> None:
        add(self.white, place, pulse)
        self._spectrum, self._envelopes = None, {}

    def envelopes(self, matcher: Matcher) -> list[Float[np.ndarray, "few_steps"]]:
        if matcher not in self._envelopes:
            self._spectrum = fft.rfft(self.white) if self._spectrum is None else self._spectrum
            self._envelopes[matcher] = matcher.envelopes(self._spectrum)
        return self._envelopes[matcher]

    def _peaks(self, matcher: Matcher, open_steps: Bool[np.ndarray, "steps"]) -> list[tuple[int, int]]:
        """Places worth a match, strongest first and far enough apart not to disturb each other, with their reach."""
        window, length, peaks = matcher.whitener.window, len(self.white), []
        for probe, envelope in zip(matcher.shapes.probes, self.envelopes(matcher), strict=True):
            above = np.flatnonzero(envelope > (0.9 * matcher.shapes.visible) ** 2)
            if not len(above):
                continue
            above = above[
                (envelope[above] >= envelope[above - 1]) & (envelope[above] > envelope.take(above + 1, mode="wrap"))
            ]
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
        if (match := matcher.match(self.white, near, reach, self._deviation(near))) is None:
            return None
        width = matcher.shapes.widths[match.shape]
        for other, other_width in [*self._found, *((each, matcher.shapes.widths[each.shape]) for each in others)]:
            # What a pulse leaves of itself falls off with the distance from it.
            distance = abs(other.place - match.place) / (_REACH * max(width, other_width))
            if abs(match.score) < _MISFIT * abs(other.score) / max(distance, 1) ** 2:
                return None
        self._add(match.place, -match.whitened)
        return match

    def _refitted(self, matcher: Matcher, group: list[Match]) -> list[Match]:
        """Each pulse again, with the others taken off, until the group settles."""
        for _ in range(6):
            before, waiting, group = group, list(group), []
            while waiting:
                self._add((old := waiting.pop(0)).place, old.whitened)
                reach = int(matcher.shapes.widths[old.shape] // 2)
                for twin in (each for each in waiting if abs(each.place - old.place) < reach / 2):
                    self._add(twin.place, twin.whitened)  # this close, two pulses are one flaw
                waiting = [each for each in waiting if abs(each.place - old.place) >= reach / 2]
                if new := self._take(matcher, old.place, reach, group + waiting):
                    group.append(new)
            if [(each.place, each.shape) for each in group] == [(each.place, each.shape) for each in before]:
                break
        return group

    def run(self, matcher: Matcher, clusters: bool = False) -> list[Match]:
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
        if clusters:
            for start, stop in self._cluster_spans(matcher, matches):
                matches = self._as_cluster(matcher, matches, start, stop)
        self._found += [(match, widths[match.shape]) for match in matches]
        return sorted(matches, key=lambda match: match.place)

    def _bursts(
        self, matcher: Matcher, probe: int, matches: Sequence[Match], deviations: float
    ) -> Int[np.ndarray, "bursts 2"]:
        """The spans of steps in which more energy is left than noise and the pulses' misfit explain."""
        envelope, length = self.envelopes(matcher)[probe], len(self.white)
        cells = 8 * len(self.levels)  # of a sixteenth of a window; a burst is four of them
        energy = np.convolve(np.add.reduceat(envelope, np.arange(cells) * len(envelope) // cells), np.ones(4), "same")
        count = max(matcher.independent_share(probe) * 4 * length / cells, 1)
        allowed = np.repeat(self.levels, 8) * mean_power_at(deviations, count)
        for match in matches:
            cell = match.place * cells // length
            allowed[max(cell - 10, 0) : cell + 11] += (_MISFIT * match.score * match.deviation) ** 2 / (2 * count)
        raised = (energy * cells / (8 * len(envelope)) > allowed) & self.searched[:: length // cells][:cells]
        return (quality.runs(raised) + np.array([-2, 1])) * length // cells

    def unexplained(self, matcher: Matcher, probe: int) -> Int[np.ndarray, "bursts 2"]:
        return self._bursts(matcher, probe, [match for match, _ in self._found], _UNEXPLAINED)

    def _cluster_spans(self, matcher: Matcher, matches: Sequence[Match]) -> list[tuple[int, int]]:
        """Around bursts, and around pulses that have a neighbour."""
        window, length = matcher.whitener.window, len(self.white)
        places = np.sort([match.place for match in matches]).astype(int)
        pairs = np.stack([places[:-1], places[1:]], axis=1)[np.diff(places) < window // 2]
        if not len(spans := np.concatenate([pairs, self._bursts(matcher, 0, matches, _WORTH_A_LOOK)])):
            return []
        wanted = quality.mask_of(spans + np.array([-window // 4, window // 4]), length) & self.searched
        runs = quality.runs(wanted).tolist()
        return [(a, min(a + 2 * window, b)) for start, b in runs for a in range(start, b, 2 * window)][:_MOST_CLUSTERS]

    def _as_cluster(self, matcher: Matcher, matches: list[Match], start: int, stop: int) -> list[Match]:
        """Fits all pulses of a span at once, and keeps them if they explain more than those found one by one.

        Breaks on neighbouring strands repeat with the strand wave, so the filter hides all but the row's ends.
        """
        inside = [match for match in matches if start <= match.place < stop]
        others = [match for match in matches if not start <= match.place < stop]
        half, deviation = matcher.whitener.window // 2, self._deviation((start + stop) // 2)
        region = self.white[start - half : stop + half]
        cost = region @ region / deviation**2 + _PULSE_COST * len(inside)
        for match in inside:
            self._add(match.place, match.whitened)
        pulse, width = matcher.basis(0)[1][0], matcher.shapes.widths[0]
        places, sizes = deconvolved(region / deviation, pulse, width, _PULSE_COST)
        group = []
        for place, size in zip(places + start, sizes * deviation, strict=True):
            group.append(Match(int(place), 0, 0, np.array([size / deviation]), deviation, size * pulse, pulse))
            self._add(int(place), -size * pulse)
        group = self._refitted(matcher, group)
        if region @ region / deviation**2 + _PULSE_COST * len(group) < cost - 1:
            return others + group
        for match in group:
            self._add(match.place, match.whitened)
        for match in inside:
            self._add(match.place, -match.whitened)
        return matches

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
        # Enough pulses side by side can imitate anything, so a row stands or falls as a whole.
        places, width = np.array([match.place for match in matches]), matcher.shapes.widths[0]
        for row in rows_of(places, width):
            crowded = np.count_nonzero(np.diff(places[row]) < width) >= _CROWDED
            verdicts[row] = [all(verdicts[row]) and not crowded] * len(places[row])
        return verdicts
