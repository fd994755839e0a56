"""What an inspection needs of a trained classifier."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Bool, Float

Classify = Callable[
    [Float[np.ndarray, "windows length channels"]],
    tuple[Float[np.ndarray, "windows classes"], Bool[np.ndarray, "windows"]],
]


@dataclasses.dataclass(frozen=True)
class RopeModel:
    name: str
    weights_sha256: str
    classes: tuple[str, ...]
    broken_wires: str  # the CLASS=COUNT mapping that was given at training
    window: int
    channel_count: int
    channels: tuple[str, ...]
    unit: str
    rate_hz: float | None
    speed_m_s: float | None
    step_m: float | None  # of rope for each sample, where the training data had a position column
    simulated: bool
    calibration: Mapping[str, np.ndarray]  # from `calibration.calibrate`; run formats 1 and 2 have only "shapes"
    classify: Classify  # raw windows to the networks' own probabilities, and which windows are unfamiliar
