"""The gain of a pass over the training pass, from two witnesses: the strand wave, and the noise around it."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mwrjax.rope.noise import Power, middle, typical_power

_PITCH_DIAMETERS = (0.45, 1.7)  # the lay length over the number of outer strands, for the usual constructions
_PROMINENCE = 5  # of a strand wave's power over the noise beside it
_BAND = 0.15  # of its frequency, on either side: the speed may be a little off
_WITNESS_ERROR = 0.03
_AGREEMENT = 3  # standard errors
_BETWEEN_ROPES = 1.25  # strand waves differ that much at one gain
_DISAGREEMENT = 1.4
_LOST = 0.6  # of the strand wave: it may then have moved, since a wrong speed or encoder unit stretches the pass
_UNMEASURED = 1.65  # the factor past which a classifier calls a signal unfamiliar
_FAMILIAR = 5  # past this factor it is another unit or sensor, or none


class Gain(NamedTuple):
    best: float
    low: float  # where the witnesses disagree, `low` and `high` span their stories
    high: float
    error: float  # relative
    source: str

    @property
    def familiar(self) -> bool:
        return self.source != "moved" and 1 / _FAMILIAR <= self.low <= self.high <= _FAMILIAR

    def beside(self, measured: "Gain") -> "Gain":
        """A stated gain that is far above the measured one would hide wires, so the range takes both in."""
        if measured.source == "not measured" or self.best <= _DISAGREEMENT * measured.high:
            return self
        return self._replace(low=measured.best, source=f"{self.source}; the signal shows {measured.best:.2f}")


def given_gain(gain: float, error: float = 0.0) -> Gain:
    return Gain(gain, gain, gain, error, "given")


UNMEASURED = Gain(1.0, 1 / _UNMEASURED, _UNMEASURED, 0.0, "not measured")


@dataclasses.dataclass(frozen=True, eq=False)
class GainMeter:
    power: Power  # of the training background
    windows: int  # that it rests on
    flaw_band: Bool[np.ndarray, "bins"]
    diameter_bin: float  # the frequency of a wave that is one rope diameter long
    hum_bins: tuple[float, ...] = ()

    @functools.cached_property
    def _strand_band(self) -> tuple[slice, np.ndarray] | None:
        """The bins of the strand wave, and those beside it."""
        bins, found = np.arange(len(self.power)), []
        for peak in bins[(bins * _PITCH_DIAMETERS[1] >= self.diameter_bin) & (bins > 3)]:
            if peak * _PITCH_DIAMETERS[0] <= self.diameter_bin and all(abs(peak - hum) > 1.5 for hum in self.hum_bins):
                reach = max(round(_BAND * peak), 2)
                beside = bins[(np.abs(bins - peak) > reach) & (np.abs(bins - peak) <= 2 * reach) & (bins > 1)]
                if len(beside) and self.power[peak] > _PROMINENCE * middle(self.power[beside]):
                    found.append((self.power[peak], peak, slice(peak - reach, peak + reach + 1), beside))
        return max(found)[2:] if found else None

    def strand_power(self, powers: Float[np.ndarray, "... bins"], typical: Power) -> Float[np.ndarray, "..."] | None:
        if self._strand_band is None:
            return None
        band, beside = self._strand_band
        return np.maximum(np.sum(powers[..., band] - middle(typical[beside]), axis=-1), 1e-30)

    def _has_moved(self, typical: Power) -> bool:
        """Whether a wave that training did not have is stronger than what is left of the strand wave."""
        assert self._strand_band
        rising = typical[4:] > _PROMINENCE * self.power[4:]
        return bool(typical[4:].max(initial=0, where=rising) > typical[self._strand_band[0]].max())

    def __call__(self, powers: Float[np.ndarray, "windows bins"]) -> Gain:
        """From the periodograms of a segment's half-overlapping windows."""
        typical = typical_power(powers)
        by_noise = float(np.sqrt(middle(typical[self.flaw_band] / self.power[self.flaw_band])))
        if (strand := self.strand_power(powers, typical)) is None or len(strand) < 2:
            if abs(np.log(by_noise + 1e-30)) < _AGREEMENT * _WITNESS_ERROR:
                return Gain(1.0, 1.0, 1.0, _WITNESS_ERROR, "noise")
            return Gain(1.0, min(by_noise, 1) + 1e-9, max(by_noise, 1), _WITNESS_ERROR, "noise")
        by_strand = float(np.sqrt(strand.mean() / self.strand_power(self.power, self.power))) + 1e-9
        if by_strand < _LOST and self._has_moved(typical):
            return Gain(1.0, 1.0, 1.0, 0.0, "moved")
        # Neighbouring windows are alike, so the error comes from the means of a few long parts.
        count = min(len(strand), 8)
        parts = strand[: len(strand) // count * count].reshape(count, -1).mean(1)
        error = parts.std(ddof=1) / parts.mean() / 2 / np.sqrt(len(parts))
        error = float(np.hypot(error * np.sqrt(1 + len(strand) / 2 / self.windows), _WITNESS_ERROR))
        if abs(np.log(by_noise / by_strand + 1e-30)) < _AGREEMENT * error:
            share = error**2 / (error**2 + _WITNESS_ERROR**2)
            best = by_noise**share * by_strand ** (1 - share)
            return Gain(best, best, best, _WITNESS_ERROR, "strand wave and noise")
        best = by_strand if abs(np.log(by_strand)) > np.log(_BETWEEN_ROPES) else 1.0
        # Wear or a closer sensor also raise the strand wave, so a higher gain is not taken on its word alone.
        return Gain(best, min(by_strand, 1), max(by_strand, best, min(by_noise, 1)), error, "strand wave")
