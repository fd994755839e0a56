"""A survey's channels as small whole numbers, for the record to store and its page to draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from mwrjax.data.names import split_unit
from mwrjax.rope import area_loss
from mwrjax.rope.survey import Survey

LEVELS = 999


def _trace(name: str, bins: Float[np.ndarray, "bins 2"], origin_m: float, step_m: float) -> dict[str, Any]:
    """Level 0 is `floor`, level `LEVELS` is `ceiling`, and -1 is no value."""
    known = bins[~np.isnan(bins)]
    floor, ceiling = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    ceiling = ceiling if ceiling > floor else floor + 1
    low, high = np.nan_to_num((bins - floor) / (ceiling - floor) * LEVELS, nan=-1).round().astype(int).T.tolist()
    return {
        "name": name,
        "origin": origin_m,
        "step": step_m,
        "floor": floor,
        "ceiling": ceiling,
        "low": low,
        "high": high,
    }


def traces_of(survey: Survey, loss: area_loss.AreaLoss | None, channels: Sequence[str]) -> dict[str, Any]:
    names, origin, step = (
        channels or [f"sensor {index + 1}" for index in range(survey.sensors)],
        survey.origin_m,
        survey.step_m,
    )
    name = (
        f"mean of {survey.sensors} sensors" if survey.sensors > 1 else split_unit(names[0])[0] if channels else "signal"
    )
    area = None
    if loss:
        area = _trace(
            "area loss", np.stack([loss.percent] * 2, 1), origin, step * area_loss.SMOOTHING * survey.area.width
        )
    return {
        "levels": LEVELS,
        "signal": _trace(name, survey.trace.bins, origin, step * survey.trace.width),
        "area_loss": area,
        "sensors": [
            _trace(name, envelope.bins, origin, step * envelope.width)
            for name, envelope in zip(names, survey.sensor_traces, strict=False)
        ],
    }
