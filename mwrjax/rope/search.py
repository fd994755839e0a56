"""Searching one segment of a pass. Its pulses and its background are estimated in turn, each without the other."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from mwrjax.rope import noise, pulses
from mwrjax.rope.matching import Match, Matcher, Shapes
from mwrjax.rope.noise import Trace, Whitener
from mwrjax.rope.pursuit import Pursuit, add
from mwrjax.signal import quality

_ATTEMPTS = 4
_LEVEL_BLOCKS = 5
_LEVEL_VALUES = 120  # independent ones behind each local noise level, which then scatters by about 15%


@functools.lru_cache
def _neighbours(count: int, reach: int) -> np.ndarray:
    return sliding_window_view(np.pad(np.arange(count), reach, "reflect"), 2 * reach + 1)


def smoothed(levels: Float[np.ndarray, "blocks"], span: int = _LEVEL_BLOCKS) -> Float[np.ndarray, "blocks"]:
    """A running median that passes over blocks that are NaN."""
    known = ~np.isnan(levels)
    if not known.any():
        return levels
    result = levels.copy()
    result[known] = np.sort(levels[known][_neighbours(int(known.sum()), span // 2)])[:, span // 2]
    return result


def noise_levels(
    envelope: Float[np.ndarray, "few_steps"],
    complete: Bool[np.ndarray, "blocks"],
    independent: float,
    patches: bool = False,
) -> Float[np.ndarray, "blocks"]:
    """The noise's local variance, from an envelope with that many independent values. Flaws do not move medians.

    With `patches`, a stretch too short for the usual span shows too, if it is rougher than chance allows.
    """
    blocks = len(complete)
    rows = np.arange(blocks)[:, None] * len(envelope) // blocks + np.arange(len(envelope) // blocks)
    medians = np.where(complete, np.sort(envelope[rows])[:, rows.shape[1] // 2] / (2 * np.log(2)), np.nan)
    span = int(np.clip(_LEVEL_VALUES * blocks / independent, _LEVEL_BLOCKS, max(blocks // 2, _LEVEL_BLOCKS)))
    levels, by_chance = smoothed(medians, span), noise.mean_power_at(6, max(independent / blocks, 1))
    if patches and (medians > by_chance).any():
        return np.where((short := smoothed(medians, 3)) > by_chance, np.fmax(short, levels), levels)
    return levels


def without_pulses(x: Trace, matches: Sequence[Match]) -> Trace:
    rest = x.copy()
    for match in matches:
        add(rest, match.place, -match.raw)
    return rest


class Searched(NamedTuple):
    known: list[Match]
    explained: list[bool]
    unknown: list[Match]
    bursts: Bool[np.ndarray, "blocks"]  # energy that no pulse explains
    powers: Float[np.ndarray, "blocks bins"]  # of `rest`; NaN where a window has a gap
    power: noise.Power
    levels: Float[np.ndarray, "blocks"]  # the noise's local variance behind the filter; NaN at a gap
    deviations: Float[np.ndarray, "blocks"]  # the local noise that the search allowed for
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
        typical = noise.typical_power(powers[whole] if whole.any() else powers)
        powers[~whole] = np.nan
        return powers, typical

    def _adopt(self, power: noise.Power, length: int) -> None:
        whitener = Whitener(power, self.window, length)
        self._matchers = [Matcher(shapes, whitener) for shapes in (self.known, self.unknown) if shapes]

    def __call__(self, x: Trace, missing: Bool[np.ndarray, "steps"]) -> Searched:
        """`x` is a whole number of windows, with straight lines across what is `missing`. Its ends are context."""
        half, length = self.window // 2, len(x)
        x = ((x - x.mean()) * noise.taper(length, self.window / length)).astype(np.float32)
        searched = ~missing
        searched[:half] = searched[-half:] = False
        complete = np.asarray(searched.reshape(-1, half).all(1))
        whole, gaps = complete & np.roll(complete, 1), bool(missing.any())
        if not self._matchers or self._matchers[0].whitener.length != length:
            self._adopt(self._powers(x, whole)[1], length)
        rest, levels = x, np.full(len(complete), np.inf)
        for attempt in range(_ATTEMPTS):
            first, last = self._matchers[0], self._matchers[-1]
            if gaps:
                x = x + first.whitener.filled(rest, missing) - rest
            spectrum = fft.rfft(x) * first.whitener.in_segment
            envelopes = first.envelopes(spectrum)
            independent = first.independent_share(self.noise_probe) * length
            levels = assumed = np.minimum(noise_levels(envelopes[self.noise_probe], complete, independent), levels)
            pursuit = Pursuit(fft.irfft(spectrum), searched, np.fmax(levels, 1), spectrum, {first: envelopes})
            known = pursuit.run(first, clusters=True) if self.known else []
            levels = noise_levels(pursuit.envelopes(first)[self.noise_probe], complete, independent, patches=True)
            explained, unknown = pursuit.explained(first, known), pursuit.run(last)
            rest = without_pulses(x, known + unknown)
            powers, power = self._powers(rest, whole)
            if not first.whitener.suits(power) and attempt < _ATTEMPTS - 1:
                self._adopt(power, length)
                levels = np.full(len(complete), np.inf)
            elif (attempt or not gaps) and not (assumed > 2 * np.fmax(levels, 1)).any():
                break
        spans = pursuit.unexplained(first, self.noise_probe)
        bursts = quality.mask_of((spans + np.array([0, half - 1])) // half, len(complete))
        return Searched(known, explained, unknown, bursts, powers, power, levels, pursuit.deviations, first)


def strongest_scores(windows: Float[np.ndarray, "windows length"]) -> Float[np.ndarray, "windows"]:
    """How much each window stands out from the others as a pulse of any shape."""
    length = windows.shape[1]
    spectra = fft.rfft((windows - windows.mean(1, keepdims=True)) * noise.taper(length, 0.2))
    whitening, best = noise.whitening_of(noise.typical_power(np.abs(spectra) ** 2)), np.zeros(len(windows))
    for pulse in pulses.plain_pulses(length, 1, 1):
        probe = pulse.spectrum(length) * whitening
        best = np.maximum(best, np.abs(fft.ifft(spectra * whitening * probe)).max(1) / np.linalg.norm(probe))
    return best
