"""Trained classifiers and detectors, to and from a run folder."""

import dataclasses
from pathlib import Path
from typing import Any

from mwrjax.classify.familiarity import Familiarity
from mwrjax.classify.trained import Signature, TrainedClassifier
from mwrjax.classify.vote import Vote
from mwrjax.data.cleaning import Cleaning
from mwrjax.detect.detector import Detector
from mwrjax.messages import UserError, listed, notice
from mwrjax.runs import folder as run_folder

_CLEANING_ARRAYS = ("staleness", "reference", "low", "span", "steady")
_USES = {"classify": "use it with mwrjax predict or inspect", "detect": "use it with mwrjax detect"}


def save_trained(folder: Path, model: object) -> None:
    """Writes a `model` into a claimed `folder`. A classical classifier is not stored."""
    if isinstance(model, TrainedClassifier):
        facts = dataclasses.asdict(model.signature) | {"tones": model.tones, "finetuned": model.finetuned}
        collections = dict(model.variables)
        arrays = {"params": collections.pop("params"), "collections": collections, "scale": model.scale}
        arrays |= {"calibration": model.calibration, "familiarity": model.familiarity._asdict()}
        run_folder.save_model(folder, facts, arrays | {"vote": model.vote.arrays() if model.vote else {}})
    elif isinstance(model, Detector):
        cleaning = dataclasses.asdict(model.cleaning)
        arrays = model.states | {"cleaning": {name: cleaning.pop(name) for name in _CLEANING_ARRAYS}}
        arrays["cleaning"] = {name: array for name, array in arrays["cleaning"].items() if array is not None}
        facts = {name: getattr(model, name) for name in ("training_steps", "units", "threshold", "simulated", "period")}
        run_folder.save_model(folder, facts | {"cleaning": cleaning}, arrays)


def _opened(folder: Path, task: str) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    config = run_folder.read_config(folder)
    if config.task != task:
        raise UserError(f"{folder} holds a {config.model.name} run: {_USES.get(config.task, 'it stores no model')}.")
    if edited := run_folder.edited_code(folder, config):
        notice(f"The plugin that registers the {listed(edited)} has changed since {folder} was trained.")
    return config, *run_folder.load_model(folder)


def load_classifier(folder: Path) -> TrainedClassifier:
    config, facts, arrays = _opened(folder, "classify")
    tones, finetuned = facts.pop("tones"), facts.pop("finetuned")
    signature = Signature(tuple(facts.pop("classes")), channels=tuple(facts.pop("channels")), **facts)
    variables = {"params": arrays["params"], **arrays.get("collections", {})}
    calibration = (
        {"shapes": arrays["flaw_shapes"]} if "flaw_shapes" in arrays else arrays.get("calibration", {})
    )  # formats 1, 2
    familiarity = Familiarity(**arrays["familiarity"])
    vote = Vote.from_arrays(arrays["vote"]) if "vote" in arrays else None
    return TrainedClassifier(
        config, signature, tones, variables, arrays["scale"], familiarity, calibration, finetuned, vote
    )


def load_detector(folder: Path) -> Detector:
    config, facts, arrays = _opened(folder, "detect")
    cleaning = facts.pop("cleaning") | arrays.pop("cleaning")
    cleaning = {name: tuple(value) if isinstance(value, list) else value for name, value in cleaning.items()}
    return Detector(config, Cleaning(**cleaning), states=arrays, **facts)


def load_trained(folder: Path) -> TrainedClassifier | Detector:
    return (load_detector if run_folder.read_config(folder).task == "detect" else load_classifier)(folder)
