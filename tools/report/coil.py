"""One inspection, with all that a report says about it."""

from dataclasses import dataclass
from functools import cached_property

from msgspec import structs

from stripscan.stages.events import CoilEnded
from stripscan.stages.messages import Picture, Range
from stripscan.stages.publish.crops import read_crops
from stripscan.tools.store.notes import Review, notes_of
from stripscan.tools.store.store import Inspection, Scale, Store, StoredGap
from stripscan.tools.store.table import DefectTable


@dataclass(frozen=True)
class CoilRecord:
    store: Store
    inspection: Inspection
    from_tail: bool = False

    @cached_property
    def totals(self) -> CoilEnded:
        """A coil that has not ended, or whose run died and was never restarted, has not passed."""
        totals = structs.replace(self.inspection.totals)
        if self.inspection.ended is None:
            totals.withhold("the inspection has not ended")
        return totals

    @property
    def grade(self) -> str:
        return self.totals.grade

    @property
    def reasons(self) -> list[str]:
        return self.totals.reasons

    @cached_property
    def others_not_passed(self) -> list["CoilRecord"]:
        """Of the same coil, by any camera, newest first."""
        others = (CoilRecord(self.store, one) for one in self.store.inspections(coil=self.inspection.coil))
        return [other for other in others if other.inspection.id != self.inspection.id and other.grade != "pass"]

    @cached_property
    def scale(self) -> Scale:
        return self.store.scale(self.inspection)

    @cached_property
    def table(self) -> DefectTable:
        return DefectTable.of(self.store, self.inspection)

    @cached_property
    def gaps(self) -> list[StoredGap]:
        return self.store.gaps(self.inspection)

    @cached_property
    def reviews(self) -> dict[int, Review]:
        with notes_of(self.store.folder) as notes:
            return {review.number: review for review in notes.reviews(self.inspection.id)}

    def pictures(self, number: int) -> list[Picture]:
        with notes_of(self.store.folder) as notes:
            kept = notes.pictures(self.inspection.id, number)
        # Retention may have shed the store's; the defect may have gone on after its review.
        return max(kept, read_crops(self.store.folder, f"{self.inspection.id}-{number}"), key=len)

    @cached_property
    def length_rows(self) -> int:
        """The totals of an open coil are stored once a second, so its last defect may lie beyond them."""
        if self.inspection.ended:
            return self.totals.rows_total
        return max(self.totals.rows_total, int(self.table.records["row1"].max(initial=0)))

    def reversed(self, rows: Range) -> Range:
        """The same rows, counted from the tail."""
        return self.length_rows - rows[1], self.length_rows - rows[0]
