"""Running a sweep's trials: resumable, with pre-training shared, and with seeds together on a GPU."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from mwrjax import runtime
from mwrjax.config import Settings
from mwrjax.data import telemetry
from mwrjax.experiments.trials import Trial, cells
from mwrjax.files import write_text
from mwrjax.messages import UserError, collected_notices, notice
from mwrjax.tasks.classical import fit_classical
from mwrjax.tasks.classify.fitting import fit_classifier
from mwrjax.tasks.classify.run import assess, read_parts
from mwrjax.tasks.detect.detector import fit_detector
from mwrjax.tasks.detect.training import training_feed
from mwrjax.tasks.inputs import Inputs
from mwrjax.tasks.train import train
from mwrjax.training import loop, run_folder
from mwrjax.training.journal import FolderJournal, Journal, read_metrics, write_metrics


class SweepJournal(FolderJournal):
    """Keeps shared stages in one place: the first trial to need one computes it, and the others find it finished."""

    def __init__(self, folder: Path, sweep_folder: Path, tensorboard: bool) -> None:
        super().__init__(folder, tensorboard=tensorboard)
        self.sweep_folder = sweep_folder

    @contextlib.contextmanager
    def shared(self, key: str) -> Iterator[Journal]:
        folder = self.sweep_folder / "shared" / key[:16]
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / ".lock"):
            yield (journal := FolderJournal(folder))
        stages = {record["stage"] for record in journal.records}
        others = [record for record in read_metrics(self.folder) if record["stage"] not in stages]
        write_metrics(self.folder, journal.records + others)


def trial_folder(sweep_folder: Path, trial: Trial) -> Path:
    return sweep_folder / trial.name


def _train_together(trials: list[Trial], inputs: Inputs, folder: Path, tensorboard: bool) -> None:
    """One run with a member for each seed, whose members are then stored as the trials' own runs."""
    config, started = Settings(trials[0].config.to_dict() | {"members": len(trials)}), time.perf_counter()
    with collected_notices() as notices:
        parts = read_parts(config, inputs)
    journal = SweepJournal(folder / "shared" / f"{trials[0].name}__x{len(trials)}", folder, tensorboard)
    with run_folder.claimed(journal.folder, config, parts.fingerprint()):
        together = fit_classifier(config, parts, journal)
    facts = {
        "seconds": (time.perf_counter() - started) / len(trials),
        "notices": [*notices, "The curves are means over the seeds trained together."],
    }
    for member, trial in enumerate(trials):
        own, params = trial_folder(folder, trial), loop.member(together.params, slice(member, member + 1))
        with run_folder.claimed(own, trial.config, parts.fingerprint()):
            alone = dataclasses.replace(together, config=trial.config, params=params)
            alone.save(own)
            write_metrics(own, journal.records)
            results, evidence = assess(alone, parts)
            run_folder.save_results(own, results | facts, evidence)


def run_trials(
    trials: list[Trial],
    inputs: Inputs,
    folder: Path,
    tensorboard: bool,
    announce: Callable[[Trial], None],
    together: bool | None = None,
) -> None:
    """A finished trial is skipped. A failed one leaves `error.txt`, and is tried again next time."""
    together = not runtime.on_cpu() if together is None else together
    for cell in cells(trials):
        first = cell[0].config
        joint = together and len(cell) > 1 and first.task == "classify" and first.members == 1 and not inputs.pretrained
        for group in [cell] if joint else [[trial] for trial in cell]:
            folders = [trial_folder(folder, trial) for trial in group]
            if all((own / "results.json").exists() for own in folders):
                continue
            announce(group[0])
            try:
                if joint:
                    _train_together(group, inputs, folder, tensorboard)
                else:
                    train(group[0].config, inputs, SweepJournal(folders[0], folder, tensorboard))
            except Exception as error:  # whatever a user's own model raises, the other trials go on
                kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
                message = f"{kind}{error}".partition("\n")[0]
                notice(f"{group[0].name} failed. {message}")
                for own in folders:
                    write_text(own / "error.txt", message + "\n")
            else:
                for own in folders:
                    (own / "error.txt").unlink(missing_ok=True)


class _Rehearsal(Journal):
    """Takes four steps of each stage, and adds up what the others would cost."""

    steps = skipped_seconds = 0.0

    def planned(self, steps: int, block: int) -> tuple[int, int]:
        self.steps = steps
        return min(steps, 4), 2

    def record(self, stage: str, step: int, figures: dict, state: object, last: bool) -> None:
        self.skipped_seconds += last * figures["seconds"] / 2 * (self.steps - step)


def _rehearse(config: Settings, inputs: Inputs) -> tuple[float, float]:
    """The seconds of a first trial, and of one that finds everything compiled."""
    journal, started = _Rehearsal(), time.perf_counter()
    if config.task == "detect":
        feed = training_feed(config, inputs)
        rows, reference = telemetry.load(feed)
        fit_detector(config, rows, feed.channels, reference, feed.clock != "none", journal)
    elif config.task == "classify":
        fit_classifier(config, read_parts(config, inputs), journal)
    else:
        fit_classical(config, read_parts(config, inputs))
    spent = time.perf_counter() - started
    return spent + journal.skipped_seconds, min(spent, 2) + journal.skipped_seconds


def estimate_seconds(trials: list[Trial], inputs: Inputs) -> list[float]:
    """Rough: each kind of model is rehearsed once, and neither early stopping nor sharing is counted."""
    rehearsed: dict[tuple[object, ...], tuple[float, float]] = {}
    seconds = []
    for trial in trials:
        kind = (
            trial.config.model,
            *(trial.config[stage].steps for stage in ("pretrain", "finetune", "train") if stage in trial.config),
        )
        seen = kind in rehearsed
        rehearsed[kind] = rehearsed.get(kind) or _rehearse(trial.config, inputs)
        seconds.append(rehearsed[kind][seen])
    return seconds
