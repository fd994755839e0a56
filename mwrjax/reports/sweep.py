"""A sweep's outputs: tables in Markdown and LaTeX, and the report."""

import re
from pathlib import Path

import numpy as np

from mwrjax.files import read_json, write_text
from mwrjax.messages import listed
from mwrjax.reports import page
from mwrjax.reports.classification import draw_decision_surface
from mwrjax.reports.figures import class_colours, figure, legend
from mwrjax.reports.page import Block
from mwrjax.runs.folder import read_arrays
from mwrjax.studies.statistics import ResultTable, by_cell, main_figure, result_tables
from mwrjax.studies.sweep_folder import SweepResults, gather

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$", "[": "{[}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"} | {mark: "\\" + mark for mark in "&%$#_{}"}


def _in_markdown(text: str) -> str:
    return re.sub(r"([\\`*|<>$&~]|\](?=[(\[])|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))


def markdown(table: ResultTable) -> str:
    lines = (
        "| " + " | ".join(map(_in_markdown, row)) + " |"
        for row in (table.header, ["---"] * len(table.header), *table.rows)
    )
    return f"### {_in_markdown(table.title)}\n\n" + "\n".join(lines) + "\n"


def latex(table: ResultTable) -> str:
    def line(row: list[str]) -> str:
        return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\"

    start = [
        r"\begin{table}",
        rf"\caption{{{line([table.title])[:-3]}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
    ]
    return "\n".join(
        [
            *start,
            r"\hline",
            line(table.header),
            r"\hline",
            *map(line, table.rows),
            r"\hline",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    )


def _plot(blocks: list[Block], results: SweepResults, name: str, title: str, factor: float) -> None:
    values = by_cell(results, name)
    levels, others = list(dict.fromkeys(cell[0] for cell in values)), list(dict.fromkeys(cell[1:] for cell in values))
    with figure(
        blocks,
        f"{title}: the mean and standard deviation over seeds.",
        height=1.1 + len(levels) * (0.22 + 0.07 * len(others)),
    ) as (axes,):
        handles = []
        for index, (other, colour) in enumerate(zip(others, class_colours(len(others)), strict=True)):
            seeds = [factor * np.array(list(values[(level, *other)].values()) or [np.nan]) for level in levels]
            places = np.arange(len(levels)) + 0.7 * ((index + 0.5) / len(others) - 0.5)
            spread = [each.std(ddof=len(each) > 1) for each in seeds]
            handles.append(
                axes.errorbar([each.mean() for each in seeds], places, xerr=spread, fmt="o", markersize=4, color=colour)
            )
        axes.set_yticks(range(len(levels)), levels)
        axes.set(xlabel=title, ylim=(len(levels) - 0.5, -0.5))
        axes.grid(axis="x", linewidth=0.3)
        if len(others) > 1:
            legend(axes, handles, [", ".join(other) for other in others])


def _surfaces(blocks: list[Block], folder: Path, results: SweepResults) -> None:
    """Of the classical classifiers, each from its first trial."""
    firsts = {
        row[results.axes[0]]: folder / row["trial"]
        for row in reversed(results.rows)
        if "cross_validation_accuracy" in row and results.axes
    }
    if not firsts:
        return
    rows = -(-len(firsts) // 3)
    with figure(
        blocks,
        "Decision surfaces, refitted on the two most telling features, with training windows.",
        rows,
        3,
        2.6 * rows,
    ) as axes:
        for each, (level, own) in zip(axes, reversed(firsts.items()), strict=False):
            classes = list(read_json(own / "results.json")["per_class"])
            handles = draw_decision_surface(each, read_arrays(own / "evidence.npz"), classes, level)
        legend(axes[0], handles, classes)


def write_sweep_report(folder: Path) -> tuple[str, str]:
    results = gather(folder)
    tables, statuses = result_tables(results), [row["status"] for row in results.rows]
    seeds = len({row["seed"] for row in results.rows})
    detail = f"{statuses.count('done')} of {len(statuses)} trials done, {statuses.count('failed')} failed; "
    detail += f"{seeds} seed(s); data: {results.data or 'simulated'}."
    write_text(folder / "tables.md", "\n".join([_in_markdown(detail) + "\n", *map(markdown, tables)]))
    write_text(folder / "tables.tex", "\n".join(map(latex, tables)))

    blocks: list[Block] = []
    conclusion = "No results yet"
    if main := main_figure(results):
        values = by_cell(results, main[0])
        means = {
            level: [np.mean(list(seeds.values())) for cell, seeds in values.items() if cell[0] == level and seeds]
            for level, *_ in values
        }
        best = max((level for level in means if means[level]), key=lambda level: np.mean(means[level]))
        conclusion = f"Highest mean: {best} ({main[1].removesuffix(', %').lower()} {np.mean(means[best]):.1%})"
        _plot(blocks, results, *main, factor=100)
    for table in tables:
        blocks += [page.heading(table.title), page.table(table.header, table.rows)]
    if main:
        _plot(blocks, results, "seconds", "Run time, s", factor=1)
    _surfaces(blocks, folder, results)
    failures = [
        f"{listed((row['trial'] for row in results.rows if row.get('error') == error), 3)} failed. {error}"
        for error in dict.fromkeys(row["error"] for row in results.rows if "error" in row)
    ]
    page.write_page(
        folder / "report.html",
        f"mwrjax sweep: {results.name}",
        conclusion,
        detail,
        blocks,
        failures,
        "doubt" if failures else "plain",
    )
    return conclusion, detail
