"""The whole pipeline, in the order pixels travel."""

from stripscan.pipeline.graph import Graph, Node
from stripscan.pipeline.stage import Message
from stripscan.stages.events import Published, Report
from stripscan.stages.messages import Band, CoilEnd, CoilStart, Findings, Gap, Span
from stripscan.stages.tile.messages import Suspects
from stripscan.stages.track.messages import Tracked


def _as_gap(message: Message) -> Gap | None:
    """Rows that crash a stage every time are declared uninspected."""
    if isinstance(message, Gap) or not isinstance(message, Span):
        return None
    return Gap(row0=message.row0, rows=message.rows, arrived_ns=message.arrived_ns, cause="crash")


_S = "stripscan.stages"
GRAPH = Graph(
    nodes=(
        Node("acquire", f"{_S}.acquire.stage:Acquire", (), (CoilStart, Band, Gap, CoilEnd), stateful=True),
        Node("track", f"{_S}.track.stage:Track", (CoilStart, Band), (CoilStart, Tracked), stateful=True),
        Node("preview", f"{_S}.preview.stage:Preview", (CoilStart, Tracked), (CoilStart, Tracked), stateful=True),
        Node("tile", f"{_S}.tile.stage:Tile", (Tracked,), (Suspects,)),
        Node("features", f"{_S}.features.stage:Features", (Suspects,), (Suspects,)),
        Node("solve", f"{_S}.detect.stage:Solve", (Suspects,), (Suspects,)),
        Node("segment", f"{_S}.segment.stage:Segment", (Suspects,), (Findings,)),
        Node("merge", f"{_S}.merge.stage:Merge", (CoilStart, Findings, Gap, CoilEnd), (Report,), stateful=True),
        Node("publish", f"{_S}.publish.stage:Publish", (Report,), (Published,), stateful=True),
    ),
    salvage=_as_gap,
    farewell=CoilEnd(stopped=True),
)
