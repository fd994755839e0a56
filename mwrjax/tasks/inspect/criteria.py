"""Discard criteria: broken wires in a reference length. docs/inspection.md gives each rule's source and its limits."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mwrjax.messages import UserError, choose

_ISO = "ISO 4309:2010, 6x19 Seale, as reproduced by two rope suppliers"
_CHINA = "China's Coal Mine Safety Regulations, second-hand, with all wires taken as equal in area"
_SLACK_M = 1e-9  # flaws exactly one reference length apart count together


@dataclasses.dataclass(frozen=True)
class Rope:
    diameter_mm: float
    lay_length_mm: float | None = None
    wires: int = 114

    def lengths_m(self) -> dict[str, float]:
        lengths = {"6d": 6 * self.diameter_mm / 1000, "30d": 30 * self.diameter_mm / 1000}
        return lengths | ({"lay": self.lay_length_mm / 1000} if self.lay_length_mm else {})


class Rule(NamedTuple):
    name: str
    source: str
    limits: dict[str, int]  # by reference length: the count that reaches the criterion


def named_rules(wires: int) -> dict[str, Rule]:
    rules = [
        Rule("iso4309_lang", f"{_ISO}: Lang lay, single-layer drum", {"6d": 2, "30d": 3}),
        Rule("iso4309_ordinary", f"{_ISO}: ordinary lay, single-layer drum", {"6d": 3, "30d": 6}),
        Rule("iso4309_multilayer", f"{_ISO}: multi-layer drum", {"6d": 6, "30d": 12}),
        Rule(
            "us_cfr",
            "US 30 CFR 75.1434: over 5% of all wires; its limit for one strand cannot be judged",
            {"lay": wires // 20 + 1},
        ),
        Rule("china_people", f"{_CHINA}: 5%, hoisting people", {"lay": math.ceil(wires / 20)}),
        Rule("china_materials", f"{_CHINA}: 10%, hoisting materials", {"lay": math.ceil(wires / 10)}),
    ]
    return {rule.name: rule for rule in rules}


def choose_rule(name: str, own_limits: dict[str, int], rope: Rope) -> Rule:
    """A named rule, the user's own limits, or by default the strictest limit known for each length."""
    rules = named_rules(rope.wires)
    if name and own_limits:
        raise UserError("--rule and the --limit flags both set the limits: pass one or the other.")
    if name or own_limits:
        rule = choose("rule", name, rules) if name else Rule("own", "the limits given on the command line", own_limits)
    else:
        strictest = [rules["iso4309_lang"], *([rules["china_people"]] if rope.lay_length_mm else [])]
        limits = {length: limit for rule in strictest for length, limit in rule.limits.items()}
        sources = "; ".join(rule.source for rule in strictest)
        rule = Rule(
            " + ".join(rule.name for rule in strictest),
            f"the strictest that applies, as no --rule was given. {sources}",
            limits,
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


def sliding_totals(positions_m: Sequence[float], wires: Sequence[int], rope: Rope, rule: Rule) -> list[Total]:
    order = np.argsort(positions_m)
    positions, running = np.asarray(positions_m, float)[order], np.append(0, np.cumsum(np.asarray(wires, int)[order]))
    totals = []
    for reference, length in rope.lengths_m().items():
        limit = rule.limits.get(reference)
        stops = np.searchsorted(positions, positions + length + _SLACK_M, side="right")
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
