"""Each gap in the evidence that no criterion is reached, as a sentence that says how to close it."""

import collections
from collections.abc import Iterator, Sequence

import numpy as np

from mwrjax.messages import listed
from mwrjax.rope.criteria import Rope, Rule, Total, sliding_totals
from mwrjax.rope.findings import Findings, Flaw
from mwrjax.rope.terms import LIMIT_LMA, Record, Terms

_POSITION_ERROR = 0.02  # of a reference length
_MOST_OVER_LENGTH = 0.05
_SAME_PLACE_M = 0.1
_UNSURE_GAIN = 0.9  # of the best estimate


def where(from_m: float | None, to_m: float | None) -> str:
    return f"at {from_m:.3f} m" if from_m == to_m else f"from {from_m:.3f} to {to_m:.3f} m"


def length_of(spans: Sequence[Record]) -> float:
    covered, reached = 0.0, -np.inf
    for span in sorted(spans, key=lambda span: span["from_m"]):
        covered, reached = covered + max(span["to_m"] - max(span["from_m"], reached), 0), max(reached, span["to_m"])
    return round(covered, 4)


def totals_of(flaws: Sequence[Flaw], rope: Rope, limits: dict[str, int], upper: bool = False) -> list[Total]:
    """The best estimate leaves guesses out. The upper bound has them, and allows for errors of position."""
    counted = [flaw for flaw in flaws if flaw["broken_wires"] and (upper or flaw["basis"] != "guess")]
    wires = [(upper and flaw["most_wires"]) or flaw["broken_wires"] for flaw in counted]
    positions = [flaw["position_m"] for flaw in counted]
    return sliding_totals(positions, wires, rope, limits, 1 + _POSITION_ERROR * upper)


def _unsure_gain(findings: Findings) -> str:
    gains = (findings.gain_of(gain) for gain in findings.survey.gains)
    if not (gain := next((gain for gain in gains if gain.low < _UNSURE_GAIN * gain.best), None)):
        return ""
    if findings.gain or findings.survey.instrument.gain:
        return f"the gain was stated as {gain.best:.2f}, but the signal shows {gain.low:.2f}"
    return "the gain is unsure: pass --gain or --reference_m"


def _count_doubts(findings: Findings, rope: Rope, rule: Rule, reached: bool) -> Iterator[str]:
    """What keeps the counts from showing that no limit is reached."""
    gauge = findings.survey.instrument.gauge
    assert gauge
    flaw_classes = {name: count for name, count in zip(findings.classes, gauge.counts, strict=True) if count != 0}
    if unknown := [name for name, count in flaw_classes.items() if count is None]:
        yield f"The broken-wire count of {listed(unknown)} is unknown: give it with --broken_wires=CLASS=COUNT,..."
    if unseen := [name for name in flaw_classes if findings.classes.index(name) not in gauge.labels]:
        yield f"The training flaws of the class {listed(unseen)} showed no clear pulse, so such flaws can be missed."
    if reached:
        return
    fewest = min((gauge.counts[label] or np.inf for label in gauge.labels), default=np.inf)
    for limits, because in ((rule.limits, ""), *rule.doubts):
        if min(limits.values()) < fewest < np.inf:
            yield (
                f"The model knows no flaw of fewer than {fewest} wires, so it cannot show that a limit of "
                f"{min(limits.values())} is not reached{f', and {because}' if because else ''}."
            )
            return
        lowered = {length: max(limit - findings.hidden_wires, 1) for length, limit in limits.items()}
        if near := [total for total in totals_of(findings.flaws, rope, lowered, upper=True) if total.reached_at]:
            total, mend = near[0], _unsure_gain(findings)
            yield (
                f"Up to {total.worst + findings.hidden_wires} wires may be broken in {total.reference} "
                f"{where(total.from_m, total.to_m)}, against a limit of {limits[total.reference]}"
                f"{f', as {because or mend}' if because or mend else ': count them by eye, and pass --confirmed'}."
            )
            return


def _eye_doubts(findings: Findings, summary: Record, terms: Terms) -> Iterator[str]:
    for flaw, _ in findings.listed:
        if "measured" in flaw and (flaw["measured"]["least_wires"] or 0) > flaw["broken_wires"] + 1:
            yield (
                f"At {flaw['position_m']:.3f} m, {flaw['broken_wires']} broken wire(s) were seen but "
                f"{flaw['measured']['broken_wires']} were measured: the others may lie inside the rope."
            )
    if outside := [at for at, wires in terms.confirmed if (at, wires) not in findings.confirmed]:
        yield f"--confirmed has a position outside the pass ({listed(outside, 3)}), which was not used: give metres."
    if terms.reference_m is not None and not findings.reference:
        yield f"No single clear pulse lies at --reference_m={terms.reference_m:g}."


def _coverage_doubts(findings: Findings, summary: Record, terms: Terms) -> Iterator[str]:
    if spans := summary["unjudged"]:
        reasons = collections.Counter(span["reason"] for span in spans)
        first = where(spans[0]["from_m"], spans[0]["to_m"])
        yield f"{summary['unjudged_m']:.3f} m were not judged ({listed(reasons)}), first {first}."
        if "too noisy" in reasons and (unsure := _unsure_gain(findings)):
            yield f"The signal may be too weak, as {unsure}."
    elif all(np.isnan(part).all() for part in findings.survey.noise):
        yield "No part of the pass is long enough to measure its noise."
    if any(gain.source == "moved" for gain in findings.survey.gains):
        yield "The strand wave has another length than in training: check the speed or the encoder's unit."
    yield from terms.input_doubts
    length = abs(summary["to_m"] - summary["from_m"])
    if terms.length_m and length > (1 + _MOST_OVER_LENGTH) * terms.length_m + 1:
        yield f"The pass covers {length:.1f} m of a rope of {terms.length_m:g} m: check the speed or the encoder."
    if spans := summary["corrosion"]:
        first = where(spans[0]["from_m"], spans[0]["to_m"])
        yield f"Raised noise over {length_of(spans):.1f} m may be corrosion, first {first}."


def _area_doubts(findings: Findings, summary: Record, terms: Terms) -> Iterator[str]:
    if not (area := summary["area_loss"]):
        asked = terms.limit_lma != LIMIT_LMA or terms.sound_m is not None or (terms.baseline or {}).get("area_loss")
        if terms.lma_unit is not None:
            yield "The area-loss channel gives no readings in percent, so it was not held against its limit."
        elif asked:
            yield "This pass has no area-loss channel, unlike its flags or its baseline: name it with --lma_channel."
    elif area["reached_at"]:
        return
    elif area["worst_percent"] >= terms.limit_lma:
        yield f"The area loss reads {area['worst_percent']:.1f}% at the very end of the pass, at {area['at_m']:.3f} m."
    elif area["by_instrument_percent"] >= terms.limit_lma:
        yield (
            f"By the instrument's own zero, {area['by_instrument_percent']:.1f}% of the area is lost, and the whole "
            "pass may be worn: pass --sound_m with a place where the rope is sound."
        )
    elif not terms.lma_unit and terms.limit_lma / 100 <= area["worst_percent"] < 1 and area["stands_out"]:
        yield "The area loss has no unit, and reaches its limit if it is a fraction: name its column LMA (%)."


def _change_doubts(findings: Findings, summary: Record, terms: Terms) -> Iterator[str]:
    """Broken wires do not heal."""

    def is_settled(at: float) -> bool:
        looked_at = any(abs(at - seen) <= _SAME_PLACE_M for seen, _ in terms.confirmed)
        return looked_at or any(zone["from_m"] <= at <= zone["to_m"] for zone in summary["excluded"])

    changes = summary.get("baseline", {}).get("changes", ())
    for kind, text in (("not found again", "were not found again"), ("smaller", "had more broken wires")):
        places = [change["position_m"] for change in changes if change["change"] == kind]
        if places := [at for at in places if not is_settled(at)]:
            yield f"{len(places)} flaw(s) of the baseline {text}, first at {places[0]:.3f} m: pass --confirmed."


def doubts_of(findings: Findings, summary: Record, terms: Terms, reached: bool) -> list[str]:
    if findings.survey.instrument.gauge and terms.rope and terms.rule:
        doubts = list(_count_doubts(findings, terms.rope, terms.rule, reached))
    else:
        doubts = ["Without a model no wires are counted: mark the indications, train on them, and pass --workdir."]
    kinds = (_eye_doubts, _coverage_doubts, _area_doubts, _change_doubts)
    return doubts + [doubt for kind in kinds for doubt in kind(findings, summary, terms)]
