"""The commands. Each imports only what it uses, since imports are most of a short command's time."""

import collections
import contextlib
import dataclasses
import datetime
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from mwrjax.config.loading import load_config, resolved, run_file
from mwrjax.data.options import ReadOptions
from mwrjax.messages import UserError, listed
from mwrjax.tasks.inputs import Inputs

if TYPE_CHECKING:
    from mwrjax.experiments.trials import Trial


def _start(given: SimpleNamespace) -> None:
    from mwrjax import runtime

    runtime.setup()
    if getattr(given, "hosts", 1) > 1:
        if not given.coordinator or given.host_index >= given.hosts:
            raise UserError("Several hosts need --coordinator=ADDRESS:PORT and a --host_index below --hosts.")
        runtime.join_hosts(given.coordinator, given.hosts, given.host_index)
    if getattr(given, "plugin", None):
        run_file(given.plugin)


def _fields_of(kind: type, given: SimpleNamespace) -> dict[str, Any]:
    """The flags that were given for the fields of a dataclass."""
    values = {field.name: getattr(given, field.name, None) for field in dataclasses.fields(kind)}
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items() if value}


def _options(given: SimpleNamespace) -> ReadOptions:
    return ReadOptions(**_fields_of(ReadOptions, given))


def _inputs(given: SimpleNamespace) -> Inputs:
    return Inputs(**_fields_of(Inputs, given), options=_options(given))


def _close(conclusion: str, detail: str, folder: Path, file: Any = None) -> None:
    print(f"{conclusion}. {detail}\nReport: {folder / 'report.html'}", file=file)


def train(given: SimpleNamespace) -> None:
    config = resolved(given.config, given.overrides)
    _start(given)
    import jax

    from mwrjax.tasks.train import train as train_run
    from mwrjax.training.journal import FolderJournal

    journal = FolderJournal(given.workdir, given.checkpoint_seconds, given.tensorboard)
    tracing = jax.profiler.ProfileOptions()
    tracing.python_tracer_level = 0  # Python calls would bury the steps
    with jax.profiler.trace(given.profile, profiler_options=tracing) if given.profile else contextlib.nullcontext():
        train_run(config, _inputs(given), journal)
    if journal.writes:
        report(given)


def report(given: SimpleNamespace) -> None:
    from mwrjax.experiments.sweep_folder import is_sweep
    from mwrjax.reports.sweep import write_sweep_report
    from mwrjax.reports.training import write_run_report

    _close(*(write_sweep_report if is_sweep(given.workdir) else write_run_report)(given.workdir), given.workdir)


def predict(given: SimpleNamespace) -> None:
    _start(given)
    from mwrjax.tasks.classify.run import predict_file

    labels, prediction = predict_file(
        given.workdir, given.input, given.output, _options(given), given.speed_m_s, given.hop or 0
    )
    counts = collections.Counter(
        "unfamiliar" if odd else label for label, odd in zip(labels, prediction.unfamiliar, strict=True)
    )
    print(
        f"{len(labels):,} windows: "
        f"{listed(f'{count:,} {label}' for label, count in counts.most_common())}.\nLabels: {given.output}"
    )


def inspect(given: SimpleNamespace) -> int:
    from mwrjax.cli import inspection

    return inspection.inspect(vars(given), _options(given), lambda: _start(given))


def detect(given: SimpleNamespace) -> None:
    _start(given)
    from mwrjax.files import refuse_overwriting
    from mwrjax.reports.detection import write_detection_report
    from mwrjax.tasks.detect.detector import load_detector
    from mwrjax.tasks.detect.run import detect_file

    def announce(alarms: bytes) -> None:
        sys.stdout.buffer.write(alarms)
        sys.stdout.buffer.flush()

    refuse_overwriting([given.output / "report.html"], [given.workdir / "report.html"])
    detector = load_detector(given.workdir)
    found = detect_file(detector, given.input, given.output, given.events, _options(given), announce)
    _close(*write_detection_report(given.output, found), given.output, sys.stderr if str(given.input) == "-" else None)


def analyze(given: SimpleNamespace) -> None:
    _start(given)
    from mwrjax.reports.analysis import write_analysis_report
    from mwrjax.tasks.analysis import Denoising, analyze_file

    analysis = analyze_file(
        given.input, given.output, _options(given), Denoising(**_fields_of(Denoising, given)), given.speed_m_s
    )
    _close(*write_analysis_report(given.output, analysis), given.output)


def simulate_rope(given: SimpleNamespace) -> None:
    from mwrjax.tasks.simulation import write_rope

    paths = write_rope(
        given.output,
        given.set,
        given.sensor or "",
        given.windows,
        given.window,
        given.length_m,
        given.flaws,
        given.seed,
    )
    print(f"Simulated: {listed(paths)}")


def simulate_shearer(given: SimpleNamespace) -> None:
    from mwrjax.tasks.simulation import write_shearer

    print(f"Simulated: {listed(write_shearer(given.output, given.face, given.rows, given.faults, given.seed))}")


def sweep(given: SimpleNamespace) -> int:
    _start(given)
    from mwrjax.experiments import running, sweep_folder
    from mwrjax.experiments.trials import plan_trials, shard

    inputs, trials = _inputs(given), plan_trials(load_config(given.config), given.overrides, given.data is not None)
    own = shard(trials, given.shard)
    if given.dry_run:
        print(*(trial.name for trial in own), sep="\n", flush=True)
        total = datetime.timedelta(seconds=round(sum(running.estimate_seconds(own, inputs))))
        print(
            f"{len(own)} trials, roughly {total} on this machine, "
            "less what early stopping and shared pre-training save."
        )
        return 0

    def announce(trial: "Trial") -> None:
        print(f"Trial {own.index(trial) + 1} of {len(own)}: {trial.name}", file=sys.stderr)

    sweep_folder.claim(given.workdir, given.config, trials, inputs)
    running.run_trials(own, inputs, given.workdir, given.tensorboard, announce)
    report(given)
    return int(any((running.trial_folder(given.workdir, trial) / "error.txt").exists() for trial in own))
