"""From a finished survey to what it shows: flaws with their counts, corrosion, and stretches that were not judged."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from mwrjax.data.along_rope import Span
from mwrjax.rope import matching
from mwrjax.rope.gain import Gain
from mwrjax.rope.indications import Indication
from mwrjax.rope.pursuit import rows_of
from mwrjax.rope.survey import Survey
from mwrjax.rope.wires import UNCOUNTED, label_for
from mwrjax.signal import quality

Flaw = dict[str, Any]

_RAISED_NOISE = 1.7  # times the sound rope's
_CLEAR = 2 * matching.VISIBLE  # corrosion's pits are not Gaussian: inside it, a weaker pulse is a guess
_SIGHT = 0.99  # the chance with which the breaks that make up a limit must be seen
_SAME_FLAW_M = 0.05
_COUNTED_IN = ("clipping", "no area loss", "too noisy")  # these hide flaws, but invent none


def described(indication: Indication, survey: Survey, classes: Sequence[str], gain: Gain | None = None) -> Flaw:
    flaw = {"position_m": survey.metres(indication.place), "label": UNCOUNTED, "broken_wires": None, "confidence": None}
    flaw |= {"peak_to_peak": float(f"{indication.peak_to_peak:.4g}"), "least_wires": None, "most_wires": None}
    flaw |= {"angle_deg": indication.angle_deg, "basis": "measured" if indication.trusted else "guess", "size": None}
    if (gauge := survey.instrument.gauge) and indication.scores is not None and indication.per_wire is not None:
        count = gauge.count(indication.scores, indication.per_wire, gain or indication.gain, indication.probabilities)
        flaw["label"] = label_for(count.wires or 0) if count.label is None else classes[count.label]
        flaw |= {"broken_wires": count.wires, "least_wires": count.least, "most_wires": count.most}
        flaw |= {"confidence": round(count.confidence, 4), "size": round(count.size, 3)}
    return flaw


@dataclasses.dataclass(frozen=True)
class Findings:
    survey: Survey
    classes: Sequence[str]
    lowest_limit: int
    least_flaw: int  # the wires in the smallest flaw that must be seen
    confirmed: Sequence[tuple[float, int]] = ()  # positions, with the wires that were counted by eye
    reference: Indication | None = None  # a reference wire, which is no flaw
    gain: Gain | None = None  # of the whole pass, in place of each segment's own
    correction: float = 1.0  # a factor on every gain

    def gain_of(self, own: Gain) -> Gain:
        best, low, high, error, source = self.gain.beside(own) if self.gain else own
        source = source if self.correction == 1 else "baseline"
        return Gain(best * self.correction, low * self.correction, high, error, source)

    @functools.cached_property
    def _noise(self) -> Float[np.ndarray, "blocks"]:
        return np.concatenate(self.survey.noise)[:, 0]

    def _by_block(self, field: str) -> Float[np.ndarray, "blocks"]:
        gains = [getattr(self.gain_of(gain), field) for gain in self.survey.gains]
        return np.repeat(gains, [len(part) for part in self.survey.noise])

    def _spans(self, blocks: np.ndarray, reason: str) -> list[Span]:
        edges = (quality.runs(blocks) * (self.survey.window // 2)).clip(0, self.survey.steps)
        return [Span(start, stop, reason) for start, stop in edges.tolist()]

    @functools.cached_property
    def corrosion(self) -> list[Span]:
        """Noise well above that of the pass's own quiet rope, or of the training rope."""
        if not (known := self._noise[~np.isnan(self._noise)]).size:
            return []
        trained = (self.survey.instrument.training_noise or np.inf) * np.maximum(self._by_block("best"), 1)
        return self._spans(self._noise > _RAISED_NOISE * np.minimum(np.quantile(known, 0.25), trained), "corrosion")

    @functools.cached_property
    def _hidden(self) -> Int[np.ndarray, "blocks"]:
        """How many of the lowest limit's wires could go unseen together, if they lay in the smallest flaws."""
        if not (gauge := self.survey.instrument.gauge):
            return np.zeros(len(self._noise), int)
        allowed = np.nan_to_num(np.concatenate(self.survey.noise)[:, 1], nan=1e-9).clip(1e-9)
        score = self.least_flaw * self._by_block("low") / allowed
        missed = special.ndtr((matching.VISIBLE - score) / np.hypot(1, gauge.scatter * score))
        flaws, hidden = -(-self.lowest_limit // self.least_flaw), np.zeros(len(score), int)
        for count in range(min(flaws, 200)):
            hidden += self.least_flaw * (special.bdtrc(count, flaws, missed) > 1 - _SIGHT)
        return hidden

    @property
    def hidden_wires(self) -> int:
        """To add to the upper bound wherever the rope was judged."""
        return int(self._hidden.max(initial=0, where=self._hidden < self.lowest_limit))

    @functools.cached_property
    def _blind(self) -> list[Span]:
        return [*self.survey.unjudged, *self._spans(self._hidden >= self.lowest_limit, "too noisy")]

    @functools.cached_property
    def _measured(self) -> list[tuple[Flaw, Indication | None]]:
        indications = [each for each in self.survey.indications if each is not self.reference]
        places = np.array([each.place for each in indications])
        guessed, clipped = np.zeros((2, len(places)), bool)
        weak = np.array([each.score < _CLEAR for each in indications], bool)
        reach = self.survey.window // 16  # a fault's edge can look like a pulse
        for start, stop, reason in [*self._blind, *self.corrosion]:
            inside = slice(*np.searchsorted(places, [start - reach, stop + reach]))
            guessed[inside] |= weak[inside] if reason == "corrosion" else reason not in _COUNTED_IN
            clipped[inside] |= reason == "clipping"
        for row in rows_of(places, min((each.width for each in indications if each.scores is not None), default=0)):
            guessed[row] = guessed[row].any()
        flaws: list[tuple[Flaw, Indication | None]] = []
        for indication, guess, cut in zip(indications, guessed, clipped, strict=True):
            flaw = described(indication, self.survey, self.classes, self.gain_of(indication.gain))
            flaws.append(
                (flaw | {"basis": "guess"} if guess else flaw | {"most_wires": None} if cut else flaw, indication)
            )
        return flaws

    @functools.cached_property
    def listed(self) -> list[tuple[Flaw, Indication | None]]:
        """In rope order. A count by eye takes the place of the nearest indication's, and 0 dismisses it."""
        flaws = list(self._measured)
        for position_m, wires in self.confirmed:
            open_flaws = [index for index, (flaw, _) in enumerate(flaws) if flaw["basis"] != "confirmed"]
            nearest = min(open_flaws, key=lambda index: abs(flaws[index][0]["position_m"] - position_m), default=None)
            seen: Flaw = {"position_m": position_m, "peak_to_peak": None, "angle_deg": None, "size": None}
            indication = None
            if nearest is not None and abs(flaws[nearest][0]["position_m"] - position_m) <= _SAME_FLAW_M:
                seen, indication = flaws.pop(nearest)
            counts: Flaw = dict.fromkeys(("broken_wires", "least_wires", "most_wires"), wires)
            if seen.get("basis") == "measured":
                counts["measured"] = {key: seen[key] for key in counts}
            flaws.append(
                (seen | counts | {"label": label_for(wires), "confidence": 1.0, "basis": "confirmed"}, indication)
            )
        return sorted(flaws, key=lambda entry: entry[0]["position_m"])

    @property
    def flaws(self) -> list[Flaw]:
        return [flaw for flaw, _ in self.listed if flaw["broken_wires"] != 0]

    @functools.cached_property
    def unjudged(self) -> list[Span]:
        """A pulse that does not look like breaks, or that runs into a gap, leaves its own place open."""
        odd = [
            Span(round(each.place - each.width), round(each.place + each.width), "unexplained pulse")
            for flaw, each in self.listed
            if each and not each.trusted and flaw["basis"] == "guess" and self.survey.instrument.gauge
        ]
        merged: list[Span] = []
        for span in sorted([*self._blind, *odd], key=lambda span: (span.reason, span.start)):
            if merged and merged[-1].reason == span.reason and span.start <= merged[-1].stop:
                span = Span(merged[-1].start, max(span.stop, merged.pop().stop), span.reason)
            merged.append(span)
        return sorted(merged)
