"""The inspection record. It draws without matplotlib, which would take longer to import than the rope to search."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mwrjax.data.account import account_lines
from mwrjax.reports import page
from mwrjax.reports.page import Block
from mwrjax.rope.verdict import REACHED, UNDECIDED
from mwrjax.tasks.inspection import Inspection

Record = Mapping[str, Any]

_MOST_CLOSE_UPS = 300
_SCOPE = (
    "This record lists what one pass and one model show. It does not say that the rope is safe, and it does not "
    "replace the judgement of a competent inspector."
)


def wires_text(flaw: Record) -> str:
    wires, least, most = flaw["broken_wires"], flaw["least_wires"], flaw["most_wires"]
    if wires is None:
        return "not counted"
    spread = " or more" if most is None else f", {least} to {most}" if least != most else ""
    return f"{wires} wire{'s' * (wires != 1)}{spread}"


def _metres(position: float | None) -> str | None:
    return None if position is None else f"{position:.3f}"


def _heading_facts(summary: Record) -> Block:
    settings, gain = summary["settings"], summary["gain"]
    diameter, strands, wires = (settings.get(key) for key in ("diameter_mm", "strands", "wires"))
    construction = [diameter and f"{diameter:g} mm", strands and f"{strands}x{wires // strands}"]
    construction.append(settings.get("lay_length_mm") and f"lay length {settings['lay_length_mm']:g} mm")
    facts = {name.capitalize(): settings[name] for name in ("rope", "site", "instrument", "date", "inspector")}
    facts |= {"Construction": ", ".join(filter(None, construction))}
    facts |= {"Covered": f"{summary['from_m']:.3f} to {summary['to_m']:.3f} m"}
    facts["Calibration"] = gain and f"gain x{gain['best']:.2f} ({gain['source']})"
    return Block("fields", {"pairs": [(name, value or "") for name, value in facts.items()]})


def _chart(inspection: Inspection) -> Block:
    summary, baseline = inspection.summary, inspection.summary.get("baseline")
    earlier = inspection.earlier_traces and inspection.earlier_traces["signal"]
    if earlier and baseline:
        earlier |= {
            "origin": baseline["scale"] * earlier["origin"] + baseline["offset_m"],
            "step": baseline["scale"] * earlier["step"],
        }
    counted = any(flaw["broken_wires"] for flaw in summary["flaws"]) or summary["gain"]
    total = min(summary["totals"], key=lambda total: total["limit"] is None, default=None) if counted else None
    data = inspection.traces | {
        "unit": summary["settings"]["unit"],
        "earlier": earlier,
        "flaws": [
            {"at": flaw["position_m"], "guess": flaw["basis"] == "guess", "label": flaw["label"]}
            | {"wires": flaw["broken_wires"] or 0, "most": flaw["most_wires"] or flaw["broken_wires"] or 0}
            for flaw in summary["flaws"]
        ],
        "total": total and {key: total[key] for key in ("reference", "length_m", "limit")},
        "area_limit": summary["area_loss"] and summary["area_loss"]["limit_percent"],
        "zones": {
            kind: [(span["from_m"], span["to_m"]) for span in summary[kind]]
            for kind in ("corrosion", "excluded", "unjudged")
        },
    }
    parts = {
        "Marks are flaws, and grow with their count; a hollow one is a guess.": summary["flaws"],
        "Pale bars are the upper bound of the count.": total and summary["flaws"],
        "The grey trace is the baseline, moved to this pass's level.": earlier,
        "Yellow was not judged.": summary["unjudged"],
        "Brown may be corrosion.": summary["corrosion"],
        "Grey zones were excluded.": summary["excluded"],
    }
    return Block("trace", {"data": data, "caption": " ".join(text for text, shown in parts.items() if shown)})


def _limits(summary: Record) -> list[Block]:
    rows = [
        [
            f"broken wires in {total['reference']} ({1000 * total['length_m']:.0f} mm)",
            total["worst"],
            total["most"],
            total["limit"],
            _metres(total["from_m"]),
        ]
        for total in summary["totals"] * bool(summary["gain"] or summary["confirmed"])
    ]
    places = [
        [f"broken wires in {total['reference']}", *map(_metres, stretch)]
        for total in summary["totals"]
        for stretch in total["reached_at"]
    ]
    blocks = [page.heading("Against the limits")]
    if rows:
        blocks.append(page.paragraph(f"Rule {summary['rule']['name']}: {summary['rule']['source']}."))
    if area := summary["area_loss"]:
        rows.append(
            ["area loss, %", f"{area['worst_percent']:.1f}", None, area["limit_percent"], _metres(area["at_m"])]
        )
        places += [["area loss", *map(_metres, stretch)] for stretch in area["reached_at"]]
    else:
        blocks.append(page.paragraph("Loss of metallic area was not measured."))
    if rows:
        blocks.append(page.table(["criterion", "worst", "upper bound", "limit", "at, m"], rows))
    if places:
        places.sort(key=lambda row: float(row[1] or 0))
        blocks += [
            page.heading("Every place that reaches a limit"),
            page.table(["criterion", "from, m", "to, m"], places),
        ]
    return blocks


def _stretches(summary: Record) -> list[Block]:
    spans = [
        *((f"not judged: {span['reason']}", span) for span in summary["unjudged"]),
        *(("possible corrosion", span) for span in summary["corrosion"]),
        *(("excluded by the inspector", span) for span in summary["excluded"]),
    ]
    rows = [[what, _metres(span["from_m"]), _metres(span["to_m"])] for what, span in spans]
    return [page.heading("Stretches to examine by other means"), page.table(["why", "from, m", "to, m"], rows)] * bool(
        rows
    )


def _changes(baseline: Record) -> list[Block]:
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


def _flaw_table(flaws: Sequence[Record], unit: str) -> Block:
    ring = any(flaw["angle_deg"] is not None for flaw in flaws)
    header = ["position, m", "label", "broken wires", f"peak to peak, {unit}".rstrip(", "), "confidence", "basis"]
    rows = [
        [
            _metres(flaw["position_m"]),
            flaw["label"],
            wires_text(flaw),
            flaw["peak_to_peak"],
            flaw["confidence"] and f"{flaw['confidence']:.2f}",
            flaw["basis"] + (f"; measured: {wires_text(flaw['measured'])}" if "measured" in flaw else ""),
            *[flaw["angle_deg"]] * ring,
        ]
        for flaw in flaws
    ]
    return page.table(header + ["angle, °"] * ring, rows)


def _close_ups(inspection: Inspection) -> list[Block]:
    survey, unit = inspection.findings.survey, inspection.summary["settings"]["unit"]
    recorded = [(flaw, each.close_up) for flaw, each in inspection.findings.listed if each]
    shown = sorted(recorded, key=lambda entry: -entry[0]["peak_to_peak"])[:_MOST_CLOSE_UPS]
    if not shown:
        return []
    low, high = (float(end([close_up for _, close_up in shown])) for end in (np.nanmin, np.nanmax))
    pictures = []
    for flaw, close_up in sorted(shown, key=lambda entry: entry[0]["position_m"]):
        trace = close_up[:: 1 if survey.step_m > 0 else -1]
        points = np.stack([np.linspace(0, 200, len(trace)), 97 - 94 * (trace - low) / (high - low or 1)], axis=1)
        pictures.append(
            {
                "points": " ".join(f"{x:.1f},{y:.1f}" for x, y in points[~np.isnan(trace)].tolist()),
                "title": f"{flaw['position_m']:.3f} m: {wires_text(flaw)}",
                "range": f"{flaw['peak_to_peak']:.4g} {unit} peak to peak",
            }
        )
    caption = (
        f"Every close-up spans {500 * survey.window * abs(survey.step_m):.0f} mm and {high - low:.4g} {unit}".strip()
    )
    caption += f". The largest {len(shown)} flaws are shown." if len(shown) < len(recorded) else "."
    return [page.heading("Close-ups"), Block("close_ups", {"flaws": pictures, "caption": caption})]


def write_inspection_report(path: Path, inspection: Inspection) -> None:
    summary, settings = inspection.summary, inspection.summary["settings"]
    blocks = [_heading_facts(summary), _chart(inspection), *_limits(summary), *_stretches(summary)]
    if "baseline" in summary:
        blocks += _changes(summary["baseline"])
    if summary["flaws"]:
        blocks += [page.heading("Flaws"), _flaw_table(summary["flaws"], settings["unit"])]
    blocks += _close_ups(inspection)
    classes = ", ".join(f"{name} = {page.cell_text(count)}" for name, count in settings.get("classes", {}).items())
    technical = dict(list(settings.items())[list(settings).index("input") :])
    technical |= {"channels": ", ".join(settings["channels"]), "classes": classes}
    blocks += [
        page.heading("Input and model"),
        page.facts({key: value for key, value in technical.items() if value}),
        page.bullets(account_lines(summary["account"])),
        page.heading("Signature"),
        page.paragraph(_SCOPE),
        Block(
            "fields", {"pairs": [("Decision", ""), ("Name", settings["inspector"]), ("Date", ""), ("Signature", "")]}
        ),
    ]
    tone = {REACHED: "alarm", UNDECIDED: "doubt"}.get(summary["exit_status"], "plain")
    title = f"Rope inspection record: {settings['rope'] or settings['input']}"
    page.write_page(path, title, summary["verdict"].capitalize(), summary["reason"], blocks, summary["notices"], tone)
