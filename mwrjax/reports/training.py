"""The report of a run folder, from its stored files alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mwrjax.config import flattened
from mwrjax.files import read_json
from mwrjax.reports import page
from mwrjax.reports.detection import evaluation_blocks
from mwrjax.reports.figures import BLUE, GREY, RED, class_colours, draw_trace, figure, legend
from mwrjax.reports.page import Block
from mwrjax.training import run_folder
from mwrjax.training.journal import read_metrics

_MOST_DRAWN_CLASSES = 30
_STAGE_TITLES = {"pretrain": "Pre-training (NT-Xent)", "finetune": "Fine-tuning", "train": "Reconstruction"}


def _curves(blocks: list[Block], records: Sequence[dict[str, Any]]) -> None:
    """Self-training rounds continue the fine-tuning curve."""
    curves: dict[str, list[dict[str, Any]]] = {}
    for stage in dict.fromkeys(record["stage"] for record in records):
        curve = curves.setdefault(_STAGE_TITLES.get(stage, "Fine-tuning"), [])
        before = curve[-1]["step"] if curve else 0
        curve += [
            record | {"step": before + record["step"], "round": before}
            for record in records
            if record["stage"] == stage
        ]
    if not curves:
        return
    blocks.append(page.heading("Training"))
    rounds = (
        " A grey line starts a round of self-training."
        if any("selftrain" in record["stage"] for record in records)
        else ""
    )
    with figure(blocks, f"The loss against the step.{rounds}", columns=len(curves)) as axes:
        for each, (title, curve) in zip(axes, curves.items(), strict=True):
            for name, label, colour in (("loss", "training", BLUE), ("validation_loss", "validation", RED)):
                if name in curve[0]:
                    each.plot(
                        [r["step"] for r in curve],
                        [r[name] for r in curve],
                        color=colour,
                        label=label,
                        marker="." if len(curve) < 20 else "",
                    )
            for start in {record["round"] for record in curve} - {0}:
                each.axvline(start, color=GREY, linewidth=0.4)
            each.set(title=title, xlabel="step", ylabel="loss")
            each.legend()


def _class_results(blocks: list[Block], results: dict[str, Any]) -> None:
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


def _embedding(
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


def _examples(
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


def conclusion(results: dict[str, Any]) -> tuple[str, str]:
    """The one line that the command prints, and what qualifies it."""
    origin = "simulated " if results["simulated"] else ""
    if "threshold" in results:
        tested = (
            f"; average precision {results['average_precision']:.3f} on {origin}test rows"
            if results.get("average_precision")
            else ""
        )
        share, threshold = results["calibration_alarm_rate"], results["threshold"]
        detail = f"{share:.2%} of the held-out healthy rows lie above the threshold of {threshold:.3g}."
        return f"Trained on {results['training_rows']:,} {origin}rows{tested}", detail
    labels = f"{results['labelled_windows']:,} of {results['training_windows']:,} training windows were labelled."
    if results["test_accuracy"] is None:
        return "Trained, but not tested", f"There were no test windows or no fine-tuning. {labels}"
    figures = f"Macro F1 {results['macro_f1']:.3f}, calibration error {results['calibration_error']:.3f}."
    return (
        f"Test accuracy {results['test_accuracy']:.1%} on {results['test_windows']:,} {origin}windows",
        f"{figures} {labels} Split {results['split']}.",
    )


def write_run_report(folder: Path) -> tuple[str, str]:
    config = run_folder.read_config(folder)
    results, evidence = run_folder.load_results(folder)
    blocks: list[Block] = []
    if "per_class" in results:
        _class_results(blocks, results)
    if "surface" in evidence:
        with figure(blocks, "The decision surface, refitted on the two most telling features.", height=4) as (axes,):
            legend(
                axes,
                draw_decision_surface(axes, evidence, list(results["per_class"]), config.model.name),
                list(results["per_class"]),
            )
    if config.task == "detect":
        blocks += [*evaluation_blocks(results), page.heading("Threshold")]
        with figure(blocks, "Scores of healthy rows that the scorers were not fitted on, and the threshold.") as (
            axes,
        ):
            axes.hist(evidence["held_out_scores"], 80, color=BLUE)
            axes.axvline(results["threshold"], color=RED)
            axes.set(xlabel="score", ylabel="rows")
    _curves(blocks, read_metrics(folder))
    if config.task == "classify":
        model = read_json(folder / "model.json")
        names, colours = [*model["classes"], "unlabelled"], [*class_colours(len(model["classes"])), GREY]
        _embedding(blocks, evidence, names, colours)
        _examples(blocks, evidence, names, model, config.signal.denoising != "none" or config.signal.z_score)
    blocks += [
        page.heading("Settings"),
        page.facts(flattened(read_json(folder / "config.json")), "Config, versions and data fingerprint"),
    ]
    page.write_page(
        folder / "report.html", f"mwrjax run: {config.model.name}", *conclusion(results), blocks, results["notices"]
    )
    return conclusion(results)
