"""What a person sees in the terminal: the live view of a run, and events as lines."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from msgspec import to_builtins

from stripscan.stages.recipe import SEVERITIES

if TYPE_CHECKING:
    from rich.console import RenderableType

    from stripscan.tools.session import Session

STYLES = {"minor": "", "major": "yellow", "critical": "bold red"}


def printable(text: str) -> str:
    """A coil ID must not be able to move the cursor or forge a line."""
    return text if text.isprintable() else repr(text)


def describe(event: dict[str, Any]) -> str:
    """An event in one line."""
    kind = event["type"]
    if kind == "heartbeat":
        return "healthy" if event["healthy"] else f"FAULT {', '.join(event['faults'])}"
    if kind == "missed":
        return f"MISSED events {event['first']} to {event['last']}"
    if kind == "coil_start":
        return f"coil {printable(event['coil'])} starts"
    if kind == "coil_end":
        ending = "was interrupted" if event["interrupted"] else "ends"
        counts = f"{event['defects']} defects, {event['coverage']:.2%} of {event['rows_total']} rows inspected"
        return f"coil {printable(event['coil'])} {ending}: {counts}"
    where = "rows {}–{}, cols {}–{}".format(*event["rows"], *event["cols"])
    if event.get("side"):
        where += f", {event['side']} side ({printable(', '.join(event['lanes']))})"
    if event["rows_mm"]:
        where = f"{event['rows_mm'][0] / 1000:.3f} m, {where}"
    if kind == "gap":
        return f"gap {'open' if event['open'] else 'ended'} ({event['cause']}) at {where}"
    if kind == "periodic":
        return f"periodic mark every {event['period_rows']:.0f} rows at {where}"
    what = " ".join(filter(None, [event["severity"], event["class"], event["degraded"] and "(degraded)"]))
    return (
        f"{kind} {event['id']} {printable(what)} at {where}, {event['area_px']} px, contrast {event['contrast']:+.0%}"
    )


def closing_line(session: "Session") -> str:
    summary = session.summary()
    line = "{defects} defects; {rows_inspected} of {rows_total} rows inspected in {seconds:.2f} s".format(**summary)
    notes = {
        f"{summary['rows_uninspected']} rows in {summary['gaps']} gaps": summary["gaps"],
        f"{summary['rows_degraded']} rows degraded": summary["rows_degraded"],
        f"faults: {', '.join(sorted(session.tally.coil_faults))}": session.tally.coil_faults,
    }
    return "; ".join([line, *(note for note, applies in notes.items() if applies)])


@contextmanager
def live_view(session: "Session") -> Iterator[None]:
    """Shown on standard error, if that is a terminal and events are not going to it."""
    if not sys.stderr.isatty() or (session.config.output.events == "-" and sys.stdout.isatty()):
        yield
        return
    from rich.console import Console
    from rich.live import Live

    with Live(
        get_renderable=lambda: _render(session),
        console=Console(stderr=True),
        refresh_per_second=2,
        redirect_stdout=False,
        redirect_stderr=False,
    ):
        yield


def _render(session: "Session") -> "RenderableType":
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    tally, started_s = session.tally, session.control.started_s
    if started_s is None:
        return Text("Waiting for a subscriber…" if not session.control.may_start() else "")
    totals, coil = tally.totals(), tally.coil
    elapsed_s = max(1e-3, time.monotonic() - started_s if coil else session.summary()["seconds"])
    rate = f"{totals['rows_total'] / elapsed_s:,.0f} rows/s, {totals['tiles'] / elapsed_s:,.0f} tiles/s"
    faults = session.faults
    head = Text.assemble(
        (f"{printable(coil.coil)}  " if coil else "", "bold"),
        f"{totals['rows_total']:,} rows, {totals['rows_uninspected']:,} uninspected; {rate}  ",
        (", ".join(faults), "bold red") if faults else ("healthy", "green"),
    )
    lines: list[RenderableType] = [head]
    if tally.rows_expected:
        done = coil.rows_total if coil else totals["rows_total"]
        lines += [ProgressBar(total=tally.rows_expected, completed=done, width=72), Text()]
    table = Table(box=None, header_style="bold")
    table.add_column("stage")
    for title in "p50 ms", "p99 ms", "wait p99", "blocked p99", "queue", "busy":
        table.add_column(title, justify="right")
    for name, stage in session.control.metrics.summary().items():
        times = (f"{stage[key]:.2f}" for key in ("p50_ms", "p99_ms", "wait_p99_ms", "blocked_p99_ms"))
        style = "bold" if name == session.control.metrics.busiest else ""
        table.add_row(name, *times, str(stage["queue"]), f"{stage['busy_s'] / elapsed_s:.0%}", style=style)
    counts = ", ".join(f"{tally.by_severity[severity]:,} {severity}" for severity in reversed(SEVERITIES))
    lines += [table, Text(f"Defects: {counts}", "bold")]
    for severity in reversed(SEVERITIES):
        latest = to_builtins(list(tally.latest[severity]))
        lines += [Text(describe(event), STYLES[severity], no_wrap=True) for event in latest]
    return Group(*lines)
