"""A sweep's tables: means over seeds, and paired differences from the reference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mwrjax.studies.sweep_folder import SweepResults

Cell = tuple[str, ...]

_TITLES = {
    "test_accuracy": "Test accuracy, %",
    "macro_f1": "Macro F1, %",
    "cross_validation_accuracy": "Cross-validation accuracy, %",
    "average_precision": "Average precision, %",
    "f1": "F1 at the stored threshold, %",
    "recall": "Faulty rows above the threshold, %",
    "false_alarm_rate": "Healthy rows above the threshold, %",
}


class ResultTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def by_cell(results: SweepResults, figure: str) -> dict[Cell, dict[int, float]]:
    """Each cell's values by seed, in the sweep's order."""
    values: dict[Cell, dict[int, float]] = {}
    for row in results.rows:
        seeds = values.setdefault(tuple(row[axis] for axis in results.axes) or ("base",), {})
        if figure in row:
            seeds[row["seed"]] = row[figure]
    return values


def main_figure(results: SweepResults) -> tuple[str, str] | None:
    return next(
        ((figure, title) for figure, title in _TITLES.items() if any(figure in row for row in results.rows)), None
    )


def mean_and_spread(values: Sequence[float], factor: float = 100) -> str:
    digits = 2 if factor == 1 else 1
    if len(values) < 2:
        return f"{factor * values[0]:.{digits}f}" if values else "-"
    return f"{factor * np.mean(values):.{digits}f} ± {factor * np.std(values, ddof=1):.{digits}f}"


def paired_difference(values: dict[int, float], reference: dict[int, float]) -> tuple[float, float] | None:
    """The mean difference over shared seeds, and the half-width of its 95% t interval (NaN for one seed)."""
    import scipy.stats

    differences = np.array([values[seed] - reference[seed] for seed in values if seed in reference])
    if len(differences) < 2:
        return (differences[0], np.nan) if len(differences) else None
    return differences.mean(), scipy.stats.t.ppf(0.975, len(differences) - 1) * scipy.stats.sem(differences)


def _pivot(title: str, axes: Sequence[str], texts: dict[Cell, str]) -> ResultTable:
    """A row for each level of the first axis, and a column for each combination of the others."""
    levels, others = dict.fromkeys(cell[0] for cell in texts), dict.fromkeys(cell[1:] for cell in texts)
    header = [axes[0] if axes else "", *(", ".join(other) or "mean ± sd" for other in others)]
    return ResultTable(title, header, [[level, *(texts[(level, *other)] for other in others)] for level in levels])


def _means(title: str, axes: Sequence[str], values: dict[Cell, dict[int, float]], factor: float = 100) -> ResultTable:
    return _pivot(title, axes, {cell: mean_and_spread(list(seeds.values()), factor) for cell, seeds in values.items()})


def _differences(values: dict[Cell, dict[int, float]], axes: Sequence[str]) -> ResultTable:
    reference = next(iter(values))[0]
    texts = {}
    for cell, seeds in values.items():
        if cell[0] != reference:
            mean, half = paired_difference(seeds, values[(reference, *cell[1:])]) or (np.nan, np.nan)
            interval = "" if np.isnan(half) else f" [{100 * (mean - half):+.1f}, {100 * (mean + half):+.1f}]"
            texts[cell] = "-" if np.isnan(mean) else f"{100 * mean:+.1f}{interval}"
    table = _pivot(f"Points gained over {reference}, paired by seed, with 95% intervals", axes, texts)
    return table._replace(header=[name.replace("mean ± sd", "difference") for name in table.header])


def _per_class(results: SweepResults) -> ResultTable:
    figures = list(dict.fromkeys(key for row in results.rows for key in row if key.startswith("f1_")))
    columns = [by_cell(results, figure) for figure in figures]
    rows = [
        [", ".join(cell), *(mean_and_spread(list(column[cell].values())) for column in columns)] for cell in columns[0]
    ]
    return ResultTable("F1 of each class, %", ["", *(figure.removeprefix("f1_") for figure in figures)], rows)


def result_tables(results: SweepResults) -> list[ResultTable]:
    """The reference is the first level of the first axis."""
    tables = []
    for figure, title in (_TITLES | {"seconds": "Run time, s"}).items():
        if not any((values := by_cell(results, figure)).values()):
            continue
        tables.append(_means(title, results.axes, values, factor=1 if figure == "seconds" else 100))
        if len(tables) == 1 and figure != "seconds" and len(tables[0].rows) > 1:
            tables.append(_differences(values, results.axes))
        if figure == "test_accuracy":
            errors = {cell: {seed: 1 - value for seed, value in seeds.items()} for cell, seeds in values.items()}
            tables.append(_means("Test error, %", results.axes, errors))
    tables += [_means(name, results.axes, by_cell(results, name), factor=1) for name in results.own_metrics]
    return tables + ([_per_class(results)] if any("macro_f1" in row for row in results.rows) else [])
