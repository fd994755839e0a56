"""Matching the names of columns, channels and classes as people type them."""

import re
import unicodedata
from collections.abc import Sequence

from mwrjax.data.units import unit_factor
from mwrjax.messages import UserError, listed

_UNIT_SUFFIX = re.compile(r"(.+?)\s*[\[(](.*)[\])]")
_UNIT_ENDINGS = {"uv": "uV", "mv": "mV", "v": "V", "mt": "mT", "ut": "uT"}


def folded(name: str) -> str:
    """Without letter case, and with one spelling for blanks and underscores."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def split_unit(name: str) -> tuple[str, str]:
    """ "Current (A)" gives "Current" and "A"."""
    match = _UNIT_SUFFIX.fullmatch(unicodedata.normalize("NFKC", name).strip())
    return (match[1], match[2]) if match else (name, "")


def stem_and_unit(name: str) -> tuple[str, str]:
    """As `split_unit`, with a folded stem, and also for a name such as "flux_mv"."""
    stem, unit = split_unit(name)
    start, _, end = folded(stem).rpartition("_")
    return (start, _UNIT_ENDINGS[end]) if start and not unit and end in _UNIT_ENDINGS else (folded(stem), unit)


def _differ_in_unit(name: str, other: str) -> bool:
    (stem, unit), (other_stem, other_unit) = stem_and_unit(name), stem_and_unit(other)
    return stem == other_stem and unit_factor(unit, other_unit) is not None


def natural(name: str) -> list[str]:
    """A sort key that puts 2 before 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", folded(name))]


def matches(wanted: str, names: Sequence[str], partly: bool = False) -> list[int]:
    """The names that equal `wanted` under the strictest reading that finds any."""
    key = folded(wanted)
    readings = [
        lambda name: name == wanted,
        lambda name: folded(name) == key,
        lambda name: folded(split_unit(name)[0]) == key or folded(name) == folded(split_unit(wanted)[0]),
        lambda name: _differ_in_unit(name, wanted),
        lambda name: partly and f"_{key}_" in "_" + re.sub(r"[./]", "_", folded(name)) + "_",  # DE in X108_DE_time
    ]
    return next((found for same in readings if (found := [i for i, name in enumerate(names) if same(name)])), [])


def find_name(wanted: str, names: Sequence[str], complaint: str) -> int:
    found = matches(wanted, names, partly=True)
    if len(found) != 1:
        detail = "that alone fits" if found else "named"
        raise UserError(f"{complaint} {detail} {wanted!r}: choose from {listed(names, 30)}.")
    return found[0]
