"""Aligning two inspections of one rope by their flaws, and listing what is new or has grown."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

Positions = Float[np.ndarray, "flaws"]

_TOLERANCE_M = 0.05
_MOST_SCALE_ERROR = 0.03  # of a speed setting or a measuring wheel
_LANDMARKS = 150
_LEAST_MATCHES = 4  # any two flaws can be brought onto any other two


class Alignment(NamedTuple):
    """An earlier position p lies at `scale * p + offset_m` in this pass."""

    scale: float
    offset_m: float
    by_flaws: bool  # else the two passes are assumed to cover the same rope from end to end


def _pairs(earlier: Positions, now: Positions, alignment: Alignment, tolerance: float) -> Int[np.ndarray, "pairs 2"]:
    """One-to-one, nearest first."""
    moved, order = alignment.scale * earlier + alignment.offset_m, np.argsort(now)
    ranges = np.searchsorted(now[order], moved[:, None] + [-tolerance, tolerance])
    near = sorted((abs(moved[old] - now[new]), old, new) for old, (a, b) in enumerate(ranges) for new in order[a:b])
    matched: dict[int, int] = {}
    taken = set()
    for _, old, new in near:
        if old not in matched and new not in taken:
            matched[old] = new
            taken.add(new)
    return np.array(list(matched.items()), int).reshape(-1, 2)


def _searched(earlier: Positions, now: Positions, tolerance: float) -> Alignment:
    """The direction, scale and offset on which most pairs of flaws agree."""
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
    return best


def align(
    earlier: Positions, now: Positions, earlier_ends: Sequence[float], ends: Sequence[float]
) -> tuple[Alignment, np.ndarray]:
    """The positions come with the largest flaws first. Also returns the matched pairs."""
    tolerance = max(_TOLERANCE_M, 1e-4 * abs(ends[1] - ends[0]))
    assumed = [Alignment(1, 0, False), Alignment(-1, max(ends) + min(earlier_ends), False)]
    best = max(assumed, key=lambda alignment: len(_pairs(earlier, now, alignment, tolerance)))
    if min(len(earlier), len(now)) >= _LEAST_MATCHES:
        found = _searched(earlier[:_LANDMARKS], now[:_LANDMARKS], tolerance)
        pairs = _pairs(earlier, now, found, tolerance)
        if len(pairs) >= max(_LEAST_MATCHES, min(len(earlier), len(now)) / 2):
            scale, offset_m = np.polyfit(earlier[pairs[:, 0]], now[pairs[:, 1]], 1).tolist()
            best = Alignment(scale, offset_m, True)
    return best, _pairs(earlier, now, best, tolerance)


def compare(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """Of two summaries. Without wire counts, another class is "changed"."""
    old, new = (sorted(summary["flaws"], key=lambda flaw: -(flaw["broken_wires"] or 0)) for summary in (earlier, now))
    old_m, new_m = (np.array([flaw["position_m"] for flaw in flaws], float) for flaws in (old, new))
    alignment, pairs = align(old_m, new_m, (earlier["from_m"], earlier["to_m"]), (now["from_m"], now["to_m"]))
    partners = {index: old[partner] for partner, index in pairs}
    changes = []
    for index, flaw in enumerate(new):
        before = partners.get(index)
        if before and before["label"] == flaw["label"]:
            continue
        grown = before and (flaw["broken_wires"] or 0) > (before["broken_wires"] or np.inf)
        change = "grown" if grown else "changed" if before else "new"
        changes.append(flaw | {"change": change, "earlier_label": before and before["label"]})
    for index in sorted(set(range(len(old))) - set(pairs[:, 0])):
        position = round(alignment.scale * old[index]["position_m"] + alignment.offset_m, 4)
        changes.append({"position_m": position, "change": "not found again", "earlier_label": old[index]["label"]})
    return alignment._asdict() | {
        "matched": len(pairs),
        "changes": sorted(changes, key=lambda change: change["position_m"]),
    }
