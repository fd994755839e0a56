"""How many broken wires each class stands for."""

import re
from collections.abc import Sequence

from mwrjax.data.names import find_name, folded
from mwrjax.messages import UserError

UNCOUNTED = "indication"  # the label of a pulse whose wires were not counted
_HEALTHY = ("normal", "healthy", "intact", "ok", "good", "no_flaw", "正常")


def label_for(wires: int) -> str:
    """The label of a count that is no trained class. `wire_counts` reads it back."""
    return f"{wires}w"


def _by_name(name: str) -> int | None:
    if folded(name) in _HEALTHY:
        return 0
    match = re.match(r"(\d+)_?(w|wires?)(?![a-z])", folded(name))
    return int(match[1]) if match else None


def wire_counts(classes: Sequence[str], *mappings: str) -> list[int | None]:
    """From names such as 7w_10mm and normal, then from each mapping such as "kink=2,clean=0". None is unknown."""
    counts = [_by_name(name) for name in classes]
    for entry in (entry for mapping in mappings for entry in mapping.split(",") if entry.strip()):
        name, _, count = entry.rpartition("=")
        if not name or not count.strip().isdecimal():
            raise UserError(f"The broken-wire mapping {entry!r} is not CLASS=COUNT: write it as in kink=2,clean=0.")
        counts[find_name(name.strip(), classes, "The run has no class")] = int(count)
    return counts
