"""What kind of quantity a telemetry channel is, judged by its training readings."""

import re

import numpy as np
from jaxtyping import Bool, Float

SENSOR, COUNTER, STATUS, CONSTANT = "sensor", "counter", "status", "constant"
TREATMENTS = {
    COUNTER: "Counters, of which the rate is watched",
    STATUS: "Status channels, which define the modes",
    CONSTANT: "Constant in training, so that any clear change is unusual",
}

_LEAST_COUNTS = 20  # fewer rises could be a coarse sensor that is warming up
_LEAST_READINGS = 5000  # over fewer, a slow sensor may well only rise, and the name must speak for a counter
_COUNTER_NAME = re.compile(r"(?i)hour|hrs|count|cnt|total|cum|energy|wh\b|odo|cycles|starts|run_?time|累计|小时|电量")


def is_reset(before: Float[np.ndarray, "*shape"], after: Float[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
    """Whether a counter started again."""
    return (after < before / 2) & (before > 0)


def kind_of(name: str, readings: Float[np.ndarray, "readings"]) -> str:
    """A counter only rises, apart from rare resets. A status takes two values."""
    low, high = readings.min(), readings.max()
    if low == high:
        return CONSTANT
    if ((readings == low) | (readings == high)).all():
        return STATUS
    changes = np.diff(readings)
    rises, resets = np.count_nonzero(changes > 0), is_reset(readings[:-1], readings[1:])
    falls = np.count_nonzero((changes < 0) & ~resets)
    telling = len(readings) >= _LEAST_READINGS or _COUNTER_NAME.search(name)
    return COUNTER if telling and low >= 0 and not falls and rises >= _LEAST_COUNTS * (1 + resets.sum()) else SENSOR
