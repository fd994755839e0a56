"""The verdict. Status 0 is a claim that needs evidence for every metre; each gap in that evidence is a reason for 4."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mwrjax.messages import listed, notice
from mwrjax.rope import area_loss, comparison
from mwrjax.rope.criteria import Total
from mwrjax.rope.doubts import doubts_of, length_of, totals_of, where
from mwrjax.rope.findings import Findings
from mwrjax.rope.gain import given_gain
from mwrjax.rope.indications import Indication
from mwrjax.rope.survey import Survey
from mwrjax.rope.terms import Record, Terms
from mwrjax.signal import quality

NOT_REACHED, REACHED, UNDECIDED = 0, 3, 4  # the command's exit statuses

_LENGTH_SLACK_M, _LENGTH_SLACK = 1.0, 0.01  # whichever is less
_SETTLING_M = 0.25  # at either end of a pass, an area-loss head gives readings that mean nothing
_REFERENCE_REACH_M = 0.1
_SHRUNK = 0.85  # flaws do not shrink: if most read this much smaller than in the baseline, the gain was overrated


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
    ends = survey.ends_m
    confirmed = [(at, wires) for at, wires in terms.confirmed if min(ends) <= at <= max(ends)]
    findings = Findings(survey, terms.classes, lowest, least_flaw, confirmed)
    if gauge and terms.reference_m is not None and (wire := _reference(survey, terms.reference_m)):
        assert wire.scores is not None and wire.per_wire is not None
        gain = given_gain(gauge.size(wire.scores, wire.per_wire), float(np.hypot(gauge.scatter / 2, 1 / wire.score)))
        findings = dataclasses.replace(findings, reference=wire, gain=gain._replace(source="reference wire"))
    if terms.baseline is None:
        return findings, None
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
    settling = _SETTLING_M / abs(survey.step_m)
    reached = reached[(reached[:, 1] > settling) & (reached[:, 0] < survey.steps - settling)]
    scatter = np.abs(np.diff(loss.percent[~np.isnan(loss.percent)], prepend=0)).mean()
    return {
        "stands_out": bool(loss.percent[worst] > 50 * scatter),
        "worst_percent": round(float(loss.percent[worst]), 2),
        "at_m": survey.metres(worst * steps),
        "limit_percent": limit,
        "zero": round(loss.zero, 3),
        "by_instrument_percent": round(loss.by_instrument, 2),
        "reached_at": [tuple(_stretch(survey, *run).values()) for run in reached.tolist()],
    }


def _reached(totals: Sequence[Total], area: Record | None) -> Iterator[str]:
    if reached := [total for total in totals if total.reached_at]:
        worst = max(reached, key=lambda total: total.worst / (total.limit or 1))
        yield (
            f"{worst.worst} broken wires in {worst.reference} {where(worst.from_m, worst.to_m)}, against a limit of "
            f"{worst.limit}. That limit is reached in {len(worst.reached_at)} place(s)."
        )
    if area and area["reached_at"]:
        yield (
            f"{area['worst_percent']:.1f}% of the metallic area is lost at {area['at_m']:.3f} m, "
            f"against a limit of {area['limit_percent']:g}%."
        )


def _short_of(survey: Survey, terms: Terms, matched: comparison.Matched | None) -> list[dict[str, Any]]:
    """Rope that the pass should have covered and did not."""
    ends, spans = survey.ends_m, []
    if terms.length_m and terms.length_m - abs(ends[1] - ends[0]) > min(
        _LENGTH_SLACK_M, _LENGTH_SLACK * terms.length_m
    ):
        spans.append(_stretch(survey, survey.steps, terms.length_m / abs(survey.step_m)) | {"reason": "not covered"})
    if matched and terms.baseline:
        left_out = comparison.not_covered(terms.baseline, matched.alignment, ends)
        spans += [{"from_m": start, "to_m": stop, "reason": "not covered"} for start, stop in left_out]
    return spans


def _scope(summary: Record) -> str:
    """What status 0 claims, and what it leaves open."""
    length, excluded = abs(summary["to_m"] - summary["from_m"]), length_of(summary["excluded"])
    judged = (
        f"{length - excluded:.1f} of {length:.1f} m were judged and the rest excluded"
        if excluded
        else f"All {length:.1f} m were judged"
    )
    limits = [f"{limit} broken wires in {name}" for name, limit in summary["rule"]["limits"].items()]
    area = summary["area_loss"]
    limits.append(f"{area['limit_percent']:g}% of area lost" if area else "but area loss was not measured")
    return (
        f"{judged}, against {listed(limits)}. The smallest flaw that the model was trained on is "
        f"{summary['smallest_trained_flaw']}; smaller ones can be missed."
    )


def _excluded(survey: Survey) -> list[dict[str, float]]:
    inside = survey.excluded.clip(0, survey.steps)
    if (inside[:, 0] == inside[:, 1]).any():
        notice("A zone of --exclude lies outside the pass: zones are in the metres of its position column.")
    return [_stretch(survey, start, stop) for start, stop in inside.tolist() if stop > start]


def summary_of(findings: Findings, matched: comparison.Matched | None, terms: Terms) -> dict[str, Any]:
    survey, rope, rule, gauge = findings.survey, terms.rope, terms.rule, findings.survey.instrument.gauge
    ends, loss = survey.ends_m, area_loss_of(survey, terms)
    unjudged = [_stretch(survey, start, stop) | {"reason": reason} for start, stop, reason in findings.unjudged]
    unjudged += _short_of(survey, terms, matched)
    totals = totals_of(findings.flaws, rope, rule.limits) if rope and rule else []
    uppers = totals_of(findings.flaws, rope, rule.limits, upper=True) if rope and rule else []
    gains = [findings.gain_of(gain) for gain in survey.gains]
    sizes = [(gauge.counts[label], terms.classes[label]) for label in gauge.labels] if gauge else []
    _, smallest = min((size for size in sizes if size[0]), default=(0, None))
    summary: dict[str, Any] = {
        "rule": rule and rule._asdict() | {"doubts": [doubt._asdict() for doubt in rule.doubts]},
        "totals": [total._asdict() | {"most": upper.worst} for total, upper in zip(totals, uppers, strict=True)],
        "smallest_trained_flaw": smallest,
        "gain": gauge and sorted(gains)[len(gains) // 2]._asdict(),
        "from_m": ends[0],
        "to_m": ends[1],
        "unjudged_m": length_of(unjudged),
        "unjudged": sorted(unjudged, key=lambda span: span["from_m"]),
        "excluded": _excluded(survey),
        "corrosion": [_stretch(survey, start, stop) for start, stop, _ in findings.corrosion],
        "area_loss": loss and _area_summary(survey, loss, terms.limit_lma),
        "confirmed": [{"position_m": at, "broken_wires": wires} for at, wires in terms.confirmed],
        "flaws": findings.flaws,
    }
    if matched:
        summary["baseline"] = comparison.compare(matched, ends)
    reached = list(_reached(totals, summary["area_loss"]))
    doubts = doubts_of(findings, summary, terms, bool(reached))
    if reached:
        status, verdict = REACHED, "criterion reached"
    elif doubts:
        status, verdict = UNDECIDED, "no verdict"
    else:
        status, verdict = NOT_REACHED, "not reached by the flaws found"
        doubts = [_scope(summary)]
    reasons = reached + doubts
    return {"verdict": verdict, "reason": " ".join(reasons), "reasons": reasons, "exit_status": status} | summary
