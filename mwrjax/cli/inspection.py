"""The inspect command."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from mwrjax.data.options import ReadOptions


def inspect(flags: Mapping[str, Any], options: ReadOptions, start_jax: Callable[[], None]) -> int:
    """`flags` holds the command's flags by name, and `start_jax` sets JAX up and runs the plugin."""
    from mwrjax.tasks.inspect.criteria import Rope, choose_rule

    given = SimpleNamespace(**flags)
    rope = Rope(given.diameter_mm, given.lay_length_mm, given.wires or 114)
    own_limits = {length: limit for length in ("6d", "30d", "lay") if (limit := getattr(given, f"limit_{length}"))}
    rule = choose_rule(given.rule, own_limits, rope)
    start_jax()
    from mwrjax.reports.inspection import write_inspection_report
    from mwrjax.tasks.inspect.run import Request, inspect_pass

    def announce(flaw: dict[str, Any]) -> None:
        if str(given.input) == "-":
            print(f"{flaw['position_m']:.3f} m: {flaw['label']} (confidence {flaw['confidence']:.2f})", flush=True)

    request = Request(rope, rule, given.speed_m_s, given.metres_per_count, given.broken_wires, given.baseline)
    inspection = inspect_pass(given.workdir, given.input, given.output, options, request, announce)
    write_inspection_report(given.output, inspection)
    summary = inspection.summary
    print(f"{summary['verdict'].capitalize()}. {summary['reason']}\nReport: {given.output / 'report.html'}")
    return summary["exit_status"]
