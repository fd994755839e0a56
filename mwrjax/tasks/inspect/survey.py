"""Going along a pass of any length in segments, in bounded memory. A file and a live stream give the same segments."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mwrjax.data.along_rope import Stretch
from mwrjax.messages import UserError
from mwrjax.signal import quality
from mwrjax.tasks.inspect.search import Finding, Search, Signal

_SEGMENT_WINDOWS = 29
_MARGIN_WINDOWS = 1
_MOST_BINS = 1 << 16
_MOST_CLOSE_UPS = 300
_MOST_DOUBTS = 20


class Span(NamedTuple):
    start: int
    stop: int
    reason: str


def _extremes(rows: Float[np.ndarray, "bins samples"]) -> Float[np.ndarray, "bins 2"]:
    return np.stack([np.fmin.reduce(rows, axis=1), np.fmax.reduce(rows, axis=1)], axis=1)


class Envelope:
    """The lowest and highest value in bins that widen as the pass grows."""

    def __init__(self) -> None:
        self.width, self.bins, self.open = 1, np.zeros((0, 2)), np.zeros(0)

    def add(self, x: Float[np.ndarray, "steps"]) -> None:
        x = np.concatenate([self.open, x])
        whole, self.open = np.split(x, [len(x) // self.width * self.width])
        self.bins = np.concatenate([self.bins, _extremes(whole.reshape(-1, self.width))])
        while len(self.bins) > _MOST_BINS:
            if len(self.bins) % 2:  # its extremes stand in for the odd bin's samples
                self.open = np.concatenate([np.resize(self.bins[-1], self.width), self.open])
            self.bins = _extremes(self.bins[: len(self.bins) // 2 * 2].reshape(-1, 4))
            self.width *= 2


@dataclasses.dataclass
class Survey:
    """What the pass has shown so far. Places count steps along the rope."""

    search: Search
    origin_m: float = 0.0
    step_m: float = 0.0
    steps: int = 0
    flaws: list[Finding] = dataclasses.field(default_factory=list)
    doubts: list[Finding] = dataclasses.field(default_factory=list)  # the least sure, flaws or not
    unjudged: list[Span] = dataclasses.field(default_factory=list)
    close_ups: dict[int, Float[np.ndarray, "steps"]] = dataclasses.field(default_factory=dict)
    envelope: Envelope = dataclasses.field(default_factory=Envelope)

    def metres(self, place: float) -> float:
        return round(float(self.origin_m + place * self.step_m), 4)

    def run(self, stretches: Iterable[Stretch]) -> Iterator[Finding]:
        """Yields each flaw as soon as its segment is complete."""
        window = self.search.trained.signature.window
        core, margin = _SEGMENT_WINDOWS * window, _MARGIN_WINDOWS * window
        held: list[Signal] = []
        first = 0  # the place of the first held step
        for stretch in stretches:
            self.origin_m, self.step_m = stretch.origin_m, stretch.step_m
            for place in stretch.standstills:
                self._mark(Span(max(place - window // 12, 0), place + window // 12, "standstill"))
            held.append(stretch.samples)
            if first + sum(map(len, held)) < self.steps + core + margin:
                continue
            signal = np.concatenate(held)
            while first + len(signal) >= self.steps + core + margin:
                yield from self._segment(signal[: self.steps + core + margin - first], first, self.steps + core)
                signal, first = signal[self.steps - margin - first :], self.steps - margin
            held = [signal]
        if (length := first + sum(map(len, held))) < window:
            raise UserError(
                f"The pass has {length} samples, fewer than one window of {window}: use a longer recording."
            )
        yield from self._segment(np.concatenate(held), first, length)

    def _mark(self, span: Span) -> None:
        for index in range(len(self.unjudged) - 1, max(len(self.unjudged) - 8, -1), -1):
            other = self.unjudged[index]
            if other.reason == span.reason and other.start <= span.stop and span.start <= other.stop:
                self.unjudged[index] = Span(min(other.start, span.start), max(other.stop, span.stop), span.reason)
                return
        self.unjudged.append(span)

    def _segment(self, signal: Signal, first: int, stop: int) -> Iterator[Finding]:
        """Reports on the steps from `self.steps` to `stop`; the rest of `signal` is context."""
        start, window = self.steps, self.search.trained.signature.window
        dropouts = [quality.dropouts(channel) for channel in signal.T]
        bridged = np.stack([quality.bridged(*each) for each in zip(signal.T, dropouts, strict=True)], axis=1)
        findings, unfamiliar = self.search(bridged)
        clipped = np.any([quality.clipping(channel) for channel in signal.T], axis=0)
        odd_places = np.array([finding.place for finding in findings if finding.unfamiliar], int)
        unfamiliar = np.concatenate([unfamiliar, odd_places[:, None] + np.array([0, 1])])
        half_flaw = window // 32  # that much beside a dropout is lost too
        gaps = quality.runs(np.any(dropouts, axis=0)) + np.array([-half_flaw, half_flaw])
        findings = [
            finding for finding in findings if not ((gaps[:, 0] <= finding.place) & (finding.place < gaps[:, 1])).any()
        ]
        for reason, spans in (("dropout", gaps), ("clipping", quality.runs(clipped)), ("unfamiliar", unfamiliar)):
            for a, b in sorted((spans + first).clip(start, stop).tolist()):
                if b > a:
                    self._mark(Span(a, b, reason))
        self.envelope.add(signal[start - first : stop - first, 0])
        self.steps = stop

        same = window // 48  # a flaw on a segment's edge may be placed a little to either side of it
        for local in findings:
            finding = local._replace(place=int(local.place + first))
            earlier = [other.place for other in self.flaws[-2:] if other.place < start + same]
            reported = any(abs(finding.place - place) <= same for place in earlier)
            if reported or not start - same <= finding.place < stop + same:
                continue
            self.doubts.append(finding)
            if finding.is_flaw:
                self.flaws.append(finding)
                if len(self.close_ups) < _MOST_CLOSE_UPS:
                    around = np.clip(local.place + np.arange(-window // 4, window // 4), 0, len(signal) - 1)
                    self.close_ups[finding.place] = signal[around, 0]
                yield finding
        self.doubts.sort(key=lambda doubt: 0 if doubt.unfamiliar else abs(doubt.confidence - 0.5))
        del self.doubts[_MOST_DOUBTS:]
