"""Splitting sources into parts before they are sliced, so that no sample lands on two sides."""

import collections
import dataclasses
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Int

from mwrjax.data.names import folded
from mwrjax.data.sources import UNLABELLED, Source
from mwrjax.messages import UserError, listed, notice

_LEAST_RECORDINGS = 5  # of each class, to hold whole recordings out


def held_count(count: int, share: float) -> int:
    """About `share` of `count`, at least one where two or more exist, and never all."""
    return min(max(round(count * share), 1), count - 1) if share > 0 and count else 0


def last_of_each_class(labels: Int[np.ndarray, "rows"], share: float) -> Bool[np.ndarray, "rows"]:
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels[labels != UNLABELLED]):
        rows = np.flatnonzero(labels == label)
        held[rows[len(rows) - held_count(len(rows), share) :]] = True
    return held


def first_labels(labels: Int[np.ndarray, "rows"], per_class: int | None, ratio: float) -> Int[np.ndarray, "rows"]:
    """Keeps each class's first `per_class` labels, or else its first `ratio`, and marks the rest unlabelled."""
    kept = np.full_like(labels, UNLABELLED)
    for label in np.unique(labels[labels != UNLABELLED]):
        rows = np.flatnonzero(labels == label)
        kept[rows[: max(round(len(rows) * ratio), 1) if per_class is None else per_class]] = label
    return kept


def _pieces(source: Source, chosen: Bool[np.ndarray, "pieces"]) -> Source:
    labels = [label for label, keep in zip(source.labels, chosen, strict=True) if keep]
    return dataclasses.replace(source, samples=source.samples[chosen], labels=labels)


def _labels(sources: Sequence[Source]) -> set[str]:
    return {folded(label) for source in sources for label in source.labels if label}


def _by_time(source: Source, share: float, window: int) -> tuple[list[Source], list[Source]]:
    if not source.continuous:
        names = {label: index for index, label in enumerate(dict.fromkeys(source.labels))} | {"": UNLABELLED}
        held = last_of_each_class(np.array([names[label] for label in source.labels]), share)
        return [_pieces(source, ~held)], [_pieces(source, held)] if held.any() else []
    length = source.samples.shape[1]
    cut = length - max(round(length * share), window)
    if not source.labels[0] or cut < 2 * window:
        return [source], []
    before = dataclasses.replace(source, samples=source.samples[:, : cut - window])  # a gap of one window
    return [before], [dataclasses.replace(source, samples=source.samples[:, cut:], start=source.start + cut)]


def _by_group(sources: Sequence[Source], groups: Sequence[str], share: float) -> set[str]:
    """The last groups, as far as each class keeps labelled data for training and gets its share held out."""
    members: dict[str, list[Source]] = collections.defaultdict(list)
    for group, source in zip(groups, sources, strict=True):
        members[group].append(source)
    classes = {group: _labels(inside) for group, inside in members.items()}
    left = collections.Counter(label for labels in classes.values() for label in labels)
    wanted = {label: held_count(count, share) for label, count in left.items()}
    held = set()
    for group, labels in reversed(classes.items()):
        if any(wanted[label] > 0 for label in labels) and all(left[label] > 1 for label in labels):
            held.add(group)
            left.subtract(labels)
            wanted |= {label: wanted[label] - 1 for label in labels}
    return held


def method_for(sources: Sequence[Source], method: str, window: int) -> str:
    """What "auto" comes to: groups if any are named, whole recordings if they are many or short, else time."""
    if method == "group" and not any(source.group for source in sources):
        return "recording"
    if method != "auto":
        return method
    if len({source.group for source in sources if source.group}) > 1:
        return "group"
    labelled = [source for source in sources if any(source.labels)]
    counts = collections.Counter(label for source in labelled for label in _labels([source]))
    short = all(source.continuous and source.samples.shape[1] < 3 * window for source in labelled)
    return "recording" if short or min(counts.values()) >= _LEAST_RECORDINGS else "time"


def hold_out(sources: Sequence[Source], share: float, method: str, window: int) -> tuple[list[Source], list[Source]]:
    """What stays, and about `share` of the labelled data, by "group", "recording" or "time"."""
    if share <= 0:
        return list(sources), []
    if method == "time":
        pairs = [_by_time(source, share, window) for source in sources]
        return [part for kept, _ in pairs for part in kept], [part for _, held in pairs for part in held]
    groups = [(method == "group" and source.group) or source.name for source in sources]
    held = _by_group(sources, groups, share)
    return (
        [source for source, group in zip(sources, groups, strict=True) if group not in held],
        [source for source, group in zip(sources, groups, strict=True) if group in held],
    )


def require_disjoint(parts: Mapping[str, Sequence[Source]]) -> None:
    """Refuses a recording that is on two sides, under whatever name, and points out a group that is."""
    seen: dict[tuple[int, tuple[int, ...]], tuple[str, str]] = {}
    for part, sources in parts.items():
        for source in sources:
            content = zlib.crc32(np.ascontiguousarray(source.samples).data), source.samples.shape
            other_part, other = seen.setdefault(content, (part, source.name))
            if other_part != part:
                raise UserError(
                    f"{source.name} ({part}) holds the same samples as {other} ({other_part}): keep one of them."
                )
    training = {source.group for source in parts["train"] if source.group}
    if shared := sorted(training & {source.group for source in parts["test"]}):
        notice(f"The groups {listed(shared)} have recordings in both training and test, which can flatter the result.")
