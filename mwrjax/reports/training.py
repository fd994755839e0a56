"""The report of a run folder, from its stored files alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mwrjax.config import flattened
from mwrjax.files import read_json
from mwrjax.reports import classification, page
from mwrjax.reports.detection import evaluation_blocks
from mwrjax.reports.figures import BLUE, GREY, RED, class_colours, figure, legend
from mwrjax.reports.page import Block
from mwrjax.training import run_folder
from mwrjax.training.journal import read_metrics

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
    caption = "The loss against the step."
    if any("selftrain" in record["stage"] for record in records):
        caption += " A grey line starts a round of self-training."
    with figure(blocks, caption, columns=len(curves)) as axes:
        for each, (title, curve) in zip(axes, curves.items(), strict=True):
            for name, label, colour in (("loss", "training", BLUE), ("validation_loss", "validation", RED)):
                if name in curve[0]:
                    steps, losses = ([record[key] for record in curve] for key in ("step", name))
                    each.plot(steps, losses, color=colour, label=label, marker="." if len(curve) < 20 else "")
            for start in {record["round"] for record in curve} - {0}:
                each.axvline(start, color=GREY, linewidth=0.4)
            each.set(title=title, xlabel="step", ylabel="loss")
            each.legend()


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
        if period := results.get("cycle_steps"):
            detail += f" The machine repeats itself every {period:,} steps, and each cycle is compared with the last."
        return f"Trained on {results['training_rows']:,} {origin}rows{tested}", detail
    labels = f"{results['labelled_windows']:,} of {results['training_windows']:,} training windows were labelled."
    if results["test_accuracy"] is None:
        return "Trained, but not tested", f"There were no test windows or no fine-tuning. {labels}"
    figures = f"Macro F1 {results['macro_f1']:.3f}, calibration error {results['calibration_error']:.3f}."
    flaws = f", only {results['test_flaws']:,} of them flaws" if "test_flaws" in results else ""
    return (
        f"Test accuracy {results['test_accuracy']:.1%} on {results['test_windows']:,} {origin}windows{flaws}",
        f"{figures} {labels} Split {results['split']}.",
    )


def write_run_report(folder: Path) -> tuple[str, str]:
    config = run_folder.read_config(folder)
    results, evidence = run_folder.load_results(folder)
    blocks: list[Block] = []
    if "per_class" in results:
        classification.add_test_results(blocks, results)
    if "surface" in evidence:
        with figure(blocks, "The decision surface, refitted on the two most telling features.", height=4) as (axes,):
            classes = list(results["per_class"])
            legend(axes, classification.draw_decision_surface(axes, evidence, classes, config.model.name), classes)
    if config.task == "detect":
        blocks += [*evaluation_blocks(results), page.heading("Threshold")]
        caption = "Scores of healthy rows that the scorers were not fitted on, and the threshold."
        with figure(blocks, caption) as (axes,):
            axes.hist(evidence["held_out_scores"], 80, color=BLUE)
            axes.axvline(results["threshold"], color=RED)
            axes.set(xlabel="score", ylabel="rows")
    _curves(blocks, read_metrics(folder))
    if config.task == "classify":
        model = read_json(folder / "model.json")
        names, colours = [*model["classes"], "unlabelled"], [*class_colours(len(model["classes"])), GREY]
        classification.add_embedding(blocks, evidence, names, colours)
        classification.add_examples(
            blocks, evidence, names, model, config.signal.denoising != "none" or config.signal.z_score
        )
    blocks += [
        page.heading("Settings"),
        page.facts(flattened(read_json(folder / "config.json")), "Config, versions and data fingerprint"),
    ]
    page.write_page(
        folder / "report.html", f"mwrjax run: {config.model.name}", *conclusion(results), blocks, results["notices"]
    )
    return conclusion(results)
