"""The pictures and tables of a classifier's results."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mwrjax.reports import page
from mwrjax.reports.figures import BLUE, GREY, class_colours, draw_trace, figure, legend
from mwrjax.reports.page import Block

_MOST_DRAWN_CLASSES = 30
_RELIABILITY_BINS = 10


def add_test_results(blocks: list[Block], results: dict[str, Any]) -> None:
    classes, confusion = list(results["per_class"]), np.array(results["confusion_matrix"])
    blocks.append(page.heading("Test results"))
    if len(classes) <= _MOST_DRAWN_CLASSES:
        with figure(
            blocks,
            "The confusion matrix in windows, and the F1 of each class.",
            columns=2,
            height=2 + 0.27 * len(classes),
            sharey=True,
        ) as (matrix, bars):
            shares = confusion / np.maximum(confusion.sum(1, keepdims=True), 1)
            matrix.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
            for row, column in np.argwhere(confusion):
                matrix.text(
                    column,
                    row,
                    confusion[row, column],
                    ha="center",
                    va="center",
                    color="white" if shares[row, column] > 0.5 else "black",
                )
            matrix.set_xticks(range(len(classes)), classes, rotation=40, ha="right")
            matrix.set_yticks(range(len(classes)), classes)
            matrix.set(xlabel="predicted", ylabel="true")
            bars.bar_label(
                bars.barh(range(len(classes)), [each["f1"] for each in results["per_class"].values()], color=BLUE),
                fmt="%.3f",
                padding=3,
            )
            bars.set(xlabel="F1", xlim=(0, 1.15), xticks=np.linspace(0, 1, 6))
    rows = [
        [name, *(f"{each[key]:.3f}" for key in ("precision", "recall", "f1")), each["windows"]]
        for name, each in results["per_class"].items()
    ]
    rows.append(
        [
            "macro mean",
            *(f"{results[f'macro_{key}']:.3f}" for key in ("precision", "recall", "f1")),
            results["test_windows"],
        ]
    )
    blocks.append(page.table(["class", "precision", "recall", "F1", "windows"], rows))


def interval_text(figures: dict[str, Any]) -> str:
    low, high = figures["interval"]
    return f"{figures['accuracy']:.1%} ({low:.0%} to {high:.0%})"


def add_voters(blocks: list[Block], results: dict[str, Any]) -> None:
    views = {"whole": "the whole window", "event": "the event, without its background"}
    rows = [
        [each["name"], views[each["view"]], f"{each['weight']:.0%}"]
        + ([interval_text(each), each["windows"]] if "accuracy" in each else ["", ""])
        for each in sorted(results["voters"], key=lambda each: -each["weight"])
    ]
    levels = "are used" if results["levels_used"] else "are not used"
    alone = results.get("network_accuracy")
    blocks += [
        page.heading("What decides"),
        page.table(["classifier", "view", "weight", "accuracy on held-out labels (95% interval)", "labels"], rows),
        page.paragraph(
            f"The windows' mean levels {levels}. Augmentations: {', '.join(results['augmentations']) or 'none'}."
            + (f" The network alone gets {alone:.1%} of the test windows right." if alone is not None else "")
        ),
    ]


def add_reliability(blocks: list[Block], evidence: dict[str, np.ndarray], tested: bool) -> None:
    bins = np.minimum(evidence["confidence"] * _RELIABILITY_BINS, _RELIABILITY_BINS - 1).astype(int)
    counts = np.bincount(bins)
    confidence, accuracy = (np.bincount(bins, evidence[key])[counts > 0] for key in ("confidence", "right"))
    counts = counts[counts > 0]
    caption = (
        f"How often {'test windows' if tested else 'held-out labels'} of each confidence were right, and how many there"
        " were. On the grey line, confidence can be taken at its word."
    )
    blocks.append(page.heading("Reliability"))
    with figure(blocks, caption, columns=2, sharex=True) as (diagram, bars):
        diagram.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
        diagram.plot(confidence / counts, accuracy / counts, color=BLUE, marker="o")
        diagram.set(xlabel="confidence", ylabel="accuracy")
        bars.bar((np.unique(bins) + 0.5) / _RELIABILITY_BINS, counts, 0.9 / _RELIABILITY_BINS, color=BLUE)
        bars.set(xlabel="confidence", ylabel="windows")


def add_embedding(
    blocks: list[Block], evidence: dict[str, np.ndarray], names: Sequence[str], colours: Sequence[Any]
) -> None:
    from sklearn.manifold import TSNE

    embedding, labels = evidence["embedding"], evidence["embedded_labels"]
    if len(labels) < 8 or embedding.shape[1] < 2 or not np.ptp(embedding, axis=0).any():
        return
    points = TSNE(perplexity=min(30, (len(labels) - 1) / 3), max_iter=400, random_state=0).fit_transform(embedding)
    blocks.append(page.heading("What the network sees"))
    with figure(
        blocks, f"t-SNE of the embeddings of {len(labels)} windows, coloured by their true class.", height=4
    ) as (axes,):
        present = np.unique(labels)
        legend(
            axes,
            [axes.scatter(*points[labels == label].T, s=9, color=colours[label]) for label in present],
            [names[label] for label in present],
        )
        axes.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")


def add_examples(
    blocks: list[Block], evidence: dict[str, np.ndarray], names: Sequence[str], model: dict[str, Any], cleaned: bool
) -> None:
    rows, rate_hz = -(-len(evidence["examples"]) // 4), model["rate_hz"]
    blocks.append(page.heading("Example windows"))
    caption = f"The first training window of each class, about its mean{' and after preprocessing' if cleaned else ''}."
    with figure(blocks, caption, rows, 4, height=0.5 + 1.6 * rows, sharey=True) as axes:
        for each, window, label in zip(axes, evidence["examples"], evidence["example_labels"], strict=False):
            draw_trace(each, window[:, 0], 1000 / rate_hz if rate_hz else 1)
            each.set(title=names[label], xlabel="time, ms" if rate_hz else "sample")
        for each in axes[::4]:
            each.set_ylabel(model["unit"] if model["unit"] and not cleaned else "signal")


def draw_decision_surface(axes: Any, evidence: dict[str, np.ndarray], classes: Sequence[str], title: str) -> list[Any]:
    colours = np.array(class_colours(len(classes)))
    axes.imshow(colours[evidence["surface"]], extent=evidence["extent"], origin="lower", aspect="auto", alpha=0.3)
    points, labels = evidence["points"], evidence["point_labels"]
    handles = [
        axes.scatter(*points[labels == label].T, s=4, color=colour, rasterized=True)
        for label, colour in enumerate(colours)
    ]
    axes.set(
        title=title,
        xlabel=evidence["axes"][0],
        ylabel=evidence["axes"][1],
        xlim=evidence["extent"][:2],
        ylim=evidence["extent"][2:],
    )
    return handles
