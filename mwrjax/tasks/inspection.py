"""Inspecting one pass, from its file or a live stream to the record's contents."""

import concurrent.futures
import contextvars
import dataclasses
import datetime
import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

import mwrjax
from mwrjax.data import tables
from mwrjax.data.account import collected_account
from mwrjax.data.along_rope import Stretch, along_rope
from mwrjax.data.options import ReadOptions
from mwrjax.data.passes import FLAW_COLUMNS, Pass, open_pass
from mwrjax.data.recordings import SAME_RATE, Piece, Stream
from mwrjax.data.units import unit_factor
from mwrjax.files import columns_of, read_json, write_csv, write_json, write_text
from mwrjax.messages import UserError, collected_notices, listed, loss, notice
from mwrjax.rope import comparison, verdict
from mwrjax.rope.calibration import stored_calibration
from mwrjax.rope.counting import Gauge
from mwrjax.rope.criteria import Rope, Rule, choose_rule, strands_and_wires
from mwrjax.rope.findings import Findings, Flaw, described
from mwrjax.rope.gain import given_gain
from mwrjax.rope.indications import WINDOW_WITHOUT_MODEL, Instrument
from mwrjax.rope.model import RopeModel
from mwrjax.rope.survey import Survey
from mwrjax.rope.terms import LIMIT_LMA, Terms
from mwrjax.rope.traces import traces_of
from mwrjax.rope.wires import wire_counts

OUTPUTS = ("flaws.csv", "to_label.csv", "changes.csv", "traces.json", "report.html", "summary.json")
_RECORD_FORMAT = 2
_WRITTEN_COLUMNS = ("position_m", "label", "broken_wires", "confidence", "peak_to_peak", "least_wires", "most_wires")
_BATCH = 256
_LEAST_WHOLE_RING = 6
_MOST_TO_LABEL = 20
_MAINS_HZ = (50, 60, 100, 120, 150, 180)
_SAMPLES_IN_A_PULSE = 4  # with fewer, its size is read too low
_NUMBER = r"\s*(-?\d+(?:\.\d+)?)\s*"


@dataclasses.dataclass(frozen=True)
class Request:
    """Each field is the flag of the same name."""

    input: Path
    workdir: Path | None = None
    diameter_mm: float | None = None
    speed_m_s: float | None = None
    metres_per_count: float | None = None
    length_m: float | None = None
    exclude: str = ""
    confirmed: Path | None = None
    rule: str = ""
    construction: str = ""
    wires: int | None = None
    wire_area: float | None = None
    lay_length_mm: float | None = None
    limit_6d: int | None = None
    limit_30d: int | None = None
    limit_lay: int | None = None
    lma_channel: str = ""
    limit_lma: float = LIMIT_LMA
    sound_m: float | None = None
    gain: float | None = None
    reference_m: float | None = None
    broken_wires: str = ""
    baseline: Path | None = None
    rope: str = ""
    site: str = ""
    instrument: str = ""
    date: str = ""
    inspector: str = ""

    @property
    def live(self) -> bool:
        return str(self.input) == "-"

    def criteria(self) -> tuple[Rope | None, Rule | None]:
        if not self.diameter_mm:
            if self.workdir:
                raise UserError("mwrjax inspect needs --diameter_mm with --workdir. The rope's diameter.")
            return None, None
        strands, wires = strands_and_wires(self.construction, self.wires)
        rope = Rope(self.diameter_mm, self.lay_length_mm, wires, strands, self.wire_area)
        own = {"6d": self.limit_6d, "30d": self.limit_30d, "lay": self.limit_lay}
        return rope, choose_rule(self.rule, {length: limit for length, limit in own.items() if limit}, rope)

    def zones(self) -> list[tuple[float, float]]:
        zones = [re.fullmatch(rf"{_NUMBER}(?:\.\.|-|:){_NUMBER}", zone) for zone in self.exclude.split(",") if zone]
        if not all(zones):
            raise UserError(f"--exclude={self.exclude} is not a list of zones: write it as in 0..2.5,410..418.")
        return [(float(zone[1]), float(zone[2])) for zone in zones if zone]


class Inspection(NamedTuple):
    summary: dict[str, Any]
    traces: dict[str, Any]
    earlier_traces: dict[str, Any] | None
    findings: Findings


def _read_baseline(request: Request) -> dict[str, Any] | None:
    if not (folder := request.baseline):
        return None
    if not (folder / "summary.json").is_file() or "flaws" not in (summary := read_json(folder / "summary.json")):
        raise UserError(f"{folder} holds no earlier inspection: pass the --output folder of one as --baseline.")
    comparison.require_same_rope(summary, request.rope, request.diameter_mm)
    return summary


def _read_confirmed(path: Path | None, options: ReadOptions) -> list[tuple[float, int]]:
    if path is None:
        return []
    spellings = {key: FLAW_COLUMNS[key] for key in ("position_m", "broken_wires")}
    if (
        records := tables.read_records(path, options, spellings | {"basis": ()}, lambda keys: set(spellings) <= keys)
    ) is None:
        raise UserError(f"{path} needs the columns position_m and broken_wires.")
    if any(record.get("basis") in ("measured", "guess") for record in records):
        raise UserError(
            f"{path} holds the model's own counts: keep the rows that you counted, and drop the column basis."
        )
    positions, wires = (tables.record_numbers(records, key, path, options) for key in spellings)
    if np.isnan(positions).any() or not ((wires >= 0) & (wires % 1 == 0)).all():
        raise UserError(f"{path}: each row needs a position in metres and a whole number of broken wires.")
    return list(zip(positions.tolist(), wires.astype(int).tolist(), strict=True))


def _gauge(model: RopeModel, request: Request) -> Gauge:
    counts = wire_counts(model.classes, model.broken_wires, request.broken_wires)
    if all(count == 0 for count in counts):
        raise UserError("Every class of this run counts as healthy: mend --broken_wires.")
    window = model.window // 2 * 2
    gauge = Gauge(stored_calibration(model.calibration, window), counts, window)
    if not gauge.labels:
        raise UserError(
            f"No flaw class of {request.workdir} shows as a short pulse in its training windows, so there is nothing "
            "to search for: check the marks, and use windows of at least six times a flaw's length."
        )
    return gauge


def _model_step_m(model: RopeModel, stream: Stream, request: Request) -> float | None:
    """The metres between the samples that the model was trained on. None takes the input to match."""
    by_column = stream.has_position and bool(stream.metres_per_count or request.metres_per_count)
    if stream.metres_per_count and request.metres_per_count not in (None, stream.metres_per_count):
        notice("--metres_per_count overrules the unit that the position column names.")
    if by_column and request.speed_m_s:
        notice("Positions come from the recording's own position column, not from --speed_m_s.")
    elif request.speed_m_s and model.speed_m_s and abs(request.speed_m_s / model.speed_m_s - 1) > SAME_RATE:
        notice(
            f"The pass is resampled to the training speed of {model.speed_m_s:g} m/s. "
            "That suits a Hall sensor; a coil's amplitude also changes with speed."
        )
    if model.step_m:
        return model.step_m
    rate_hz, speed_m_s = model.rate_hz or stream.rate_hz, model.speed_m_s or request.speed_m_s
    if not (model.rate_hz and model.speed_m_s and (stream.rate_hz or by_column)):
        notice("A sample rate or rope speed is unknown, so the input is taken to match the training data in it.")
    return speed_m_s / rate_hz if rate_hz and speed_m_s else None


def _converted(opened: Pass, unit: str) -> Stream:
    """With the flaw channels in the model's unit."""
    stream = opened.stream
    if (factor := unit_factor(stream.unit, unit)) in (None, 1):
        return stream
    notice(f"{stream.source} is converted from {stream.unit} to the model's {unit}.")

    def scaled(piece: Piece) -> Piece:
        factors = np.where(np.arange(piece.samples.shape[1]) < opened.sensors, factor, 1)
        return piece._replace(samples=piece.samples * factors)

    return dataclasses.replace(stream, unit=unit, pieces=map(scaled, stream.pieces))


def _until_stopped(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """A live pass cannot be read again, so what came before a fault is kept."""
    try:
        yield from pieces
    except UserError as error:
        loss(f"The pass ends early. {error}")
    except KeyboardInterrupt:
        loss("The pass was stopped before its input ended.")


def _prefetched(stretches: Iterator[Stretch]) -> Iterator[Stretch]:
    """The next block is read and placed on the second core while this one is searched."""
    context = contextvars.copy_context()  # it holds the account

    def read() -> Stretch | None:
        return context.run(lambda: next(stretches, None))

    with concurrent.futures.ThreadPoolExecutor(1) as reader:
        coming = reader.submit(read)
        while (stretch := coming.result()) is not None:
            coming = reader.submit(read)
            yield stretch


def _survey(
    opened: Pass, model: RopeModel | None, request: Request, on_flaw: Callable[[Flaw], None], zones: list
) -> Survey:
    stream, gauge = opened.stream, model and _gauge(model, request)
    if model and gauge:
        stream = dataclasses.replace(_converted(opened, model.unit), rate_hz=stream.rate_hz or model.rate_hz)
    if request.live:
        stream = dataclasses.replace(stream, pieces=_until_stopped(stream.pieces))
    step_m = _model_step_m(model, stream, request) if model else None
    fastest = {"fastest": max(gauge.shapes.widths[gauge.marked].min() / _SAMPLES_IN_A_PULSE, 1.5)} if gauge else {}
    stretches: Iterator[Stretch] = along_rope(stream, step_m, request.speed_m_s, request.metres_per_count, **fastest)
    if (first := next(stretches, None)) is None:
        raise UserError(f"{stream.source} holds no samples: export it again.")
    instrument = Instrument(WINDOW_WITHOUT_MODEL, abs(first.step_m))
    if model and gauge:
        speeds = {speed for speed in (model.speed_m_s, request.speed_m_s) if speed}
        instrument = Instrument(
            gauge.window,
            abs(first.step_m),
            gauge,
            model.classify if gauge.window == model.window else None,
            model.channel_count,
            (request.diameter_mm or 0) / 1000,
            tuple(hz / speed for hz in _MAINS_HZ for speed in speeds),
            given_gain(request.gain) if request.gain else None,
        )
    survey = Survey(instrument, first.origin_m, first.step_m, opened.sensors, zones, 1 if request.live else _BATCH)

    def announce(indications: Iterator) -> None:
        for indication in indications:
            if request.live:
                on_flaw(described(indication, survey, model.classes if model else ()))

    try:
        with tqdm(unit="m", unit_scale=True, delay=5, mininterval=1, disable=request.live) as bar:
            for stretch in itertools.chain([first], stretches if request.live else _prefetched(stretches)):
                announce(survey.add(stretch))
                bar.update(len(stretch.samples) * abs(stretch.step_m))
    except (KeyboardInterrupt, UserError) as error:
        if not request.live:
            raise
        loss(f"The pass was stopped before its input ended. {error}".strip())
    announce(survey.finish())
    return survey


def _channel_doubts(opened: Pass, model: RopeModel | None) -> Iterator[str]:
    if opened.unread:
        yield f"The column {listed(opened.unread)} may show damage, and was not read: pass --lma_channel or --channel."
    if model and opened.sensors != model.channel_count:
        names = opened.stream.channels[: opened.sensors]
        part_of_ring = model.channel_count > 1 and (opened.sensors > 1 or set(names) & set(model.channels))
        if part_of_ring or 1 < opened.sensors < _LEAST_WHOLE_RING:
            yield f"Of the sensors ({opened.sensors}, in training {model.channel_count}), some may be missing."


def _settings(request: Request, rope: Rope | None, opened: Pass, model: RopeModel | None) -> dict[str, Any]:
    stream = opened.stream
    settings = {name: getattr(request, name) for name in ("rope", "site", "instrument", "date", "inspector")}
    settings |= dataclasses.asdict(rope) if rope else {"diameter_mm": None}
    converted = model and (not stream.unit or unit_factor(stream.unit, model.unit))
    settings |= {"input": stream.source, "channels": stream.channels, "rate_hz": stream.rate_hz}
    settings |= {"unit": model.unit if model and converted else stream.unit, "speed_m_s": request.speed_m_s}
    if model:
        counts = wire_counts(model.classes, model.broken_wires, request.broken_wires)
        settings |= {"run": str(request.workdir), "model": model.name, "weights_sha256": model.weights_sha256}
        settings["classes"] = dict(zip(model.classes, counts, strict=True))
    analysed = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    return settings | {"mwrjax": mwrjax.__version__, "analysed": analysed}


def inspect_pass(
    request: Request, options: ReadOptions, open_model: Callable[[Path], RopeModel], on_flaw: Callable[[Flaw], None]
) -> Inspection:
    """`open_model` opens the request's run, once all else has been checked. `on_flaw` hears a live pass's flaws."""
    (rope, rule), zones = request.criteria(), request.zones()
    if request.gain and request.reference_m is not None:
        raise UserError("--gain and --reference_m both set the gain: pass one or the other.")
    baseline, confirmed = _read_baseline(request), _read_confirmed(request.confirmed, options)
    model = open_model(request.workdir) if request.workdir else None
    with collected_notices() as notices, collected_account() as account:
        if model and model.simulated:
            notice("The model was trained on simulated data: its findings say nothing about a real rope.")
        opened = open_pass(request.input, options, model.channels if model else (), request.lma_channel)
        with threadpool_limits(1):  # the matrices are small, and a waiting thread takes the reader's core
            survey = _survey(opened, model, request, on_flaw, zones)
    terms = Terms(
        rope,
        rule,
        model.classes if model else (),
        limit_lma=request.limit_lma,
        lma_unit=opened.lma_unit,
        sound_m=request.sound_m,
        length_m=request.length_m,
        reference_m=request.reference_m,
        confirmed=confirmed,
        baseline=baseline,
        input_doubts=[*account["losses"], *_channel_doubts(opened, model)],
    )
    findings, matched = verdict.findings_of(survey, terms)
    if matched and comparison.is_another_rope(matched, survey.ends_m):
        refusal = f"The flaws in {request.baseline} do not match this pass's, so it seems to be of another rope"
        if not request.live:
            raise UserError(f"{refusal}: choose another --baseline.")
        terms = dataclasses.replace(
            terms, baseline=None, input_doubts=[*terms.input_doubts, f"{refusal}, and was not used."]
        )
        findings, matched = verdict.findings_of(survey, terms)
    summary: dict[str, Any] = {"record_format": _RECORD_FORMAT} | verdict.summary_of(findings, matched, terms)
    notices = [text for text in notices if text not in account["losses"]]
    summary |= {"settings": _settings(request, rope, opened, model), "account": account, "notices": notices}
    earlier = None
    if matched and request.baseline:
        summary["baseline"]["folder"] = str(request.baseline)
        earlier = read_json(stored) if (stored := request.baseline / "traces.json").is_file() else None
    traces = traces_of(survey, verdict.area_loss_of(survey, terms), opened.stream.channels)
    return Inspection(summary, traces, earlier, findings)


def write_tables(folder: Path, inspection: Inspection) -> None:
    """All of a record but its page."""
    summary = inspection.summary
    ring = ("angle_deg",) * (inspection.findings.survey.sensors > 2)
    write_csv(folder / "flaws.csv", columns_of(summary["flaws"], (*_WRITTEN_COLUMNS, "basis", *ring)))
    unsure = [flaw for flaw in summary["flaws"] if flaw["basis"] != "confirmed"]
    unsure.sort(key=lambda flaw: (flaw["basis"] != "guess", flaw["confidence"] or 0, -flaw["peak_to_peak"]))
    file = Path(summary["settings"]["input"]).name
    rows = [flaw | {"label": None, "file": file, "suggestion": flaw["label"]} for flaw in unsure[:_MOST_TO_LABEL]]
    write_csv(folder / "to_label.csv", columns_of(rows, ("position_m", "label", "file", "suggestion", "confidence")))
    if "baseline" in summary:
        changes = summary["baseline"]["changes"]
        write_csv(folder / "changes.csv", columns_of(changes, ("position_m", "change", "label", "earlier_label")))
    write_text(folder / "traces.json", json.dumps(inspection.traces, separators=(",", ":")))
    write_json(folder / "summary.json", summary)
