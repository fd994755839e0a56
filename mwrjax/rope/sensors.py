"""One segment's sensors, mended: what is missing is bridged, and what cannot be trusted is marked."""

import numpy as np
from jaxtyping import Bool, Float

from mwrjax.signal import quality

Mask = Bool[np.ndarray, "steps"]
Ring = Float[np.ndarray, "steps sensors"]

_OVERFLOW = 1e14  # instruments write values such as 9.9e37 when they are out of range
_WEAK_SENSOR = 0.4  # of the spread that the ring's other sensors have


def mended_sensors(ring: Ring, outside: Mask) -> tuple[Ring, Mask, dict[str, Mask]]:
    """Returns the sensors, the steps that any of them misses, and the faults by reason. `outside` is no fault."""
    faults = {reason: np.zeros(len(ring), bool) for reason in ("dropout", "clipping", "wild value", "weak sensor")}
    mended = []
    for channel in ring.T:
        x = np.where(outside, np.nan, channel) if outside.any() else np.ascontiguousarray(channel)
        if np.fmax.reduce(np.abs(x)) > _OVERFLOW:
            x = np.where(np.abs(x) > _OVERFLOW, np.nan, x)
        gaps = quality.dropouts(x)
        faults["dropout"] |= gaps & ~outside
        faults["clipping"] |= quality.clipping(x)
        x, wild = quality.mended(quality.bridged(x, gaps | outside))
        faults["wild value"][wild] = True
        mended.append(x)
    missing = faults["dropout"] | outside
    faults["wild value"] &= ~missing
    if len(mended) > 2 and np.count_nonzero(~missing) > 16:
        # A flaw shows in the two or three nearest sensors only, so one weak sensor is a blind side.
        spreads = np.array([np.median(np.abs(np.diff(x[~missing][::8]))) for x in mended])
        faults["weak sensor"] = ~missing & (spreads.min() < _WEAK_SENSOR * np.median(spreads))
    return np.stack(mended, axis=1) if len(mended) > 1 else mended[0][:, None], missing, faults


def angle_deg(pulse: Float[np.ndarray, "steps"], ring: Ring) -> float | None:
    """Where round the rope a pulse lies, from the first sensor towards the second, if they form an even ring."""
    if ring.shape[1] < 3:
        return None
    shares = np.maximum((pulse - pulse.mean()) @ ring, 0) ** 2
    return float(np.round(np.angle(shares @ np.exp(2j * np.pi * np.arange(len(shares)) / len(shares)), deg=True)) % 360)
