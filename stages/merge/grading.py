"""A coil's grade: pass, hold or reject, with the reasons."""

from bisect import insort

from msgspec import Struct

from stripscan.stages.events import CoilEnded, Defect
from stripscan.stages.recipe import SEVERITIES, Grade, GradeRule, Recipe


class Count(Struct, array_like=True):
    """The defects that one rule applies to."""

    defects: int = 0
    latest_rows: list[int] = []  # of a rule with `within_m`: just enough to tell whether its limit is passed
    crowded_row: int | None = None  # where that first happened

    def add(self, row: int, rule: GradeRule, recipe: Recipe) -> None:
        self.defects += 1
        if rule.within_m and recipe.mm_per_row and self.crowded_row is None:
            rows = self.latest_rows
            insort(rows, row)
            if len(rows) > rule.max_count:
                last, first = rows[-1], rows.pop(0)
                if (last - first) * recipe.mm_per_row <= rule.within_m * 1000:
                    self.crowded_row, self.latest_rows = first, []

    def breach(self, rule: GradeRule, recipe: Recipe, *, sure: bool) -> str | None:
        if self.crowded_row is not None:
            at_m = self.crowded_row * (recipe.mm_per_row or 0) / 1000
            return f"more than {_defects(rule.max_count, rule, sure)} within {rule.within_m:g} m, from {at_m:.1f} m"
        if not rule.within_m and self.defects > rule.max_count:
            return f"{_defects(self.defects, rule, sure)} (limit {rule.max_count})"
        return None


class Grader(Struct):
    # For each rule: the defects that surely meet it, and those together with any whose class is in doubt.
    counts: list[tuple[Count, Count]] = []
    unmeasured_gaps: int = 0
    gap_open: bool = False

    def note_gap(self, rows: int, *, still_open: bool) -> None:
        """A camera that dies and does not come back leaves a gap of no rows, though steel went by."""
        self.gap_open = still_open
        self.unmeasured_gaps += not still_open and not rows

    def add(self, defect: Defect, recipe: Recipe) -> None:
        self.counts = self.counts or [(Count(), Count()) for _ in recipe.grading.all_rules]
        rank = SEVERITIES.index(defect.severity)
        in_doubt = defect.degraded or defect.class_ in (None, "unknown")
        for rule, (sure, possible) in zip(recipe.grading.all_rules, self.counts, strict=True):
            if rank < SEVERITIES.index(rule.severity):
                continue
            if not rule.classes or defect.class_ in rule.classes:
                sure.add(defect.rows[1], rule, recipe)
            if rule.classes and (in_doubt or defect.class_ in rule.classes):
                possible.add(defect.rows[1], rule, recipe)

    def judge(self, totals: CoilEnded, recipe: Recipe) -> tuple[Grade, list[str]]:
        """The reasons to reject come first."""
        reasons: dict[Grade, list[str]] = {"reject": [], "hold": self._doubts(totals, recipe), "pass": []}
        for rule, (sure, possible) in zip(recipe.grading.all_rules, self.counts, strict=False):
            if reason := sure.breach(rule, recipe, sure=True):
                reasons[rule.grade].append(reason)
            elif reason := possible.breach(rule, recipe, sure=False):
                reasons["hold"].append(reason)
        if marks := len(totals.roll_marks):
            reasons[recipe.grading.roll_mark].append("a roll mark" if marks == 1 else f"{marks} roll marks")
        grade: Grade = "reject" if reasons["reject"] else "hold" if reasons["hold"] else "pass"
        return grade, reasons["reject"] + reasons["hold"]

    def _doubts(self, totals: CoilEnded, recipe: Recipe) -> list[str]:
        """Why the inspection cannot vouch for the coil, however few defects it found."""
        if not totals.rows_inspected:
            return ["nothing was inspected"]
        doubts = [f"health fault: {fault}" for fault in totals.faults]
        if self.gap_open or self.unmeasured_gaps:
            doubts.append("a gap of unknown length")
        for rows, limit, what in (
            (totals.rows_uninspected, recipe.grading.max_uninspected, "not inspected"),
            (totals.rows_degraded, recipe.grading.max_degraded, "degraded"),
        ):
            if rows > limit * totals.rows_total:
                length = f"{rows * recipe.mm_per_row / 1000:.3f} m" if recipe.mm_per_row else f"{rows} rows"
                doubts.append(f"{length} {what} ({100 * rows / totals.rows_total:.3g}%, limit {100 * limit:g}%)")
        return doubts


def _defects(count: int, rule: GradeRule, sure: bool) -> str:
    severity = {"minor": "", "major": "major or critical ", "critical": "critical "}[rule.severity]
    classes = f" {'of' if sure else 'that may be of'} class {' or '.join(rule.classes)}" if rule.classes else ""
    return f"{count:,} {severity}defect{'' if count == 1 else 's'}{classes}"
