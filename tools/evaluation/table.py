"""Scores as text."""

from collections.abc import Mapping, Sequence

from stripscan.tools.evaluation.scoring import MEASURES, Summary, Tally

_HEADINGS = ("AUC", "F", "MAE", "wF", "IoU")


def columns(rows: Sequence[Sequence[object]]) -> str:
    cells = [["-" if x is None else f"{x:.3f}" if isinstance(x, float) else str(x) for x in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells)


def measures_table(title: str, summaries: Mapping[str, Summary]) -> str:
    rows = [(name, *(getattr(summary, measure) for measure in MEASURES)) for name, summary in summaries.items()]
    return columns([(title, *_HEADINGS), *rows])


def scores_table(tally: Tally) -> str:
    """The measures by class, and under them what the verdict made of the clean images."""
    rows = [
        (
            name,
            summary.images,
            *(getattr(summary, measure) for measure in MEASURES),
            summary.class_accuracy,
            summary.images_found,
            f"{summary.defects_found}/{summary.defects}",
            summary.false_marks,
        )
        for name, summary in tally.summaries().items()
    ]
    headings = ("Class", "Images", *_HEADINGS, "Right class", "Images found", "Defects found", "False marks")
    clean = tally.clean()
    alarms = f"False alarms on {clean['images_alarmed']} of {clean['images']} clean images."
    return "\n".join(
        [
            columns([headings, *rows]) if rows else "No image has a defect.",
            alarms if clean["images"] else "No image is clean, so false alarms are not measured.",
        ]
    )
