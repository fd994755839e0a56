"""Timing side by side, the machine's own limits, and writing results down."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from mwrjax import runtime
from mwrjax.files import write_json, write_text
from mwrjax.reports.page import cell_text
from mwrjax.reports.sweep import markdown
from mwrjax.studies.statistics import ResultTable


def seconds_of(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def side_by_side(
    calls: Mapping[str, Callable[[], object]], rounds: int = 5, burst_seconds: float = 0.1
) -> dict[str, float]:
    """Median seconds of each warmed-up call. The calls take turns, so that a noisy spell hits all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.02)  # the other side's threads stop spinning
            burst = [seconds_of(call)]
            while sum(burst) < burst_seconds:
                burst.append(seconds_of(call))
            samples[name].append(statistics.median(burst))
    return {name: statistics.median(values) for name, values in samples.items()}


def machine_rates(precision: str) -> dict[str, float]:
    """Floating-point operations per second of a large matrix product, and bytes per second of a large copy."""
    side = 2048 if runtime.on_cpu() else 8192
    matrix, block = jax.random.normal(jax.random.key(0), (side, side), precision), jnp.arange(1 << 26, dtype="float32")
    product, copy = runtime.jit(lambda x: x @ x), runtime.jit(lambda x: x + 1)
    calls = {"product": lambda: product(matrix).block_until_ready(), "copy": lambda: copy(block).block_until_ready()}
    side_by_side(calls, rounds=1)
    seconds = side_by_side(calls)
    return {"flops": 2 * side**3 / seconds["product"], "bytes": 2 * block.nbytes / seconds["copy"]}


def machine() -> str:
    device = (
        f"{len(os.sched_getaffinity(0))} CPU cores ({platform.machine()})"
        if runtime.on_cpu()
        else jax.devices()[0].device_kind
    )
    return f"{device}, jax {jax.__version__}"


def write_results(output: Path, name: str, title: str, rows: Sequence[Mapping[str, Any]], **facts: Any) -> None:
    """Writes NAME.json and NAME.md, and prints the table."""
    header = list(dict.fromkeys(key for row in rows for key, value in row.items() if not isinstance(value, dict)))
    table = markdown(
        ResultTable(f"{title} ({machine()})", header, [[cell_text(row.get(key)) for key in header] for row in rows])
    )
    write_json(output / f"{name}.json", {"machine": machine(), **facts, "rows": rows})
    write_text(output / f"{name}.md", table)
    print(table)
