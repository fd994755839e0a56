"""From the flaws that a survey found to the totals, the verdict and its reason."""

from collections.abc import Sequence
from typing import Any

from mwrjax.messages import listed, notice
from mwrjax.tasks.inspect.criteria import Rope, Rule, Total, sliding_totals
from mwrjax.tasks.inspect.survey import Survey

NOT_REACHED, REACHED, UNDECIDED = 0, 3, 4  # the command's exit statuses


def _verdict(
    totals: Sequence[Total], unknown: Sequence[str], unjudged_m: float, unjudged: bool, smallest: str
) -> tuple[int, str, str]:
    """The exit status, the outcome, and its reason."""
    if reached := [total for total in totals if total.reached_at]:
        worst = max(reached, key=lambda total: total.worst / (total.limit or 1))
        where = (
            f"at {worst.from_m:.3f} m"
            if worst.from_m == worst.to_m
            else f"from {worst.from_m:.3f} to {worst.to_m:.3f} m"
        )
        reason = f"{worst.worst} broken wires in {worst.reference} {where}, against a limit of {worst.limit}."
        return REACHED, "criterion reached", f"{reason} That limit is reached in {len(worst.reached_at)} place(s)."
    if unknown:
        return (
            UNDECIDED,
            "no verdict",
            f"The broken-wire count of {listed(unknown)} is unknown: give it with --broken_wires=CLASS=COUNT,...",
        )
    reason = f"The smallest flaw that the model was trained on is {smallest}; smaller ones can be missed."
    if unjudged:
        return (
            UNDECIDED,
            "not reached by the flaws found, but part of the rope could not be judged",
            f"{unjudged_m:.3f} m were not judged. {reason}",
        )
    return NOT_REACHED, "not reached by the flaws found", reason


def summary_of(
    survey: Survey, flaws: list[dict[str, Any]], counts: Sequence[int | None], rope: Rope, rule: Rule
) -> dict[str, Any]:
    classes = survey.search.trained.signature.classes
    counted = [flaw for flaw in flaws if flaw["broken_wires"]]
    totals = sliding_totals(
        [flaw["position_m"] for flaw in counted], [flaw["broken_wires"] for flaw in counted], rope, rule
    )
    spans, covered, reached = sorted(survey.unjudged), 0, 0
    for span in spans:
        covered, reached = covered + max(span.stop - max(span.start, reached), 0), max(reached, span.stop)
    unjudged_m = round(float(covered * abs(survey.step_m)), 4)
    fewest, smallest = min(
        ((count, name) for count, name in zip(counts, classes, strict=True) if count), default=(0, "")
    )
    if fewest > min(rule.limits.values()):
        notice(
            f"The rule's lowest limit is {min(rule.limits.values())} wires, "
            f"but the model knows no flaw of fewer than {fewest}: it cannot show that this limit is not reached."
        )
    unknown = [name for name, count in zip(classes, counts, strict=True) if count is None]
    status, verdict, reason = _verdict(totals, unknown, unjudged_m, bool(spans), f"{smallest} ({fewest} broken wires)")
    return {
        "verdict": verdict,
        "reason": reason,
        "exit_status": status,
        "rule": rule._asdict(),
        "totals": [total._asdict() for total in totals],
        "smallest_trained_flaw": smallest or None,
        "from_m": survey.metres(0),
        "to_m": survey.metres(survey.steps),
        "unjudged_m": unjudged_m,
        "unjudged": [
            {"from_m": survey.metres(span.start), "to_m": survey.metres(span.stop), "reason": span.reason}
            for span in spans
        ],
        "flaws": sorted(flaws, key=lambda flaw: flaw["position_m"]),
    }
