"""What a training leaves behind as it goes: a progress bar, `metrics.jsonl` and checkpoints."""

import contextlib
import functools
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree
from tqdm import tqdm

from mwrjax.files import write_text
from mwrjax.messages import import_extra
from mwrjax.training import checkpoints


class Journal:
    """Keeps the records in memory and nothing else: for training without a run folder."""

    def __init__(self, show_progress: bool = False) -> None:
        self.show_progress = show_progress
        self.records: list[dict[str, Any]] = []

    def progress(self, stage: str, done: int, steps: int) -> tqdm:
        return tqdm(desc=stage, initial=done, total=steps, unit="step", mininterval=1, disable=not self.show_progress)

    def planned(self, steps: int, block: int) -> tuple[int, int]:
        """The steps of a stage that are really taken, and their block size. Only a dry run takes fewer."""
        return steps, block

    @contextlib.contextmanager
    def shared(self, key: str) -> Iterator["Journal"]:
        """The journal for a stage whose result other runs with the same key may reuse. Only a sweep does."""
        yield self

    def resume(self, stage: str, fresh: PyTree) -> PyTree:
        return fresh

    def record(self, stage: str, step: int, figures: dict[str, Any], state: PyTree, last: bool) -> None:
        means = {name: float(np.mean(value)) for name, value in figures.items()}
        self.records.append({"stage": stage, "step": step, **means})


class FolderJournal(Journal):
    """Of several hosts, each resumes from the folder and only the first writes to it."""

    def __init__(self, folder: Path, checkpoint_seconds: float = 30, tensorboard: bool = False) -> None:
        self.writes = jax.process_index() == 0
        super().__init__(show_progress=self.writes)
        self.folder, self.checkpoint_seconds = folder, checkpoint_seconds
        self.saved_at = time.monotonic()
        self.tensorboard = import_extra("tensorboardX", "tensorboard") if tensorboard else None

    @functools.cached_property
    def board(self) -> Any:
        return self.tensorboard and self.tensorboard.SummaryWriter(str(self.folder / "tensorboard"))

    def resume(self, stage: str, fresh: PyTree) -> PyTree:
        step, state = checkpoints.restore(self.folder / "checkpoints" / stage, fresh)
        self.records = [
            record for record in read_metrics(self.folder) if record["stage"] != stage or record["step"] <= step
        ]
        if self.writes:
            write_metrics(self.folder, self.records)
        return state

    def record(self, stage: str, step: int, figures: dict[str, Any], state: PyTree, last: bool) -> None:
        super().record(stage, step, figures, state, last)
        if not self.writes:
            return
        with (self.folder / "metrics.jsonl").open("a") as file:
            file.write(json.dumps(self.records[-1]) + "\n")
        if self.board:
            for name in figures:
                self.board.add_scalar(f"{stage}/{name}", self.records[-1][name], step)
            self.board.flush()
        if last or time.monotonic() - self.saved_at >= self.checkpoint_seconds:
            checkpoints.save(self.folder / "checkpoints" / stage, step, state)
            self.saved_at = time.monotonic()


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The whole lines of `metrics.jsonl`. A kill can leave half a line at its end."""
    path = folder / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def write_metrics(folder: Path, records: list[dict[str, Any]]) -> None:
    write_text(folder / "metrics.jsonl", "".join(json.dumps(record) + "\n" for record in records))
