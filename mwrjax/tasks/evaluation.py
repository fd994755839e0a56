"""Scoring a finished run on other labelled data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mwrjax.data.account import collected_account, exit_status
from mwrjax.detect.detector import Detector
from mwrjax.files import refuse_overwriting, result_folder, write_json
from mwrjax.messages import UserError, collected_notices, notice
from mwrjax.runs import folder as run_folder
from mwrjax.runs.models import load_trained
from mwrjax.tasks.classification import evaluate_classifier
from mwrjax.tasks.detection import detect_file
from mwrjax.tasks.inputs import Inputs

Report = Callable[..., tuple[str, str]]  # writes report.html into a folder, and returns its headline

_OUTPUTS = ("report.html", "results.json")
_OF_TRAINING = ("training_windows", "labelled_windows", "validation_windows", "cross_validation")
_OF_RECIPE = ("voters", "augmentations", "levels_used")
_OF_CALIBRATION = ("training_rows", "cycle_steps", "calibration_alarm_rate")


def evaluate_run(
    folder: Path, inputs: Inputs, output: Path, classifier_report: Report, detector_report: Report
) -> tuple[tuple[str, str], int]:
    """Writes results.json and a report, and returns the headline and the exit status.

    Args:
        folder: The run's, which stays as it is.
        inputs: The labelled data.
        output: The folder to write to.
        classifier_report: Takes a folder, a title, the results and the evidence.
        detector_report: Takes a folder and the detection.
    """
    assert inputs.data
    if (output / "config.json").exists() or (output / "sweep.json").exists():
        raise UserError(f"{output} holds a run, whose results would be replaced: choose another --output.")
    refuse_overwriting([output / name for name in _OUTPUTS], [inputs.data, inputs.events, inputs.flaws])
    model, trained = load_trained(folder), run_folder.load_results(folder)[0]
    facts: dict[str, Any] = {
        key: trained[key] for key in (*_OF_TRAINING, *_OF_RECIPE, *_OF_CALIBRATION) if key in trained
    }
    facts |= {"run": str(folder.absolute()), "data": str(inputs.data.absolute())}
    if isinstance(model, Detector):
        if not (inputs.events or inputs.options.label_column):
            raise UserError("Evaluating a detector needs the known faults: pass --events or --label_column.")

        def report(staged: Path, found: Any) -> tuple[str, str]:
            write_json(staged / "results.json", facts | found.summary)
            return detector_report(staged, found)

        found = detect_file(
            model, inputs.data, output, inputs.events, inputs.options, report=report, more_outputs=_OUTPUTS[1:]
        )
        return found.headline, found.summary["exit_status"]

    with collected_notices() as notices, collected_account() as account:
        if trained["simulated"]:
            notice("The run was trained on simulated data.")
        results, evidence = evaluate_classifier(model, inputs)
    results |= facts | {"notices": notices, "account": account, "exit_status": exit_status(account)}
    with result_folder(output, _OUTPUTS) as staged:
        write_json(staged / "results.json", results)
        return classifier_report(staged, f"mwrjax evaluation: {inputs.data.name}", results, evidence), exit_status(
            account
        )
