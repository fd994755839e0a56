"""Training whatever a config describes."""

from typing import Any

from mwrjax.config import Settings
from mwrjax.messages import UserError
from mwrjax.tasks.classical import train_classical
from mwrjax.tasks.classify.run import train_classifier
from mwrjax.tasks.detect.training import train_detector
from mwrjax.tasks.inputs import Inputs
from mwrjax.training.journal import FolderJournal

_TASKS = {"classify": train_classifier, "detect": train_detector, "classical": train_classical}


def train(config: Settings, inputs: Inputs, journal: FolderJournal) -> dict[str, Any]:
    """Trains into the journal's folder, or resumes there, and returns the results."""
    if config.task not in _TASKS:
        raise UserError("This config describes a sweep: run it with mwrjax sweep.")
    return _TASKS[config.task](config, inputs, journal)
