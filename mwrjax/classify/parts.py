"""From sources to training, validation and test windows, with only the labels that the config allows."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from mwrjax.classify.conditioning import cut_windows
from mwrjax.classify.config import Data, Signal, WindowsConfig
from mwrjax.classify.trained import Signature
from mwrjax.data import splits
from mwrjax.data.fingerprint import fingerprint
from mwrjax.data.names import folded
from mwrjax.data.sources import UNLABELLED, Source, class_names, conformed
from mwrjax.data.windows import Windows, has_signal, require_sliceable, window_length
from mwrjax.messages import UserError, listed, loss, notice

_HOW_SPLIT = {
    "given": "as given",
    "group": "by group",
    "recording": "by recording",
    "time": "in time blocks, the last for testing",
    "random": "at random after slicing (leaky: overlapping or neighbouring windows lie on both sides)",
}


@dataclasses.dataclass(frozen=True)
class Parts:
    signature: Signature
    train: Windows
    validation: Windows | None
    test: Windows | None
    split: str  # in words
    raw_train: Windows  # without denoising or z-scoring
    groups: dict[str, str]  # of the training recordings, by name
    test_flaws: int | None = None  # the test windows that show a flaw, where the data is marked passes

    def origins(self) -> tuple[np.ndarray, np.ndarray]:
        """Each training window's group, and its recording."""
        return np.array([self.groups[name] or name for name in self.train.source]), self.train.source

    def facts(self) -> dict[str, Any]:
        return {
            "simulated": self.signature.simulated,
            "split": self.split,
            "training_windows": len(self.train.y),
            "labelled_windows": int(np.count_nonzero(self.train.y != UNLABELLED)),
            "validation_windows": len(self.validation.y) if self.validation else 0,
            "test_windows": len(self.test.y) if self.test else 0,
        } | ({} if self.test_flaws is None else {"test_flaws": self.test_flaws})

    def fingerprint(self) -> str:
        held = ((part.x, part.y) if part else (None,) for part in (self.train, self.validation, self.test))
        arrays = [array for part in held for array in part]
        return fingerprint([dataclasses.astuple(self.signature)[:8], *arrays])  # the fields that format 1 had


def _commonest(values: Sequence[float | None]) -> float | None:
    return next((value for value, _ in collections.Counter(values).most_common() if value), None)


def _signature(sources: Sequence[Source], data: Data, simulated: bool) -> Signature:
    """Of the training sources. A rate or speed in the config stands for data that states none."""
    first = sources[0]
    rate_hz = _commonest([source.rate_hz for source in sources]) or data.rate_hz
    if data.rate_hz and rate_hz and abs(rate_hz / data.rate_hz - 1) > 0.01:
        raise UserError(
            f"The data is sampled at {rate_hz:g} Hz but data.rate_hz is {data.rate_hz:g}: drop the key, "
            "or overrule the files with --rate_hz."
        )
    speed_m_s = data.speed_m_s or _commonest([source.speed_m_s for source in sources])
    window = window_length(sources, data.window)
    return Signature(
        class_names(sources),
        window,
        first.samples.shape[2],
        first.channels,
        first.unit,
        rate_hz,
        speed_m_s,
        simulated,
        first.step_m,
    )


def _require_classes(signature: Signature, train: Windows) -> None:
    present = [signature.classes[index] for index in np.unique(train.y[train.y != UNLABELLED])]
    if len(present) < 2:
        found = f"only the class {present[0]!r}" if present else "no labels"
        raise UserError(
            f"The training data has {found}: label at least two classes, in a manifest or with a folder per class."
        )
    if missing := [name for name in signature.classes if name not in present]:
        raise UserError(
            f"No usable training window is left of the class {listed(missing)}: add data, or remove the class."
        )


def with_signal(windows: Windows, tested: bool) -> Windows:
    """Leaves out those `windows` that are flat or have missing samples. For `tested` ones that is a loss."""
    if (sound := has_signal(windows.x)).all():
        return windows
    (loss if tested else notice)(f"{np.sum(~sound):,} windows with missing samples or a flat signal are left out.")
    return windows.take(sound)


def require_known_classes(sources: Sequence[Source], classes: Sequence[str]) -> None:
    """Held-out `sources` may have only the `classes` of the training data."""
    known = {folded(name) for name in classes}
    if strangers := [name for name in class_names(sources) if folded(name) not in known]:
        raise UserError(
            f"The class {listed(strangers)} is only in the held-out data: add training data for it, or remove it."
        )


def _random_parts(windows: Windows, shares: Sequence[float], fold: int | None) -> list[Windows]:
    """The paper's split: what stays, then one part for each share. The first is this `fold`."""
    windows = windows.take(np.random.default_rng(0).permutation(len(windows.y)))
    held: list[Windows] = []
    for share in shares:
        chosen = splits.held_of_each_class(windows.y, share, None if held else fold)
        held.append(windows.take(chosen))
        windows = windows.take(~chosen)
    return [windows, *held]


def make_parts(
    sources: Sequence[Source], test_sources: Sequence[Source], config: WindowsConfig, simulated: bool = False
) -> Parts:
    """Splits `sources` as the `config` says. Any `test_sources` are the test part."""
    data = config.data
    named = {
        part: [source for source in sources if (source.split or "train") == part]
        for part in ("train", "validation", "test")
    }
    named["test"] += test_sources
    if not named["train"]:
        raise UserError("No recording is marked for training: put train in the split column.")
    signature = _signature(named["train"], data, simulated)
    speed_m_s = None if data.speed_m_s else signature.speed_m_s
    sampling = signature.rate_hz, speed_m_s, signature.unit, signature.window
    named = {part: [conformed(source, *sampling) for source in named[part]] for part in named}
    for source in (source for part in named.values() for source in part):
        require_sliceable(source, signature.window)
    require_known_classes(named["test"] + named["validation"], signature.classes)
    splits.require_disjoint(named)

    def cut(part: str) -> Windows | None:
        if not named[part]:
            return None
        windows = cut_windows(named[part], config.signal, signature.window, data.hop, signature.classes)
        return with_signal(windows, part == "test")

    from_labels = data.labels_per_class is not None  # then validation comes out of those labels
    given = bool(named["test"]) or any(source.split for source in sources)
    test_share = 0 if given or not signature.classes else data.test_share
    validation_share = 0 if named["validation"] or from_labels or not signature.classes else data.validation_share
    validation_share /= 1 - (0 if given else data.test_share)
    if data.fold is not None and not test_share:
        reason = "the data names its own" if given else "none is held out"
        raise UserError(f"data.fold chooses the test part, but {reason}: drop the key, or let mwrjax split the data.")
    method = splits.method_for(named["train"], data.split, signature.window)
    if method != "random":
        for part, share, fold in (("test", test_share, data.fold), ("validation", validation_share, None)):
            named["train"], held = splits.hold_out(named["train"], share, method, signature.window, fold)
            named[part] += held
    train, validation, test = cut("train"), None if from_labels else cut("validation"), cut("test")
    if train is None or not len(train.y):
        raise UserError("Every training window is flat or has missing samples: check the sensor and the channel.")
    if method == "random":
        train, random_test, random_validation = _random_parts(train, (test_share, validation_share), data.fold)
        validation, test = validation or random_validation, test or random_test

    train = train._replace(y=splits.few_labels(train.y, data.labels_per_class, data.label_ratio, data.label_seed))
    if from_labels and (chosen := splits.held_of_each_class(train.y, data.validation_share)).any():
        train, validation = train.take(~chosen), train.take(chosen)
    if config.learns_classes:
        _require_classes(signature, train)
    validation, test = (
        part.take(part.y != UNLABELLED) if part and (part.y != UNLABELLED).any() else None
        for part in (validation, test)
    )
    untested = [name for index, name in enumerate(signature.classes) if not test or index not in test.y]
    if untested and (given or test_share):
        notice(f"No test window could be held out for {listed(untested)}, so the figures say nothing about that.")
    raw = train
    if config.signal.cleans:
        plain = dataclasses.replace(config, signal=Signal())
        raw = make_parts(sources, test_sources, plain, simulated).train
    split = _HOW_SPLIT["given" if given else method]
    split = split if data.fold is None else f"{split.removesuffix(', the last for testing')}, fold {data.fold}"
    return Parts(signature, train, validation, test, split, raw, {each.name: each.group for each in named["train"]})
