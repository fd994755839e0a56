"""What a pass is held against."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from mwrjax.rope.criteria import Rope, Rule

Record = Mapping[str, Any]  # a summary, or a part of one
LIMIT_LMA = 10.0  # percent


@dataclasses.dataclass(frozen=True)
class Terms:
    """Without a model there is no rope and no rule."""

    rope: Rope | None = None
    rule: Rule | None = None
    classes: Sequence[str] = ()
    limit_lma: float = LIMIT_LMA
    lma_unit: str | None = None  # None without that channel
    sound_m: float | None = None
    length_m: float | None = None
    reference_m: float | None = None
    confirmed: Sequence[tuple[float, int]] = ()
    baseline: Record | None = None
    input_doubts: Sequence[str] = ()  # such as parts of it that could not be read
