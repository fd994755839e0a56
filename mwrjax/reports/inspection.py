"""The inspection record. It draws without matplotlib, which would take longer to import than the rope to search."""

from pathlib import Path
from typing import Any

import numpy as np

from mwrjax.reports import page
from mwrjax.reports.page import Block
from mwrjax.tasks.inspect.run import Inspection
from mwrjax.tasks.inspect.survey import Survey
from mwrjax.tasks.inspect.verdict import REACHED, UNDECIDED

_LEVELS = 999
_SCOPE = (
    "This record lists what one signal and one model show. It does not measure loss of metallic area, wear or "
    "corrosion, and it does not replace the judgement of a competent inspector."
)


def _extremes(values: np.ndarray) -> tuple[float, float]:
    known = values[~np.isnan(values)]
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    return low, high if high > low else low + 1


def _trace(survey: Survey, summary: dict[str, Any]) -> Block:
    bins = survey.envelope.bins
    floor, ceiling = _extremes(bins)
    low, high = np.nan_to_num((bins - floor) / (ceiling - floor) * _LEVELS, nan=-1).round().astype(int).T.tolist()
    data = {
        "origin": survey.origin_m,
        "step": float(survey.step_m * survey.envelope.width),
        "low": low,
        "high": high,
        "levels": _LEVELS,
    }
    data |= {"floor": floor, "ceiling": ceiling, "unit": summary["settings"]["unit"]}
    data["flaws"] = [(flaw["position_m"], flaw["label"]) for flaw in summary["flaws"]]
    data["unjudged"] = [(span["from_m"], span["to_m"]) for span in summary["unjudged"]]
    return Block(
        "trace",
        {
            "data": data,
            "caption": "The signal against position. Red marks are flaws; yellow stretches were not judged.",
        },
    )


def _close_ups(survey: Survey, unit: str) -> Block:
    flaws, classes = [], survey.search.trained.signature.classes
    for flaw in sorted(
        (flaw for flaw in survey.flaws if flaw.place in survey.close_ups), key=lambda flaw: survey.metres(flaw.place)
    ):
        trace = survey.close_ups[flaw.place][:: 1 if survey.step_m > 0 else -1]
        low, high = _extremes(trace)
        points = np.stack([np.linspace(0, 200, len(trace)), 77 - 74 * (trace - low) / (high - low)], axis=1)[
            ~np.isnan(trace)
        ]
        title = f"{survey.metres(flaw.place):.3f} m: {classes[flaw.label]}"
        text = " ".join(f"{x:.1f},{y:.0f}" for x, y in points[:: -(-len(trace) // 512)].tolist())
        flaws.append({"points": text, "title": title, "range": f"{high - low:.3g} {unit} peak to peak"})
    span_mm = 500 * survey.search.trained.signature.window * abs(survey.step_m)
    caption = f"Each close-up spans {span_mm:.0f} mm, on a scale of its own."
    return Block(
        "close_ups",
        {
            "flaws": flaws,
            "caption": caption + f" The first {len(flaws)} flaws are shown." * (len(flaws) < len(survey.flaws)),
        },
    )


def _metres(position: float | None) -> str | None:
    return None if position is None else f"{position:.3f}"


def _changes(baseline: dict[str, Any]) -> list[Block]:
    direction = "the other" if baseline["scale"] < 0 else "the same"
    how = (
        "Aligned by their flaws"
        if baseline["by_flaws"]
        else "Too few flaws match to align the passes, so they are taken to cover the same rope end to end"
    )
    text = (
        f"Compared with {baseline['folder']}, run in {direction} direction. {how}: {baseline['matched']} flaws match."
    )
    rows = [
        [_metres(change["position_m"]), change["change"], change.get("label"), change["earlier_label"]]
        for change in baseline["changes"]
    ]
    listing = (
        page.table(["position, m", "change", "now", "earlier"], rows)
        if rows
        else page.paragraph("No flaw is new or has changed.")
    )
    return [page.heading("Change since the earlier inspection"), page.paragraph(text), listing]


def write_inspection_report(folder: Path, inspection: Inspection) -> None:
    summary, survey = inspection
    settings, rule = summary["settings"], summary["rule"]
    totals = [
        [
            total["reference"],
            f"{1000 * total['length_m']:.0f}",
            total["worst"],
            total["limit"],
            _metres(total["from_m"]),
            _metres(total["to_m"]),
            len(total["reached_at"]) if total["limit"] else None,
        ]
        for total in summary["totals"]
    ]
    blocks = [
        page.paragraph(
            f"{len(summary['flaws'])} flaw(s) between {summary['from_m']:.3f} and {summary['to_m']:.3f} m. {_SCOPE}"
        ),
        _trace(survey, summary),
        page.heading("Totals against the limits"),
        page.paragraph(f"Rule {rule['name']}: {rule['source']}."),
        page.table(
            ["reference", "length, mm", "most broken wires", "limit", "from, m", "to, m", "places at the limit"], totals
        ),
    ]
    if summary["unjudged"]:
        rows = [[span["reason"], _metres(span["from_m"]), _metres(span["to_m"])] for span in summary["unjudged"]]
        blocks += [
            page.heading(f"Not judged: {summary['unjudged_m']:.3f} m"),
            page.table(["reason", "from, m", "to, m"], rows),
        ]
    if "baseline" in summary:
        blocks += _changes(summary["baseline"])
    if summary["flaws"]:
        rows = [
            [_metres(flaw["position_m"]), flaw["label"], flaw["broken_wires"], f"{flaw['confidence']:.2f}"]
            for flaw in summary["flaws"]
        ]
        blocks += [page.heading("Flaws"), page.table(["position, m", "class", "broken wires", "confidence"], rows)]
        blocks += [page.heading("Close-ups"), _close_ups(survey, settings["unit"])]
    classes = ", ".join(f"{name} = {page.cell_text(count)}" for name, count in settings["classes"].items())
    blocks += [
        page.heading("Model and settings"),
        page.facts(settings | {"classes": classes, "smallest_trained_flaw": summary["smallest_trained_flaw"]}),
    ]
    tone = {REACHED: "alarm", UNDECIDED: "doubt"}.get(summary["exit_status"], "plain")
    title = f"Rope inspection record: {settings['input']}"
    page.write_page(
        folder / "report.html",
        title,
        summary["verdict"].capitalize(),
        summary["reason"],
        blocks,
        summary["notices"],
        tone,
    )
