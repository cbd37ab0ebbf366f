"""Sizes, positions in millimetres, and severity."""

from typing import Any

from stripscan.stages.merge.defects import OpenDefect
from stripscan.stages.messages import Range
from stripscan.stages.recipe import SEVERITIES, Recipe, Severity


def scaled(pixels: float | None, mm_per_px: float | None) -> float | None:
    return None if pixels is None or mm_per_px is None else round(pixels * mm_per_px, 3)


def place(rows: Range, cols: Range, recipe: Recipe) -> dict[str, Any]:
    """The fields that every event about a place has."""
    fields: dict[str, Any] = {"rows": rows, "cols": cols}
    for name, span, scale in ("rows_mm", rows, recipe.mm_per_row), ("cols_mm", cols, recipe.mm_per_col):
        if scale:
            fields[name] = scaled(span[0], scale), scaled(span[1], scale)
    return fields


def describe(defect: OpenDefect, recipe: Recipe) -> dict[str, Any]:
    """The fields that an alarm and a defect share."""
    left_px, right_px = defect.edge_px
    fields = place(defect.rows, defect.cols, recipe) | {
        "area_px": defect.area_px,
        "contrast": round(defect.contrast_px / max(1, defect.area_px), 4),
        "score": round(defect.score, 3),
        "class_": max(sorted(defect.class_px), key=defect.class_px.__getitem__, default=None),
        "degraded": defect.degraded,
        "from_left_edge_px": left_px,
        "from_right_edge_px": right_px,
        "from_left_edge_mm": scaled(left_px, recipe.mm_per_col),
        "from_right_edge_mm": scaled(right_px, recipe.mm_per_col),
        "length_mm": scaled(defect.rows[1] - defect.rows[0], recipe.mm_per_row),
        "width_mm": scaled(defect.cols[1] - defect.cols[0], recipe.mm_per_col),
        "area_mm2": scaled(defect.area_px * recipe.mm_per_col, recipe.mm_per_row) if recipe.mm_per_col else None,
    }
    return fields | {"severity": _severity(fields, recipe)}


def _severity(fields: dict[str, Any], recipe: Recipe) -> Severity:
    matched = [
        rule.severity
        for rule in recipe.severity_rules
        if (not rule.classes or fields["class_"] in rule.classes)
        and fields["area_px"] >= rule.min_area_px
        and abs(fields["contrast"]) >= rule.min_contrast
        and (fields["area_mm2"] or 0) >= rule.min_area_mm2
        and (fields["length_mm"] or 0) >= rule.min_length_mm
        and (fields["width_mm"] or 0) >= rule.min_width_mm
    ]
    return max(matched, key=SEVERITIES.index, default="minor")
