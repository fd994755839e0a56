"""Discard criteria: broken wires in a reference length. docs/inspection.md gives each rule's source and its limits."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mwrjax.messages import UserError, choose

_SLACK_M = 1e-9  # flaws exactly one reference length apart count together
_ISO = "ISO 4309:2010, as two rope suppliers reproduce it"
_CHINA = "China's Coal Mine Safety Regulations, second-hand"
# By the most load-bearing wires of each category: the breaks that discard a rope in 6d with Lang lay, in 6d with
# ordinary lay (which is also Lang's limit in 30d), and in 30d with ordinary lay.
_ISO_CATEGORIES = {50: (1, 2, 4), 75: (2, 3, 6), 100: (2, 4, 8), 120: (2, 5, 10), 140: (3, 6, 11), 160: (3, 6, 13)}
_ISO_CATEGORIES |= {180: (4, 7, 14), 200: (4, 8, 16), 220: (4, 9, 18), 240: (5, 10, 19), 260: (5, 10, 21)}
_MOST_OUTER_STRANDS = 9  # a rope with more resists rotation, and has a stricter table of its own
_OUTER_WIRE = 1.48  # a Seale strand's outer wire, over its mean wire, in area


@dataclasses.dataclass(frozen=True)
class Rope:
    diameter_mm: float
    lay_length_mm: float | None = None
    wires: int | None = None
    strands: int | None = None
    wire_area: float | None = None  # of one outer wire, in percent

    def lengths_m(self) -> dict[str, float]:
        lengths = {"6d": 6 * self.diameter_mm / 1000, "30d": 30 * self.diameter_mm / 1000}
        return lengths | ({"lay": self.lay_length_mm / 1000} if self.lay_length_mm else {})


def strands_and_wires(construction: str, wires: int | None) -> tuple[int | None, int | None]:
    """From a construction such as 6x19, or from the wires alone, which mean six strands if they can."""
    if not construction:
        return 6 if wires and wires % 6 == 0 else None, wires
    if not (match := re.match(r"\s*([1-9]\d?)\s*[x×*]\s*k?([1-9]\d?)(?!\d)", construction, re.I)):
        raise UserError(f"--construction={construction} is not strands x wires: write it as in 6x19.")
    strands, total = int(match[1]), int(match[1]) * int(match[2])
    if wires and wires != total:
        raise UserError(f"A {construction} rope has {total} wires, not {wires}: drop --wires.")
    return strands, total


class Doubt(NamedTuple):
    """Stricter limits that may be the true ones."""

    limits: dict[str, int]
    because: str


class Rule(NamedTuple):
    name: str
    source: str
    limits: dict[str, int]  # by reference length: the count that reaches the criterion
    doubts: tuple[Doubt, ...] = ()
    chosen: bool = True  # False for the default, which also asks that scattered single breaks can be seen

    @property
    def strictest(self) -> dict[str, int]:
        return {
            length: min([limit, *(doubt.limits.get(length, limit) for doubt in self.doubts)])
            for length, limit in self.limits.items()
        }


def _iso_limits(strands: int, wires: int) -> tuple[int, int, int]:
    """The standard moves Seale strands up two categories; we move all, as any may be one."""
    row = sum(wires > most for most in _ISO_CATEGORIES) - 2 if strands <= _MOST_OUTER_STRANDS else 0
    return list(_ISO_CATEGORIES.values())[max(row, 0)]


def _rules_for(strands: int, wires: int, wire_area: float | None) -> dict[str, Rule]:
    lang, short, long = _iso_limits(strands, wires)
    construction, each = f"a {strands}x{wires / strands:.3g} rope", wires // strands

    def by_area(percent: int, use: str) -> tuple[str, dict[str, int], tuple[Doubt, ...]]:
        known = wire_area or {7: 100 / wires, 19: _OUTER_WIRE * 100 / wires}.get(each)
        area, thickest = known or 100 / wires, known or _OUTER_WIRE * 100 / wires
        doubt = Doubt({"lay": math.ceil(percent / thickest)}, "the outer wires may be the thick ones: pass --wire_area")
        source = f"{_CHINA}: {percent}% of the area for hoisting {use}, at {area:.2g}% a wire"
        return source, {"lay": math.ceil(percent / area - 1e-9)}, () if known else (doubt,)

    one_strand = Doubt({"lay": each * 15 // 100 + 1}, "the breaks may lie in one strand: look at them")
    rules = [
        Rule(
            "iso4309_lang",
            f"{_ISO}: {construction}, Lang lay, single-layer drum",
            {"6d": lang, "30d": short},
        ),
        Rule(
            "iso4309_ordinary", f"{_ISO}: {construction}, ordinary lay, single-layer drum", {"6d": short, "30d": long}
        ),
        Rule(
            "iso4309_multilayer",
            f"{_ISO}: {construction}, in the cross-over zones of a multi-layer drum",
            {"6d": 2 * short, "30d": 2 * long},
        ),
        Rule(
            "us_cfr",
            "US 30 CFR 75.1434: over 5% of all wires, or over 15% of one strand's",
            {"lay": wires // 20 + 1},
            (one_strand,),
        ),
        Rule("china_people", *by_area(5, "people")),
        Rule("china_materials", *by_area(10, "materials")),
    ]
    return {rule.name: rule for rule in rules}


def named_rules(rope: Rope) -> dict[str, Rule]:
    """A rope of unknown construction is held to a 6x19's limits, and is in doubt from a 6x7's."""
    if rope.strands and rope.wires:
        return _rules_for(rope.strands, rope.wires, rope.wire_area)
    rules, strictest = _rules_for(6, rope.wires or 114, rope.wire_area), _rules_for(6, 42, rope.wire_area)
    because = "the rope may be a 6x7: pass --construction or --wires"
    return {
        name: rule._replace(doubts=(*rule.doubts, Doubt(strictest[name].strictest, because)))
        if name.startswith("iso") or not rope.wires
        else rule
        for name, rule in rules.items()
    }


def choose_rule(name: str, own_limits: dict[str, int], rope: Rope) -> Rule:
    """A named rule, the user's own limits, or by default the strictest limit known for each length."""
    rules = named_rules(rope)
    if name and own_limits:
        raise UserError("--rule and the --limit flags both set the limits: pass one or the other.")
    if name or own_limits:
        rule = choose("rule", name, rules) if name else Rule("own", "the limits given on the command line", own_limits)
    else:
        strictest = [rules["iso4309_lang"], *([rules["china_people"]] if rope.lay_length_mm else [])]
        rule = Rule(
            " + ".join(rule.name for rule in strictest),
            f"the strictest that applies, as no --rule was given. {'; '.join(rule.source for rule in strictest)}",
            {length: limit for rule in strictest for length, limit in rule.limits.items()},
            tuple(doubt for rule in strictest for doubt in rule.doubts),
            chosen=False,
        )
    if "lay" in rule.limits and not rope.lay_length_mm:
        raise UserError(f"The rule {rule.name} counts breaks in one lay length: pass --lay_length_mm.")
    return rule


class Total(NamedTuple):
    reference: str
    length_m: float
    worst: int  # the most broken wires in any such length
    from_m: float | None
    to_m: float | None
    limit: int | None
    reached_at: list[tuple[float, float]]  # every stretch that reaches the limit


def sliding_totals(
    positions_m: Sequence[float], wires: Sequence[int], rope: Rope, limits: dict[str, int], stretch: float = 1.0
) -> list[Total]:
    """`stretch` lengthens each reference length, for positions that may be a little off."""
    order = np.argsort(positions_m)
    positions, running = np.asarray(positions_m, float)[order], np.append(0, np.cumsum(np.asarray(wires, int)[order]))
    totals = []
    for reference, length in rope.lengths_m().items():
        limit = limits.get(reference)
        stops = np.searchsorted(positions, positions + stretch * length + _SLACK_M, side="right")
        sums = running[stops] - running[:-1]
        spans = list(zip(positions.tolist(), positions[stops - 1].tolist(), strict=True))  # first flaw to last
        stretches: list[tuple[float, float]] = []
        for first in np.flatnonzero(sums >= (limit or np.inf)):
            start, stop = spans[first]
            if stretches and start <= stretches[-1][1]:
                start = stretches.pop()[0]
            stretches.append((start, stop))
        from_m, to_m = spans[sums.argmax()] if spans else (None, None)
        totals.append(Total(reference, round(length, 6), int(sums.max(initial=0)), from_m, to_m, limit, stretches))
    return totals
