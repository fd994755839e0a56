"""Writing simulated data in the forms that the other commands read."""

from pathlib import Path

import numpy as np

from mwrjax.data.cells import SECOND
from mwrjax.data.simulate import rope, service, shearer
from mwrjax.data.telemetry import time_texts
from mwrjax.files import columns_of, write_arrays, write_csv
from mwrjax.messages import UserError, listed

_FIRST_DAY = np.datetime64("2026-01-01", "ns").astype(np.int64)


def _new_files(folder: Path, *names: str) -> list[Path]:
    """These names are common ones for measured data, which must not be lost."""
    if existing := [name for name in names if (folder / name).exists()]:
        raise UserError(f"{folder} already holds {listed(existing)}: choose another --output.")
    return [folder / name for name in names]


def write_rope(
    folder: Path, flaw_set: str, sensor: str, windows: int, window: int, length_m: float, flaws: int, seed: int
) -> list[Path]:
    """Windows to train and test on, a pass of the same rig, and two passes of a rope in service, with their flaws."""
    in_service = [f"{name}{ending}.csv" for name in ("first", "later") for ending in ("", "_flaws")]
    paths = _new_files(folder, "train.npz", "test.npz", "pass.csv", "pass_flaws.csv", *in_service)
    train, test, trace, table = paths[:4]
    sources = rope.simulate_set(flaw_set, windows, window, seed, sensor=sensor)
    classes, rig = sources[0].class_order, rope.rig_for(flaw_set, sensor)
    x = np.concatenate([source.samples[..., 0] for source in sources])
    y = np.array([classes.index(label) for source in sources for label in source.labels])
    cut = len(x) - (len(sources[-1].samples) if len(sources) > 1 else len(x) // 5)
    for path, rows in ((train, slice(cut)), (test, slice(cut, None))):
        write_arrays(
            path, {"x": x[rows], "y": y[rows], "classes": classes, "rate_hz": rig.rate_hz, "speed_m_s": rig.speed_m_s}
        )
    whole = rope.simulate_pass(flaw_set, length_m, flaws, seed + 1, rig)
    write_csv(trace, {"time_s": np.arange(len(whole.signal_mv)) / rig.rate_hz, "flux_mv": whole.signal_mv.round(2)})
    write_csv(
        table, {"position_m": whole.position_m.round(4), "label": whole.labels, "broken_wires": whole.broken_wires}
    )
    for (columns, damage), trace, table in zip(service.two_inspections(seed), paths[4::2], paths[5::2], strict=True):
        write_csv(trace, {name: values.round(4) for name, values in columns.items()})
        marks = [{"position_m": round(flaw.position_m, 3), "label": f"{flaw.wires}w"} for flaw in sorted(damage)]
        write_csv(table, columns_of(marks, ("position_m", "label")))
    return paths


def write_shearer(folder: Path, face: str, rows: int, faults: int, seed: int) -> list[Path]:
    """Healthy rows to train on, as many rows with faults, and those faults."""
    paths = train, test, events = _new_files(folder, "train.csv", "test.csv", "test_events.csv")
    for part, path in enumerate((train, test)):
        channels, truth = shearer.simulate_shearer(rows, faults * part, seed + part, face)
        write_csv(
            path, {"timestamp": time_texts(_FIRST_DAY + (part * rows + np.arange(rows)) * SECOND, "dates")} | channels
        )
    write_csv(events, {name: [getattr(fault, name) for fault in truth] for name in shearer.Fault._fields})
    return paths
