"""Going along a pass of any length in segments, in bounded memory. A file and a live stream give the same segments."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float

from mwrjax.data.along_rope import Span, Stretch
from mwrjax.messages import UserError
from mwrjax.rope import area_loss
from mwrjax.rope.envelope import Envelope
from mwrjax.rope.gain import Gain
from mwrjax.rope.indications import Indication, Instrument
from mwrjax.rope.sensors import mended_sensors
from mwrjax.signal import quality

Signal = Float[np.ndarray, "steps channels"]

_SEGMENT_WINDOWS = 32
_CONTEXT_WINDOWS = 2  # at each end: the filter rings for a window around a pulse that a segment's edge cuts
_SENSOR_BINS = 1 << 12


@dataclasses.dataclass
class Survey:
    """What the pass has shown so far. Places count steps along the rope, and blocks count half windows."""

    instrument: Instrument
    origin_m: float
    step_m: float
    sensors: int  # a further channel is the area loss
    excluded_m: Sequence[tuple[float, float]] = ()
    batch: int = 1  # the indications that wait to be classified together, which is much quicker
    steps: int = 0
    indications: list[Indication] = dataclasses.field(default_factory=list)
    unjudged: list[Span] = dataclasses.field(default_factory=list)
    noise: list[Float[np.ndarray, "blocks 2"]] = dataclasses.field(default_factory=list)  # measured, and allowed for
    gains: list[Gain] = dataclasses.field(default_factory=list)  # one for each part of `noise`
    trace: Envelope = dataclasses.field(default_factory=Envelope)
    area: Envelope = dataclasses.field(default_factory=Envelope)
    _held: list[Signal] = dataclasses.field(default_factory=list)
    _first: int = 0  # the place of the first held step
    _arrived: int = 0
    _classified: int = 0

    @property
    def window(self) -> int:
        return self.instrument.window

    @functools.cached_property
    def sensor_traces(self) -> list[Envelope]:
        return [Envelope(_SENSOR_BINS) for _ in range(self.sensors if self.sensors > 1 else 0)]

    def metres(self, place: float) -> float:
        return round(float(self.origin_m + place * self.step_m), 4)

    @property
    def ends_m(self) -> tuple[float, float]:
        return self.metres(0), self.metres(self.steps)

    def place(self, metres: float) -> int:
        return round((metres - self.origin_m) / self.step_m)

    @functools.cached_property
    def excluded(self) -> np.ndarray:
        return np.array([sorted(map(self.place, zone)) for zone in self.excluded_m], int).reshape(-1, 2)

    def add(self, stretch: Stretch) -> Iterator[Indication]:
        """Yields each indication as soon as its segment and its batch are complete."""
        window, context = self.window, _CONTEXT_WINDOWS * self.window
        length = _SEGMENT_WINDOWS * self.window
        for start, stop, reason in stretch.faults:  # the signal on both sides of a fault does not join up
            self._mark(Span(start - window // 12 * (start > 0), stop + window // 12 * (stop > 0), reason))
        if not self._held:
            self._held, self._first = [np.full((context, stretch.samples.shape[1]), np.nan)], -context
        self._held.append(stretch.samples)
        self._arrived += len(stretch.samples)
        while self._arrived >= self.steps - context + length:
            if len(self._held) > 1:
                self._held = [np.concatenate(self._held)]
            start = self.steps - context
            yield from self._segment(self._held[0][start - self._first :][:length], start, start + length - context)
            # The last segment reaches back into this one, so that it has as much background to learn from.
            self._held, self._first = [self._held[0][start - self._first :]], start

    def finish(self) -> Iterator[Indication]:
        window, context = self.window, _CONTEXT_WINDOWS * self.window
        if self._arrived < window and not self.unjudged:
            raise UserError(
                f"The pass has {self._arrived} samples, fewer than one window of {window}: use a longer recording."
            )
        padding = np.full((context + -self._arrived % window, self._held[0].shape[1]), np.nan)
        signal = np.concatenate([*self._held, padding])
        while self.steps < self._arrived:
            skipped = min(max(len(signal) - _SEGMENT_WINDOWS * window, 0), self.steps - context - self._first)
            part, start = signal[skipped:][: _SEGMENT_WINDOWS * window], self._first + skipped
            yield from self._segment(part, start, min(start + len(part) - context, self._arrived))
        yield from self._classify()

    def _mark(self, span: Span) -> None:
        for index in range(len(self.unjudged) - 1, max(len(self.unjudged) - 8, -1), -1):
            other = self.unjudged[index]
            if other.reason == span.reason and other.start <= span.stop and span.start <= other.stop:
                self.unjudged[index] = Span(min(other.start, span.start), max(other.stop, span.stop), span.reason)
                return
        self.unjudged.append(span)

    def _mark_all(self, reason: str, mask: Bool[np.ndarray, "steps"], first: int, stop: int, beside: int = 0) -> None:
        if mask.any():
            for a, b in (quality.runs(mask) + first + np.array([-beside, beside])).clip(self.steps, stop).tolist():
                if b > a:
                    self._mark(Span(a, b, reason))

    def _segment(self, signal: Signal, first: int, stop: int) -> Iterator[Indication]:
        """Reports on the steps from `self.steps` to `stop`; the rest of `signal` is context."""
        half, core = self.window // 2, slice(self.steps - first, stop - first)
        outside = np.array([[first, 0], [self._arrived, first + len(signal)], *self.excluded]) - first
        outside = quality.mask_of(outside, len(signal))
        ring, missing, faults = mended_sensors(signal[:, : self.sensors], outside)
        found, noise, allowed, gain, doubts = self.instrument.measure(ring, missing)
        for reason, mask in faults.items():
            self._mark_all(reason, mask, first, stop, self.window // 32 * (reason != "clipping"))
        for reason, blocks in doubts.items():
            if blocks.any():
                self._mark_all(reason, np.repeat(blocks, half) & ~missing, first, stop, half)
        if signal.shape[1] > self.sensors:
            readings, down = area_loss.readings(np.where(outside, np.nan, signal[:, -1])[core], self.window)
            self._mark_all("no area loss", down & ~outside[core], self.steps, stop)
            self.area.add(readings)
        shown = np.where((missing & ~outside)[core, None], np.nan, ring[core]) if missing.any() else ring[core]
        self.trace.add(shown.mean(1) if self.sensors > 1 else shown[:, 0])
        for envelope, channel in zip(self.sensor_traces, signal[core].T, strict=False):
            envelope.add(channel)
        self.noise.append(
            np.stack([noise, allowed], axis=1)[core.start // half : -(-core.stop // half)].astype(np.float32)
        )
        self.gains.append(gain)

        # A pulse on a segment's edge may be placed a little to either side of it.
        slack, earlier = self.window // 48, [each.place for each in self.indications[-8:]]
        new = [
            each._replace(place=each.place + first)
            for each in found
            if core.start - slack <= each.place < core.stop + slack
            and not any(abs(each.place + first - place) <= each.width / 4 for place in earlier)
        ]
        self.indications += new
        self.steps = stop
        if len(self.indications) - self._classified >= self.batch:
            yield from self._classify()

    def _classify(self) -> list[Indication]:
        done, self._classified = self._classified, len(self.indications)
        self.indications[done:] = self.instrument.classified(self.indications[done:])
        return self.indications[done:]
