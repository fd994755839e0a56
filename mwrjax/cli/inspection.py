"""The inspect command. Without a model it never imports JAX."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mwrjax.data.options import ReadOptions
from mwrjax.files import refuse_overwriting, result_folder
from mwrjax.messages import UserError
from mwrjax.reports.inspection import wires_text, write_inspection_report
from mwrjax.rope.model import RopeModel
from mwrjax.tasks.inspection import OUTPUTS, Request, inspect_pass, write_tables


def _announce(flaw: dict[str, Any]) -> None:
    with contextlib.suppress(BrokenPipeError):  # the record matters more than whoever was listening
        print(f"{flaw['position_m']:.3f} m: {flaw['label']} ({wires_text(flaw)})", flush=True)


def inspect(flags: Mapping[str, Any], options: ReadOptions, start_jax: Callable[[], None]) -> int:
    """`flags` holds the command's flags by name, and `start_jax` sets JAX up and runs the plugin."""
    request = Request(**{field.name: flags[field.name] for field in dataclasses.fields(Request) if field.name in flags})
    output = flags["output"]
    if request.workdir and output.resolve() == request.workdir.resolve():
        raise UserError(f"{output} is the run folder, whose report would be replaced: choose another --output.")
    inputs = [request.input, request.confirmed, request.baseline and request.baseline / "summary.json"]
    refuse_overwriting([output / name for name in OUTPUTS], inputs)

    def open_model(folder: Path) -> RopeModel:
        start_jax()
        from mwrjax.tasks.rope_model import open_rope_model

        return open_rope_model(folder)

    with result_folder(output, OUTPUTS, keep=True) as staged:
        inspection = inspect_pass(request, options, open_model, _announce)
        write_tables(staged, inspection)
        write_inspection_report(staged / "report.html", inspection)
    summary = inspection.summary
    rule = f"; rule {summary['rule']['name']}" if request.workdir else ""
    print(f"{summary['verdict'].capitalize()}.", *summary["reasons"], sep="\n  ")
    print(f"{len(summary['flaws'])} flaw(s){rule}.\nReport: {output / 'report.html'}")
    return summary["exit_status"]
