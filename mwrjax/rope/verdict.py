"""The verdict. Status 0 is a claim that needs evidence for every metre; each gap in that evidence is a reason for 4."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mwrjax.messages import listed, notice
from mwrjax.rope import area_loss, comparison
from mwrjax.rope.criteria import Rope, Rule, Total, sliding_totals
from mwrjax.rope.findings import Findings, Flaw
from mwrjax.rope.gain import given_gain
from mwrjax.rope.indications import Indication
from mwrjax.rope.survey import Survey
from mwrjax.signal import quality

NOT_REACHED, REACHED, UNDECIDED = 0, 3, 4  # the command's exit statuses

_POSITION_ERROR = 0.02  # of a reference length
_LENGTH_SLACK_M, _LENGTH_SLACK = 1.0, 0.01  # whichever is less
_MOST_OVER_LENGTH = 0.05
_REFERENCE_REACH_M = 0.1
_SHRUNK = 0.85  # flaws do not shrink: if most read this much smaller than in the baseline, the gain was overrated

Record = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Terms:
    """What a pass is held against. Without a model there is no rope and no rule."""

    rope: Rope | None = None
    rule: Rule | None = None
    classes: Sequence[str] = ()
    limit_lma: float = 10.0
    lma_unit: str | None = None  # None without that channel
    sound_m: float | None = None
    length_m: float | None = None
    reference_m: float | None = None
    confirmed: Sequence[tuple[float, int]] = ()
    baseline: Record | None = None
    losses: Sequence[str] = ()  # parts of the input that could not be read


def _where(from_m: float | None, to_m: float | None) -> str:
    return f"at {from_m:.3f} m" if from_m == to_m else f"from {from_m:.3f} to {to_m:.3f} m"


def _stretch(survey: Survey, start: float, stop: float) -> dict[str, float]:
    return dict(zip(("from_m", "to_m"), sorted((survey.metres(start), survey.metres(stop))), strict=True))


def _reference(survey: Survey, position_m: float) -> Indication | None:
    near = [each for each in survey.indications if abs(survey.metres(each.place) - position_m) <= _REFERENCE_REACH_M]
    return near[0] if len(near) == 1 and near[0].trusted and near[0].scores is not None else None


def findings_of(survey: Survey, terms: Terms) -> tuple[Findings, comparison.Matched | None]:
    """With the gain from a reference wire, and corrected by the baseline, where those are given."""
    lowest = min(terms.rule.strictest.values()) if terms.rule else 1
    gauge, least_flaw = survey.instrument.gauge, 1
    if gauge and terms.rule and terms.rule.chosen:
        least_flaw = min(gauge.counts[label] or 1 for label in gauge.labels)
    findings = Findings(survey, terms.classes, lowest, least_flaw, terms.confirmed)
    if gauge and terms.reference_m is not None and (wire := _reference(survey, terms.reference_m)):
        assert wire.scores is not None and wire.per_wire is not None
        gain = given_gain(gauge.size(wire.scores, wire.per_wire), float(np.hypot(gauge.scatter / 2, 1 / wire.score)))
        findings = dataclasses.replace(findings, reference=wire, gain=gain._replace(source="reference wire"))
    if terms.baseline is None:
        return findings, None
    ends = survey.metres(0), survey.metres(survey.steps)
    matched = comparison.match(terms.baseline, findings.flaws, ends)
    if (ratio := matched.ratio("size") or 1) < _SHRUNK:
        findings = dataclasses.replace(findings, correction=ratio)
        matched = comparison.match(terms.baseline, findings.flaws, ends)
    return findings, matched


def area_loss_of(survey: Survey, terms: Terms) -> area_loss.AreaLoss | None:
    bins = survey.area.bins
    if terms.lma_unit not in ("", "%", "percent", "pct") or np.isnan(bins).all():
        return None
    sound = None if terms.sound_m is None else survey.place(terms.sound_m) // (area_loss.SMOOTHING * survey.area.width)
    if sound is not None and not (0 <= sound < len(bins) and np.isfinite(bins[sound, 0])):
        notice(f"The pass has no area-loss reading at --sound_m={terms.sound_m:g}, so that flag is not used.")
        sound = None
    return area_loss.area_loss(bins, terms.limit_lma, sound)


def _area_summary(survey: Survey, loss: area_loss.AreaLoss, limit: float) -> dict[str, Any]:
    steps, worst = area_loss.SMOOTHING * survey.area.width, int(np.nanargmax(loss.percent))
    reached = (quality.runs(loss.percent >= limit) * steps).clip(0, survey.steps)
    return {
        "worst_percent": round(float(loss.percent[worst]), 2),
        "at_m": survey.metres(worst * steps),
        "limit_percent": limit,
        "zero": round(loss.zero, 3),
        "by_instrument_percent": round(loss.by_instrument, 2),
        "reached_at": [tuple(_stretch(survey, *run).values()) for run in reached.tolist()],
    }


def _totals(flaws: Sequence[Flaw], rope: Rope, limits: dict[str, int], upper: bool = False) -> list[Total]:
    """The best estimate leaves guesses out. The upper bound has them, and allows for errors of position."""
    counted = [flaw for flaw in flaws if flaw["broken_wires"] and (upper or flaw["basis"] != "guess")]
    wires = [(upper and flaw["most_wires"]) or flaw["broken_wires"] for flaw in counted]
    positions = [flaw["position_m"] for flaw in counted]
    return sliding_totals(positions, wires, rope, limits, 1 + _POSITION_ERROR * upper)


def _reached(totals: Sequence[Total], area: Record | None) -> Iterator[str]:
    if reached := [total for total in totals if total.reached_at]:
        worst = max(reached, key=lambda total: total.worst / (total.limit or 1))
        yield (
            f"{worst.worst} broken wires in {worst.reference} {_where(worst.from_m, worst.to_m)}, against a limit of "
            f"{worst.limit}. That limit is reached in {len(worst.reached_at)} place(s)."
        )
    if area and area["reached_at"]:
        yield (
            f"{area['worst_percent']:.1f}% of the metallic area is lost at {area['at_m']:.3f} m, "
            f"against a limit of {area['limit_percent']:g}%."
        )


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
        if near := [total for total in _totals(findings.flaws, rope, lowered, upper=True) if total.reached_at]:
            total, unmeasured = (
                near[0],
                any(gain.low < gain.best for gain in map(findings.gain_of, findings.survey.gains)),
            )
            mend = "the gain is unsure: pass --gain or --reference_m" if unmeasured else ""
            yield (
                f"Up to {total.worst + findings.hidden_wires} wires may be broken in {total.reference} "
                f"{_where(total.from_m, total.to_m)}, against a limit of {limits[total.reference]}"
                f"{f', as {because or mend}' if because or mend else ': count them by eye, and pass --confirmed'}."
            )
            return


def _short_of(survey: Survey, terms: Terms, matched: comparison.Matched | None) -> list[dict[str, Any]]:
    """Rope that the pass should have covered and did not."""
    ends, spans = (survey.metres(0), survey.metres(survey.steps)), []
    if terms.length_m and terms.length_m - abs(ends[1] - ends[0]) > min(
        _LENGTH_SLACK_M, _LENGTH_SLACK * terms.length_m
    ):
        spans.append(_stretch(survey, survey.steps, terms.length_m / abs(survey.step_m)) | {"reason": "not covered"})
    if matched and terms.baseline:
        left_out = comparison.not_covered(terms.baseline, matched.alignment, ends)
        spans += [{"from_m": start, "to_m": stop, "reason": "not covered"} for start, stop in left_out]
    return spans


def _length_of(spans: Sequence[Record]) -> float:
    covered, reached = 0.0, -np.inf
    for span in sorted(spans, key=lambda span: span["from_m"]):
        covered, reached = covered + max(span["to_m"] - max(span["from_m"], reached), 0), max(reached, span["to_m"])
    return round(covered, 4)


def _coverage_doubts(summary: Record, terms: Terms) -> Iterator[str]:
    if spans := summary["unjudged"]:
        reasons = collections.Counter(span["reason"] for span in spans)
        first = _where(spans[0]["from_m"], spans[0]["to_m"])
        yield f"{summary['unjudged_m']:.3f} m were not judged ({listed(reasons)}), first {first}."
        if "too noisy" in reasons and summary["gain"]["low"] < summary["gain"]["best"]:
            yield "At the lowest gain that it may have, the signal is too weak: pass --gain or --reference_m."
    yield from terms.losses
    length = abs(summary["to_m"] - summary["from_m"])
    if terms.length_m and length > (1 + _MOST_OVER_LENGTH) * terms.length_m + _LENGTH_SLACK_M:
        yield f"The pass covers {length:.1f} m of a rope of {terms.length_m:g} m: check the speed or the encoder."
    if spans := summary["corrosion"]:
        first = _where(spans[0]["from_m"], spans[0]["to_m"])
        yield f"Raised noise over {_length_of(spans):.1f} m may be corrosion, first {first}."
    area = summary["area_loss"]
    if terms.lma_unit is not None and not area:
        yield "The area-loss channel gives no readings in percent, so it was not held against its limit."
    elif area and not area["reached_at"] and area["by_instrument_percent"] >= terms.limit_lma:
        yield (
            f"By the instrument's own zero, {area['by_instrument_percent']:.1f}% of the area is lost, and the whole "
            "pass may be worn: pass --sound_m with a place where the rope is sound."
        )
    changes = summary["baseline"]["changes"] if "baseline" in summary else ()
    dismissed = [at for at, wires in terms.confirmed if not wires]
    gone = [
        at
        for at in (change["position_m"] for change in changes if change["change"] == "not found again")
        if all(abs(at - other) > _REFERENCE_REACH_M for other in dismissed)
        and not any(zone["from_m"] <= at <= zone["to_m"] for zone in summary["excluded"])
    ]
    if gone:
        yield f"{len(gone)} flaw(s) of the baseline were not found again, first at {gone[0]:.3f} m."


def summary_of(findings: Findings, matched: comparison.Matched | None, terms: Terms) -> dict[str, Any]:
    survey, rope, rule, gauge = findings.survey, terms.rope, terms.rule, findings.survey.instrument.gauge
    ends, loss = (survey.metres(0), survey.metres(survey.steps)), area_loss_of(survey, terms)
    unjudged = [_stretch(survey, start, stop) | {"reason": reason} for start, stop, reason in findings.unjudged]
    unjudged += _short_of(survey, terms, matched)
    totals = _totals(findings.flaws, rope, rule.limits) if rope and rule else []
    uppers = _totals(findings.flaws, rope, rule.limits, upper=True) if rope and rule else []
    gains = [findings.gain_of(gain) for gain in survey.gains]
    sizes = [(gauge.counts[label], terms.classes[label]) for label in gauge.labels] if gauge else []
    fewest, smallest = min((size for size in sizes if size[0]), default=(0, None))
    summary: dict[str, Any] = {
        "rule": rule and rule._asdict() | {"doubts": [doubt._asdict() for doubt in rule.doubts]},
        "totals": [total._asdict() | {"most": upper.worst} for total, upper in zip(totals, uppers, strict=True)],
        "smallest_trained_flaw": smallest,
        "gain": gauge and sorted(gains)[len(gains) // 2]._asdict(),
        "from_m": ends[0],
        "to_m": ends[1],
        "unjudged_m": _length_of(unjudged),
        "unjudged": sorted(unjudged, key=lambda span: span["from_m"]),
        "excluded": [{"from_m": min(zone), "to_m": max(zone)} for zone in survey.excluded_m],
        "corrosion": [_stretch(survey, start, stop) for start, stop, _ in findings.corrosion],
        "area_loss": loss and _area_summary(survey, loss, terms.limit_lma),
        "confirmed": [{"position_m": at, "broken_wires": wires} for at, wires in terms.confirmed],
        "flaws": findings.flaws,
    }
    if matched:
        summary["baseline"] = comparison.compare(matched, ends)
    reached = list(_reached(totals, summary["area_loss"]))
    if gauge and rope and rule:
        doubts = list(_count_doubts(findings, rope, rule, bool(reached)))
    else:
        doubts = ["Without a model no wires are counted: mark the indications, train on them, and pass --workdir."]
    if terms.reference_m is not None and not findings.reference:
        doubts.append(f"No single clear pulse lies at --reference_m={terms.reference_m:g}.")
    if all(np.isnan(part).all() for part in survey.noise):
        doubts.append("No part of the pass is long enough to measure its noise.")
    doubts += _coverage_doubts(summary, terms)
    if reached:
        status, verdict = REACHED, "criterion reached"
    elif doubts:
        status, verdict = UNDECIDED, "no verdict"
    else:
        status, verdict = NOT_REACHED, "not reached by the flaws found"
        excluded = f", but for {_length_of(summary['excluded']):.1f} m that were excluded" * bool(survey.excluded_m)
        doubts = [
            f"All {abs(ends[1] - ends[0]):.1f} m were judged{excluded}. The smallest flaw that the model was trained "
            f"on is {smallest} ({fewest} broken wires); smaller ones can be missed."
        ]
    reasons = reached + doubts
    return {"verdict": verdict, "reason": " ".join(reasons), "reasons": reasons, "exit_status": status} | summary
