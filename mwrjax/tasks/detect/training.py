"""Training a detector into a run folder."""

import dataclasses
import time
from typing import Any

import numpy as np
from jaxtyping import Float

from mwrjax.config import Settings
from mwrjax.data import feeds, telemetry
from mwrjax.data.simulate.shearer import simulate_shearer
from mwrjax.data.telemetry import Feed, Rows, array_feed
from mwrjax.messages import UserError, collected_notices, notice
from mwrjax.tasks.detect import evaluation
from mwrjax.tasks.detect.detector import Detector, fit_detector
from mwrjax.tasks.detect.evaluation import Fault
from mwrjax.tasks.detect.scoring import detect_rows
from mwrjax.tasks.inputs import Inputs
from mwrjax.training import run_folder
from mwrjax.training.journal import FolderJournal

_SIMULATED_FAULTS = 12


def _simulated_feed(config: Settings, faulty: bool) -> tuple[Feed, list[Fault]]:
    plan = config.simulator
    channels, truth = simulate_shearer(plan.rows, _SIMULATED_FAULTS * faulty, plan.seed + faulty, plan.face)
    faults = [Fault(fault.start_row, fault.stop_row, frozenset([fault.channel])) for fault in truth]
    return array_feed("the simulated shearer", list(channels), np.array(list(channels.values())).T, "seconds"), faults


def _test_figures(detector: Detector, inputs: Inputs) -> dict[str, Any]:
    if inputs.test_data:
        feed = feeds.open_feed(inputs.test_data, inputs.options, detector.cleaning.channels)
        rows, _ = telemetry.load(feed, detector.cleaning.reference)
        return detect_rows(
            detector, feed, rows, evaluation.known_faults(rows, feed, inputs.events, inputs.options)
        ).summary
    if inputs.data:
        return {}
    feed, faults = _simulated_feed(detector.config, faulty=True)
    return detect_rows(detector, feed, telemetry.load(feed, detector.cleaning.reference)[0], faults).summary


def training_feed(config: Settings, inputs: Inputs) -> Feed:
    if inputs.flaws or inputs.pretrained or (inputs.events and not inputs.test_data):
        raise UserError(
            "--flaws and --pretrained are for classifiers, and --events describes --test_data: drop the flag."
        )
    if inputs.data is None:
        notice(f"No --data was given: the data is simulated (a shearer on the {config.simulator.face} face).")
        return _simulated_feed(config, faulty=False)[0]
    options = inputs.options
    if inputs.test_data and options.label_column and not feeds.has_column(inputs.data, options, options.label_column):
        options = dataclasses.replace(options, label_column="")  # healthy rows need no labels
    return feeds.open_feed(inputs.data, options)


def assess(
    detector: Detector, rows: Rows, held_out: Float[np.ndarray, "steps"]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The figures of the calibration, and the evidence that the report draws."""
    held_out = held_out[~np.isnan(held_out)]
    results = {"threshold": detector.threshold, "simulated": detector.simulated, "training_rows": len(rows.times)}
    results["cycle_steps"] = detector.period
    results["calibration_alarm_rate"] = float(np.mean(held_out > detector.threshold))
    return results, {"held_out_scores": held_out[:: -(-len(held_out) // 20_000)]}


def train_detector(config: Settings, inputs: Inputs, journal: FolderJournal) -> dict[str, Any]:
    started = time.perf_counter()
    with collected_notices() as notices:
        feed = training_feed(config, inputs)
        rows, reference = telemetry.load(feed)
        if rows.labels.any():
            notice(f"{rows.labels.sum():,} training rows are labelled anomalous and are left out.")
            rows.values[rows.labels] = telemetry.BAD
    with run_folder.claimed(
        journal.folder, config, run_folder.fingerprint([feed.channels, reference, rows.times, rows.values])
    ):
        detector, held_out = fit_detector(config, rows, feed.channels, reference, feed.clock != "none", journal)
        detector = dataclasses.replace(detector, simulated=inputs.data is None)
        if not journal.writes:
            return {}
        detector.save(journal.folder)
        results, evidence = assess(detector, rows, held_out)
        results |= _test_figures(detector, inputs) | {"seconds": time.perf_counter() - started, "notices": notices}
        return run_folder.save_results(journal.folder, results, evidence)
