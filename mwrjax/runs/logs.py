"""The curves of a training: `metrics.jsonl`, and TensorBoard."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mwrjax.files import write_text
from mwrjax.messages import import_extra
from mwrjax.training.loop import Hook, Progress


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The whole lines of a run `folder`'s metrics.jsonl. A kill can leave half a line at its end."""
    path = folder / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def write_metrics(folder: Path, records: list[dict[str, Any]]) -> None:
    write_text(folder / "metrics.jsonl", "".join(json.dumps(record) + "\n" for record in records))


class MetricsFile(Hook):
    """Keeps metrics.jsonl in a run `folder`. It follows `Checkpoints`, whose records replace a lost attempt's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextlib.contextmanager
    def during(self, progress: Progress) -> Iterator[None]:
        stages: dict[str, list[dict[str, Any]]] = {}
        for record in read_metrics(self.folder):
            stages.setdefault(record["stage"], []).append(record)
        stages[progress.stage.name] = progress.records
        write_metrics(self.folder, [record for records in stages.values() for record in records])
        yield

    def after_block(self, progress: Progress) -> None:
        with (self.folder / "metrics.jsonl").open("a") as file:
            file.write(json.dumps(progress.records[-1]) + "\n")


class TensorBoard(Hook):
    """Logs every figure under a run `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.library = folder, import_extra("tensorboardX", "tensorboard")

    @contextlib.contextmanager
    def during(self, progress: Progress) -> Iterator[None]:
        with self.library.SummaryWriter(str(self.folder / "tensorboard")) as self.board:
            yield

    def after_block(self, progress: Progress) -> None:
        for name, value in progress.records[-1].items():
            if name not in ("stage", "step"):
                self.board.add_scalar(f"{progress.stage.name}/{name}", value, progress.done)
        self.board.flush()
