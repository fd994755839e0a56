"""The sample rate among an instrument's settings: in lines above or beside the samples, or in named scalars."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from mwrjax.data.names import folded, split_unit
from mwrjax.data.units import unit_factor

# A bare "rate" or "frequency" is as often the shaft's.
_RATE = r"sampl(e|es|ing)_?(rate|freq|frequency)|scan_?rate|rate(?=_hz)|fs|sr|s_?rate|abtast(rate|frequenz)|采样频?率"
_INTERVAL = (
    r"sampl(e|ing)_?(interval|period)|(wf_|x_?|time_?|t)?(increment|interval)|[tx]_?inc|delta_?[xt]|dt|ts|time_?step"
    r"|采样(间隔|周期)"
)
_NAME = re.compile(rf"(?:(?P<rate>{_RATE})|{_INTERVAL})(?:_(?:in_)?(?P<unit>[a-z]+))?")
_SETTING = re.compile(
    r"(?P<name>[^\W\d][^\t:=;,\d]*?)[\s:=;,]+(?P<whole>\d+)(?:(?P<mark>[.,'\t ])(?P<rest>\d+))?(?P<power>[eE][+-]?\d+)?"
    r"\s*(?P<unit>[^\W\d]+(?:/s)?)?"
)


def _rate(name: str, value: float, unit: str = "") -> float | None:
    stem, bracketed = split_unit(name.strip(" :="))
    if not (match := _NAME.fullmatch(folded(stem))) or not 0 < value < math.inf:
        return None
    units = [re.sub(r"(?i)S(a|amples)?/s$|sps$", "Hz", each) for each in (bracketed, match["unit"] or "") if each]
    base = "Hz" if match["rate"] else "s"
    after = unit_factor(re.sub(r"(?i)S(a|amples)?/s$|sps$", "Hz", unit), base)  # it may be the next setting's name
    if not (factor := unit_factor(units[0], base) if units else after or 1.0):
        return None
    return float(f"{value * factor if match['rate'] else 1 / (value * factor):.12g}")


def named_rate(values: Mapping[str, Any]) -> float | None:
    """From a file's scalars or properties. A rate counts before an interval, which is often rounded."""
    numbers = {name: float(value) for name, value in values.items() if isinstance(value, int | float)}
    names = sorted(numbers, key=lambda name: not re.match(_RATE, folded(name)))
    return next(filter(None, (_rate(name, numbers[name]) for name in names)), None)


def stated_rate(lines: Iterable[str], decimal: str) -> float | None:
    """From lines such as "Sample rate: 5 kHz", whose cells are joined by tabs."""
    for match in (match for line in lines for match in _SETTING.finditer(unicodedata.normalize("NFKC", line[:1000]))):
        whole, mark, rest = match["whole"], match["mark"], match["rest"] or ""
        is_decimal = mark == ("," if decimal == "comma" else ".")
        grouped = len(rest) == 3 and len(whole) <= 3 and whole not in ("0", rest) and not is_decimal
        digits = whole + rest if grouped else f"{whole}.{rest}" if mark in (".", ",") else whole
        if rate_hz := _rate(match["name"], float(digits + (match["power"] or "")), match["unit"] or ""):
            return rate_hz
    return None
