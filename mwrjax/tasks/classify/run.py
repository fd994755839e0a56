"""Training a classifier into a run folder, and labelling files with one."""

import dataclasses
import functools
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mwrjax.config import Settings
from mwrjax.data.datasets import read_sources
from mwrjax.data.options import ReadOptions
from mwrjax.data.simulate.rope import simulate_recordings, simulate_set
from mwrjax.data.sources import UNLABELLED, Source
from mwrjax.files import refuse_overwriting, write_csv
from mwrjax.messages import UserError, collected_notices, notice
from mwrjax.rope.wires import wire_counts
from mwrjax.tasks.classify.fitting import fit_classifier
from mwrjax.tasks.classify.metrics import class_figures
from mwrjax.tasks.classify.parts import Parts, make_parts
from mwrjax.tasks.classify.trained import Prediction, TrainedClassifier, load_classifier
from mwrjax.tasks.inputs import Inputs
from mwrjax.tasks.marked_passes import read_marked_passes
from mwrjax.training import run_folder
from mwrjax.training.journal import FolderJournal

_EMBEDDED_WINDOWS = 600
_SHOWN_CLASSES = 12


def _simulated(config: Settings) -> tuple[list[Source], list[Source]]:
    plan, window = config.simulator, config.data.window
    notice(f"No --data was given: the data is simulated (rope set {plan.set}).")
    if plan.recordings:
        return simulate_recordings(plan.set, plan.recordings, plan.windows, window, plan.seed, plan.rate_hz), []
    simulate = functools.partial(simulate_set, plan.set, length=window, rate_hz=plan.rate_hz)
    if plan.test_lift_off == plan.test_speed == 1:
        return simulate(plan.windows, seed=plan.seed), []
    held = round(plan.windows * config.data.test_share)
    test = simulate(held, seed=plan.seed + 1, lift_off=plan.test_lift_off, speed=plan.test_speed)
    return simulate(plan.windows - held, seed=plan.seed), test


def read_parts(config: Settings, inputs: Inputs) -> Parts:
    if inputs.events or (inputs.flaws and not inputs.data):
        raise UserError("--events is for a detector, and --flaws needs the passes as --data: drop the flag.")
    test: list[Source] = []
    if inputs.data is None:
        sources, test = _simulated(config)
    elif inputs.flaws:
        data = config.data
        sources = read_marked_passes(
            inputs.data, inputs.flaws, inputs.options, data.window, data.rest, data.speed_m_s, data.rate_hz
        )
    else:
        sources = read_sources(inputs.data, inputs.options)
    if inputs.test_data:
        test = read_sources(inputs.test_data, inputs.options, sources[0].channels, sources[0].samples.shape[2])
    parts = make_parts(sources, test, config, simulated=inputs.data is None)
    wire_counts(parts.signature.classes, config.data.broken_wires)  # a wrong mapping should not wait for the inspection
    return parts


def data_facts(parts: Parts) -> dict[str, Any]:
    return {
        "simulated": parts.signature.simulated,
        "split": parts.split,
        "training_windows": len(parts.train.y),
        "labelled_windows": int(np.count_nonzero(parts.train.y != UNLABELLED)),
        "validation_windows": len(parts.validation.y) if parts.validation else 0,
        "test_windows": len(parts.test.y) if parts.test else 0,
    }


def assess(trained: TrainedClassifier, parts: Parts) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The figures on the test part, and the evidence that the report draws."""
    train = parts.train
    shown = parts.test or train.take(np.arange(len(train.y))[:: -(-len(train.y) // _EMBEDDED_WINDOWS)])
    prediction = trained.predict(shown.x)
    results: dict[str, Any] = {"test_accuracy": None}
    if parts.test and trained.finetuned:
        results = class_figures(prediction.probabilities, shown.y, parts.signature.classes)
        results["unfamiliar_share"] = prediction.unfamiliar.mean()
        results["member_accuracies"] = (prediction.by_member.argmax(2) == shown.y[:, None]).mean(0)
    rows = np.random.default_rng(0).permutation(len(shown.y))[:_EMBEDDED_WINDOWS]
    labels, firsts = (found[: _SHOWN_CLASSES + 1] for found in np.unique(train.y, return_index=True))
    evidence = {"embedding": prediction.embedding[rows], "embedded_labels": shown.y[rows]}
    evidence |= {"examples": train.x[firsts], "example_labels": labels}
    return results | data_facts(parts) | {"background_removed": trained.tones is not None}, evidence


def train_classifier(config: Settings, inputs: Inputs, journal: FolderJournal) -> dict[str, Any]:
    started = time.perf_counter()
    with collected_notices() as notices:
        parts = read_parts(config, inputs)
    pretrained = load_classifier(inputs.pretrained).params if inputs.pretrained else None
    with run_folder.claimed(journal.folder, config, parts.fingerprint(*jax.tree.leaves(pretrained))):
        trained = fit_classifier(config, parts, journal, pretrained)
        if not journal.writes:
            return {}
        trained.save(journal.folder)
        results, evidence = assess(trained, parts)
        if inputs.flaws and parts.test:
            healthy = [count == 0 for count in wire_counts(parts.signature.classes, config.data.broken_wires)]
            results["test_flaws"] = int(np.count_nonzero(~np.array(healthy)[parts.test.y]))
        return run_folder.save_results(
            journal.folder, results | {"seconds": time.perf_counter() - started, "notices": notices}, evidence
        )


def predict_file(
    folder: Path, source: Path, output: Path, options: ReadOptions, speed_m_s: float | None, hop: int
) -> tuple[list[str], Prediction]:
    """Writes a row for each window. Returns each window's label too."""
    trained = load_classifier(folder)
    trained.require_finetuned()
    facts = trained.signature
    sources = read_sources(source, options, facts.channels, facts.channel_count)
    refuse_overwriting(
        [output], [source, *(each.path for each in sources), *(folder / name for name in run_folder.FILES)]
    )
    if speed_m_s and not facts.speed_m_s:
        notice("The rope speed of the training data is unknown, so the input is taken to match it.")
    windows = trained.cut([dataclasses.replace(each, speed_m_s=speed_m_s or each.speed_m_s) for each in sources], hop)
    prediction = trained.predict(windows.x)
    probabilities = prediction.probabilities.astype(np.float64).round(7)
    labels = [facts.classes[index] for index in prediction.probabilities.argmax(1)]
    columns = {"source": windows.source, "start": windows.start, "label": labels, "confidence": probabilities.max(1)}
    columns["unfamiliar"] = prediction.unfamiliar.astype(np.int8)
    names = [f"p_{name}" if name in columns else name for name in facts.classes]
    write_csv(output, [*columns.items(), *zip(names, probabilities.T, strict=True)])
    return labels, prediction
