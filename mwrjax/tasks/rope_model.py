"""Opening a run for an inspection."""

import hashlib
from pathlib import Path

import numpy as np

from mwrjax.classify.conditioning import cut_windows
from mwrjax.data.sources import Source
from mwrjax.rope.model import RopeModel
from mwrjax.runs.models import load_classifier


def open_rope_model(folder: Path) -> RopeModel:
    trained = load_classifier(folder)
    trained.require_finetuned()
    facts = trained.signature

    def classify(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        source = Source("the pass", windows, [""] * len(windows), continuous=False)
        prediction = trained.predict(cut_windows([source], trained.config.signal, facts.window, 0, None))
        return prediction.by_member.mean(1), prediction.unfamiliar

    return RopeModel(
        name=trained.config.model.name,
        weights_sha256=hashlib.sha256((folder / "model.npz").read_bytes()).hexdigest(),
        broken_wires=trained.config.data.broken_wires,
        calibration=trained.calibration,
        classify=classify,
        **vars(facts),
    )
