"""Inspecting one pass with a trained classifier, into an output folder."""

import dataclasses
import datetime
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

import mwrjax
from mwrjax.data.along_rope import Stretch, along_rope
from mwrjax.data.options import ReadOptions
from mwrjax.data.recordings import SAME_RATE, Stream, open_recording
from mwrjax.files import columns_of, read_json, refuse_overwriting, write_csv, write_json
from mwrjax.messages import UserError, collected_notices, notice
from mwrjax.rope.wires import wire_counts
from mwrjax.tasks.classify.trained import Signature, load_classifier
from mwrjax.tasks.inspect.comparison import compare
from mwrjax.tasks.inspect.criteria import Rope, Rule
from mwrjax.tasks.inspect.search import Finding, Search
from mwrjax.tasks.inspect.survey import Survey
from mwrjax.tasks.inspect.verdict import summary_of

OUTPUTS = ("flaws.csv", "to_label.csv", "changes.csv", "summary.json", "report.html")


@dataclasses.dataclass(frozen=True)
class Request:
    rope: Rope
    rule: Rule
    speed_m_s: float | None = None
    metres_per_count: float | None = None
    broken_wires: str = ""
    baseline: Path | None = None


class Inspection(NamedTuple):
    summary: dict[str, Any]
    survey: Survey


def _stretches(stream: Stream, facts: Signature, request: Request) -> Iterator[Stretch]:
    """Resampled to the samples per metre that the model was trained on."""
    by_column = stream.has_position and bool(stream.metres_per_count or request.metres_per_count)
    rate_hz, speed_m_s = facts.rate_hz or stream.rate_hz, facts.speed_m_s or request.speed_m_s
    if not (request.speed_m_s or stream.has_position):
        raise UserError(f"{stream.source} has no distance or encoder column: pass --speed_m_s.")
    if not (rate_hz and speed_m_s):
        raise UserError(
            "Neither the run nor the input gives the "
            f"{'rope speed: pass --speed_m_s' if rate_hz else 'sample rate: pass --rate_hz'}."
        )
    if not (facts.rate_hz and facts.speed_m_s and (stream.rate_hz or by_column)):
        notice("A sample rate or rope speed is unknown, so the input is taken to match the training data in it.")
    if by_column and request.speed_m_s:
        notice("Positions come from the recording's own position column, not from --speed_m_s.")
    elif request.speed_m_s and abs(request.speed_m_s / speed_m_s - 1) > SAME_RATE:
        notice(
            f"The pass is resampled to the training speed of {speed_m_s:g} m/s. "
            "That suits a Hall sensor; a coil's amplitude also changes with speed."
        )
    stream = dataclasses.replace(stream, rate_hz=stream.rate_hz or rate_hz)
    return along_rope(stream, speed_m_s / rate_hz, None if by_column else request.speed_m_s, request.metres_per_count)


def _read_baseline(folder: Path) -> dict[str, Any]:
    if not (folder / "summary.json").is_file() or "flaws" not in (summary := read_json(folder / "summary.json")):
        raise UserError(f"{folder} holds no earlier inspection: pass the --output folder of one as --baseline.")
    return summary


def inspect_pass(
    folder: Path,
    source: Path,
    output: Path,
    options: ReadOptions,
    request: Request,
    on_flaw: Callable[[dict[str, Any]], None],
) -> Inspection:
    refuse_overwriting(
        [output / name for name in OUTPUTS],
        [source, request.baseline and request.baseline / "summary.json", folder / "report.html"],
    )
    baseline = _read_baseline(request.baseline) if request.baseline else None
    trained = load_classifier(folder)
    trained.require_finetuned()
    facts = trained.signature
    counts = wire_counts(facts.classes, trained.config.data.broken_wires, request.broken_wires)
    if all(count == 0 for count in counts):
        raise UserError("Every class of this run counts as healthy: mend --broken_wires.")
    survey = Survey(Search(trained, np.array([count == 0 for count in counts])))

    def described(finding: Finding) -> dict[str, Any]:
        label = {"label": facts.classes[finding.label], "broken_wires": counts[finding.label]}
        return {"position_m": survey.metres(finding.place), **label, "confidence": round(finding.confidence, 4)}

    def shown(stretches: Iterator[Stretch]) -> Iterator[Stretch]:
        with tqdm(unit="m", unit_scale=True, delay=5, mininterval=1, disable=str(source) == "-") as bar:
            for stretch in stretches:
                yield stretch
                bar.update(len(stretch.samples) * abs(stretch.step_m))

    with collected_notices() as notices:
        if facts.simulated:
            notice("The model was trained on simulated data: its findings say nothing about a real rope.")
        stream = open_recording(source, options, facts.channels, facts.channel_count)
        for finding in survey.run(shown(_stretches(stream, facts, request))):
            on_flaw(described(finding))
        summary = summary_of(survey, list(map(described, survey.flaws)), counts, request.rope, request.rule)
    summary["settings"] = dataclasses.asdict(request.rope) | {
        "input": stream.source,
        "unit": stream.unit or facts.unit,
        "rate_hz": stream.rate_hz,
        "speed_m_s": request.speed_m_s,
        "run": str(folder),
        "model": trained.config.model.name,
        "weights_sha256": hashlib.sha256((folder / "model.npz").read_bytes()).hexdigest(),
        "classes": dict(zip(facts.classes, counts, strict=True)),
        "mwrjax": mwrjax.__version__,
        "analysed": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
    }
    summary["notices"] = notices
    if baseline:
        summary["baseline"] = compare(baseline, summary) | {"folder": str(request.baseline)}
        write_csv(
            output / "changes.csv",
            columns_of(summary["baseline"]["changes"], ("position_m", "change", "label", "earlier_label")),
        )
    else:
        (output / "changes.csv").unlink(missing_ok=True)
    write_csv(output / "flaws.csv", columns_of(summary["flaws"], ("position_m", "label", "broken_wires", "confidence")))
    doubts = [
        described(doubt) | {"file": source.name, "label": None, "suggestion": facts.classes[doubt.label]}
        for doubt in survey.doubts
    ]
    write_csv(output / "to_label.csv", columns_of(doubts, ("position_m", "label", "file", "suggestion", "confidence")))
    write_json(output / "summary.json", summary)
    return Inspection(summary, survey)
