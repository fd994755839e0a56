"""What a training is given besides its config."""

import dataclasses
from pathlib import Path

from mwrjax.data.options import ReadOptions


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Each field is the flag of the same name. Without `data`, the config's data set is used."""

    data: Path | None = None
    test_data: Path | None = None
    flaws: Path | None = None
    events: Path | None = None
    pretrained: Path | None = None
    continue_from: Path | None = None
    stretch: tuple[tuple[str, str], ...] = ()  # the only part of `data` to use, as a row of an events table
    plugin: tuple[Path, ...] = ()
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
