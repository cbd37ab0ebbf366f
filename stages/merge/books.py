"""What the books of a coil have in common, whether one camera keeps them or a line of several."""

from msgspec import Struct, field, structs

from stripscan.stages.events import CoilEnded, Defect, Report, StoredEvent
from stripscan.stages.merge.grading import Grader
from stripscan.stages.merge.measure import scaled
from stripscan.stages.merge.periodic import Repeats
from stripscan.stages.merge.rolls import describe_train, enter
from stripscan.stages.messages import Picture
from stripscan.stages.recipe import Recipe


class Books(Struct, kw_only=True):
    """``events`` and ``pictures`` collect until they are handed over."""

    totals: CoilEnded
    recipe: Recipe
    grader: Grader = field(default_factory=Grader)
    events: list[StoredEvent] = []
    pictures: list[tuple[str, Picture]] = []

    def id(self, name: int | str) -> str:
        return f"{self.totals.inspection}-{name}"

    def note_fault(self, fault: str) -> None:
        if fault not in self.totals.faults:
            self.totals.faults = [*self.totals.faults, fault]

    def add_defects(self, ended: list[Defect], repeats: Repeats) -> None:
        """Enter one or more defects that ended together on one side, and the roll marks that they show."""
        totals, last = self.totals, ended[-1]
        self.events += ended
        totals.defects += len(ended)
        for defect in ended:
            self.grader.add(defect, self.recipe)
        for train in repeats.add(ended, totals.image_width_px):
            mark = describe_train(train, totals.inspection, self.recipe)
            totals.roll_marks, news = enter(totals.roll_marks, mark, self.recipe)
            self.events += [
                structs.replace(event, side=last.side, lanes=last.lanes, position_estimated=last.position_estimated)
                for event in news
            ]

    def so_far(self) -> CoilEnded:
        """A copy of the totals, with the grade and all else that follows from them."""
        totals = structs.replace(self.totals)
        totals.rows_degraded = min(totals.rows_degraded, totals.rows_inspected)  # lanes count a row once each
        # Rounded down, so that a coil with a gap never shows as whole.
        totals.coverage = totals.rows_inspected * 10**6 // max(1, totals.rows_total) / 10**6
        totals.length_mm = scaled(totals.rows_total, self.recipe.mm_per_row)
        totals.strip_width_mm = scaled(totals.strip_width_px, self.recipe.mm_per_col)
        totals.grade, totals.reasons = self.grader.judge(totals, self.recipe)
        return totals

    def close(self, *, interrupted: bool) -> None:
        totals = self.so_far()
        if interrupted:
            totals.interrupt()
        self.events.append(totals)

    def hand_over(self, faults: list[str], *, still_open: bool) -> Report:
        for event in self.events:
            event.coil, event.camera, event.inspection = self.totals.coil, self.totals.camera, self.totals.inspection
        so_far = self.so_far() if still_open else None
        report = Report(events=self.events, pictures=self.pictures, so_far=so_far, faults=faults)
        self.events, self.pictures = [], []
        return report
