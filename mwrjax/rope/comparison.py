"""Aligning two inspections of one rope by their flaws, and listing what is new or has grown."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mwrjax.data.names import folded
from mwrjax.messages import UserError
from mwrjax.rope.wires import UNCOUNTED

Positions = Float[np.ndarray, "flaws"]
Record = Mapping[str, Any]  # a summary, or one of its flaws

_TOLERANCE_M = 0.05
_MOST_SCALE_ERROR = 0.03  # of a speed setting or a measuring wheel
_LANDMARKS = 150
_LEAST_MATCHES = 4  # any two flaws can be brought onto any other two
_GROWTH = 1.5  # of a pulse whose wires were not counted
_SAME_DIAMETER = 0.1
_END_SLACK_M, _END_SLACK = 1.0, 0.01  # two passes never start and stop at quite the same places


class Alignment(NamedTuple):
    """An earlier position p lies at `scale * p + offset_m` in this pass."""

    scale: float
    offset_m: float
    by_flaws: bool  # else the two passes are assumed to cover the same rope from end to end


def _pairs(earlier: Positions, now: Positions, alignment: Alignment, tolerance: float) -> Int[np.ndarray, "pairs 2"]:
    """One-to-one, nearest first."""
    moved, order = alignment.scale * earlier + alignment.offset_m, np.argsort(now)
    ranges = np.searchsorted(now[order], moved[:, None] + np.array([-tolerance, tolerance]))
    near = sorted((abs(moved[old] - now[new]), old, new) for old, (a, b) in enumerate(ranges) for new in order[a:b])
    matched: dict[int, int] = {}
    taken = set()
    for _, old, new in near:
        if old not in matched and new not in taken:
            matched[old] = new
            taken.add(new)
    return np.array(list(matched.items()), int).reshape(-1, 2)


def _searched(earlier: Positions, now: Positions, tolerance: float) -> tuple[Alignment, int]:
    """The direction, scale and offset on which most pairs of flaws agree, and how many were tried."""
    steps = int(_MOST_SCALE_ERROR * np.ptp(earlier) / tolerance) + 1
    sizes = sorted(
        np.linspace(1 - _MOST_SCALE_ERROR, 1 + _MOST_SCALE_ERROR, 2 * steps + 1), key=lambda size: abs(size - 1)
    )
    most, best = 0, Alignment(1, 0, True)
    for scale in (size * sign for size in sizes for sign in (1, -1)):
        offsets = np.sort((now[:, None] - scale * earlier[None]).ravel())
        votes = np.searchsorted(offsets, offsets + tolerance) - np.arange(len(offsets))
        if votes.max() > most:
            most = votes.max()
            best = Alignment(scale, np.median(offsets[votes.argmax() :][:most]), True)
    return best, 2 * len(sizes) * len(earlier) * len(now)


def _chance(matches: int, flaws: int, hit: float) -> float:
    """A bound on the chance of that many matches among `flaws`, if each is met at random with the chance `hit`."""
    log_ways = math.lgamma(flaws + 1) - math.lgamma(matches + 1) - math.lgamma(flaws - matches + 1)
    return math.exp(min(log_ways + matches * math.log(hit), 0))


def align(
    earlier: Positions, now: Positions, earlier_ends: Sequence[float], ends: Sequence[float]
) -> tuple[Alignment, np.ndarray]:
    """The positions come with the largest flaws first. Also returns the matched pairs."""
    length = abs(ends[1] - ends[0])
    tolerance = max(_TOLERANCE_M, 1e-4 * length)
    assumed = [Alignment(1, 0, False), Alignment(-1, max(ends) + min(earlier_ends), False)]
    best = max(assumed, key=lambda alignment: len(_pairs(earlier, now, alignment, tolerance)))
    if min(len(earlier), len(now)) >= _LEAST_MATCHES:
        found, tried = _searched(earlier[:_LANDMARKS], now[:_LANDMARKS], tolerance)
        pairs = _pairs(earlier, now, found, tolerance)
        moved = found.scale * earlier + found.offset_m
        shared = max(int(np.count_nonzero((moved >= min(ends)) & (moved <= max(ends)))), len(pairs))
        hit = min(2 * tolerance * len(now) / length, 1)
        if len(pairs) >= _LEAST_MATCHES and tried * _chance(len(pairs) - 1, shared - 1, hit) < 1:
            scale, offset_m = np.polyfit(earlier[pairs[:, 0]], now[pairs[:, 1]], 1).tolist()
            best = Alignment(scale, offset_m, True)
    return best, _pairs(earlier, now, best, tolerance)


def require_same_rope(earlier: Record, name: str, diameter_mm: float | None) -> None:
    """By what was written down, which is known before the pass is read."""
    settings = earlier["settings"]
    if name and settings.get("rope") and folded(name) != folded(settings["rope"]):
        raise UserError(f"The baseline is of the rope {settings['rope']!r}, not {name!r}: choose another --baseline.")
    if diameter_mm and abs((settings["diameter_mm"] or diameter_mm) / diameter_mm - 1) > _SAME_DIAMETER:
        raise UserError(f"The baseline is of a {settings['diameter_mm']:g} mm rope: choose another --baseline.")


class Matched(NamedTuple):
    alignment: Alignment
    pairs: list[tuple[Record, Record]]  # earlier, now
    new: list[Record]
    gone: list[Record]

    def ratio(self, key: str) -> float | None:
        """The usual change of a size. Most flaws do not change, so it is the change of the gain."""
        ratios = [now[key] / earlier[key] for earlier, now in self.pairs if earlier.get(key) and now.get(key)]
        return float(np.median(ratios)) if len(ratios) >= _LEAST_MATCHES else None


def match(earlier: Record, flaws: Sequence[Record], ends: Sequence[float]) -> Matched:
    old, new = (sorted(each, key=lambda flaw: -(flaw["broken_wires"] or 0)) for each in (earlier["flaws"], flaws))
    old_m, new_m = (np.array([flaw["position_m"] for flaw in each], float) for each in (old, new))
    alignment, pairs = align(old_m, new_m, (earlier["from_m"], earlier["to_m"]), ends)
    gone, appeared = (sorted(set(range(len(each))) - set(pairs[:, side])) for side, each in enumerate((old, new)))
    # A guess that has no partner is already listed with the stretch that it lies in.
    alone = (
        [each[i] for i in rows if each[i].get("basis") != "guess"] for each, rows in ((new, appeared), (old, gone))
    )
    return Matched(alignment, [(old[a], new[b]) for a, b in pairs], *alone)


def is_another_rope(matched: Matched, ends: Sequence[float]) -> bool:
    """Both passes have flaws enough in the same metres, and no shift brings them together."""
    scale, offset_m, by_flaws = matched.alignment
    missed = sum(min(ends) <= scale * flaw["position_m"] + offset_m <= max(ends) for flaw in matched.gone)
    return not by_flaws and min(missed, len(matched.new)) >= max(_LEAST_MATCHES, len(matched.pairs) + 1)


def _change(earlier: Record, now: Record, gain: float) -> str | None:
    before, wires = earlier["broken_wires"], now["broken_wires"]
    if before and wires:
        apart = now["least_wires"] > before or wires > (earlier.get("most_wires") or before)
        if wires > before and apart:
            return "grown"
        if (now["most_wires"] or np.inf) < earlier.get("least_wires", before) and now["basis"] != "confirmed":
            return "smaller"
        return "changed" if wires == before and _grew(earlier, now, gain) else None
    if _grew(earlier, now, gain):
        return "grown"
    return "changed" if earlier["label"] != now["label"] and UNCOUNTED not in (earlier["label"], now["label"]) else None


def _grew(earlier: Record, now: Record, gain: float) -> bool:
    return (now["peak_to_peak"] or 0) > _GROWTH * gain * (earlier.get("peak_to_peak") or np.inf)


def not_covered(earlier: Record, alignment: Alignment, ends: Sequence[float]) -> list[tuple[float, float]]:
    """The stretches of the earlier pass that this one leaves out, in this one's metres."""
    start, stop = sorted(alignment.scale * earlier[key] + alignment.offset_m for key in ("from_m", "to_m"))
    slack, (first, last) = max(_END_SLACK_M, _END_SLACK * (stop - start)), sorted(ends)
    if not alignment.by_flaws:  # only the lengths can be compared
        start, stop = (first, first + stop - start) if alignment.scale > 0 else (last - (stop - start), last)
    return [(round(a, 4), round(b, 4)) for a, b in ((start, first), (last, stop)) if b - a > slack]


def compare(matched: Matched, ends: Sequence[float]) -> dict[str, Any]:
    alignment, gain = matched.alignment, matched.ratio("peak_to_peak") or 1.0
    changes: list[dict[str, Any]] = [dict(flaw, change="new", earlier_label=None) for flaw in matched.new]
    for earlier, now in matched.pairs:
        if change := _change(earlier, now, gain):
            changes.append(dict(now, change=change, earlier_label=earlier["label"]))
    for flaw in matched.gone:
        position = round(alignment.scale * flaw["position_m"] + alignment.offset_m, 4)
        change = "not found again" if min(ends) <= position <= max(ends) else "not covered"
        changes.append({"position_m": position, "change": change, "earlier_label": flaw["label"]})
    changes.sort(key=lambda change: change["position_m"])
    return alignment._asdict() | {"matched": len(matched.pairs), "changes": changes}
