"""The values that each config key may take, so that a slip is refused before any work starts."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from mwrjax.messages import UserError, unknown

# By the end of the key. Any other number must be zero or more.
_RANGES: list[tuple[str, Callable[[float], bool], str]] = [
    (
        "above zero",
        lambda value: value > 0,
        "members seeds batch rate temperature window windows rows rate_hz speed_m_s interval_s staleness_s record "
        "sequence run labels_per_class cpu_predict_chunk gpu_predict_chunk "
        "width widths kernels stride heads feed_forward factor hidden "
        "projection smoothing test_lift_off test_speed weight lags dense",
    ),
    ("above 0 and at most 1", lambda value: 0 < value <= 1, "label_ratio first_kept last_kept plateau_factor"),
    ("from 0 to 1", lambda value: 0 <= value <= 1, "trust"),
    ("above 0 and below 1", lambda value: 0 < value < 1, "false_rate calibration_share"),
    (
        "at least 0 and below 1",
        lambda value: 0 <= value < 1,
        "test_share validation_share share propagation dropout momentum",
    ),
    ("a whole number from 0 to 2^31", lambda value: 0 <= value < 2**31, "seed"),
    ("0 or a power of two", lambda value: value == 0 or (value >= 1 and math.log2(value).is_integer()), "persistence"),
    ("powers of two", lambda value: value >= 1 and math.log2(value).is_integer(), "spans"),
]
_CHOICES = {
    "precision": ("float32", "bfloat16"),
    "data.split": ("auto", "group", "time", "random"),
    "rowwise.name": ("none", "residual", "pca", "mahalanobis"),
    "data.rest": ("quiet", "healthy", "unlabelled"),
    "signal.background": ("auto", "remove", "keep"),
    "signal.denoising": ("none", "denoised", "residual", "derivative"),
}
_MAY_BE_NONE = (
    "steps",
    "labels_per_class",
    "rate_hz",
    "speed_m_s",
    "interval_s",
    "staleness_s",
    "frames.window",
    "smoothing",
)
_NEVER_EMPTY = ("kernels", "widths", "spans", "projection")


def check_values(values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        last = key.rpartition(".")[2]
        if (value is None and not key.endswith(_MAY_BE_NONE)) or (value == () and last in _NEVER_EMPTY):
            raise UserError(f"config.{key} needs a value.")
        if key in _CHOICES and value not in _CHOICES[key]:
            raise unknown(f"config.{key}", value, _CHOICES[key])
        rules = [(wording, test) for wording, test, keys in _RANGES if last in keys.split()]
        wording, test = rules[0] if rules else ("zero or more", lambda value: value >= 0)
        for item in value if isinstance(value, tuple) else [value]:
            fits = math.isfinite(item) and test(item) if isinstance(item, int | float) else item is None or not rules
            if not fits:
                raise UserError(f"config.{key} must be {wording}, not {value!r}.")
