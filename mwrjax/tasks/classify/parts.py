"""From sources to training, validation and test windows, with only the labels that the config allows."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from mwrjax.config import Settings
from mwrjax.data import splits
from mwrjax.data.names import folded
from mwrjax.data.sources import UNLABELLED, Source, class_names, conformed
from mwrjax.data.windows import Windows, has_signal, require_sliceable, window_length
from mwrjax.messages import UserError, listed, notice
from mwrjax.tasks.classify.conditioning import cut_windows
from mwrjax.tasks.classify.trained import Signature
from mwrjax.training.loop import total_steps
from mwrjax.training.run_folder import fingerprint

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

    def fingerprint(self, *others: np.ndarray) -> str:
        held = ((part.x, part.y) if part else (None,) for part in (self.train, self.validation, self.test))
        arrays = [array for part in held for array in part]
        return fingerprint([dataclasses.astuple(self.signature), *arrays, *others])


def _commonest(values: Sequence[float | None]) -> float | None:
    return next((value for value, _ in collections.Counter(values).most_common() if value), None)


def _signature(sources: Sequence[Source], config: Settings, simulated: bool) -> Signature:
    """Of the training sources. A rate or speed in the config stands for data that states none."""
    first = sources[0]
    rate_hz = _commonest([source.rate_hz for source in sources]) or config.data.rate_hz
    if config.data.rate_hz and rate_hz and abs(rate_hz / config.data.rate_hz - 1) > 0.01:
        raise UserError(
            f"The data is sampled at {rate_hz:g} Hz but data.rate_hz is {config.data.rate_hz:g}: drop the key, "
            "or overrule the files with --rate_hz."
        )
    speed_m_s = config.data.speed_m_s or _commonest([source.speed_m_s for source in sources])
    window = window_length(sources, config.data.window)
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


def _require_classes(signature: Signature, train: Windows, config: Settings) -> None:
    if not total_steps(config.finetune, 1):
        return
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


def _random_parts(windows: Windows, shares: Sequence[float]) -> list[Windows]:
    """The paper's split: what stays, then one part for each share."""
    windows, held = windows.take(np.random.default_rng(0).permutation(len(windows.y))), []
    for share in shares:
        chosen = splits.last_of_each_class(windows.y, share)
        held.append(windows.take(chosen))
        windows = windows.take(~chosen)
    return [windows, *held]


def make_parts(
    sources: Sequence[Source], test_sources: Sequence[Source], config: Settings, simulated: bool = False
) -> Parts:
    data = config.data
    named = {
        part: [source for source in sources if (source.split or "train") == part]
        for part in ("train", "validation", "test")
    }
    named["test"] += test_sources
    if not named["train"]:
        raise UserError("No recording is marked for training: put train in the split column.")
    signature = _signature(named["train"], config, simulated)
    speed_m_s = None if data.speed_m_s else signature.speed_m_s
    named = {part: [conformed(source, signature.rate_hz, speed_m_s) for source in named[part]] for part in named}
    for source in (source for part in named.values() for source in part):
        require_sliceable(source, signature.window)
    known = {folded(name) for name in signature.classes}
    if strangers := [name for name in class_names(named["test"] + named["validation"]) if folded(name) not in known]:
        raise UserError(
            f"The class {listed(strangers)} is only in the held-out data: add training data for it, or remove it."
        )
    splits.require_disjoint(named)

    def cut(sources: Sequence[Source]) -> Windows | None:
        if not sources:
            return None
        windows = cut_windows(sources, config.signal, signature.window, data.hop, signature.classes)
        if not (sound := has_signal(windows.x)).all():
            notice(f"{np.count_nonzero(~sound):,} windows with missing samples or a flat signal are left out.")
        return windows if sound.all() else windows.take(sound)

    from_labels = data.labels_per_class is not None  # then validation comes out of those labels
    given = bool(named["test"]) or any(source.split for source in sources)
    test_share = 0 if given or not signature.classes else data.test_share
    validation_share = 0 if named["validation"] or from_labels or not signature.classes else data.validation_share
    validation_share /= 1 - (0 if given else data.test_share)
    method = splits.method_for(named["train"], data.split, signature.window)
    if method != "random":
        for part, share in (("test", test_share), ("validation", validation_share)):
            named["train"], held = splits.hold_out(named["train"], share, method, signature.window)
            named[part] += held
    train, validation, test = cut(named["train"]), None if from_labels else cut(named["validation"]), cut(named["test"])
    if train is None or not len(train.y):
        raise UserError("Every training window is flat or has missing samples: check the sensor and the channel.")
    if method == "random":
        train, random_test, random_validation = _random_parts(train, (test_share, validation_share))
        validation, test = validation or random_validation, test or random_test

    train = train._replace(y=splits.first_labels(train.y, data.labels_per_class, data.label_ratio))
    if from_labels and (chosen := splits.last_of_each_class(train.y, data.validation_share)).any():
        train, validation = train.take(~chosen), train.take(chosen)
    _require_classes(signature, train, config)
    validation, test = (
        part.take(part.y != UNLABELLED) if part and (part.y != UNLABELLED).any() else None
        for part in (validation, test)
    )
    untested = [name for index, name in enumerate(signature.classes) if not test or index not in test.y]
    if untested and (given or test_share):
        notice(f"No test window could be held out for {listed(untested)}, so the figures say nothing about that.")
    raw = train
    if config.signal.denoising != "none" or config.signal.z_score:
        plain = Settings(
            config.to_dict() | {"signal": config.signal.to_dict() | {"denoising": "none", "z_score": False}}
        )
        raw = make_parts(sources, test_sources, plain, simulated).train
    return Parts(signature, train, validation, test, _HOW_SPLIT["given" if given else method], raw)
