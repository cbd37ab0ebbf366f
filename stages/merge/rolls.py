"""Roll marks as they are reported: the period, and the roll that fits it."""

from math import pi

from msgspec import structs

from stripscan.stages.events import Periodic, RollMark
from stripscan.stages.merge.measure import place, scaled
from stripscan.stages.merge.periodic import MAX_TRAINS, Train
from stripscan.stages.recipe import Recipe

MAX_LISTED = 2 * MAX_TRAINS


def describe_train(train: Train, inspection: str, recipe: Recipe) -> RollMark:
    mark = RollMark(
        id=f"{inspection}-p{train.number}",
        rows=train.rows,
        cols=train.cols,
        period_rows=round(train.period_rows, 2),
        repeats=train.repeats,
    )
    if period_mm := scaled(train.period_rows, recipe.mm_per_row):
        misfits = [(abs(period_mm / roll.period_mm - 1), index) for index, roll in enumerate(recipe.rolls)]
        fitting = [recipe.rolls[index] for misfit, index in sorted(misfits) if misfit <= recipe.rolls[index].tolerance]
        mark.period_mm = period_mm
        mark.diameter_mm = round(period_mm / pi / (fitting[0].elongation if fitting else 1), 1)
        mark.roll = " or ".join(roll.name for roll in fitting) or None
    return mark


def enter(listed: list[RollMark], mark: RollMark, recipe: Recipe) -> tuple[list[RollMark], list[Periodic]]:
    """The coil's list with this mark brought up to date, and an event if it is new or its period has halved."""
    before = next((other for other in listed if other.id == mark.id), None)
    listed = [*(other for other in listed if other is not before), mark][-MAX_LISTED:]
    if before and mark.period_rows > 0.75 * before.period_rows:
        return listed, []
    return listed, [Periodic(**structs.asdict(mark) | place(mark.rows, mark.cols, recipe))]
