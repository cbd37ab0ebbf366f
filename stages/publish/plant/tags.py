"""The tag table. Both protocols and the table in docs/plant.md come from it. An address never changes its meaning."""

import struct
from typing import Literal, NamedTuple

from msgspec import Struct

Value = bool | int | float | str
Values = dict[str, Value]

NAMESPACE = "urn:stripscan:tags"
TEXT_BYTES = 64
_FORMATS = {"Boolean": ">H", "UInt16": ">H", "UInt32": ">I", "Float": ">f", "String": f"{TEXT_BYTES}s"}

GRADES = (None, "pass", "hold", "reject")
SIDES = (None, "top", "bottom")
#: A fault's code is its place here, from 1. The first that applies is shown.
FAULTS = ("stopped", "starting", "stalled", "restarting", "gap", "low_sensitivity", "store", "order", "other")


class Tag(NamedTuple):
    name: str
    register: int
    kind: Literal["Boolean", "UInt16", "UInt32", "Float", "String"]  # as OPC UA names it
    meaning: str

    @property
    def words(self) -> int:
        return struct.calcsize(_FORMATS[self.kind]) // 2

    @property
    def zero(self) -> Value:
        return self.decode([0] * self.words)

    def fit(self, value: Value) -> Value:
        """The value as the tag can hold it. Counters wrap, and text is cut."""
        return self.decode(self.encode(value))

    def encode(self, value: Value) -> list[int]:
        """Registers, high word and high byte first."""
        content: bytes | float
        if isinstance(value, str):
            content = value.encode()[:TEXT_BYTES].decode(errors="ignore").encode()
        else:
            content = min(value, 3e38) if self.kind == "Float" else int(value) % 65536**self.words
        return list(struct.unpack(f">{self.words}H", struct.pack(_FORMATS[self.kind], content)))

    def decode(self, registers: list[int]) -> Value:
        (value,) = struct.unpack(_FORMATS[self.kind], struct.pack(f">{self.words}H", *registers))
        if isinstance(value, bytes):
            return value.partition(b"\0")[0].decode(errors="replace")
        return bool(value) if self.kind == "Boolean" else value


OUTPUTS = (
    Tag("Heartbeat", 0, "UInt16", "Counts five times a second, and wraps. It stands still if the run is frozen."),
    Tag("Healthy", 1, "Boolean", "Steel is being inspected, with no fault and no gap."),
    Tag("Fault", 2, "UInt16", "Why it is not healthy, as a code from the next table; else 0."),
    Tag("Alarm", 3, "Boolean", "Set by a defect, and held until `Acknowledge`."),
    Tag("Severity", 4, "UInt16", "Of the worst alarm not acknowledged: 0 none, 1 minor, 2 major, 3 critical."),
    Tag("Side", 5, "UInt16", "That alarm's side: 0 not known, 1 top, 2 bottom."),
    Tag("PositionRow", 6, "UInt32", "Its first row, from the start of its coil."),
    Tag("PositionCol", 8, "UInt32", "Its middle column."),
    Tag("PositionAlong", 10, "Float", "`PositionRow` in metres; -1 without the scale."),
    Tag("PositionAcross", 12, "Float", "`PositionCol` in millimetres; -1 without the scale."),
    Tag("AlarmCount", 14, "UInt32", "Rises each time a defect sets `Alarm`, even if it is set already."),
    Tag("DefectCount", 16, "UInt32", "Defects on this coil, with those still passing."),
    Tag("GapRows", 18, "UInt32", "Rows of this coil that were not inspected."),
    Tag("Grade", 20, "UInt16", "Of this coil so far: 0 not known, 1 pass, 2 hold, 3 reject."),
    Tag("LastGrade", 21, "UInt16", "The final grade of the coil that ended last."),
    Tag("CoilCount", 22, "UInt16", "Rises when a coil starts; by then `LastGrade` is that of the one before."),
    Tag("SpeedChanged", 23, "Boolean", "`LineSpeed` has strayed 2% from the speed that gave this coil its scale."),
    Tag("ActiveCoil", 32, "String", "The ID of this coil."),
)
INPUTS = (
    Tag("CoilStart", 100, "Boolean", "Rising from 0 to 1, it ends the open coil and starts the next."),
    Tag("Acknowledge", 101, "Boolean", "Rising from 0 to 1, it clears the alarms shown so far."),
    Tag("LineSpeed", 102, "Float", "In metres a second; 0 if not known."),
    Tag("CoilId", 104, "String", "Read at `CoilStart`. If it is empty, the coil is named by the time."),
    Tag("Recipe", 136, "String", "Read at `CoilStart`: a name in `output.recipes`, or empty to keep the last."),
)


class Write(Struct):
    """What one request of a PLC changed."""

    server: str
    values: Values
    alarms_shown: int  # an acknowledgement cannot cover an alarm that the PLC could not yet see
    start_unseen: bool = False  # CoilStart was not known to be 0, so it may have risen while no server was there


class Display(Struct):
    """What the run tells the servers."""

    values: Values
    alarms: int
    closing: bool
