"""Units as instruments spell them, and the factors between them."""

import unicodedata

_PREFIXES = {"n": 1e-9, "u": 1e-6, "μ": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3, "M": 1e6}
_WORDS = {"nano": 1e-9, "micro": 1e-6, "milli": 1e-3, "": 1.0, "kilo": 1e3}
_BASES = {"V": "volt", "A": "ampere", "T": "tesla", "s": "second", "m": "metre", "Pa": "pascal", "Hz": "hertz"}
_BASES |= {"W": "watt", "N": "newton", "Wb": "weber"}
_OTHERS = {
    ("s", 1.0): "sec secs 秒",
    ("s", 1e-3): "msec millis 毫秒",
    ("s", 1e-6): "usec",
    ("s", 60.0): "min mins minute minutes",
    ("s", 3600.0): "h hr hour hours",
    ("s", 86_400.0): "d day days",
    ("m", 1.0): "meter meters 米",
    ("m", 1e-2): "cm",
    ("m", 1e-3): "毫米",
    ("m", 0.3048): "ft feet",
    ("V", 1.0): "伏",
    ("V", 1e-3): "毫伏",
    ("T", 1e-4): "G Gs gauss",
    ("Pa", 1e5): "bar",
    ("Pa", 1e2): "mbar hPa",
    ("Pa", 6894.757293168): "psi",
    ("m/s2", 1.0): "m/s2 m/s^2",
    ("m/s2", 9.80665): "g",
}
_UNITS = {prefix + base: (base, size) for base in _BASES for prefix, size in _PREFIXES.items()}
_UNITS |= {
    prefix + word + plural: (base, size)
    for base, word in _BASES.items()
    for prefix, size in _WORDS.items()
    for plural in ("", "s")
}
_UNITS |= {spelling: unit for unit, spellings in _OTHERS.items() for spelling in spellings.split()}
del _UNITS["MV"], _UNITS["MT"], _UNITS["Ms"], _UNITS["Mm"], _UNITS["MA"]  # in a header, these are capitals for milli
_ANY_CASE = {spelling.casefold(): unit for spelling, unit in _UNITS.items()}


def _parsed(unit: str) -> tuple[str, float] | None:
    unit = unicodedata.normalize("NFKC", unit).strip()
    return _UNITS.get(unit) or _ANY_CASE.get(unit.casefold())


def is_unit(text: str) -> bool:
    return _parsed(text) is not None


def unit_factor(given: str, wanted: str) -> float | None:
    """What turns values in `given` into `wanted`: 1000 from V to mV. None for an unknown unit or another quantity."""
    if given and given == wanted:
        return 1.0
    source, target = _parsed(given), _parsed(wanted)
    return float(f"{source[1] / target[1]:.15g}") if source and target and source[0] == target[0] else None
